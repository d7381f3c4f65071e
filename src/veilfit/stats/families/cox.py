"""Cox's proportional hazards, and survival curves. Their likelihoods are not sums over single rows."""

from typing import ClassVar

import numpy as np

from veilfit.stats.arrays import Floats, Mask
from veilfit.stats.families.base import Family, OutcomeSummary, RowFit, Start


class Cox(Family):
    name = "cox"
    other_names: ClassVar[tuple[str, ...]] = ("coxph", "survival")
    title = "Cox"
    mean_name = "Relative hazard of"
    ratio_name = "Hazard ratio"
    has_times = True
    counts_events = True
    is_binary = True

    def invalid_outcomes(self, outcomes: Floats) -> tuple[Mask, str]:
        neither = (outcomes != 0) & (outcomes != 1) & ~np.isnan(outcomes)
        return neither, (
            "an event code must be 0 (censored) or 1. Recode it, or have the study declare its two levels, the event "
            "last, as in levels = [1, 2]."
        )

    def mean(self, eta: Floats) -> Floats:
        return np.exp(eta)

    def start(self, outcome: OutcomeSummary) -> Start:
        return Start(0, 0, max(outcome.mean, 1e-9))

    def fit_rows(self, outcomes: Floats, eta: Floats, extra: Floats) -> RowFit:
        raise TypeError("a row's part in a Cox model depends on the follow-up, so stats.likelihoods computes it")


class Curves(Cox):
    """What a study file lists under [curves]."""

    name = "curves"
    other_names = ()
    title = "survival curves"
    is_fitted = False
