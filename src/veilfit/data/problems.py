"""Everything that is wrong with a site's data, gathered in one run."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from veilfit.errors import DataError

KEPT_PER_KIND = 1000
_SHOWN_PER_KIND = 10


class Problem(NamedTuple):
    source: str
    column: str | None
    cause: str
    row: int | None = None
    """As a spreadsheet counts: a header on the first line is row 1. A frame's first row is 1."""
    value: str | None = None


@dataclass
class Problems:
    found: list[Problem] = field(default_factory=list)
    counts: Counter[Problem] = field(default_factory=Counter)
    """By kind: a problem without its row and value."""
    notices: list[str] = field(default_factory=list)
    """Sentences on what deserves a look, but does not stop the data from being used."""

    def __bool__(self) -> bool:
        return bool(self.counts)

    def add(self, kind: Problem, cells: Iterable[tuple[int, str]] = (), count: int = 1) -> None:
        room = range(KEPT_PER_KIND - self.counts[kind])
        places = [kind._replace(row=row, value=value[:60]) for _, (row, value) in zip(room, cells, strict=False)]
        self.found += places or ([] if self.counts[kind] else [kind])
        self.counts[kind] += count

    def notice(self, sentence: str) -> None:
        if sentence not in self.notices:
            self.notices.append(sentence)

    def merge(self, other: "Problems") -> None:
        for sentence in other.notices:
            self.notice(sentence)
        for kind, count in other.counts.items():
            self.add(kind, other._cells(kind), count)

    def require_none(self) -> None:
        if self:
            raise DataError("\n".join(["The data cannot be used, so nothing was sent or written.", *self.lines()]))

    def lines(self) -> list[str]:
        lines = []
        for kind, count in self.counts.items():
            column = f", column {kind.column!r}" if kind.column else ""
            lines.append(f"{kind.source}{column}: {kind.cause}")
            shown = self._cells(kind)[:_SHOWN_PER_KIND]
            lines += [f"    row {row}: {value!r}" for row, value in shown]
            if shown and count > len(shown):
                lines.append(f"    and {count - len(shown):,} more rows")
        return lines

    def _cells(self, kind: Problem) -> list[tuple[int, str]]:
        return [(each.row, each.value or "") for each in self.found if each[:3] == kind[:3] and each.row is not None]
