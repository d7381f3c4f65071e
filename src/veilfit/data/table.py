"""What the readers of all formats share: matching the header, and the pieces that they hand on."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from veilfit.data.numbers import NumberStyle
from veilfit.data.problems import Problem, Problems
from veilfit.data.site import Site, Vocabulary
from veilfit.errors import listing, suggestion
from veilfit.names import NUMERAL, header_key
from veilfit.stats.arrays import MOST_BLOCK_ROWS

HEAD_ROWS = 100
"""The header must be among this many rows from the top."""
BLOCK_CELLS = 1_000_000

Rows = NDArray[np.int64]

_FIGURES = re.compile(r"[\W_]*[0-9][\W0-9]*")


def is_number(cell: str) -> bool:
    """Loosely, so that `<5`, `12%` and a date are too."""
    return bool(_FIGURES.fullmatch(cell) or NUMERAL.fullmatch(cell.strip().lower()))


def is_heading(row: Sequence[str]) -> bool:
    return any(cell.strip() for cell in row) and not any(map(is_number, row))


class Table(NamedTuple):
    """Consecutive rows under the study's column names, still as the source typed them."""

    frame: pl.DataFrame
    rows: Rows


@dataclass
class Reading:
    """One source being read. With no vocabulary, every column is wanted."""

    source: str
    vocabulary: Vocabulary | None
    site: Site
    problems: Problems
    style: NumberStyle = field(init=False)

    def __post_init__(self) -> None:
        self.style = NumberStyle(self.site.decimal, is_declared=self.site.decimal is not None)

    def report(self, cause: str, column: str | None = None, cells: Sequence[tuple[int, str]] = ()) -> None:
        self.problems.add(Problem(self.source, column, cause), cells, len(cells) or 1)

    def block_rows(self, columns: int) -> int:
        return min(max(BLOCK_CELLS // max(columns, 1), 32_768), MOST_BLOCK_ROWS)

    def header_row(self, head: Sequence[Sequence[str]]) -> tuple[tuple[int, int], int]:
        """The row most like the header, after a score with which to compare it to other candidates."""
        wanted = set(self.vocabulary.headers.values()) if self.vocabulary else set()
        filled = [sum(bool(cell.strip()) for cell in row) for row in head]
        usual = max(Counter(filter(None, filled)).items(), key=lambda each: each[::-1], default=(0, 0))[0]
        scores: list[tuple[int, int]] = []
        for row, count in zip(head, filled, strict=True):
            scores.append((len(wanted.intersection(map(header_key, row))), min(count, usual)))
            if scores[-1] == (len(wanted), usual):
                break
        best = max(scores, default=(0, 0))
        at = scores.index(best) if scores else 0
        if scores and not best[0] and not is_heading(head[at]):
            # Over row names, a header has fewer cells than its records.
            at = next((row for row in reversed(range(at)) if is_heading(head[row]) and 2 * filled[row] >= usual), at)
        return best, at

    def positions(self, header: Sequence[str]) -> dict[str, int]:
        """Where each wanted column is. Absent and repeated ones are reported."""
        keys = [header_key(cell) for cell in header]
        if self.vocabulary is None:
            return {" ".join(header[keys.index(key)].split()): keys.index(key) for key in keys if key}
        found = {}
        for name, key in self.vocabulary.headers.items():
            if keys.count(key) == 1:
                found[name] = keys.index(key)
            elif key in keys:
                self.report("the header has this column more than once. Rename or remove all but one.", name)
            else:
                present = listing((repr(cell[:40]) for cell in header if cell), 20) or "nothing"
                self.report(
                    f"no such column. The header has {present}.{suggestion(key, header)} Rename the column, "
                    "or map it under [columns] in a --site file.",
                    name,
                )
        return found

    def unused(self, width: int, positions: dict[str, int]) -> list[int]:
        """Where a label could go unseen. In a column that the study reads, it is refused as a value."""
        used = set(positions.values()) if self.vocabulary else set()
        return [at for at in range(width) if at not in used]
