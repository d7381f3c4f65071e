"""Gamma regression with a log link, for costs and lengths of stay."""

import numpy as np

from veilfit.stats.arrays import Floats, Mask
from veilfit.stats.families.base import Family, OutcomeSummary, RowFit, Start, log_link_start


class Gamma(Family):
    name = "gamma"
    title = "gamma"
    ratio_name = "Ratio of means"
    has_dispersion = True
    extra_sums = ("pearson",)
    extra_sentence = "its squared relative errors"
    methods_sentence = "Gamma models had a log link, and errors scaled by Pearson's dispersion."

    def outcome_fault(self, levels: int) -> str | None:
        return "a gamma outcome is a number, not a category" if levels else None

    def invalid_outcomes(self, outcomes: Floats) -> tuple[Mask, str]:
        return outcomes <= 0, "a gamma outcome must be above zero. Correct it, or ask for `quasipoisson`."

    def mean(self, eta: Floats) -> Floats:
        return np.exp(eta)

    def start(self, outcome: OutcomeSummary) -> Start:
        intercept, slope, mean = log_link_start(outcome)
        return Start(intercept, slope, 1, dispersion=min(max(outcome.residual_variance / mean**2, 1e-6), 1))

    def fit_rows(self, outcomes: Floats, eta: Floats, extra: Floats) -> RowFit:
        """With the expected information, from which R takes its errors."""
        log_ratios = np.minimum(np.log(outcomes) - eta, 45)
        scores = np.expm1(log_ratios)
        return RowFit(log_ratios - scores, 2 * (scores - log_ratios), scores, np.zeros_like(eta))

    def site_intercept(self, outcomes: Floats, eta: Floats, weights: Floats, extra: Floats) -> float:
        return float(np.log(np.average(outcomes * np.exp(eta.min() - eta), weights=weights)) - eta.min())

    def site_extras(self, outcomes: Floats, eta: Floats, weights: Floats, hides_counts: bool) -> dict[str, float]:
        return {"pearson": float(weights @ self.fit_rows(outcomes, eta, np.zeros(0)).scores ** 2)}
