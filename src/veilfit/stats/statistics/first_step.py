"""Where a model's rounds begin, from the pooled sums."""

from fractions import Fraction

import numpy as np

from veilfit.stats.inference.linear import least_squares
from veilfit.stats.inference.newton import Trial
from veilfit.stats.inference.whitened import WhitenedModel, shortened
from veilfit.stats.likelihoods.base import Setting, Step
from veilfit.stats.model.terms import SITE
from veilfit.stats.sums import algebra
from veilfit.stats.survival.cox_start import CoxTotals

_SITE_SPREAD, _PERSON_SPREAD = 0.5, 0.8


def first_step(model: WhitenedModel, cox: CoxTotals | None) -> Step:
    pooled, design, family = model.pooled, model.design, model.family
    start = family.start(model.summary())
    coefficients, extra = model.first_coefficients(start.intercept, start.slope), list(map(shortened, start.extra))
    variance, extra_information = Fraction(shortened(start.dispersion)), [float(pooled.rows) / 4] * len(extra)
    if family.is_least_squares:
        solved = least_squares(pooled, design)
        coefficients = np.array(model.projection([design.response], [Fraction(1)]), dtype=float)
        # Below this, residuals are float64's noise in the outcome.
        variance = max(solved.residual_squares, solved.response_squares / 10**18) / pooled.rows or Fraction(1)
    if (random := design.model.random) and not family.is_least_squares:
        extra = [_SITE_SPREAD if random == SITE else _PERSON_SPREAD]
        extra_information = [4.0 * pooled.owners if random == SITE else pooled.rows / 16]
    if cox:
        scores = model.whitened([cox.score(column) for column in model.columns])
        coefficients = np.array(scores, dtype=float) / shortened(start.information)
        extra = cox.log_hazards(shortened(float(coefficients @ coefficients) / pooled.rows) ** 0.5)
        extra_information = list(cox.pieces.events) if cox.pieces else []

    dispersion = float(algebra.near_inverse_root(variance)) ** -2
    information = [shortened(start.information) / dispersion] * model.size + extra_information
    scales = [float(algebra.near_inverse_root(Fraction(max(amount, 1e-300)))) for amount in information]
    setting = Setting(
        model.whitening,
        pooled.rows,
        pooled.spec.site_effects,
        not pooled.spec.exact,
        dispersion,
        float(pooled.total(design.weight) / pooled.rows),
        tuple(model.levels),
        cox.pieces if cox else None,
        cox.typical_time if cox else 1,
    )
    trial = Trial(np.concatenate([coefficients, extra]), np.diag(scales).reshape(len(scales), len(scales)))
    return Step(setting, trial, dispersion * scales[0] ** -2 if model.size else 1.0)
