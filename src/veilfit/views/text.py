"""Tables for a terminal. A line is as long as it needs to be, so that no number is cut or wrapped."""

import io

from veilfit.text import printable
from veilfit.views.table import Table

_UNLIMITED_WIDTH = 1_000_000


def table_text(table: Table) -> str:
    return _with_title_and_notes(table, _rich_lines(table) if table.rows else [])


def plain_text(table: Table) -> str:
    """Without Rich, for commands that must start quickly. Wide characters may stand out of line."""
    rows = [table.header, *table.rows] if table.rows else []
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = []
    for row in rows:
        cells = [cell.ljust(widths[j]) if table.is_text(j) else cell.rjust(widths[j]) for j, cell in enumerate(row)]
        lines.append("  ".join(cells))
    return _with_title_and_notes(table, lines)


def _with_title_and_notes(table: Table, body: list[str]) -> str:
    lines = [table.title] if table.title else []
    lines += [line.rstrip() for line in body]
    return printable("\n".join([*lines, *table.notes]))


def _rich_lines(table: Table) -> list[str]:
    import rich.console
    import rich.table
    import rich.text

    def literal(cell: str) -> rich.text.Text:
        # Rich looks for markup and emoji codes in a string, but not in a Text.
        return rich.text.Text(printable(cell))

    layout = rich.table.Table(box=None, pad_edge=False)
    for j, heading in enumerate(table.header):
        layout.add_column(literal(heading), justify="left" if table.is_text(j) else "right", no_wrap=True)
    for row in table.rows:
        layout.add_row(*map(literal, row))
    output = io.StringIO()
    console = rich.console.Console(
        file=output,
        width=_UNLIMITED_WIDTH,
        color_system=None,
        force_terminal=False,
        force_jupyter=False,
        legacy_windows=False,
    )
    console.print(layout)
    return output.getvalue().splitlines()
