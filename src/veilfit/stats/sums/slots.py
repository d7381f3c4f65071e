"""How finely and how widely each sum is carried, and the rounding of a site's sums to that."""

import decimal
import functools
import math
from collections.abc import Container, Hashable, Mapping
from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple

from veilfit.errors import DataError, listing
from veilfit.stats.model.design import Atom, Monomial
from veilfit.stats.model.monomials import JITTERED_DIGITS
from veilfit.stats.model.spec import Spec
from veilfit.stats.sums.ruling import Ruling

FINEST_DECIMALS = 60
UNDECLARED_BOUND = 10**40
# Aliasing compares squares at 10⁻²⁸, so a rounded sum of squares must keep 34 digits.
_SMALLEST_ROUNDED_SQUARE = Fraction(1, 10 ** (FINEST_DECIMALS - 34))
_LARGEST_LOG = 750
# Room above a number's usual size for a long tail, and below it for a column that is zero in most rows.
_OCTAVES_ABOVE, _DIGITS_BELOW = 12, 4


@dataclass(frozen=True)
class Slot:
    """Holds a pooled sum as a whole number of 10^-decimals, from `least` to `limit`."""

    columns: tuple[str, ...]
    decimals: int
    limit: int
    is_square: bool = False
    is_scaled: bool = False
    """Whether it follows its columns' usual sizes, so that rescaling them would not help."""
    depth: int | None = None
    """How far it reaches below zero, if not as far as above."""
    bounds_the_total: bool = False
    """Whether true sums cannot pass its ends even when pooled, so that one site may fill it."""

    @property
    def unit(self) -> Fraction:
        return _power_of_ten(-self.decimals)

    @functools.cached_property
    def least(self) -> int:
        return -(self.limit if self.depth is None else self.depth)

    @functools.cached_property
    def radix(self) -> int:
        """How many values it can hold."""
        return self.limit - self.least + 1

    def holds(self, units: float, owners: int) -> bool:
        """Whether one site may send this much."""
        return self.least <= (units if self.bounds_the_total else units * owners) <= self.limit


SumKey = tuple[Hashable, ...]
"""Names one sum, and enters the hash of a study's layouts. Each kind is a named tuple that ends in a tag of its own."""


class Named(NamedTuple):
    """A sum that needs no more than a name."""

    name: str
    tag: str = "named"


Layout = dict[SumKey, Slot]
Sums = Mapping[SumKey, Fraction]
SiteSums = Mapping[SumKey, Fraction | int]
"""Counts stay integers, since a screen has tens of thousands."""


@dataclass(frozen=True)
class Totals:
    """Sums over all owners, each of which rounded its own to the slot."""

    units: Mapping[SumKey, int]
    layout: Layout
    owners: int

    def __getitem__(self, key: SumKey) -> Fraction:
        units, decimals = self.units[key], self.layout[key].decimals
        return Fraction(units, 10**decimals) if decimals > 0 else Fraction(units * 10**-decimals)

    @property
    def sums(self) -> Sums:
        return {key: self[key] for key in self.layout}

    def error(self, key: SumKey) -> Fraction:
        """The most by which that rounding can have moved a total."""
        return self.owners * self.layout[key].unit


@functools.cache
def _power_of_ten(exponent: int) -> Fraction:
    return Fraction(10) ** exponent


@functools.lru_cache(1024)
def count_slot(limit: int, depth: int | None = None) -> Slot:
    return Slot((), 0, limit, depth=depth)


def wide_slot(*columns: str) -> Slot:
    return Slot(columns, FINEST_DECIMALS, UNDECLARED_BOUND * 10**FINEST_DECIMALS)


def monomial_slot(spec: Spec, monomial: Monomial, is_square: bool = False, is_centred: bool = False) -> Slot:
    """As narrow as the declared ranges and decimals allow."""
    bound: Fraction | None = Fraction(spec.max_rows)
    decimals = FINEST_DECIMALS if is_centred else JITTERED_DIGITS if spec.may_be_jittered else 0
    for atom, power in monomial:
        size, places = _extent(spec, atom)
        bound = None if bound is None or size is None else bound * size**power
        decimals = min(decimals + places * power, FINEST_DECIMALS)
    columns = tuple(dict.fromkeys(atom.column for atom, _ in monomial))
    return Slot(columns, decimals, math.ceil((bound or UNDECLARED_BOUND) * 10**decimals), is_square)


def scaled_slot(monomial: Monomial, digits: int, owners: int, ruling: Ruling, binary: Container[str]) -> Slot:
    """For a jittered sum whose size the screen has shown. Its width does not depend on the ruling."""
    degree = sum(power for atom, power in monomial if atom.kind != "level" and atom.column not in binary)
    above = _OCTAVES_ABOVE * min(degree, 2) + _OCTAVES_ABOVE // 2 * max(degree - 2, 0) + 2
    octave = sum(ruling.octaves.get(atom, 0) * power for atom, power in monomial)
    decimals = digits + _DIGITS_BELOW - _magnitude(max(ruling.rows, 0) + 50, octave)
    columns = tuple(dict.fromkeys(atom.column for atom, _ in monomial))
    return Slot(columns, decimals, owners * 10 ** (digits + _DIGITS_BELOW + 1) << above, is_scaled=True)


@functools.lru_cache(1024)
def _magnitude(rows: int, octave: int) -> int:
    """Within one of the power of ten that a sum over these rows is expected to have."""
    expected = rows * Fraction(2) ** octave
    return len(str(expected.numerator)) - len(str(expected.denominator))


def _extent(spec: Spec, atom: Atom) -> tuple[Fraction | None, int]:
    column = spec.column[atom.column]
    if atom.kind == "level":
        return Fraction(1), 0
    if atom.kind == "log":
        return Fraction(_LARGEST_LOG), FINEST_DECIMALS
    size = max(abs(Fraction(repr(end))) for end in column.range) if column.range else None
    if atom.kind == "spline":
        return size and 3 * (size + abs(Fraction(repr(atom.knots[0])))), FINEST_DECIMALS
    if atom.kind == "sqrt":
        return size and Fraction(math.isqrt(math.ceil(size)) + 1), FINEST_DECIMALS
    return size, FINEST_DECIMALS if column.decimals is None else column.decimals


def significant(value: Fraction, digits: int) -> Fraction:
    context = decimal.Context(prec=digits)
    return Fraction(context.divide(decimal.Decimal(value.numerator), decimal.Decimal(value.denominator)))


def to_units(layout: Layout, sums: SiteSums, owners: int) -> list[int]:
    """Rounds each sum once. Refuses what could overflow when pooled, or would lose accuracy."""
    units, too_large, too_small = [], [], []
    for key, slot in layout.items():
        exact = sums.get(key, 0)
        if slot.decimals:
            exact /= slot.unit
        units.append(round(exact))
        if not slot.holds(units[-1], owners):
            too_large.append((slot, abs(Fraction(exact)) * owners / slot.limit))
        elif slot.is_square and exact.denominator > 1 and sums[key] < _SMALLEST_ROUNDED_SQUARE:
            too_small.append((slot, _SMALLEST_ROUNDED_SQUARE / sums[key]))
    if counts := [slot for slot, _ in too_large if not slot.columns]:
        raise DataError(
            f"This site has more than its share of {counts[0].limit * counts[0].unit // owners:,} rows. "
            "Ask the researcher for a study with a larger max_rows."
        )
    if scaled := [slot for slot, _ in too_large if slot.is_scaled]:
        columns = min((slot.columns for slot in scaled), key=len)
        raise DataError(
            f"The values of {listing(map(repr, columns))} lie so far above those usual over all sites that their sums "
            "could overflow. Check their unit and any far value, or ask for a study of their logarithm."
        )
    faults = [
        *_rescalings(too_large, "could overflow when pooled", "divided"),
        *_rescalings(too_small, "are so small that rounding them would cost accuracy", "multiplied"),
    ]
    if faults:
        raise DataError("\n".join(faults))
    return units


def _rescalings(excesses: list[tuple[Slot, Fraction]], fault: str, verb: str) -> list[str]:
    # A product is out of scale only if one of its columns is, so blame single columns where possible.
    fewest = min((len(slot.columns) for slot, _ in excesses), default=0)
    worst: dict[tuple[str, ...], Fraction] = {}
    for slot, excess in excesses:
        if len(slot.columns) == fewest:
            worst[slot.columns] = max(excess, worst.get(slot.columns, excess))
    return [
        f"The sums of {listing(map(repr, columns))} {fault}. Check its values, or ask the researcher for a "
        f"study in which every site gives it {verb} by 1e{math.ceil(math.log10(math.ceil(excess)) / 2) + 1}."
        for columns, excess in worst.items()
    ]


def from_units(layout: Layout, units: list[int], owners: int) -> Totals:
    return Totals(dict(zip(layout, units, strict=True)), layout, owners)
