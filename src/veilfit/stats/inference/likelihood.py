"""From a finished maximum-likelihood fit to its estimate, and the sandwich for any fit."""

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from veilfit.stats.arrays import Floats
from veilfit.stats.inference.estimate import Estimate, Status, chi2_tail, criteria
from veilfit.stats.inference.linear import spans_constant
from veilfit.stats.model.design import Design
from veilfit.stats.sums.pooled import Pooled


@dataclass(frozen=True)
class Maximum:
    coefficients: Floats
    root: Floats
    log_likelihood: float
    deviance: float
    extras: int = 0
    """How many parameters there are beyond the coefficients."""


def no_estimate(
    pooled: Pooled, design: Design, kept: Sequence[int], status: Status, unsettled: tuple[str, ...] = ()
) -> Estimate:
    size, counts_events = len(design.columns), design.model.distribution.counts_events
    return Estimate(
        design,
        pooled.rows,
        pooled.rows - len(kept) - pooled.absorbed,
        values=np.full(size, np.nan),
        root=np.zeros((size, 0)),
        statistics={"events": round(pooled.total(design.outcome))} if counts_events else {},
        aliased=tuple(label for j, label in enumerate(design.labels) if j not in kept),
        status=status,
        unsettled=unsettled,
    )


def likelihood_estimate(
    pooled: Pooled, design: Design, kept: Sequence[int], maximum: Maximum, baseline: Estimate | None
) -> Estimate:
    """`baseline` is the model with no terms, where one was fitted."""
    empty = no_estimate(pooled, design, kept, "converged")
    # A partial likelihood has no parameter for a site's baseline.
    absorbed = (
        0
        if design.model.times
        else pooled.absorbed - bool(pooled.absorbed and design.model.distribution.has_thresholds)
    )
    parameters = len(kept) + absorbed + maximum.extras
    statistics = empty.statistics | {"deviance": maximum.deviance}
    statistics |= criteria(
        maximum.log_likelihood, parameters, int(statistics["events"]) if design.model.times else pooled.rows
    )
    if baseline and spans_constant(pooled, design):
        df_model = baseline.df_residual - empty.df_residual
        drop = 2 * (maximum.log_likelihood - baseline.statistics.get("log_likelihood", math.nan))
        statistics |= {
            "null_deviance": baseline.statistics.get("deviance", math.nan),
            "df_model": df_model,
            "lr_statistic": drop,
            "lr_p_value": chi2_tail(drop, df_model) if df_model else math.nan,
        }
    values = np.full(len(design.columns), np.nan)
    values[list(kept)] = maximum.coefficients[list(kept)]
    return dataclasses.replace(empty, values=values, root=maximum.root, statistics=statistics)


def with_wald_test(fit: Estimate) -> Estimate:
    """Of the slopes, where there is no baseline to take a likelihood ratio against."""
    test = fit.wald("model", fit.slopes)
    unknown = dict.fromkeys(("null_deviance", "lr_statistic", "lr_p_value"), math.nan)
    wald = {"df_model": test["df"], "wald_statistic": test["statistic"], "wald_p_value": test["p_value"]}
    return dataclasses.replace(fit, statistics=fit.statistics | unknown | wald)


def with_sandwich(fit: Estimate, bread: Floats, meat: Floats, inflation: float | None = None) -> Estimate:
    """The covariance bread·meat·breadᵀ, by default times n over the residual degrees of freedom, which is HC1."""
    sizes, directions = np.linalg.eigh(meat)
    if inflation is None:
        inflation = fit.rows / fit.df_residual if fit.df_residual > 0 else math.nan
    root = bread @ (directions * np.sqrt(np.maximum(sizes, 0) * inflation))
    fit = dataclasses.replace(fit, root=root, is_robust=True)
    if not fit.family.is_least_squares:
        return fit
    test = fit.wald("model", fit.slopes)
    # With a full set of levels for an intercept, the slopes are not a subset of the coefficients.
    is_valid = test["df"] == fit.statistics["df_model"]
    f, p = (test["statistic"], test["p_value"]) if is_valid else (math.nan, math.nan)
    return dataclasses.replace(fit, statistics=fit.statistics | {"f_statistic": f, "f_p_value": p})
