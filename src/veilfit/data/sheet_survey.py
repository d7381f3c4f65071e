"""What a sheet's values do not show: percent formats, uncalculated formulas, merged cells and stray cells."""

import itertools
from collections import defaultdict
from dataclasses import dataclass, field

Place = tuple[int, int]
"""A row and a column, both from 0."""

# calamine holds 32 bytes for every place in the rectangle around a sheet's values.
_MOST_EMPTY_PLACES = 4_000_000
_MOST_PLACES_PER_VALUE = 20
_WIDEST_GAP = 50


@dataclass
class SheetSurvey:
    percent: defaultdict[int, list[int]] = field(default_factory=lambda: defaultdict(list))
    """Columns, by row."""
    uncalculated: defaultdict[int, list[int]] = field(default_factory=lambda: defaultdict(list))
    """Columns, by row."""
    merged: list[tuple[Place, Place]] = field(default_factory=list)
    last_rows: dict[int, int] = field(default_factory=dict)
    """By column."""
    values: int = 0

    @property
    def is_too_sparse(self) -> bool:
        places = (max(self.last_rows, default=0) + 1) * (max(self.last_rows.values(), default=0) + 1)
        return places > _MOST_EMPTY_PLACES + _MOST_PLACES_PER_VALUE * self.values

    def stray_columns(self) -> list[int]:
        """Those beyond a wide gap to the right of the table."""
        columns = sorted(self.last_rows)
        for at, (left, right) in enumerate(itertools.pairwise(columns), start=1):
            if right - left > _WIDEST_GAP:
                return columns[at:]
        return []

    def farthest_cells(self) -> list[str]:
        lowest, rightmost = max(self.last_rows, key=self.last_rows.__getitem__), max(self.last_rows)
        return [cell_name((self.last_rows[column], column)) for column in dict.fromkeys([lowest, rightmost])]


def column_letters(column: int) -> str:
    return (column_letters(column // 26 - 1) if column >= 26 else "") + chr(ord("A") + column % 26)


def cell_name(place: Place) -> str:
    return f"{column_letters(place[1])}{place[0] + 1}"
