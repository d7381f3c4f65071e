"""Poisson regression."""

import math

import numpy as np

from veilfit.stats.arrays import Floats, Mask
from veilfit.stats.families.base import Family, RowFit

# Beyond any count that float64 holds. It keeps an overshooting step finite.
_HIGHEST_LOG_MEAN = 45.0
_LEAST_MEAN = 1e-9


class Poisson(Family):
    name = "poisson"
    title = "Poisson"
    ratio_name = "Rate ratio"
    counts_events = True

    def category_fault(self, levels: int) -> str:
        return "a category cannot be a Poisson count"

    def invalid_outcomes(self, outcomes: Floats) -> tuple[Mask, str]:
        no_count = (outcomes < 0) | (outcomes % 1 > 0) | (outcomes > 1e15)
        return no_count, "a Poisson outcome must be a whole count from 0 to 10^15. Correct it."

    def mean(self, eta: Floats) -> Floats:
        return np.exp(eta)

    def start(self, mean_outcome: float) -> tuple[float, float]:
        """One Newton step from the model with no terms."""
        mean_outcome = max(mean_outcome, _LEAST_MEAN)
        return math.log(mean_outcome) - 1, 1 / mean_outcome

    def fit_rows(self, outcomes: Floats, eta: Floats, extra: Floats | None = None) -> RowFit:
        from scipy import special

        eta = np.minimum(eta, _HIGHEST_LOG_MEAN)
        residuals = outcomes - np.exp(eta)
        deviances = 2 * (outcomes * (np.log(np.maximum(outcomes, 1)) - eta) - residuals)
        saturated = special.xlogy(outcomes, outcomes) - outcomes - special.gammaln(outcomes + 1)
        return RowFit(saturated - deviances / 2, deviances, residuals, eta)

    def site_intercept(self, outcomes: Floats, eta: Floats, weights: Floats, extra: Floats | None) -> float | None:
        if not outcomes.any():
            return None
        return float(np.log(weights @ outcomes) - eta.max() - np.log(weights @ np.exp(eta - eta.max())))
