"""Rows with all of their cells, as text files and workbooks give them, on their way to becoming tables."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from veilfit.data.header import find_header
from veilfit.data.repeats import RepeatedRows
from veilfit.data.summaries import LABEL_COLUMNS, SummaryRows
from veilfit.data.table import BLOCK_CELLS, HEAD_ROWS, Reading, Rows, Table
from veilfit.stats.arrays import Mask


class RowGrid(NamedTuple):
    cells: pl.DataFrame
    """Text, or finite numbers in a column that the study reads. No nulls."""
    rows: Rows

    def where(self, is_kept: Mask) -> "RowGrid":
        return self if is_kept.all() else RowGrid(self.cells.filter(is_kept), self.rows[is_kept])

    def without_empty_rows(self) -> "RowGrid":
        if pl.Float64 in self.cells.dtypes:
            return self
        is_empty = np.ones(len(self.rows), bool)
        for column in self.cells:
            is_empty &= (column.str.strip_chars_start() == "").to_numpy()
            if not is_empty.any():
                break
        return self.where(~is_empty)


def grid_tables(grids: Iterable[RowGrid], names: Sequence[str], reading: Reading) -> Iterator[Table]:
    if not (positions := reading.positions(names)):
        return
    summaries, repeats = SummaryRows(reading), RepeatedRows(reading)
    for cells, rows in grids:
        if len(rows):
            table = Table(pl.DataFrame({name: cells.to_series(at) for name, at in positions.items()}), rows)
            summaries.add(table, _labels([cells.to_series(at) for at in reading.unused(cells.width, positions)]))
            repeats.add(cells, rows)
            yield table
    summaries.report()
    repeats.report()


def _labels(unused: list[pl.Series]) -> list[pl.Series]:
    """The first columns, and for a row that leaves them all empty, its first cell further on."""
    first, rest = unused[:LABEL_COLUMNS], unused[LABEL_COLUMNS:]
    if not rest:
        return first
    is_indented = pl.all_horizontal(column == "" for column in first)
    further = pl.coalesce(pl.when(column != "").then(column) for column in rest)
    if not pl.select(is_indented.any()).item():
        return [*first, first[0].clear(len(first[0]))]
    return [*first, pl.select(pl.when(is_indented).then(further)).to_series()]


def row_tables(rows: Iterator[list[str]], reading: Reading) -> Iterator[Table]:
    """From rows of any length, the first of which is row 1."""
    head = list(itertools.islice(rows, 2 * HEAD_ROWS))
    width = max(map(len, head), default=0)
    header = find_header([_padded(row, width) for row in head], reading)
    # Only one column beyond the last name is kept, whatever stands far off to the right.
    width = min(width, max((at + 2 for at, name in enumerate(header.names) if name.strip()), default=0))
    numbered = itertools.islice(enumerate(itertools.chain(head, rows), start=1), header.last_row, None)
    records = ((number, row) for number, row in numbered if "".join(row[:width]).strip())

    def grids() -> Iterator[RowGrid]:
        while block := list(itertools.islice(records, BLOCK_CELLS // max(width, 16))):
            columns = zip(*(_padded(row, width) for _, row in block), strict=True)
            cells = pl.DataFrame([pl.Series(str(at), column, pl.String) for at, column in enumerate(columns)])
            yield RowGrid(cells, np.array([number for number, _ in block]))

    yield from grid_tables(grids(), header.names, reading)


def _padded(row: list[str], width: int) -> list[str]:
    return row[:width] + [""] * (width - len(row))
