"""A first round of counts by category."""

import itertools
import math
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from typing import Self

from veilfit.errors import StudyError, listing
from veilfit.safeguards.category_counts import MIN_CELL, CategoryCounts, Cell, checked_groups, declared_values
from veilfit.stats.model.design import Monomial
from veilfit.stats.model.spec import Spec
from veilfit.stats.statistics.base import Results, Statistic
from veilfit.stats.statistics.site import SiteRows
from veilfit.stats.sums.slots import Layout, SumKey, Sums, Totals, count_slot

_MAX_CELLS = 30_000


@dataclass(frozen=True)
class CellCount(SumKey):
    tag = "cell"
    cell: Cell


@dataclass(frozen=True)
class Screened:
    spec: Spec
    counts: dict[Cell, int]

    @property
    def stop_reason(self) -> str | None:
        thin = [cell for cell, count in self.counts.items() if 0 < count < MIN_CELL]
        singles = [cell for cell in thin if len(cell.columns) == 1]
        if not thin:
            return None
        return (
            "The screen stopped the study before any sums were sent. Over all sites, fewer than "
            f"{MIN_CELL} rows have: {listing((cell.label(self.spec) for cell in singles or thin), 20)}. "
            "Open a new study that merges each such level with another (`merge` under [columns]) or drops the column."
        )


class Screen(Statistic[Screened | None, bool]):
    id = "screen/2"
    stage = "screen"

    @classmethod
    def needed_by(cls, spec: Spec, owners: int) -> list[Self]:
        return [cls(spec, owners)] if spec.screen else []

    @property
    def sentence(self) -> str:
        return (
            "First, pooled counts by category. Another owner can subtract its own rows from any total, so a "
            "level that is rare outside that owner is exposed to it."
        )

    @cached_property
    def layout(self) -> Layout:
        values = declared_values(self.spec)
        groups = checked_groups(self.spec, values)
        if not groups:
            raise StudyError("screen = true has nothing to count. Declare the categories' levels under [columns].")
        if sum(math.prod(len(values[name]) for name in group) for group in groups) > _MAX_CELLS:
            raise StudyError(f"The screen would count more than {_MAX_CELLS:,} cells. Merge levels.")
        cells = (Cell(group, key) for group in groups for key in itertools.product(*(values[name] for name in group)))
        return dict.fromkeys(map(CellCount, cells), count_slot(self.spec.max_rows))

    @property
    def singles_out(self) -> list[Monomial]:
        return []

    def start(self, earlier: Results) -> None:
        return None

    def request(self, state: Screened | None) -> bool | None:
        return None if state else True

    def contribute(self, request: bool, site: SiteRows) -> Sums:
        counts = CategoryCounts.of(self.spec, site.values)
        groups = checked_groups(self.spec, declared_values(self.spec))
        return {CellCount(Cell(group, key)): Fraction(n) for group in groups for key, n in counts.over(group).items()}

    def update(self, state: Screened | None, totals: Totals) -> Screened:
        return Screened(self.spec, {key.cell: int(n) for key, n in totals.sums.items() if isinstance(key, CellCount)})
