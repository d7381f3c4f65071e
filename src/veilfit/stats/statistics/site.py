"""A site's rows as a statistic sees them: through the safeguards."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol, TypeVar

from flint import fmpq_mat

from veilfit.stats.arrays import Floats, Mask, Values
from veilfit.stats.sums.products import Products

Kept = TypeVar("Kept")


@dataclass(frozen=True)
class SiteMoments:
    rows: int
    gram: fmpq_mat
    """Of the study's computed columns."""
    excluded: int
    missing: Mapping[str, int]
    ineligible: Sequence[int] = ()
    """The rows that each condition of eligibility excluded, in turn."""
    left_out: int = 0
    is_jittered: bool = False
    centre_noise: fmpq_mat | None = None
    """For each column, what to add to its total before centring."""


@dataclass(frozen=True)
class WeightedRows:
    """Rows that are about to be summed under a round's weights."""

    columns: Floats
    """One to a row of the array. Under the earlier weights, their pooled sum of products is the identity."""
    weights: Floats
    earlier_weights: Floats
    log_shares: list[Floats]


@dataclass(frozen=True)
class Exposure:
    """A summary of such rows, which clears most sites, and the way to the rows themselves."""

    model: str
    pooled_rows: int
    products: Products
    """Under their weights, or those weights rounded."""
    some_log_shares: list[Floats]
    """Of some of the rows, the largest among them."""
    rows: Callable[[], WeightedRows]


class SiteRows(Protocol):
    @property
    def values(self) -> Values: ...

    @property
    def weights(self) -> Floats:
        """Every sum over rows must carry these."""

    @property
    def rare_pairs(self) -> Mask:
        """The rows that are in a rare pair of levels, whose sum would show their own weight or residual."""

    def coarse_information(self, log_information: Floats) -> Floats:
        """Each row's information, rounded for those rows."""

    def blur(self, label: str, count: int) -> list[int]:
        """Noise for this many counts. The label must be used for nothing else in the study."""

    def count_function_offset(self, label: str) -> float:
        """Noise for a sum that is nearly a function of the site's counts. It is the same in every round."""

    def remembered(self, key: Hashable, compute: Callable[[], Kept]) -> Kept:
        """Work on these rows that later rounds need again."""

    def moments(self) -> SiteMoments: ...

    def require_spread(self, exposure: Exposure) -> None:
        """Refuses if a round's weights single out a row."""
