"""What `summary()` returns."""

from collections.abc import Sequence

from veilfit.views.html import render
from veilfit.views.table import Table
from veilfit.views.text import table_text


class Summary(str):
    """Text that shows as itself at a prompt, and as tables in a notebook."""

    tables: Sequence[Table]

    @classmethod
    def of(cls, tables: Sequence[Table]) -> "Summary":
        summary = cls("\n\n".join(map(table_text, tables)))
        summary.tables = tables
        return summary

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        return render("notebook.html", tables=self.tables)
