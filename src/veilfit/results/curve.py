"""The fitted mean of a model that has one numeric predictor."""

import math
from dataclasses import dataclass

import numpy as np

from veilfit.results.fit import Fit
from veilfit.stats.arrays import Floats
from veilfit.stats.model.columns import Column
from veilfit.stats.sums.pooled import Pooled

_POINTS = 81


@dataclass(frozen=True)
class FittedCurve:
    predictor: str
    unit: str | None
    outcome: str
    mean_name: str
    is_for_average_site: bool
    x: Floats
    mean: Floats
    conf_low: Floats
    conf_high: Floats


def fitted_curve(fit: Fit, pooled: Pooled) -> FittedCurve | None:
    """None for any other model, and where the curve is not finite."""
    model = fit.estimate.design.model
    predictors = {factor.column for factor in model.factors[1:]}
    if len(predictors) != 1 or model.offsets or fit.estimate.family.absorbs_intercept:
        return None
    if not fit.converged or not fit.knows_intercept or fit.df_resid < 1:
        return None
    column = fit.spec.column[predictors.pop()]
    span = _typical_span(column, pooled)
    if span is None:
        return None
    x = np.linspace(*span, _POINTS)
    with np.errstate(all="ignore"):
        predicted = fit.predict_values({column.name: x})
    if not all(np.isfinite(values).all() for values in predicted.values()):
        return None
    return FittedCurve(
        predictor=column.name,
        unit=column.unit,
        outcome=model.outcome.label,
        mean_name=fit.estimate.family.mean_name,
        is_for_average_site=fit.spec.site_effects,
        x=x,
        mean=predicted["prediction"],
        conf_low=predicted["conf_low"],
        conf_high=predicted["conf_high"],
    )


def _typical_span(column: Column, pooled: Pooled) -> tuple[float, float] | None:
    """Two standard deviations either side of the mean, on a scale for which the study has sums."""
    atoms = [atom for ((atom, _),) in pooled.variables if atom.column == column.name]
    if column.levels or not atoms:
        return None
    # The log scale is preferred, since it keeps both ends above zero.
    scale = next((atom for atom in atoms if atom.kind == "log"), atoms[0])
    mean = pooled.total({((scale, 1),): 1}) / pooled.rows
    variance = pooled.variance(((scale, 1),))
    ends = float(mean) + math.sqrt(max(float(variance), 0)) * np.array([-2, 2])
    if scale.kind == "log":
        ends = np.exp(ends)
    elif scale.kind == "sqrt":
        ends = np.maximum(ends, 0) ** 2
    elif any(atom.kind == "sqrt" for atom in atoms):
        ends = np.maximum(ends, 0)
    if column.range:
        ends = np.clip(ends, *column.range)
    low, high = ends.tolist()
    return None if low == high else (low, high)
