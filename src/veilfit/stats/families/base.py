"""What a family must know. Nothing outside its own file tests a family's name."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

from veilfit.stats.arrays import Floats, Mask


@dataclass(frozen=True)
class ExtraDerivatives:
    """For a family's parameters beyond the coefficients. The last axis runs over rows."""

    scores: Floats
    cross_information: Floats
    """Between each parameter and the linear predictor."""
    information: Floats


@dataclass(frozen=True)
class RowFit:
    """Each row's part in a fit, in forms that stay finite for any linear predictor."""

    log_likelihoods: Floats
    deviances: Floats
    scores: Floats
    """The log-likelihood's derivative by the linear predictor."""
    log_information: Floats
    """The logarithm of minus its second derivative."""
    extra: ExtraDerivatives | None = None


class Family(ABC):
    name: ClassVar[str]
    """As a study file spells it."""
    other_names: ClassVar[tuple[str, ...]] = ()
    """What people write by mistake."""
    title: ClassVar[str]
    """As in "the logistic model"."""
    mean_name: ClassVar[str] = "Mean"
    """Precedes the outcome's name on an axis."""
    ratio_name: ClassVar[str | None] = None
    """What the exponential of a coefficient is called, if it has a meaning."""
    is_least_squares: ClassVar[bool] = False
    """Solved from the sums of products alone, with no rounds of its own."""
    uses_t: ClassVar[bool] = False
    """t and F on the residual degrees of freedom, in place of z and χ²."""
    counts_events: ClassVar[bool] = False
    """The outcome's total is a number of events."""
    is_binary: ClassVar[bool] = False
    extra_parameters: ClassVar[Mapping[str, float]] = {}
    """Parameters beyond the coefficients, on an unbounded scale, and the value that each starts from."""
    extra_sums: ClassVar[tuple[str, ...]] = ()
    """The names of what `site_extras` sends."""
    count_revealing_sums: ClassVar[tuple[str, ...]] = ()
    """Those of them that are nearly a function of a site's counts, once it has its own intercept."""
    extra_sentence: ClassVar[str] = ""
    """Describes those sums on the consent page."""
    methods_sentence: ClassVar[str] = ""

    def category_fault(self, levels: int) -> str | None:
        """Why a category of this many levels cannot be the outcome."""
        return None if levels == 2 else "a category as outcome needs two levels (see `merge`)"

    def invalid_outcomes(self, outcomes: Floats) -> tuple[Mask, str] | None:
        """The rows to refuse, and why. NaN is a missing value, and is not refused."""
        return None

    @abstractmethod
    def mean(self, eta: Floats) -> Floats:
        """The inverse of the link."""

    @abstractmethod
    def start(self, mean_outcome: float) -> tuple[float, float]:
        """(a, b), such that least squares on a + b·outcome gives the first coefficients."""

    @abstractmethod
    def fit_rows(self, outcomes: Floats, eta: Floats, extra: Floats | None = None) -> RowFit: ...

    @abstractmethod
    def site_intercept(self, outcomes: Floats, eta: Floats, weights: Floats, extra: Floats | None) -> float | None:
        """The intercept that fits one site best, or None where that is infinite."""

    def log_shares(self, eta: Floats) -> list[Floats]:
        """Other weights by which the score sums rows, as logarithms. One row must not dominate any."""
        return []

    def site_extras(self, outcomes: Floats, eta: Floats, weights: Floats, hides_counts: bool) -> dict[str, float]:
        """With `hides_counts`, none may be a function of the site's counts alone."""
        return {}

    def summarise_extras(self, totals: Mapping[str, float], rows: float) -> dict[str, float]:
        """What the results report from the totals of `site_extras`."""
        return {}
