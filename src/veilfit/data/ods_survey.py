"""Surveys the XML of an OpenDocument workbook. The values themselves come from calamine."""

from xml.parsers import expat
from zipfile import ZipFile

from veilfit.data.sheet_survey import SheetSurvey

CONTENT_PART = "content.xml"
_MOST_COLUMNS, _MOST_ROWS = 1 << 14, 1 << 20


def ods_surveys(archive: ZipFile) -> dict[str, SheetSurvey]:
    surveyor, parser = _Surveyor(), expat.ParserCreate()
    parser.StartElementHandler = surveyor.open
    with archive.open(CONTENT_PART) as xml:
        parser.ParseFile(xml)
    return surveyor.surveys


class _Surveyor:
    def __init__(self) -> None:
        self.surveys: dict[str, SheetSurvey] = {}
        self._survey = SheetSurvey()
        self._rows = self._columns = range(0)
        self._percent: list[int] = []
        self._uncalculated: list[int] = []

    def open(self, tag: str, attributes: dict[str, str]) -> None:
        if tag == "table:table":
            self._survey = self.surveys[attributes.get("table:name", "")] = SheetSurvey()
            self._rows = range(0)
        elif tag == "table:table-row":
            self._rows = _following(self._rows, attributes.get("table:number-rows-repeated"))
            self._columns, self._percent, self._uncalculated = range(0), [], []
        elif tag in ("table:table-cell", "table:covered-table-cell"):
            self._columns = _following(self._columns, attributes.get("table:number-columns-repeated"))
            self._note_cell(attributes)

    def _note_cell(self, attributes: dict[str, str]) -> None:
        survey, rows, columns = self._survey, self._rows, self._columns
        kind = attributes.get("office:value-type")
        if kind is None and "table:formula" not in attributes:
            return
        if rows.stop > _MOST_ROWS or columns.stop > _MOST_COLUMNS:
            raise ValueError("a cell lies outside the sheet")
        # A run of repeated cells counts once, so that a few bytes cannot fill the memory.
        survey.values += 1
        survey.last_rows.update(dict.fromkeys(columns, rows[-1]))
        height, width = (int(attributes.get(f"table:number-{side}-spanned", 1)) for side in ("rows", "columns"))
        if height > 1 or width > 1:
            survey.merged.append(((rows[0], columns[0]), (rows[0] + height - 1, columns[0] + width - 1)))
        if kind == "percentage":
            _mark(survey.percent, rows, self._percent, columns)
        elif "table:formula" in attributes and (kind is None or (kind == "float" and "office:value" not in attributes)):
            _mark(survey.uncalculated, rows, self._uncalculated, columns)


def _following(previous: range, repeats: str | None) -> range:
    return range(previous.stop, previous.stop + max(int(repeats or 1), 1))


def _mark(marks: dict[int, list[int]], rows: range, marked_in_row: list[int], columns: range) -> None:
    """Repeated rows share one list."""
    if not marked_in_row:
        marks.update(dict.fromkeys(rows, marked_in_row))
    marked_in_row.extend(columns)
