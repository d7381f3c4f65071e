"""The pooled rows in plain numbers: Table 1, the correlations and what was missing."""

from dataclasses import dataclass

from veilfit.stats.arrays import Floats
from veilfit.stats.inference import describe
from veilfit.stats.sums.pooled import Pooled


@dataclass(frozen=True)
class Cohort:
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


def describe_cohort(pooled: Pooled) -> Cohort:
    spec = pooled.spec
    variables, correlations = describe.correlations(pooled)
    return Cohort(
        excluded=pooled.excluded,
        missing=pooled.missing,
        units={column.name: column.unit for column in spec.columns},
        grouped_by=spec.table_by,
        group_sizes={group: round(pooled.total(members)) for group, members in describe.groups(pooled).items()},
        descriptions=describe.describe(pooled),
        variables=variables,
        correlations=correlations,
        is_within_sites=bool(pooled.absorbed),
        has_pooled_spreads=pooled.monomials.has_raw_squares,
    )
