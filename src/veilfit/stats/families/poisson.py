"""Poisson regression."""

from typing import ClassVar

import numpy as np

from veilfit.stats.arrays import Floats, Mask
from veilfit.stats.families.base import Family, OutcomeSummary, RowFit, Start, log_link_start

# Beyond any count that float64 holds. It keeps an overshooting step finite.
HIGHEST_LOG_MEAN = 45.0


class Poisson(Family):
    name = "poisson"
    title = "Poisson"
    ratio_name = "Rate ratio"
    binary_ratio_name = "Risk ratio"
    counts_events = True
    takes_random_intercept = True
    extra_sums: ClassVar[tuple[str, ...]] = ("pearson",)
    count_revealing_sums = ("pearson",)
    extra_sentence = "its squared errors"

    def invalid_outcomes(self, outcomes: Floats) -> tuple[Mask, str]:
        no_count = (outcomes < 0) | (outcomes % 1 > 0) | (outcomes > 1e15)
        return no_count, "a Poisson outcome must be a whole count from 0 to 10^15. Correct it."

    def mean(self, eta: Floats) -> Floats:
        return np.exp(eta)

    def start(self, outcome: OutcomeSummary) -> Start:
        return Start(*log_link_start(outcome))

    def fit_rows(self, outcomes: Floats, eta: Floats, extra: Floats) -> RowFit:
        from scipy import special

        eta = np.minimum(eta, HIGHEST_LOG_MEAN)
        residuals = outcomes - np.exp(eta)
        deviances = 2 * (outcomes * (np.log(np.maximum(outcomes, 1)) - eta) - residuals)
        saturated = special.xlogy(outcomes, outcomes) - outcomes - special.gammaln(outcomes + 1)
        return RowFit(saturated - deviances / 2, deviances, residuals, eta)

    def has_finite_intercept(self, outcomes: Floats, extra: Floats) -> bool:
        return bool(outcomes.any())

    def site_intercept(self, outcomes: Floats, eta: Floats, weights: Floats, extra: Floats) -> float:
        return float(np.log(weights @ outcomes) - eta.max() - np.log(weights @ np.exp(eta - eta.max())))

    def site_extras(self, outcomes: Floats, eta: Floats, weights: Floats, hides_counts: bool) -> dict[str, float]:
        means = np.exp(np.clip(eta, -HIGHEST_LOG_MEAN, HIGHEST_LOG_MEAN))
        return {"pearson": min(float(weights @ ((outcomes - means) ** 2 / means)), 1e20)}
