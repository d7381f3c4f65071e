"""Gives the places under a merged cell what a reader of the sheet sees there."""

from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

from veilfit.data.sheet_survey import Place, cell_name


class _Merge(NamedTuple):
    first: Place
    last: Place
    text: str


def unmerged(
    rows: Iterable[list[str]], ranges: Iterable[tuple[Place, Place]], used: Collection[int], width: int
) -> Iterator[list[str]]:
    """A value merged down is repeated. One merged across belongs to one column, so the others name the merge."""
    waiting, merges = sorted(ranges, reverse=True), list[_Merge]()
    for at, cells in enumerate(rows):
        merges = [merge for merge in merges if merge.last[0] >= at]
        while waiting and waiting[-1][0][0] == at:
            first, last = waiting.pop()
            if first[1] < len(cells) and cells[first[1]].strip():
                merges.append(_Merge(first, last, cells[first[1]]))
        if merges and _is_record(cells, at, merges, used):
            cells = cells + [""] * (width - len(cells))
            for first, last, text in merges:
                cells[first[1]] = text
                for column in range(first[1] + 1, min(last[1] + 1, width)):
                    cells[column] = f"merged with {cell_name(first)}: unmerge the cells"
        yield cells


def _is_record(cells: list[str], at: int, merges: list[_Merge], used: Collection[int]) -> bool:
    """Neither a banner across the table, nor a record's second line, which would count the record twice."""
    filled = {column for column, cell in enumerate(cells) if cell.strip()}
    if any(filled == {first[1]} and first[0] == at and last[1] > first[1] for first, last, _ in merges):
        return False
    covered = {first[1] for first, _, _ in merges if first[0] < at}
    return not covered or any(column in used for column in filled - covered)
