"""The manuscript's tables, figures and methods as a Word document."""

import io
import re
from typing import TYPE_CHECKING

import docx
from docx.document import Document
from docx.enum.text import WD_ALIGN_PARAGRAPH
from docx.oxml.ns import nsdecls
from docx.oxml.parser import parse_xml
from docx.shared import Inches, Pt, RGBColor
from docx.styles.style import ParagraphStyle
from docx.table import _Cell

from veilfit.views.chart import WIDTH_INCHES, Chart
from veilfit.views.manuscript import lead_sentence, manuscript_parts
from veilfit.views.methods import methods_paragraphs
from veilfit.views.svg import image
from veilfit.views.table import INDENT, Table

if TYPE_CHECKING:
    from veilfit.results.analysis import Analysis

_TALLEST_INCHES = 8
_MOST_ROWS_KEPT_TOGETHER = 35
_NOT_XML = re.compile("[\x00-\x1f\ud800-\udfff\ufffe\uffff]")


def word_document(analysis: "Analysis") -> bytes:
    document = _blank_document()
    properties = document.core_properties
    properties.title, properties.author, properties.comments = _text(analysis.title), "", ""
    document.add_heading(_text(analysis.title), 1)
    document.add_paragraph(_text(lead_sentence(analysis)))
    document.add_heading("Results", 2)
    for part in manuscript_parts(analysis):
        if isinstance(part, Table):
            _add_table(document, part)
        else:
            _add_figure(document, part)
    document.add_heading("Methods", 2)
    for paragraph in methods_paragraphs(analysis):
        document.add_paragraph(_text(paragraph))
    saved = io.BytesIO()
    document.save(saved)
    return saved.getvalue()


def _text(text: str) -> str:
    return _NOT_XML.sub(" ", text)


def _blank_document() -> Document:
    document = docx.Document()
    section = document.sections[0]
    section.left_margin = section.right_margin = Inches((8.5 - WIDTH_INCHES) / 2)
    for name, points, space_before in (("Caption", 10, 14), ("Body Text 2", 9, 1), ("Body Text 3", 8, 3)):
        style = document.styles[name]
        assert isinstance(style, ParagraphStyle)
        style.font.size, style.font.color.rgb = Pt(points), RGBColor(0, 0, 0)
        spacing = style.paragraph_format
        spacing.space_before, spacing.space_after, spacing.line_spacing = Pt(space_before), Pt(2), 1
    return document


def _add_figure(document: Document, chart: Chart) -> None:
    paragraph = document.add_paragraph()
    paragraph.paragraph_format.keep_with_next, paragraph.paragraph_format.space_before = True, Pt(14)
    width = WIDTH_INCHES * min(_TALLEST_INCHES / chart.height_inches, 1)
    paragraph.add_run().add_picture(io.BytesIO(image(chart, "png")), width=Inches(width))
    document.add_paragraph(_text(chart.caption), "Body Text 2")


def _add_table(document: Document, table: Table) -> None:
    document.add_paragraph(_text(table.title), "Caption").paragraph_format.keep_with_next = True
    if table.rows:
        lines = [table.header, *table.rows]
        grid, widths = document.add_table(0, len(table.header)), _widths(table)
        grid.autofit = False
        for column, width in zip(grid.columns, widths, strict=True):
            column.width = Inches(width)
        for position, line in enumerate(lines):
            for column, (cell, text) in enumerate(zip(grid.add_row().cells, line, strict=True)):
                _fill(cell, text, table.is_text(column), position == 0, len(lines) <= _MOST_ROWS_KEPT_TOGETHER)
                if position in (0, len(table.rows)):
                    _rule(cell, ("bottom",) if position else ("top", "bottom"))
        # The header is repeated on each page.
        grid.rows[0]._tr.get_or_add_trPr().append(parse_xml(f"<w:tblHeader {nsdecls('w')}/>"))
    for note in table.notes:
        document.add_paragraph(_text(note), "Body Text 3")


def _widths(table: Table) -> list[float]:
    """In proportion to each column's longest cell. A header may wrap, between its words."""
    lengths = []
    for heading, *cells in zip(table.header, *table.rows, strict=True):
        lengths.append(4 + min(max(map(len, [*heading.split(), *cells])), 40))
    return [WIDTH_INCHES * length / sum(lengths) for length in lengths]


def _fill(cell: _Cell, text: str, is_text: bool, is_header: bool, keeps_with_next: bool) -> None:
    paragraph = cell.paragraphs[0]
    # By its id, since python-docx would search every style for the name, in each cell.
    paragraph._p.style = "BodyText2"
    paragraph.alignment = WD_ALIGN_PARAGRAPH.LEFT if is_text else WD_ALIGN_PARAGRAPH.RIGHT
    paragraph.paragraph_format.keep_with_next = keeps_with_next
    if text.startswith(INDENT):
        paragraph.paragraph_format.left_indent = Pt(10)
    paragraph.add_run(_text(text.removeprefix(INDENT))).bold = is_header


def _rule(cell: _Cell, sides: tuple[str, ...]) -> None:
    # python-docx has no interface for borders.
    borders = "".join(f'<w:{side} w:val="single" w:sz="6"/>' for side in sides)
    cell._tc.get_or_add_tcPr().append(parse_xml(f"<w:tcBorders {nsdecls('w')}>{borders}</w:tcBorders>"))
