"""What the screen counts, and how a site's rows become those counts."""

import itertools
from collections import Counter
from collections.abc import Iterator
from typing import Literal, NamedTuple

from veilfit.safeguards.groups import MOST_VALUES, Cell, Columns, Groups, ValueCounts
from veilfit.safeguards.policy import MIN_CELL
from veilfit.safeguards.thin import departures

Codes = tuple[int, ...]

_PAIR_CODES = 3


class Group(NamedTuple):
    kind: Literal["cell", "departures", "size", "deviation", "study"]
    names: tuple[str, ...]
    codes: Codes = ()
    tag: str = "group"


class Count(NamedTuple):
    """`sites` is 1 at a site with three or more of the group's rows. `few` is its count if that is 1 or 2."""

    counter: Literal["sites", "few", "rows"]
    group: Group
    tag: str = "count"


def code_counts(groups: Groups, columns: Columns) -> list[int]:
    """A number's values are not known beforehand, so the screen counts them by a short code."""
    has_room = len(columns) == 1 or (len(columns) == 2 and columns in groups.crossings)
    number_codes = MOST_VALUES if has_room else _PAIR_CODES
    return [len(groups.column[name].levels or ()) or number_codes for name in columns]


def code_of(value: float, codes: int) -> int:
    """Whole numbers in a row, halves, and doses such as 0, 50 and 100 all get codes of their own."""
    return round(100 * value) % codes


def value_with(code: int) -> float:
    return code / 100


def cell_group(groups: Groups, columns: Columns, cell: Cell) -> Group:
    codes = [
        code_of(value, size) if name in groups.few else int(value)
        for name, value, size in zip(columns, cell, code_counts(groups, columns), strict=True)
    ]
    return Group("cell", columns, tuple(codes))


def cell_groups(groups: Groups, columns: Columns) -> Iterator[Group]:
    return (Group("cell", columns, codes) for codes in itertools.product(*map(range, code_counts(groups, columns))))


def departure_group(name: str, level: int | None) -> Group:
    return Group("departures", (name,), () if level is None else (level,))


def departure_groups(groups: Groups) -> Iterator[tuple[str, int | None]]:
    for column in groups.spec.columns:
        if not column.levels:
            yield column.name, None
        elif groups.spec.site_effects:
            yield from ((column.name, level) for level in range(len(column.levels)))


def many_values(name: str) -> Group:
    return Group("study", ("many values", name))


def over_two_values(name: str) -> Group:
    return Group("study", ("over two values", name))


def group_sizes(groups: Groups, counts: ValueCounts) -> Counter[Group]:
    sizes: Counter[Group] = Counter()
    for columns, table in counts.tables.items():
        for cell, count in table.items():
            sizes[cell_group(groups, columns, cell)] += count
    for name, level in () if counts.is_empty else departure_groups(groups):
        by_value = counts.by_value(name)
        departing = sum(by_value.get(value, 0) for value in departures(counts, name, level))
        sizes[departure_group(name, level)] = departing if (name,) in counts else MIN_CELL
    return sizes
