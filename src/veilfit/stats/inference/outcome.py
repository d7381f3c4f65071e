"""All that a finished study knows of one cohort."""

from dataclasses import dataclass, field
from typing import Any

from veilfit.stats.inference.estimate import Estimate
from veilfit.stats.inference.life_table import Curves
from veilfit.stats.model.cohorts import Cohort
from veilfit.stats.sums.pooled import Pooled

Quartiles = dict[tuple[str, str | None], tuple[float, ...]]
"""By column and group. NaN where too few rows, or too coarse a grid, stand behind one."""


@dataclass(frozen=True)
class CohortOutcome:
    cohort: Cohort
    pooled: Pooled
    estimates: dict[str, Estimate]
    """By the model's name, crude ones included."""
    quartiles: Quartiles = field(default_factory=dict)
    curves: dict[str, Curves] = field(default_factory=dict)
    statistics: dict[str, list[dict[str, Any]]] = field(default_factory=dict)
    """The rows of each statistic that has no view of its own."""

    @property
    def rows_id(self) -> int:
        """Equal for cohorts that have the same rows at every site."""
        return self.cohort.position if self.pooled.ruling.leader is None else self.pooled.ruling.leader
