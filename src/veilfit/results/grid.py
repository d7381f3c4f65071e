"""A table of formatted cells, and its rendering for each place where text could be taken for more."""

import html
import math
from collections.abc import Sequence
from dataclasses import dataclass

from veilfit.text import markdown_text, printable


def number(value: float | None, digits: int = 6) -> str:
    if value is None:
        return ""
    return "NA" if math.isnan(value) else f"{value:.{digits}g}"


def p_value(value: float) -> str:
    return "<1e-300" if value < 1e-300 else number(value, 3)


@dataclass(frozen=True)
class Grid:
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    notes: Sequence[str] = ()
    text_columns: int = 1
    """How many columns at the left hold words. The rest are aligned as numbers."""

    def text(self) -> str:
        table = [self.header, *self.rows] if self.rows else []
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        pads = [str.ljust if i < self.text_columns else str.rjust for i in range(len(widths))]
        lines = [
            "  ".join(pad(cell, width) for pad, cell, width in zip(pads, row, widths, strict=True)).rstrip()
            for row in table
        ]
        return printable("\n".join([*filter(None, [self.title]), *lines, *self.notes]))

    def markdown(self) -> str:
        rule = [":--" if i < self.text_columns else "--:" for i in range(len(self.header))]
        table = [[*map(markdown_text, self.header)], rule, *([*map(markdown_text, row)] for row in self.rows)]
        body = "\n".join(f"| {' | '.join(row)} |" for row in table) if self.rows else ""
        heading = f"## {markdown_text(self.title)}" if self.title else ""
        return "\n\n".join(filter(None, [heading, body, *map(markdown_text, self.notes)]))

    def html(self) -> str:
        def cells(tag: str, row: Sequence[str]) -> str:
            sides = ["left" if i < self.text_columns else "right" for i in range(len(row))]
            parts = (
                f'<{tag} style="text-align:{side}">{html.escape(cell)}</{tag}>'
                for side, cell in zip(sides, row, strict=True)
            )
            return f"<tr>{''.join(parts)}</tr>"

        body = "".join(cells("td", row) for row in self.rows)
        table = (
            f'<div class="scroll"><table><thead>{cells("th", self.header)}</thead><tbody>{body}</tbody></table></div>'
        )
        heading = f"<h3>{html.escape(self.title)}</h3>" if self.title else ""
        return (
            heading
            + (table if self.rows else "")
            + "".join(f'<p class="note">{html.escape(each)}</p>' for each in self.notes)
        )
