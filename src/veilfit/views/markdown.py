"""Tables as Markdown."""

from collections.abc import Iterable, Sequence

from veilfit.text import markdown_text
from veilfit.views.table import INDENT, Table


def document(title: str, tables: Iterable[Table]) -> str:
    blocks = [f"# {markdown_text(title)}"]
    for table in tables:
        if table.title:
            blocks.append(f"## {markdown_text(table.title)}")
        if table.rows:
            blocks.append(_body(table))
        blocks += map(markdown_text, table.notes)
    return "\n\n".join(blocks) + "\n"


def _body(table: Table) -> str:
    def line(cells: Sequence[str]) -> str:
        indent = "&emsp;" if cells[0].startswith(INDENT) else ""
        return f"| {indent}{' | '.join(markdown_text(cell.removeprefix(INDENT)) for cell in cells)} |"

    alignments = [":--" if table.is_text(j) else "--:" for j in range(len(table.header))]
    return "\n".join([line(table.header), f"| {' | '.join(alignments)} |", *map(line, table.rows)])
