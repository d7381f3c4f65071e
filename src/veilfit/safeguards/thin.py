"""Finds the groups in which a site has only one or two rows, and which are no crowd elsewhere."""

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from veilfit.errors import counted, listing
from veilfit.safeguards.groups import Cell, Columns, Groups, ValueCounts
from veilfit.safeguards.policy import MIN_CELL, Finding
from veilfit.stats.arrays import Mask, Values, row_count


@dataclass(frozen=True)
class ThinGroup:
    columns: Columns
    cells: tuple[Cell, ...]
    rows: int
    is_mismatch: bool = False

    def members(self, values: Values) -> Mask:
        members = np.zeros(row_count(values), bool)
        for cell in self.cells:
            members |= np.all([values[name] == value for name, value in zip(self.columns, cell, strict=True)], axis=0)
        return members


class Crowds:
    """What a site knows of the others' rows. With no screen that is nothing, and this class says so."""

    def __init__(self, counts: ValueCounts) -> None:
        self.counts = counts

    def has_many_values(self, name: str) -> bool:
        return False

    def has_over_two_values(self, name: str) -> bool:
        return False

    def possible_values(self, pair: Columns, name: str) -> Iterable[float]:
        return self.counts.by_value(name)

    def is_crowd(self, columns: Columns, cell: Cell) -> bool:
        return False

    def is_occupied(self, columns: Columns, cell: Cell) -> bool:
        return cell in self.counts.tables[columns]

    def departures_are_crowd(self, name: str, level: int | None) -> bool:
        return False


def acts_as_levels(groups: Groups, crowds: Crowds, name: str) -> bool:
    """Whether the sums can tell each of a column's values apart."""
    if name not in groups.few:
        return True
    if (name,) not in crowds.counts or crowds.has_many_values(name):
        return False
    return name in groups.by_value or (crowds.counts.value_count(name) <= 2 and not crowds.has_over_two_values(name))


def departures(counts: ValueCounts, name: str, level: int | None = None) -> list[float]:
    """The values that differ from a number's commonest; for a level, the smaller of it and the rest."""
    by_value = counts.by_value(name)
    if level is None:
        return sorted(by_value, key=lambda value: (by_value[value], value))[:-1]
    rest = [value for value in by_value if value != level]
    return rest if 2 * by_value.get(level, 0) > sum(by_value.values()) else [float(level)]


def thin_groups(groups: Groups, crowds: Crowds, least: int = MIN_CELL) -> list[ThinGroup]:
    if (counts := crowds.counts).is_empty:
        return []
    as_levels = {name for name in groups.column if acts_as_levels(groups, crowds, name)}
    candidates = itertools.chain(
        _cells(crowds, least, [(name,) for name in groups.column if name in as_levels]),
        _departing(groups, crowds, least),
        _cells(crowds, least, [columns for columns in groups.crossings if as_levels >= set(columns)]),
        *(_mismatches(crowds, pair, least) for pair in groups.pairs if as_levels >= set(pair)),
    )
    thin, thin_values = [], set[tuple[str, float]]()
    for columns, cells, is_mismatch in candidates:
        held = tuple(
            cell for cell in cells if cell in counts.tables[columns] and groups.can_be_singled_out(columns, cell)
        )
        # A crossing is thin wherever one of its levels is, and naming the level is enough.
        is_named = all(thin_values.intersection(zip(columns, cell, strict=True)) for cell in held)
        if 0 < (rows := sum(counts.tables[columns][cell] for cell in held)) < least and not is_named:
            thin.append(ThinGroup(columns, held, rows, is_mismatch))
            thin_values.update((columns[0], cell[0]) for cell in held if len(columns) == 1)
    return list({(group.columns, group.cells): group for group in thin}.values())


def rare_pair_rows(groups: Groups, crowds: Crowds, values: Values) -> Mask:
    """The rows whose weight in a later round would stand alone, or nearly, in the sum for some pair of levels."""
    predictors = {
        name for name in groups.column if name not in groups.outcomes and acts_as_levels(groups, crowds, name)
    }
    pairs = [pair for pair in groups.pairs if predictors >= set(pair)]
    rare = np.zeros(row_count(values), bool)
    for columns, cells, _ in _cells(crowds, MIN_CELL, pairs):
        rare |= ThinGroup(columns, tuple(cells), 0).members(values)
    return rare


def rare_findings(groups: Groups, thin: Iterable[ThinGroup], where: str, advice: str) -> Iterator[Finding]:
    thin = list(thin)
    for columns in dict.fromkeys(group.columns for group in thin):
        described = listing(describe(groups, group) for group in thin if group.columns == columns)
        yield Finding("rare", f"Too few rows {where} have {described}, and sums could expose them. {advice}", columns)


def describe(groups: Groups, group: ThinGroup) -> str:
    return f"{', or '.join(groups.label(group.columns, cell) for cell in group.cells)} ({counted(group.rows, 'row')})"


Candidate = tuple[Columns, list[Cell], bool]
"""With whether these are the rows in which two levels fail to coincide."""


def _cells(crowds: Crowds, least: int, tables: Iterable[Columns]) -> Iterator[Candidate]:
    for columns in tables:
        for cell, count in crowds.counts.tables[columns].items():
            if count < least and not crowds.is_crowd(columns, cell):
                yield columns, [cell], False


def _departing(groups: Groups, crowds: Crowds, least: int) -> Iterator[Candidate]:
    for column in groups.spec.columns:
        name = column.name
        if (name,) not in crowds.counts:
            continue
        # Once each site is centred, a level counts only where it varies within a site.
        levels = range(len(column.levels)) if column.levels and groups.spec.site_effects else ()
        for level in levels if column.levels else [None]:
            if crowds.departures_are_crowd(name, level):
                continue
            cells: list[Cell] = [(value,) for value in departures(crowds.counts, name, level)]
            if groups.spec.site_effects:
                yield (name,), cells, False
            elif sum(crowds.counts.tables[name,][cell] for cell in cells) < least:
                # At a tiny site, the commonest value may be the odd one.
                yield from _cells(crowds, least, [(name,)])


def _mismatches(crowds: Crowds, pair: Columns, least: int) -> Iterator[Candidate]:
    """Where two levels nearly coincide, the difference of their sums is the few rows that have only one of them."""
    table, first, second = crowds.counts.tables[pair], Counter[float](), Counter[float]()
    for (a, b), count in table.items():
        first[a], second[b] = first[a] + count, second[b] + count
    rows, cells = sum(first.values()), list(itertools.product(*(crowds.possible_values(pair, name) for name in pair)))
    for a, b in cells:
        with_one = first.get(a, 0) + second.get(b, 0) - 2 * table[a, b]
        # The other way to coincide is for one level to be all the rows without the other.
        for has_one, count in ((True, with_one), (False, rows - with_one)):
            if not 0 < count < least or (has_one and not crowds.is_occupied(pair, (a, b))):
                continue
            odd: list[Cell] = [(x, y) for x, y in cells if ((x == a) != (y == b)) == has_one]
            if not any(crowds.is_crowd(pair, cell) for cell in odd):
                yield pair, odd, True
