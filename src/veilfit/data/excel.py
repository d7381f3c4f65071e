"""Excel and OpenDocument workbooks."""

import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import polars as pl
from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook

from veilfit.data.table import HEAD_ROWS, Reading, Table
from veilfit.errors import DataError, listing


def excel_tables(path: Path, reading: Reading) -> Iterator[Table]:
    try:
        with CalamineWorkbook.from_path(path) as book:
            sheet, header_row = _choose_sheet(book, reading)
    except CalamineError as error:
        raise DataError(f"{path} cannot be read as a workbook ({error}). Save it again, or as CSV.") from None
    numbered = itertools.islice(enumerate(_rows(sheet), start=1), header_row, None)
    positions = reading.positions([*map(_text, next(numbered, (0, []))[1])])
    filled = ((row, cells) for row, cells in numbered if any(str(cell).strip() for cell in cells))
    last: tuple[int, Sequence[object]] = (0, [])
    while positions and (block := list(itertools.islice(filled, reading.block_rows(sheet.width)))):
        last = block[-1]
        frame = pl.DataFrame({name: _series([cells[at] for _, cells in block]) for name, at in positions.items()})
        yield Table(frame, np.array([row for row, _ in block]))
    reading.check_last_row([*map(_text, last[1])], last[0], positions)


def _rows(sheet: CalamineSheet) -> Iterator[Sequence[object]]:
    return sheet.iter_rows() if sheet.height else iter(())


def _choose_sheet(book: CalamineWorkbook, reading: Reading) -> tuple[CalamineSheet, int]:
    names = [name for name in book.sheet_names if reading.site.sheet in (None, name)]
    sheets = {name: book.get_sheet_by_name(name, load_merged_cells=False) for name in names}
    found = {
        name: reading.header_row([[*map(_text, row)] for row in itertools.islice(_rows(sheet), HEAD_ROWS)])
        for name, sheet in sheets.items()
    }
    ranks = {name: (matches, filled > 0) for name, ((matches, filled), _) in found.items()}
    best = [name for name in names if ranks[name] == max(ranks.values())]
    if len(best) != 1:
        choices = listing(map(repr, best or book.sheet_names))
        raise DataError(f"Which sheet of {reading.source} holds the data? Name one with --sheet: {choices}.")
    return sheets[best[0]], found[best[0]][1]


def _series(cells: list[object]) -> pl.Series:
    kinds = {type(cell) for cell in cells if cell != ""}
    if kinds <= {float, int} or kinds == {bool}:
        return pl.Series(
            [None if cell == "" else cell for cell in cells],
            dtype=pl.Boolean if bool in kinds else pl.Float64,
        )
    return pl.Series([*map(_text, cells)], dtype=pl.String)


def _text(cell: object) -> str:
    if not isinstance(cell, float):
        return str(cell)
    text = repr(cell).removesuffix(".0")
    # A cell that Excel holds as a number must not look as if it had a thousands separator.
    return text + "0" if text[-4:-3] == "." else text
