"""A review, worked out in full, so that showing it reads neither the data nor the home."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from veilfit.data.problems import Problem
from veilfit.owner.review import Review
from veilfit.views.review import selection_lines
from veilfit.views.safeguards import safeguard_lines


class ProblemGroup(NamedTuple):
    kind: Problem
    total: int
    cells: list[Problem]


@dataclass(frozen=True)
class Checked:
    review: Review
    report: dict[str, Any]
    selection: list[str]
    safeguards: list[str]
    problems: list[ProblemGroup]
    note: str

    @classmethod
    def of(cls, review: Review) -> Self:
        cells = defaultdict(list)
        for problem in review.problems:
            if problem.row is not None:
                cells[problem[:3]].append(problem)
        groups = [ProblemGroup(kind, total, cells[kind[:3]]) for kind, total in review.scan.problems.counts.items()]
        if review.ok:
            # Now, so that the record's hashes are of the files as they were read.
            _ = review.data.file_hashes
        return cls(review, review.to_dict(), selection_lines(review), safeguard_lines(review), groups, review.note())
