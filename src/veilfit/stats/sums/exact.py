"""Exact sums of products at BLAS speed.

A number is read as the shortest decimal that float64 rounds to it, so text of up to 15 digits is
taken as written, whatever its neighbours. Decimals are split into base-10⁶ limbs, whose products
float64 can add without error.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction

import numpy as np
from flint import fmpq, fmpq_mat, fmpz_mat

from veilfit.stats.arrays import Floats, Mask, Values
from veilfit.stats.model.design import Atom, Monomial, atom_values

DIGITS = 6
BASE = 10.0**DIGITS
# Limbs are at most about BASE / 2 in size, so float64 is exact up to 36,000 rows. Fewer stay in the cache.
_PART_ROWS = 4096
_MOST_ROWS = 2**25
# Far below the finest slot; it bounds the number of limbs.
_SMALLEST = 1e-64
_LOWEST_POWER, _HIGHEST_POWER = -300, 300


@dataclass(frozen=True)
class Decimals:
    """A column whose value in row r is 10^exponent · Σ limbs[k][r] · BASE^k."""

    limbs: list[Floats]
    exponent: int = 0

    def __mul__(self, other: "Decimals") -> "Decimals":
        limbs = [np.zeros_like(self.limbs[0]) for _ in range(len(self.limbs) + len(other.limbs) - 1)]
        for i, left in enumerate(self.limbs):
            for j, right in enumerate(other.limbs):
                limbs[i + j] += left * right
        return carried(limbs, self.exponent + other.exponent)


def to_decimals(values: Floats) -> Decimals:
    """Finite values, exactly."""
    largest = max(values.max(initial=0), -values.min(initial=0))
    misfits = values
    for places in range(16):
        scale = 10.0**places
        if largest * scale >= 1e15:
            break
        # A few values rule out most guesses before the whole column is tried.
        if has_more_decimals(misfits[:32], places).any():
            continue
        whole = values * scale
        np.rint(whole, out=whole)
        misfits = values[whole / scale != values]
        if not len(misfits):
            return carried([whole], -places)
    return _shortest_decimals(values)


def has_more_decimals(values: Floats, places: int) -> Mask:
    """Which of these finite values need more than `places` decimals."""
    scale = 10.0**places
    more: Mask = np.rint(values * scale) / scale != values
    # Past 15 digits that test rounds too.
    for row in np.flatnonzero(np.abs(values) >= 1e15 / scale):
        more[row] = (Fraction(repr(float(values[row]))) * 10**places).denominator > 1
    return more


def gram(columns: Sequence[Decimals], weights: Decimals | None = None) -> fmpq_mat:
    """The sum over rows of every product of two columns."""
    weighted = [weights * column for column in columns] if weights else columns
    left, right = ([limb for column in side for limb in column.limbs] for side in (weighted, columns))
    products, rows = np.zeros((len(left), len(right)), np.int64), len(left[0])
    if rows > _MOST_ROWS:
        raise ValueError("too many rows for int64; sum them in blocks")
    for start in range(0, rows, _PART_ROWS):
        part = np.array([limb[start : start + _PART_ROWS] for limb in right])
        # NumPy halves the work for a matrix times its own transpose.
        weighted_part = np.array([limb[start : start + _PART_ROWS] for limb in left]) if weights else part
        products += (weighted_part @ part.T).astype(np.int64)
    return _place_values(weighted).transpose() * fmpz_mat(products.tolist()) * _place_values(columns)


def _place_values(columns: Sequence[Decimals]) -> fmpq_mat:
    """What each limb counts for in its column."""
    places = [(j, k) for j, column in enumerate(columns) for k in range(len(column.limbs))]
    values = fmpq_mat(len(places), len(columns))
    for limb, (j, k) in enumerate(places):
        values[limb, j] = fmpq(10) ** (columns[j].exponent + DIGITS * k)
    return values


def monomial_gram(monomials: Sequence[Monomial], values: Values, weights: Decimals | None = None) -> fmpq_mat:
    powers: dict[Atom, list[Decimals]] = {}

    # Not recursive: a closure that refers to itself would hold the block until the collector runs.
    def raised(atom: Atom, power: int) -> Decimals:
        if atom not in powers:
            powers[atom] = [to_decimals(atom_values(atom, values))]
        known = powers[atom]
        while len(known) < power:
            known.append(known[-1] * known[0])
        return known[power - 1]

    ones = Decimals([np.ones(len(next(iter(values.values()))))])
    parts = [[raised(*factor) for factor in monomial] or [ones] for monomial in monomials]
    return gram([functools.reduce(Decimals.__mul__, factors) for factors in parts], weights)


def carried(limbs: list[Floats], exponent: int) -> Decimals:
    """Brings whole-valued limbs within ±BASE / 2, in place, and drops empty ones at either end."""
    position = 0
    while position < len(limbs):
        limb = limbs[position]
        if max(limb.max(initial=0), -limb.min(initial=0)) > BASE / 2 + 1:
            carry = limb * (1 / BASE)
            np.rint(carry, out=carry)
            limb -= carry * BASE
            if position + 1 < len(limbs):
                limbs[position + 1] += carry
            else:
                limbs.append(carry)
        position += 1
    while len(limbs) > 1 and not limbs[-1].any():
        limbs.pop()
    while len(limbs) > 1 and not limbs[0].any():
        limbs.pop(0)
        exponent += DIGITS
    return Decimals(limbs, exponent)


def _halves(values: Floats) -> tuple[Floats, Floats]:
    """Veltkamp's split into two parts of 26 bits, whose products are exact."""
    scaled = values * (2.0**27 + 1)
    high = scaled - (scaled - values)
    return high, values - high


@functools.cache
def _powers_of_ten() -> tuple[Floats, Floats]:
    """Each power as a float64, and what that leaves out."""
    exact = [Fraction(10) ** k for k in range(_LOWEST_POWER, _HIGHEST_POWER)]
    return np.array([float(p) for p in exact]), np.array([float(p - Fraction(float(p))) for p in exact])


def _shortest_decimals(values: Floats) -> Decimals:
    powers, remainders = _powers_of_ten()
    size = np.abs(values)
    present = size >= _SMALLEST
    size[~present] = max(size.max(), _SMALLEST)
    binary = np.frexp(size)[1]
    magnitude = np.floor((binary - 1) * np.log10(2)).astype(np.int64)
    magnitude += size >= powers[magnitude + 1 - _LOWEST_POWER]
    places = 16 - magnitude

    # Dekker's product: size · 10^places = high + low, a number of 17 digits before the point.
    scale = powers[places - _LOWEST_POWER]
    high = size * scale
    (a, b), (c, d) = _halves(size), _halves(scale)
    low = ((a * c - high) + a * d + b * c) + b * d + size * remainders[places - _LOWEST_POWER]

    whole = high.astype(np.int64)
    millions = whole // 10**DIGITS
    tail = (whole - millions * 10**DIGITS).astype(np.float64)
    hundreds = np.floor(tail / 100) * 100
    target = tail - hundreds + low
    half_ulp = np.ldexp(scale, binary - 54)
    last_digits = np.rint(target)
    for step in (10, 100):
        shorter = np.rint(target / step) * step
        last_digits = np.where(np.abs(shorter - target) <= half_ulp, shorter, last_digits)
    top = millions // 10**DIGITS
    parts = (hundreds + last_digits, millions - top * 10**DIGITS, top)

    finest = int(places.max())
    shift = finest - places
    first = shift // DIGITS
    factor = powers[shift - first * DIGITS - _LOWEST_POWER] * np.sign(values) * present
    limbs = np.zeros((int(first.max()) + len(parts), len(values)))
    cells = first * len(values) + np.arange(len(values))
    for k, part in enumerate(parts):
        limbs[k:].reshape(-1)[cells] = part * factor
    return carried(list(limbs), -finest)
