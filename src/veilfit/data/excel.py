"""Excel and OpenDocument workbooks, as the rows of text that their sheet shows."""

import itertools
import logging
import re
import zlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from decimal import Decimal
from pathlib import Path
from typing import NamedTuple
from xml.etree.ElementTree import ParseError
from xml.parsers.expat import ExpatError
from zipfile import BadZipFile, ZipFile, is_zipfile

from python_calamine import (
    CalamineError,
    CalamineSheet,
    CalamineWorkbook,
    CellError,
    PasswordError,
    SheetTypeEnum,
    SheetVisibleEnum,
)

from veilfit.data.merged_cells import unmerged
from veilfit.data.ods_survey import CONTENT_PART, ods_surveys
from veilfit.data.sheet_survey import SheetSurvey
from veilfit.data.table import HEAD_ROWS, Reading
from veilfit.data.xlsx_survey import WORKBOOK_PART, XlsxParts
from veilfit.errors import DataError, listing
from veilfit.names import header_key

log = logging.getLogger("veilfit")

UNCALCULATED = "uncalculated formula: open the workbook and save it"
"""Stands in the cell, so that it is refused only in a column that the study uses."""

_DAMAGE = (CalamineError, BadZipFile, ExpatError, ParseError, zlib.error, LookupError, ValueError, RuntimeError)
_TEXT_WITH_MARK = re.compile(r"[+-]?[0-9]+([.,])([0-9]{1,2}|[0-9]{4,})")


class _Sheet(NamedTuple):
    cells: CalamineSheet
    survey: SheetSurvey


def workbook_rows(path: Path, reading: Reading) -> Iterator[list[str]]:
    """One list for each row of the sheet from row 1, without the empty cells at its end."""
    try:
        with ExitStack() as stack:
            sheet = _chosen_sheet(_Workbook(path, stack), reading)
    except PasswordError:
        raise DataError(f"{path} is protected by a password. Save a copy without one.") from None
    except _DAMAGE as error:
        raise DataError(f"{path} cannot be read as a workbook ({error}). Save it again, or as CSV.") from None
    head = _head(sheet)
    header_at, width = reading.header_row(head)[1], max(map(len, head), default=0)
    wanted = set(reading.vocabulary.headers.values()) if reading.vocabulary else None
    used = {
        column
        for row in head[max(header_at - 1, 0) : header_at + 2]
        for column, cell in enumerate(row)
        if wanted is None or header_key(cell) in wanted
    }
    below_header = [(first, last) for first, last in sheet.survey.merged if first[0] > header_at]
    rows = _text_rows(sheet, reading.site.decimal or _decimal_mark(sheet), width)
    yield from map(_trimmed, unmerged(rows, below_header, used, width))


class _Workbook:
    def __init__(self, path: Path, stack: ExitStack) -> None:
        self.path, self._xlsx, self._surveys = path, None, dict[str, SheetSurvey]()
        # From an open file, calamine goes by the content and not by the name.
        file = stack.enter_context(path.open("rb"))
        archive = stack.enter_context(ZipFile(path)) if is_zipfile(path) else None
        parts = {name.lower().replace("\\", "/") for name in archive.namelist()} if archive else set()
        if archive and WORKBOOK_PART in parts:
            self._xlsx = XlsxParts(archive)
        elif archive and CONTENT_PART in parts:
            # calamine loads every sheet of this format on opening it.
            self._surveys = ods_surveys(archive)
            for name, survey in self._surveys.items():
                self._require_compact(name, survey)
        file.seek(0)
        self._book = stack.enter_context(CalamineWorkbook.from_filelike(file))
        sheets = [sheet for sheet in self._book.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
        self.visible = [sheet.name for sheet in sheets if sheet.visible == SheetVisibleEnum.Visible]
        self.hidden = [sheet.name for sheet in sheets if sheet.visible != SheetVisibleEnum.Visible]
        if not self._xlsx and not self._surveys:
            log.warning("%s: in this format, a cell shown as 55%% is read as 0.55. Save it as .xlsx to be sure.", path)

    def sheet(self, name: str) -> _Sheet:
        if name in self._surveys:
            return _Sheet(self._book.get_sheet_by_name(name, load_merged_cells=False), self._surveys[name])
        book, survey = self._book, self._xlsx.survey(name) if self._xlsx else SheetSurvey()
        if self._xlsx and survey.is_too_sparse:
            strays = survey.stray_columns()
            for column in strays:
                del survey.last_rows[column]
            self._require_compact(name, survey)
            book = CalamineWorkbook.from_filelike(self._xlsx.without_columns(name, strays))
        cells = book.get_sheet_by_name(name, load_merged_cells=True)
        survey.merged = cells.merged_cell_ranges
        return _Sheet(cells, survey)

    def _require_compact(self, name: str, survey: SheetSurvey) -> None:
        if survey.is_too_sparse:
            raise DataError(
                f"The sheet {name!r} of {self.path} is nearly empty, but reaches as far as "
                f"{' and '.join(survey.farthest_cells())}. Delete the stray cells outside the table."
            )


def _chosen_sheet(book: _Workbook, reading: Reading) -> _Sheet:
    """A hidden sheet is read only when it is named."""
    if reading.site.sheet in (*book.visible, *book.hidden):
        return book.sheet(str(reading.site.sheet))
    best_rank, best_names, best_sheet = (0, False), list[str](), None
    for name in book.visible if reading.site.sheet is None else ():
        sheet = book.sheet(name)
        matches, filled = reading.header_row(_head(sheet))[0]
        if best_sheet is None or (matches, filled > 0) > best_rank:
            best_rank, best_names, best_sheet = (matches, filled > 0), [name], sheet
        elif (matches, filled > 0) == best_rank:
            best_names.append(name)
    has_no_data = not best_rank[0 if reading.vocabulary else 1]
    if best_sheet and len(best_names) == 1 and not (has_no_data and book.hidden):
        return best_sheet
    choices = [*map(repr, best_names)]
    if has_no_data:
        choices = [*map(repr, book.visible), *(f"{name!r} (hidden)" for name in book.hidden)]
    raise DataError(f"Which sheet of {reading.source} holds the data? Name one with --sheet: {listing(choices)}.")


def _head(sheet: _Sheet) -> list[list[str]]:
    width = sheet.cells.end[1] + 1 if sheet.cells.end else 0
    return [*map(_trimmed, itertools.islice(_text_rows(sheet, ".", width), HEAD_ROWS))]


def _value_rows(sheet: _Sheet) -> Iterator[Sequence[object]]:
    """calamine starts at the first row, but at the first column that has a value."""
    if sheet.cells.start and sheet.cells.height:
        margin: list[object] = [""] * sheet.cells.start[1]
        for values in sheet.cells.iter_rows(preserve_errors=True):
            yield [*margin, *values]


def _text_rows(sheet: _Sheet, mark: str, width: int) -> Iterator[list[str]]:
    percent, uncalculated = sheet.survey.percent, sheet.survey.uncalculated
    height = max(sheet.cells.end[0] if sheet.cells.end else -1, max(uncalculated, default=-1)) + 1
    for at, values in zip(range(height), itertools.chain(_value_rows(sheet), itertools.repeat(())), strict=False):
        cells = [value if type(value) is str else _text(value, mark) for value in values[:width]]
        for column in percent.get(at, ()):
            if column < len(cells) and type(values[column]) in (float, int):
                cells[column] = f"{Decimal(f'{values[column]:.15g}').scaleb(2):f}%".replace(".", mark)
        for column in uncalculated.get(at, ()):
            if column < width:
                cells += [""] * (column + 1 - len(cells))
                cells[column] = UNCALCULATED
        yield cells


def _decimal_mark(sheet: _Sheet) -> str:
    """Numbers are written with the mark of any that the sheet keeps as text, so that the two agree."""
    values = itertools.chain.from_iterable(itertools.islice(_value_rows(sheet), HEAD_ROWS))
    marks = {match[1] for value in values if isinstance(value, str) and (match := _TEXT_WITH_MARK.fullmatch(value))}
    return "," if marks == {","} else "."


def _text(value: object, mark: str) -> str:
    if isinstance(value, float):
        text = repr(value).removesuffix(".0")
        # A cell that Excel holds as a number must not look as if it had a thousands separator.
        return (text + "0" if text[-4:-3] == "." and "e" not in text else text).replace(".", mark)
    if isinstance(value, CellError):
        return value.value
    return str(value).upper() if isinstance(value, bool) else str(value)


def _trimmed(cells: list[str]) -> list[str]:
    while cells and not cells[-1]:
        cells.pop()
    return cells
