"""How the sites' rows became each model's, in counts that can be published."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from veilfit.results.cohort import Exclusion
from veilfit.results.fit import Fit, ModelRows
from veilfit.results.survival_curves import SurvivalCurves
from veilfit.views.safeguards import NOISE_IN_A_COUNT


class Loss(NamedTuple):
    reason: str
    rows: int | None
    """None for fewer than the smallest count that may be shown."""


@dataclass(frozen=True)
class Branch:
    models: list[str]
    subset: list[str]
    incomplete: Loss | None
    """Its reason lists the columns."""
    left_out: int
    """Zero unless the blurred count is beyond its noise."""
    rows: int


@dataclass(frozen=True)
class Flow:
    assessed: int | None
    """None where every model has a subset, since the rows outside one are not counted."""
    ineligible: list[Loss]
    eligible: int | None
    branches: list[Branch]
    is_approximate: bool
    """All but the models' own rows."""


def flow_of(fits: Sequence[Fit | SurvivalCurves], eligibility: Sequence[Exclusion], min_cell: int) -> Flow:
    """No total depends on the size of a small count, so none gives it away by subtraction."""
    by_cohort: dict[int, list[Fit | SurvivalCurves]] = {}
    for fit in fits:
        by_cohort.setdefault(fit.cohort, []).append(fit)
    chosen = [(own, rows) for own in by_cohort.values() if (rows := own[0].selection)]
    is_blurred = any(rows.safeguards.exclusions_are_approximate for _, rows in chosen)

    def left_out(rows: ModelRows) -> int:
        count = rows.safeguards.left_out or 0
        return count if count > max(NOISE_IN_A_COUNT, min_cell - 1) else 0

    def is_small(count: int) -> bool:
        return count < min_cell and (count > 0 or is_blurred)

    def stand_in(count: int) -> int:
        return min_cell // 2 if is_small(count) else count

    # Models with the same subset start from the same rows, so one small loss makes all of theirs approximate.
    starts: dict[frozenset[str], int] = {}
    for own, rows in sorted(chosen, key=lambda pair: -pair[0][0].nobs):
        starts.setdefault(frozenset(rows.subset), own[0].nobs + stand_in(rows.excluded) + left_out(rows))
    has_small = any(is_small(rows.excluded) for _, rows in chosen)

    branches = []
    for own, rows in chosen:
        lost = max(starts[frozenset(rows.subset)] - own[0].nobs - left_out(rows), 0)
        if has_small and not is_small(rows.excluded) and rows.excluded:
            lost = max(lost, min_cell)
        columns = [name for name, count in rows.missing.items() if count > NOISE_IN_A_COUNT * is_blurred]
        reason = ", ".join(own[0].spec.column[name].title for name in columns)
        incomplete = Loss(reason, None if is_small(rows.excluded) or lost < min_cell else lost)
        names = [fit.name for fit in own]
        has_loss = rows.excluded or is_blurred or has_small
        branches.append(Branch(names, rows.subset, incomplete if has_loss else None, left_out(rows), own[0].nobs))

    eligible = starts.get(frozenset())
    assessed = None if eligible is None else eligible + sum(stand_in(step.excluded) for step in eligibility)
    ineligible = [Loss(step.condition, None if is_small(step.excluded) else step.excluded) for step in eligibility]
    is_approximate = is_blurred or has_small or any(branch.left_out for branch in branches)
    return Flow(assessed, ineligible, eligible, branches, is_approximate)
