"""The pooled rows in plain numbers: Table 1, the correlations and what was missing."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from veilfit.stats.arrays import Floats
from veilfit.stats.inference import describe
from veilfit.stats.inference.outcome import CohortOutcome
from veilfit.stats.model.design import Atom, monomial_label
from veilfit.stats.sums.pooled import Pooled


@dataclass(frozen=True)
class Cohort:
    rows: int
    excluded: int
    missing: dict[str, int]
    units: dict[str, str | None]
    grouped_by: str | None
    group_sizes: dict[str | None, int]
    """The first key is None, for all rows."""
    descriptions: list[describe.Description]
    variables: list[str]
    correlations: Floats
    is_within_sites: bool
    """Whether the correlations are."""
    has_pooled_spreads: bool


class Exclusion(NamedTuple):
    condition: str
    excluded: int
    """Blurred: the rows that met the earlier conditions, and not this one."""


def describe_cohort(outcomes: Sequence[CohortOutcome]) -> Cohort:
    table = next((outcome for outcome in outcomes if outcome.cohort.role == "table"), outcomes[0])
    pooled, sizes = table.pooled, _group_sizes(table.pooled)
    described = [outcome for outcome in outcomes if outcome.cohort.role == "described"]
    spec = pooled.spec
    variables, correlations = describe.correlations(pooled)
    return Cohort(
        rows=pooled.rows,
        excluded=pooled.excluded,
        missing=pooled.missing,
        units={column.name: column.unit for outcome in (table, *described) for column in outcome.pooled.spec.columns},
        grouped_by=spec.table_by,
        group_sizes=sizes,
        descriptions=[row for outcome in (table, *described) for row in _descriptions(outcome, sizes)],
        variables=variables,
        correlations=correlations,
        is_within_sites=bool(pooled.absorbed),
        has_pooled_spreads=pooled.monomials.has_raw_squares,
    )


def _group_sizes(pooled: Pooled) -> dict[str | None, int]:
    return {group: round(pooled.total(members)) for group, members in describe.groups(pooled).items()}


def _descriptions(outcome: CohortOutcome, sizes: dict[str | None, int]) -> list[describe.Description]:
    rows, own_sizes = describe.describe(outcome.pooled), _group_sizes(outcome.pooled)
    by_key = {(row["variable"], row["group"]): row for row in rows if row["level"] is None}
    for (column, group), (lower, median, upper) in outcome.quartiles.items():
        label = monomial_label(outcome.pooled.spec, ((Atom(column), 1),))
        if (label, group) not in by_key:
            # The study sums only its logarithm or its root.
            rows.append(describe.unknown(label, group, own_sizes[group]))
        by_key.get((label, group), rows[-1]).update({"q1": lower, "median": median, "q3": upper})
    for row in rows:
        row["missing"] = max(sizes[row["group"]] - own_sizes[row["group"]], 0)
    return rows
