"""Counts by magnitude. They place each number's scale, and find a row that would supply nearly all of a pooled sum.

A site counts only the octaves around its own values, and sends them modulo a cycle. The sites' mean octave then says
which turn of the cycle is meant, so a few slots serve numbers of any size.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np

from veilfit.safeguards.counters import Count, Group
from veilfit.safeguards.groups import Groups
from veilfit.safeguards.policy import MIN_CELL
from veilfit.stats.arrays import Floats, Values
from veilfit.stats.model.design import Atom, Monomial, atom_values, evaluate
from veilfit.stats.model.monomials import StudyMonomials
from veilfit.stats.sums.ruling import Scale

Kind = Literal["size", "deviation"]
KINDS: tuple[Kind, ...] = ("size", "deviation")

MOST_SHARE = 0.9
# A larger site scales its counts down to this. More would widen every slot and rarely change a verdict.
_MOST_COUNTED_ROWS = 200
_MOST_TIMES_THE_REST = MOST_SHARE / (1 - MOST_SHARE)
_CYCLE, _OWN_OCTAVES, _LOWEST_POOLED = 16, range(-7, 3), -10
_STEPS_TO_AN_OCTAVE, _FARTHEST_OCTAVE = 4, 220
# Three magnitudes are added up, and this is three standard deviations of their noise.
_WINDOW, _MARGIN = 3, 12
_CLEAR_OF_NOISE = 9
_LEAST_CROWD = 2 * MIN_CELL - 1
_SAMPLE_ROWS = 20_000


def measured_atoms(groups: Groups, monomials: StudyMonomials) -> list[Atom]:
    binary = groups.spec.binary_outcomes
    atoms = (atom for monomial in monomials.computed for atom, _ in monomial)
    return list(dict.fromkeys(atom for atom in atoms if atom.kind != "level" and atom.column not in binary))


@dataclass(frozen=True)
class Magnitudes:
    """Of one number's sizes, or of its distances from the site's median."""

    atom: Atom
    kind: Kind

    def limits(self) -> dict[Count, int]:
        """The most that one site can count in each."""
        farthest = _STEPS_TO_AN_OCTAVE * _FARTHEST_OCTAVE
        limits = {self._count("sites", "placed"): 1, self._count("rows", "octave"): farthest}
        limits |= {self._count("few", "placed"): 1, self._count("few", "octave"): farthest}
        for turn in range(_CYCLE):
            limits |= {self._count("sites", "bin", turn): 1, self._count("rows", "bin", turn): _MOST_COUNTED_ROWS}
        return limits | ({self._count("rows", "negative"): _MOST_COUNTED_ROWS} if self.kind == "size" else {})

    @property
    def signed(self) -> list[Count]:
        """The counters that can be negative before any noise."""
        return [self._count("rows", "octave"), self._count("few", "octave")]

    def counts(self, values: Values) -> Iterator[tuple[Count, int]]:
        """The site's octave, the rows in each octave near it, and whether three are in that or above."""
        column = atom_values(self.atom, values)
        share, sizes = min(_MOST_COUNTED_ROWS / len(column), 1), _sizes(column, self.kind)
        if self.kind == "size":
            yield self._count("rows", "negative"), int(share * np.count_nonzero(column < 0))
        if not len(sizes := sizes[sizes > 0]):
            return
        octave = np.clip(np.log2(np.quantile(_sample(sizes), 0.9, method="lower")), -_FARTHEST_OCTAVE, _FARTHEST_OCTAVE)
        has_three = len(sizes) >= MIN_CELL
        yield self._count("sites" if has_three else "few", "placed"), 1
        yield self._count("rows" if has_three else "few", "octave"), round(_STEPS_TO_AN_OCTAVE * octave)
        lowest = math.floor(octave) + _OWN_OCTAVES[0]
        positions = np.clip(np.frexp(sizes)[1] - lowest, 0, len(_OWN_OCTAVES))
        counts = np.bincount(positions, minlength=len(_OWN_OCTAVES) + 1)[1:]
        for position, (count, at_least) in enumerate(zip(counts, np.cumsum(counts[::-1])[::-1], strict=True)):
            yield self._count("rows", "bin", (lowest + position) % _CYCLE), int(share * count)
            # Below a site's own rows the flag would say nothing new, and could be read a whole cycle too high.
            yield self._count("sites", "bin", (lowest + position) % _CYCLE), int(at_least >= MIN_CELL and count > 0)

    def octave(self, totals: Mapping[Count, int]) -> int | None:
        """About nine rows in ten are below the next."""
        if sites := totals[self._count("sites", "placed")]:
            return math.floor(totals[self._count("rows", "octave")] / _STEPS_TO_AN_OCTAVE / sites)
        sites = totals[self._count("few", "placed")]
        return totals[self._count("few", "octave")] // (_STEPS_TO_AN_OCTAVE * sites) if sites >= _LEAST_CROWD else None

    def pooled(self, totals: Mapping[Count, int]) -> list[tuple[int, int, int]]:
        """Each octave in rising order, with its blurred rows and the sites that have three rows in it or above."""
        if (centre := self.octave(totals)) is None:
            return []
        octaves = range(centre + _LOWEST_POOLED, centre + _LOWEST_POOLED + _CYCLE)
        rows, sites = ([totals[self._count(counter, "bin", at % _CYCLE)] for at in octaves] for counter in _COUNTERS)
        return list(zip(octaves, rows, sites, strict=True))

    def crowds(self, totals: Mapping[Count, int]) -> list[tuple[float, int]]:
        """Sizes, each with a number of other rows that surely reach it."""
        pooled, crowds = self.pooled(totals), []
        for position, (octave, _, sites) in enumerate(pooled):
            blurred = sum(rows for _, rows, _ in pooled[position : position + _WINDOW]) - _MARGIN
            # Far above the data there is only noise, so a count must stand well clear of it.
            if rows := max(MIN_CELL * sites - 1 if sites > 1 else 0, blurred if blurred >= _LEAST_CROWD else 0):
                crowds.append((2.0**octave, rows))
        return crowds

    def quantiles(self, totals: Mapping[Count, int], shares: list[float]) -> tuple[list[int], int]:
        """The octaves that hold these shares, and how many rows stand clear of the noise."""
        if not (pooled := self.pooled(totals)):
            return [0] * len(shares), 0
        counts = np.array([rows for _, rows, _ in pooled])
        counts[counts < max(_CLEAR_OF_NOISE, 0.03 * counts.max())] = 0
        positions = np.searchsorted(np.cumsum(counts), np.array(shares) * counts.sum())
        return [pooled[position][0] for position in positions], int(counts.sum())

    def negatives(self, totals: Mapping[Count, int]) -> int:
        return totals[self._count("rows", "negative")]

    def _count(self, counter: Literal["sites", "few", "rows"], what: str, *codes: int) -> Count:
        atom = self.atom
        bend = map(str, (atom.level, *atom.knots) if atom.knots else ())
        return Count(counter, Group(self.kind, (what, atom.column, atom.kind, *bend), codes))


_COUNTERS: tuple[Literal["rows"], Literal["sites"]] = ("rows", "sites")


def scale(atom: Atom, totals: Mapping[Count, int]) -> Scale | None:
    """None where the counts show nothing but noise."""
    sizes = Magnitudes(atom, "size")
    (lowest, highest), rows = sizes.quantiles(totals, [0.1, 0.9])
    (deviation,), deviating = Magnitudes(atom, "deviation").quantiles(totals, [0.5])
    if not rows:
        return None
    return Scale(lowest, highest + 1, deviation + 1 if deviating else highest, sizes.negatives(totals) / rows)


def dominant_rows(
    groups: Groups,
    monomials: StudyMonomials,
    values: Values,
    totals: Mapping[Count, int],
    is_common_value: Callable[[str, float], bool],
) -> Iterator[tuple[Monomial, int]]:
    """The rows that dominate a sum here, and that the counts do not show to be safe in the pooled one."""
    atoms = measured_atoms(groups, monomials)
    for atom in atoms:
        column = atom_values(atom, values)
        for kind in KINDS:
            sizes = _sizes(column, kind)
            if (row := _dominant(sizes, kind)) is None or is_common_value(atom.column, values[atom.column][row]):
                continue
            others = max((rows * size**2 for size, rows in Magnitudes(atom, kind).crowds(totals)), default=0)
            if sizes[row] ** 2 > _MOST_TIMES_THE_REST * others:
                yield ((atom, 1),), row

    for monomial in (monomial for monomial in monomials.basis if sum(power for _, power in monomial) > 1):
        if (row := _dominant(abs(evaluate([{monomial: 1}], values)[0]), "size")) is None:
            continue
        # A product is judged by how far each of its numbers lies beyond the largest magnitude that a crowd has.
        excess = 1.0
        for atom, power in monomial:
            if atom in atoms and not is_common_value(atom.column, values[atom.column][row]):
                ordinary = 2 * max((size for size, _ in Magnitudes(atom, "size").crowds(totals)), default=1e-60)
                excess *= min(max(abs(atom_values(atom, values)[row]) / ordinary, 1), 1e3) ** (2 * power)
        if excess > _MOST_TIMES_THE_REST * _LEAST_CROWD:
            yield monomial, row


def _sample(column: Floats) -> Floats:
    return column[:: len(column) // _SAMPLE_ROWS + 1]


def _sizes(column: Floats, kind: Kind) -> Floats:
    return np.abs(column if kind == "size" else column - np.median(_sample(column)))


def _dominant(sizes: Floats, kind: Kind) -> int | None:
    row = int(sizes.argmax())
    if not sizes[row]:
        return None
    # Two rows are always equally far from their middle.
    is_pair, relative = kind == "deviation" and len(sizes) == 2, sizes / sizes[row]
    return row if is_pair or MOST_SHARE * float(relative @ relative) < 1 else None
