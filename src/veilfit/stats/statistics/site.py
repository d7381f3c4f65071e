"""A site's rows as a statistic sees them: through the safeguards."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol

from flint import fmpq_mat

from veilfit.stats.arrays import Floats, Values


@dataclass(frozen=True)
class SiteMoments:
    rows: int
    gram: fmpq_mat
    """Of the study's computed columns."""
    excluded: int
    missing: Mapping[str, int]


@dataclass(frozen=True)
class WeightedRows:
    """Rows that are about to be summed under a round's weights."""

    model: str
    columns: Floats
    """One to a row of the array. Under the earlier weights, their pooled sum of products is the identity."""
    weights: Floats
    earlier_weights: Floats
    log_shares: list[Floats]
    pooled_rows: int


class SiteRows(Protocol):
    @property
    def values(self) -> Values: ...

    @property
    def weights(self) -> Floats:
        """Every sum over rows must carry these."""

    def moments(self) -> SiteMoments: ...

    def require_spread(self, weighted: WeightedRows) -> None:
        """Refuses if a round's weights single out a row."""
