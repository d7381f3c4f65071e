"""The pooled rows in plain numbers: Table 1, the correlations and what was missing."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from veilfit.stats.arrays import Floats
from veilfit.stats.inference import describe
from veilfit.stats.inference.outcome import CohortOutcome
from veilfit.stats.model.design import Atom, monomial_label
from veilfit.stats.sums.pooled import Pooled
from veilfit.views.safeguards import NOISE_IN_A_COUNT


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
    on_eligible_rows: frozenset[str]
    """Variables of `describe` that also cover the rows which the first model lacks."""


class Exclusion(NamedTuple):
    condition: str
    excluded: int
    """Blurred: the rows that met the earlier conditions, and not this one."""


def describe_cohort(outcomes: Sequence[CohortOutcome], is_blurred: bool) -> Cohort:
    table = next((outcome for outcome in outcomes if outcome.cohort.role == "table"), outcomes[0])
    pooled, sizes = table.pooled, _group_sizes(table.pooled)
    described = [outcome for outcome in outcomes if outcome.cohort.role == "described"]
    spec = pooled.spec
    has_more_rows = any(outcome.pooled.rows > pooled.rows for outcome in described)
    is_whole = not has_more_rows and not _beyond_noise(pooled.excluded, is_blurred)
    extra = [row for outcome in described for row in _described(outcome, sizes if is_whole else None, is_blurred)]
    variables, correlations = describe.correlations(pooled)
    return Cohort(
        rows=pooled.rows,
        excluded=pooled.excluded,
        missing=pooled.missing,
        units={column.name: column.unit for outcome in (table, *described) for column in outcome.pooled.spec.columns},
        grouped_by=spec.table_by,
        group_sizes=sizes,
        descriptions=_descriptions(table) + extra,
        variables=variables,
        correlations=correlations,
        is_within_sites=bool(pooled.absorbed),
        has_pooled_spreads=pooled.monomials.has_raw_squares,
        on_eligible_rows=frozenset(row["variable"] for row in extra if not is_whole),
    )


def _group_sizes(pooled: Pooled) -> dict[str | None, int]:
    return {group: round(pooled.total(members)) for group, members in describe.groups(pooled).items()}


def _beyond_noise(count: int, is_blurred: bool) -> int:
    return 0 if is_blurred and count <= NOISE_IN_A_COUNT else count


def _described(
    outcome: CohortOutcome, sizes: dict[str | None, int] | None, is_blurred: bool
) -> list[describe.Description]:
    """`sizes` are those of the eligible rows, which are known only if the first model uses them all."""
    rows, own_sizes = _descriptions(outcome), _group_sizes(outcome.pooled)
    for row in rows:
        if sizes:
            row["missing"] = max(sizes[row["group"]] - own_sizes[row["group"]], 0)
        else:
            count = outcome.pooled.missing[outcome.cohort.spec.models[0].outcome.column]
            row["missing"] = None if row["group"] else _beyond_noise(count, is_blurred)
    return rows


def _descriptions(outcome: CohortOutcome) -> list[describe.Description]:
    rows, own_sizes = describe.describe(outcome.pooled), _group_sizes(outcome.pooled)
    by_key = {(row["variable"], row["group"]): row for row in rows if row["level"] is None}
    for (column, group), (lower, median, upper) in outcome.quartiles.items():
        label = monomial_label(outcome.pooled.spec, ((Atom(column), 1),))
        if (label, group) not in by_key:
            # The study sums only its logarithm or its root.
            rows.append(describe.unknown(label, group, own_sizes[group]))
        by_key.get((label, group), rows[-1]).update({"q1": lower, "median": median, "q3": upper})
    return rows
