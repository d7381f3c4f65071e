"""A site's own random intercept, worked out locally from the finished fit. It never leaves."""

from collections.abc import Sequence

import numpy as np

from veilfit.stats.inference.outcome import CohortOutcome
from veilfit.stats.model.design import evaluate
from veilfit.stats.model.terms import SITE
from veilfit.stats.statistics.site import SiteRows

_NO_EXTRA = np.zeros(0)


def own_effects(outcomes: Sequence[CohortOutcome], cohorts: Sequence[SiteRows]) -> dict[str, float]:
    """By model, on the scale of its coefficients: the conditional mode, as R's `ranef` gives it."""
    effects = {}
    for outcome, rows in zip(outcomes, cohorts, strict=True):
        for name, estimate in outcome.estimates.items():
            random, design = estimate.random_effect, estimate.design
            if not random or random.name != SITE or design.model.serves:
                continue
            responses, offsets = evaluate([design.outcome, design.offset], rows.values)
            eta = offsets + np.nan_to_num(estimate.values) @ evaluate(design.columns, rows.values)
            ratio, effect = (random.sd / estimate.statistics.get("sigma", 1)) ** 2, 0.0
            for _ in range(100):
                fit = estimate.family.fit_rows(responses, eta + effect, _NO_EXTRA)
                step = float((ratio * fit.scores.sum() - effect) / (ratio * np.exp(fit.log_information).sum() + 1))
                effect += step if estimate.family.is_least_squares else min(max(step, -1), 1)
                if abs(step) < 1e-9:
                    break
            effects[name] = effect
    return effects
