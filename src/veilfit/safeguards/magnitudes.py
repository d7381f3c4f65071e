"""Finds a row that would supply nearly all of a pooled sum of squares, from the screen's counts by magnitude."""

import math
from collections.abc import Callable, Iterator, Mapping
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
MOST_COUNTED_ROWS = 400
"""A larger site scales its counts down to this. More would widen every slot and rarely change a verdict."""
_MOST_TIMES_THE_REST = MOST_SHARE / (1 - MOST_SHARE)
_LOWEST_POWER, _HIGHEST_POWER = -14, 26
# Three magnitudes are added up, and this is three standard deviations of their noise.
_WINDOW, _MARGIN = 3, 12
_CLEAR_OF_NOISE = 9
_LEAST_CROWD = 2 * MIN_CELL - 1


def measured_atoms(groups: Groups, monomials: StudyMonomials) -> list[Atom]:
    binary = {model.outcome.column for model in groups.spec.models if model.distribution.is_binary}
    atoms = (atom for monomial in monomials.basis for atom, _ in monomial)
    return list(dict.fromkeys(atom for atom in atoms if atom.kind != "level" and atom.column not in binary))


def magnitude_groups(groups: Groups, atom: Atom, kind: Kind) -> list[Group]:
    """One for each power of two."""
    column, lowest, highest = groups.spec.column[atom.column], _LOWEST_POWER, _HIGHEST_POWER
    if atom.kind in ("log", "sqrt"):
        highest = 6 if atom.kind == "log" else highest // 2
    elif column.range:
        highest = math.frexp(max(map(abs, column.range)))[1]
        lowest = highest - (_HIGHEST_POWER - _LOWEST_POWER) // 2
    return [Group(kind, _names(atom), (power,)) for power in range(lowest, highest + 1)]


def negatives(atom: Atom) -> Count:
    return Count("rows", Group("study", ("negative", *_names(atom))))


def scale(groups: Groups, atom: Atom, totals: Mapping[Count, int]) -> Scale | None:
    """None where the counts show nothing but noise."""

    def octaves(kind: Kind, shares: list[float]) -> tuple[list[int], int]:
        bins = magnitude_groups(groups, atom, kind)
        counts = np.array([totals[Count("rows", group)] for group in bins])
        # Empty magnitudes are many, and their noise would add up.
        counts[counts < max(_CLEAR_OF_NOISE, 0.03 * counts.max())] = 0
        positions = np.searchsorted(np.cumsum(counts), np.array(shares) * counts.sum())
        return [bins[position].codes[0] for position in positions], int(counts.sum())

    (lowest, highest), rows = octaves("size", [0.1, 0.9])
    (deviation,), deviating = octaves("deviation", [0.5])
    if not rows:
        return None
    return Scale(lowest, highest + 1, deviation + 1 if deviating else highest, totals[negatives(atom)] / rows)


def magnitude_counts(groups: Groups, atom: Atom, values: Values) -> Iterator[tuple[Count, int]]:
    """The rows at each magnitude, and whether three are at it or above."""
    column = atom_values(atom, values)
    share = min(MOST_COUNTED_ROWS / len(column), 1)
    yield negatives(atom), int(share * np.count_nonzero(column < 0))
    for kind in KINDS:
        bins = magnitude_groups(groups, atom, kind)
        edges = np.array([2.0 ** group.codes[0] for group in bins])
        positions = np.searchsorted(edges, _sizes(column, kind), "right")
        counts = np.bincount(positions, minlength=len(bins) + 1)[1:]
        for group, count, at_least in zip(bins, counts.tolist(), np.cumsum(counts[::-1])[::-1].tolist(), strict=True):
            yield Count("rows", group), int(share * count)
            yield Count("sites", group), int(at_least >= MIN_CELL)


def dominant_rows(
    groups: Groups,
    monomials: StudyMonomials,
    values: Values,
    totals: Mapping[Count, int],
    is_common_value: Callable[[str, float], bool],
) -> Iterator[tuple[Monomial, int]]:
    """The rows that dominate a sum here, and that the counts do not show to be safe in the pooled one."""
    atoms = measured_atoms(groups, monomials)

    def crowds(atom: Atom, kind: Kind) -> list[tuple[float, int]]:
        return _crowds_by_magnitude(magnitude_groups(groups, atom, kind), totals)

    for atom in atoms:
        column = atom_values(atom, values)
        for kind in KINDS:
            sizes = _sizes(column, kind)
            if (row := _dominant(sizes, kind)) is None or is_common_value(atom.column, values[atom.column][row]):
                continue
            others = max((rows * size**2 for size, rows in crowds(atom, kind)), default=0)
            if sizes[row] ** 2 > _MOST_TIMES_THE_REST * others:
                yield ((atom, 1),), row

    for monomial in (monomial for monomial in monomials.basis if sum(power for _, power in monomial) > 1):
        if (row := _dominant(abs(evaluate([{monomial: 1}], values)[0]), "size")) is None:
            continue
        # A product is judged by how far each of its numbers lies beyond the largest magnitude that a crowd has.
        excess = 1.0
        for atom, power in monomial:
            if atom in atoms and not is_common_value(atom.column, values[atom.column][row]):
                ordinary = 2 * max((size for size, _ in crowds(atom, "size")), default=2.0**_LOWEST_POWER)
                excess *= min(max(abs(atom_values(atom, values)[row]) / ordinary, 1), 1e3) ** (2 * power)
        if excess > _MOST_TIMES_THE_REST * _LEAST_CROWD:
            yield monomial, row


def _names(atom: Atom) -> tuple[str, ...]:
    return (atom.column, atom.kind, *map(str, (atom.level, *atom.knots) if atom.knots else ()))


def _sizes(column: Floats, kind: Kind) -> Floats:
    return np.abs(column if kind == "size" else column - np.median(column))


def _dominant(sizes: Floats, kind: Kind) -> int | None:
    row = int(sizes.argmax())
    if not sizes[row]:
        return None
    # Two rows are always equally far from their middle.
    is_pair = kind == "deviation" and len(sizes) == 2
    return row if is_pair or MOST_SHARE * float(((sizes / sizes[row]) ** 2).sum()) < 1 else None


def _crowds_by_magnitude(bins: list[Group], totals: Mapping[Count, int]) -> list[tuple[float, int]]:
    """Sizes, each with a number of other rows that surely reach it."""
    crowds = []
    for i, group in enumerate(bins):
        sites = totals[Count("sites", group)]
        blurred = sum(totals[Count("rows", above)] for above in bins[i : i + _WINDOW]) - _MARGIN
        # Far above the data there is only noise, so a count must stand well clear of it.
        rows = max(MIN_CELL * sites - 1 if sites > 1 else 0, blurred if blurred >= _LEAST_CROWD else 0)
        if rows:
            crowds.append((2.0 ** group.codes[0], rows))
    return crowds
