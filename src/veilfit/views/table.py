"""What the text, Markdown and HTML views all render."""

from collections.abc import Sequence
from dataclasses import dataclass

INDENT = "  "
"""Starts the first cell of a row that belongs to the heading above it."""


@dataclass(frozen=True)
class Table:
    """Cells are formatted, and not yet escaped. With no rows, only the title and the notes are shown."""

    title: str = ""
    header: Sequence[str] = ()
    rows: Sequence[Sequence[str]] = ()
    notes: Sequence[str] = ()
    text_columns: int = 1
    """How many columns at the left hold words. The rest are aligned as numbers."""

    def is_text(self, column: int) -> bool:
        return column < self.text_columns
