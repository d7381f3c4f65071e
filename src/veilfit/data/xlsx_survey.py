"""Surveys the XML of an .xlsx workbook. The values themselves come from calamine."""

import functools
import io
import posixpath
import re
import shutil
from collections.abc import Sequence
from xml.etree import ElementTree
from xml.parsers import expat
from zipfile import ZIP_DEFLATED, ZipFile

from veilfit.data.sheet_survey import SheetSurvey, column_letters

WORKBOOK_PART = "xl/workbook.xml"
_BUILT_IN_FORMATS = {"9": "0%", "10": "0.00%"}
# A percent sign that is quoted, escaped or used as padding does not scale the number.
_LITERAL_TEXT = re.compile(r'"[^"]*"|[\\_*].|\[[^\]]*\]')
_CHUNK_BYTES = 1 << 20


class XlsxParts:
    def __init__(self, archive: ZipFile) -> None:
        self.archive = archive
        self._part_names = {name.lower().replace("\\", "/"): name for name in archive.namelist()}
        workbook = self._tree(WORKBOOK_PART)
        targets = {link.get("Id"): link.get("Target", "") for link in self._tree("xl/_rels/workbook.xml.rels")}
        self._sheet_paths = {
            sheet.get("name"): posixpath.join("/xl", targets[value]).lstrip("/").replace("xl/xl/", "xl/")
            for sheet in workbook.iterfind("{*}sheets/{*}sheet")
            for key, value in sheet.items()
            if key.endswith("}id")
        }
        # Programs that cannot calculate set this flag, and some store 0 for every formula. Excel clears it.
        self._awaits_calculation = any(
            settings.get("fullCalcOnLoad") in ("1", "true") for settings in workbook.iterfind("{*}calcPr")
        )
        self._percent_styles = _percent_styles(self._tree("xl/styles.xml"))

    def survey(self, sheet: str) -> SheetSurvey:
        surveyor = _Surveyor(self._percent_styles, self._awaits_calculation)
        with self.archive.open(self._sheet_part(sheet)) as xml:
            surveyor.parser.ParseFile(xml)
        return surveyor.survey

    def without_columns(self, sheet: str, columns: Sequence[int]) -> io.BytesIO:
        """A copy of the workbook in which one sheet lacks these columns."""
        letters = "|".join(map(column_letters, columns)).encode()
        cell = re.compile(rb"<((?:\w+:)?c)\s[^>]*?\br=[\"'](?:%b)\d+[\"'][^>]*?(?:/>|>.*?</\1>)" % letters, re.DOTALL)
        copy = io.BytesIO()
        with ZipFile(copy, "w", ZIP_DEFLATED, compresslevel=1) as archive:
            for name in self._part_names.values():
                with self.archive.open(name) as source, archive.open(name, "w", force_zip64=True) as target:
                    if name != self._sheet_part(sheet):
                        shutil.copyfileobj(source, target)
                        continue
                    unfinished = b""
                    while chunk := source.read(_CHUNK_BYTES):
                        rows, row_end, unfinished = (unfinished + chunk).rpartition(b"row>")
                        target.write(cell.sub(b"", rows + row_end))
                    target.write(unfinished)
        copy.seek(0)
        return copy

    def _sheet_part(self, sheet: str) -> str:
        return self._part_names[self._sheet_paths[sheet].lower()]

    def _tree(self, part: str) -> ElementTree.Element:
        if part not in self._part_names:
            return ElementTree.Element("absent")
        return ElementTree.fromstring(self.archive.read(self._part_names[part]))


def _percent_styles(styles: ElementTree.Element) -> set[str]:
    codes: dict[str | None, str] = dict(_BUILT_IN_FORMATS.items())
    codes |= {form.get("numFmtId"): form.get("formatCode", "") for form in styles.iterfind("{*}numFmts/{*}numFmt")}
    return {
        str(index)
        for index, style in enumerate(styles.iterfind("{*}cellXfs/{*}xf"))
        if "%" in _LITERAL_TEXT.sub("", codes.get(style.get("numFmtId"), ""))
    }


@functools.lru_cache(maxsize=1 << 14)
def _column_at(letters: str) -> int:
    if not re.fullmatch("[A-Za-z]{1,3}", letters):
        raise ValueError("a cell has no valid address")
    return functools.reduce(lambda number, letter: 26 * number + ord(letter) - ord("A") + 1, letters.upper(), 0) - 1


class _Surveyor:
    """Text and closing tags are followed only within a formula's cell, which keeps the pass fast."""

    def __init__(self, percent_styles: set[str], awaits_calculation: bool) -> None:
        self.survey, self.parser = SheetSurvey(), expat.ParserCreate()
        self.parser.StartElementHandler = self._open
        self._percent_styles, self._awaits_calculation = percent_styles, awaits_calculation
        self._row = self._column = -1
        self._cell: dict[str, str] = {}
        self._stored: list[str] | None = None

    def _open(self, tag: str, attributes: dict[str, str]) -> None:
        if ":" in tag:
            tag = tag.partition(":")[2]
        if tag == "c":
            self._cell, address = attributes, attributes.get("r")
            self._column = _column_at(address.rstrip("0123456789")) if address else self._column + 1
        elif tag == "v" or tag == "is":
            self.survey.values += 1
            self.survey.last_rows[self._column] = self._row
            if self._cell.get("s", "0") in self._percent_styles:
                self.survey.percent[self._row].append(self._column)
            if self.parser.EndElementHandler:
                self._stored = []
                self.parser.CharacterDataHandler = self._stored.append
        elif tag == "row":
            self._row, self._column = int(attributes.get("r", self._row + 2)) - 1, -1
        elif tag == "f" and self._cell:
            self._stored, self.parser.EndElementHandler = None, self._close

    def _close(self, tag: str) -> None:
        if tag.rpartition(":")[2] != "c":
            return
        self.parser.EndElementHandler = self.parser.CharacterDataHandler = None
        stored = "".join(self._stored or ()).strip()
        if self._awaits_calculation:
            is_calculated = stored not in ("", "0")
        else:
            is_calculated = bool(stored) or (self._stored is not None and self._cell.get("t") == "str")
        if not is_calculated:
            self.survey.uncalculated[self._row].append(self._column)
