"""Linear regression."""

import numpy as np

from veilfit.stats.arrays import Floats
from veilfit.stats.families.base import Family, RowFit


class Gaussian(Family):
    name = "gaussian"
    other_names = ("linear", "normal")
    title = "linear"
    is_least_squares = True
    uses_t = True

    def mean(self, eta: Floats) -> Floats:
        return eta

    def start(self, mean_outcome: float) -> tuple[float, float]:
        return 0, 1

    def fit_rows(self, outcomes: Floats, eta: Floats, extra: Floats | None = None) -> RowFit:
        residuals = outcomes - eta
        return RowFit(-(residuals**2) / 2, residuals**2, residuals, np.zeros_like(eta))

    def site_intercept(self, outcomes: Floats, eta: Floats, weights: Floats, extra: Floats | None) -> float:
        return float(np.average(outcomes - eta, weights=weights))
