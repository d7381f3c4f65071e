"""What a family must know. Nothing outside its own file tests a family's name."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from veilfit.stats.arrays import Floats, Mask


@dataclass(frozen=True)
class ExtraDerivatives:
    """For a family's parameters beyond the coefficients. The last axis runs over rows."""

    scores: Floats
    cross_information: Floats
    """Between each parameter and the linear predictor."""
    information: Callable[[Floats], Floats]
    """Among those parameters, summed under the rows' weights."""


@dataclass(frozen=True)
class RowFit:
    """Each row's part in a fit, in forms that stay finite for any linear predictor."""

    log_likelihoods: Floats
    deviances: Floats
    scores: Floats
    """The log-likelihood's derivative by the linear predictor."""
    log_information: Floats
    """The logarithm of minus its second derivative, or of that derivative's expectation."""
    extra: ExtraDerivatives | None = None


@dataclass(frozen=True)
class OutcomeSummary:
    """From least squares on the pooled sums."""

    mean: float
    explained_variance: float
    residual_variance: float
    shares: tuple[float, ...]
    """For a category, of each level that has rows."""


@dataclass(frozen=True)
class Start:
    """The first linear predictor is `intercept` plus `slope` times the least-squares fit."""

    intercept: float
    slope: float
    information: float
    """A typical row's."""
    extra: tuple[float, ...] = ()
    dispersion: float = 1
    """Roughly, where the family estimates one."""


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
    binary_ratio_name: ClassVar[str | None] = None
    """What it is called instead for an outcome of two levels."""
    is_least_squares: ClassVar[bool] = False
    """Solved from the sums of products alone, with no rounds of its own."""
    is_fitted: ClassVar[bool] = True
    """Whether it has coefficients at all."""
    has_dispersion: ClassVar[bool] = False
    """Its errors are scaled by the sum `pearson` or by the residuals, and it uses t and F in place of z and χ²."""
    has_times: ClassVar[bool] = False
    """Its outcome is `Surv(…)`."""
    has_thresholds: ClassVar[bool] = False
    """Its extra parameters lie between the outcome's levels."""
    takes_random_intercept: ClassVar[bool] = False
    latent_variance: ClassVar[float | None] = None
    """Of a row on the link's scale, where that is fixed."""
    counts_events: ClassVar[bool] = False
    """The outcome's total is a number of events."""
    is_binary: ClassVar[bool] = False
    extra_sums: ClassVar[tuple[str, ...]] = ()
    """The names of what `site_extras` sends."""
    count_revealing_sums: ClassVar[tuple[str, ...]] = ()
    """Those of them that are nearly a function of a site's counts, once it has its own intercept."""
    extra_sentence: ClassVar[str] = ""
    """Describes those sums on the consent page."""
    methods_sentence: ClassVar[str] = ""

    @property
    def uses_t(self) -> bool:
        return self.has_dispersion

    @property
    def absorbs_intercept(self) -> bool:
        return self.has_times or self.has_thresholds

    def outcome_fault(self, levels: int) -> str | None:
        """Why a category of this many levels cannot be the outcome. A number has none."""
        return None if levels in (0, 2) else "a category as outcome needs two levels (see `merge`), or `ordinal`"

    def invalid_outcomes(self, outcomes: Floats) -> tuple[Mask, str] | None:
        """The rows to refuse, and why. NaN is a missing value, and is not refused."""
        return None

    def most_extras(self, levels: int) -> int:
        """How many parameters it can have beyond the coefficients. Each is on an unbounded scale."""
        return 0

    @abstractmethod
    def mean(self, eta: Floats) -> Floats:
        """The inverse of the link."""

    @abstractmethod
    def start(self, outcome: OutcomeSummary) -> Start: ...

    @abstractmethod
    def fit_rows(self, outcomes: Floats, eta: Floats, extra: Floats) -> RowFit: ...

    def has_finite_intercept(self, outcomes: Floats, extra: Floats) -> bool:
        """For a site that has an intercept of its own."""
        return True

    def site_intercept(self, outcomes: Floats, eta: Floats, weights: Floats, extra: Floats) -> float:
        """The one that fits a site best, by Newton's method inside a bracket that always holds the root."""
        low, high, intercept, reach = -math.inf, math.inf, 0.0, 2.0
        for _ in range(200):
            fit = self.fit_rows(outcomes, eta + intercept, extra)
            score = float(weights @ fit.scores)
            low, high = (intercept, high) if score > 0 else (low, intercept)
            step = score / max(float(weights @ np.exp(fit.log_information)), 1e-300)
            if abs(step) < 1e-9:
                return intercept + step
            if abs(step) > reach:
                step, reach = math.copysign(reach, step), 2 * reach
            intercept = intercept + step if low < intercept + step < high else (low + high) / 2
        return intercept

    def log_shares(self, eta: Floats) -> list[Floats]:
        """Other weights by which the score sums rows, as logarithms. Each is monotonic, and no row may dominate it."""
        return []

    def site_extras(self, outcomes: Floats, eta: Floats, weights: Floats, hides_counts: bool) -> dict[str, float]:
        """With `hides_counts`, none may be a function of the site's counts alone."""
        return {}

    def summarise_sums(self, totals: Mapping[str, float], rows: int, df_residual: int) -> dict[str, float]:
        """What the results report from the totals of `site_extras`."""
        return {"dispersion": totals["pearson"] / max(df_residual, 1)} if "pearson" in totals else {}

    def summarise_extras(self, values: Floats, errors: Floats) -> dict[str, float]:
        """What the results report of the extra parameters."""
        return {}


def log_link_start(outcome: OutcomeSummary) -> tuple[float, float, float]:
    """The intercept and slope that are right for normal predictors, with the mean that they assume."""
    mean = max(outcome.mean, 1e-9)
    # Skewed predictors would overshoot, so a strong slope is held back.
    spread = outcome.explained_variance / mean**2
    slope = 1 / mean / math.sqrt(max(spread, 1))
    return math.log(mean) - slope * mean - min(spread, 1) / 2, slope, mean


def log_chance(eta: Floats) -> Floats:
    # In place, since fresh memory costs more than the arithmetic.
    tail = np.asarray(np.copysign(eta, -1.0))
    np.log1p(np.exp(tail, out=tail), out=tail)
    np.subtract(np.minimum(eta, 0), tail, out=tail)
    return tail
