"""Poisson's estimates, with errors scaled by the dispersion."""

import numpy as np

from veilfit.stats.arrays import Floats, Mask
from veilfit.stats.families.poisson import Poisson


class QuasiPoisson(Poisson):
    name = "quasipoisson"
    other_names = ("quasi-poisson", "quasi")
    title = "quasi-Poisson"
    has_dispersion = True
    takes_random_intercept = False
    methods_sentence = "Quasi-Poisson errors were scaled by Pearson's dispersion."

    def invalid_outcomes(self, outcomes: Floats) -> tuple[Mask, str]:
        return np.asarray((outcomes < 0) | (outcomes > 1e15)), "this outcome must lie between 0 and 10^15. Correct it."
