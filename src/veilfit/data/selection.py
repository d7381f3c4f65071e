"""Applies a study's conditions to a table's cells."""

from collections.abc import Mapping, Sequence

import numpy as np

from veilfit.data.cells import ColumnCells
from veilfit.errors import listing
from veilfit.stats.arrays import Mask
from veilfit.stats.model.conditions import Condition


def meeting(condition: Condition, cells: ColumnCells, is_text: bool) -> Mask:
    if is_text:
        return np.asarray((cells.spelled(condition.keys) == (condition.operator == "in")) & ~np.isnan(cells.values))
    if not cells.column.levels:
        return condition.holds(cells.values, [float(constant) for constant in condition.constants])
    positions = map(cells.column.position, condition.labels)
    return condition.holds(cells.values, [position for position in positions if position is not None])


def eligible_rows(
    conditions: Sequence[Condition], meets: Mapping[Condition, Mask], columns: Mapping[str, ColumnCells], rows: int
) -> tuple[Mask, list[int]]:
    """With how many rows each condition excludes in turn. A cell that cannot be read stays, so that it is reported."""
    eligible, excluded = np.ones(rows, bool), []
    for condition in conditions:
        cells = columns[condition.column]
        unreadable = np.any([columns[name].unreadable for name in (cells.column.name, *cells.column.sources)], axis=0)
        if cells.column.levels and not cells.column.derive and unreadable.any():
            unreadable &= ~_beyond_the_levels(condition, cells, unreadable & eligible)
        failing = eligible & ~meets[condition] & ~unreadable
        excluded.append(int(np.count_nonzero(failing)))
        eligible &= ~failing
    return eligible, excluded


def _beyond_the_levels(condition: Condition, cells: ColumnCells, unknown: Mask) -> Mask:
    """Values that are no level, and that the condition plainly means to exclude."""
    if condition.operator == "not in":
        return cells.spelled(condition.keys)
    if len(condition.keys) < len(cells.column.levels or ()):
        return np.zeros(len(unknown), bool)
    if spellings := listing(sorted(repr(str(value)[:40]) for value in cells.raw.filter(unknown).unique()), 8):
        cells.reading.problems.notice(
            f"Rows are ineligible where {condition.column} is {spellings}. If one of those is a spelling of a level, "
            "map it in a --site file."
        )
    return unknown
