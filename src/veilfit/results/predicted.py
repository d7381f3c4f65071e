"""What each kind of model predicts from the values of its columns."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from veilfit.errors import FitError
from veilfit.stats.arrays import Floats, Values
from veilfit.stats.inference.estimate import Baseline, Estimate
from veilfit.stats.model.design import evaluate
from veilfit.stats.survival.pieces import Pieces

if TYPE_CHECKING:
    from veilfit.results.fit import Fit

Predicted = dict[str, Floats]


def require_predictable(fit: "Fit", times: Sequence[float]) -> None:
    has_times = fit.estimate.family.has_times
    if not fit.converged:
        raise FitError(f"Model {fit.name!r} cannot predict. {fit.failure}")
    if times and not has_times:
        raise FitError(f"Times are for Cox models, and {fit.name!r} is {fit.estimate.family.title}. Leave them out.")
    if times and not fit.estimate.baseline:
        raise FitError(
            "With site effects, each site keeps its own baseline hazard, so this model cannot give survival. Leave out "
            "the times for the relative hazard, or fit one without site effects."
        )
    if not all(0 <= time < math.inf for time in times):
        raise FitError("Each time must be zero or more, in the unit of the follow-up. Correct it.")
    if not fit.knows_intercept and not has_times:
        raise FitError(
            "With site effects, each site keeps its own intercept, so this model cannot predict. Fit one without."
        )


def predicted_values(fit: "Fit", values: Values, alpha: float, times: Sequence[float]) -> Predicted:
    """One entry for each row; with times, one for each row and time, the time varying fastest."""
    require_predictable(fit, times)
    estimate, design = fit.estimate, fit.estimate.design
    x = evaluate(design.columns, values).T
    eta = evaluate([design.offset], values)[0] + x @ np.nan_to_num(estimate.values)
    with np.errstate(over="ignore", invalid="ignore"):
        if times and estimate.baseline:
            return _survival(estimate, estimate.baseline, values, x, eta, alpha, times)
        if estimate.family.has_times:
            margin = estimate.critical_value(alpha) * np.linalg.norm(x @ estimate.root, axis=1)
            return _interval("relative_hazard", np.exp([eta, eta - margin, eta + margin]))
        if estimate.family.has_thresholds:
            return _level_probabilities(estimate, eta)
        return _mean(fit, x, eta, alpha)


def _interval(name: str, lines: Floats) -> Predicted:
    return dict(zip((name, "conf_low", "conf_high"), lines, strict=True))


def _mean(fit: "Fit", x: Floats, eta: Floats, alpha: float) -> Predicted:
    estimate, residual_variance, intercept_variance = fit.estimate, fit.statistics.get("sigma", 0) ** 2, 0.0
    if fit.means:
        x = x - fit.means[:-1]
        eta = eta + (fit.means[-1] - np.nan_to_num(estimate.values) @ fit.means[:-1])
        intercept_variance = residual_variance / fit.nobs
    error = np.sqrt(((x @ estimate.root) ** 2).sum(axis=1) + intercept_variance)
    critical = estimate.critical_value(alpha)
    lines = np.array([eta, eta - critical * error, eta + critical * error])
    predicted = _interval("prediction", estimate.family.mean(lines))
    if estimate.family.is_least_squares:
        margin = critical * np.sqrt(error**2 + residual_variance)
        predicted |= {"pred_low": eta - margin, "pred_high": eta + margin}
    return predicted


def _level_probabilities(estimate: Estimate, eta: Floats) -> Predicted:
    thresholds = estimate.thresholds
    up_to = [estimate.family.mean(threshold.estimate - eta) for threshold in thresholds]
    levels = [thresholds[0].below, *(threshold.above for threshold in thresholds)]
    chances = np.diff(up_to, axis=0, prepend=0, append=1)
    return {f"probability[{level}]": chance for level, chance in zip(levels, chances, strict=True)}


def _survival(
    estimate: Estimate, baseline: Baseline, values: Values, x: Floats, eta: Floats, alpha: float, times: Sequence[float]
) -> Predicted:
    """Its interval is by the delta method, on the logarithm of the cumulative hazard."""
    design, pieces = estimate.design, Pieces(baseline.breaks, baseline.stratum_of)
    crossings = np.zeros(len(eta), np.intp)
    for name, size in zip(design.model.strata, design.grouping_sizes, strict=True):
        crossings = crossings * size + np.nan_to_num(values[name]).astype(np.intp)
    strata = np.array(baseline.stratum_of)[crossings]
    is_own = np.repeat(np.eye(len(baseline.breaks)), np.diff(pieces.firsts), axis=1)
    slope_root, hazard_root = np.split(baseline.joint_root, [x.shape[1]])
    from_slopes, critical, lines = x @ slope_root, estimate.critical_value(alpha), []
    for time in times:
        spent = np.clip(time - pieces.lows, 0, np.where(pieces.widths > 0, pieces.widths, np.inf))
        by_piece = is_own * spent * np.exp(baseline.log_hazards - baseline.log_hazards.max())
        totals = by_piece.sum(axis=1)
        from_hazards = by_piece / np.where(totals > 0, totals, 1)[:, None] @ hazard_root
        margin = critical * np.linalg.norm(from_slopes + from_hazards[strata], axis=1)
        cumulative = totals[strata] * np.exp(eta + baseline.log_hazards.max())
        lines.append(np.exp(-cumulative * np.exp([0 * margin, margin, -margin])))
    by_row = np.stack(lines, axis=-1).reshape(3, -1)
    return {"time": np.tile(np.array(times, float), len(eta))} | _interval("survival", by_row)
