"""Linear regression."""

import numpy as np

from veilfit.stats.arrays import Floats
from veilfit.stats.families.base import Family, OutcomeSummary, RowFit, Start


class Gaussian(Family):
    name = "gaussian"
    other_names = ("linear", "normal")
    title = "linear"
    is_least_squares = True
    has_dispersion = True
    takes_random_intercept = True

    def mean(self, eta: Floats) -> Floats:
        return eta

    def start(self, outcome: OutcomeSummary) -> Start:
        return Start(0, 1, 1)

    def fit_rows(self, outcomes: Floats, eta: Floats, extra: Floats) -> RowFit:
        residuals = outcomes - eta
        return RowFit(-(residuals**2) / 2, residuals**2, residuals, np.zeros_like(eta))

    def site_intercept(self, outcomes: Floats, eta: Floats, weights: Floats, extra: Floats | None) -> float:
        return float(np.average(outcomes - eta, weights=weights))
