"""Negative binomial regression, as R's `glm.nb`. The variance is μ + μ²/θ."""

import dataclasses
import math

import numpy as np

from veilfit.stats.arrays import Floats
from veilfit.stats.families.base import ExtraDerivatives, Family, OutcomeSummary, RowFit, Start
from veilfit.stats.families.poisson import HIGHEST_LOG_MEAN, Poisson

# The parameter is s, with 1/θ = s² and a little. Counts that are not overdispersed then converge too, at s = 0.
_HIGHEST_THETA = 1e5


class NegativeBinomial(Poisson):
    name = "negbin"
    other_names = ("nb", "negative binomial", "negative-binomial", "negative_binomial", "negbinomial")
    title = "negative binomial"
    takes_random_intercept = False
    extra_sums = ()
    extra_sentence = ""
    methods_sentence = "The negative binomial θ was estimated by maximum likelihood."

    def outcome_fault(self, levels: int) -> str | None:
        return "a category cannot be a count" if levels else None

    def most_extras(self, levels: int) -> int:
        return 1

    def start(self, outcome: OutcomeSummary) -> Start:
        start, mean = super().start(outcome), max(outcome.mean, 1e-9)
        excess = (outcome.residual_variance - mean) / (mean**2 + outcome.explained_variance)
        spread = min(max(excess, 0.01 / max(mean, 1)), 2)
        return dataclasses.replace(start, information=mean / (1 + spread * mean), extra=(math.sqrt(spread),))

    def fit_rows(self, outcomes: Floats, eta: Floats, extra: Floats) -> RowFit:
        """With the expected information for the coefficients, which leaves them uncorrelated with θ."""
        from scipy import special

        theta, eta = _theta(extra[0]), np.minimum(eta, HIGHEST_LOG_MEAN)
        means = np.exp(eta)
        log_excess = np.log1p(means / theta)
        counts, index = np.unique(outcomes, return_inverse=True)
        constants = special.gammaln(counts + theta) - special.gammaln(theta) - special.gammaln(counts + 1)
        kernel = outcomes * eta - (outcomes + theta) * log_excess
        saturated = special.xlogy(counts, counts) - (counts + theta) * np.log1p(counts / theta)

        residuals = (outcomes - means) / (means + theta)
        first = (special.digamma(counts + theta) - special.digamma(theta))[index] - log_excess - residuals
        second = (special.polygamma(1, counts + theta) - special.polygamma(1, theta))[index]
        second += means / (theta * (means + theta)) + residuals / (means + theta)
        slope, bend = -2 * extra[0] * theta**2, 8 * extra[0] ** 2 * theta**3 - 2 * theta**2
        curvatures = second * slope**2 + first * bend
        derivatives = ExtraDerivatives(
            (first * slope)[None], np.zeros((1, len(eta))), lambda weights: np.array([[-curvatures @ weights]])
        )
        log_likelihoods = (constants - counts * math.log(theta))[index] + kernel
        return RowFit(
            log_likelihoods, 2 * (saturated[index] - kernel), theta * residuals, eta - log_excess, derivatives
        )

    def site_intercept(self, outcomes: Floats, eta: Floats, weights: Floats, extra: Floats) -> float:
        start = super().site_intercept(outcomes, eta, weights, extra)
        return start + Family.site_intercept(self, outcomes, eta + start, weights, extra)

    def summarise_extras(self, values: Floats, errors: Floats) -> dict[str, float]:
        theta = _theta(values[0])
        if theta > _HIGHEST_THETA / 2:
            return {"theta": math.inf, "theta_std_error": math.nan}
        return {"theta": theta, "theta_std_error": float(2 * abs(values[0]) * theta**2 * errors[0])}


def _theta(spread: float) -> float:
    return float(1 / (spread**2 + 1 / _HIGHEST_THETA))
