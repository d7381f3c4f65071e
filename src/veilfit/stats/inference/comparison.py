"""Models side by side: information criteria, and a test of each against one nested in it."""

import math
from collections.abc import Sequence
from typing import NamedTuple, TypedDict

from veilfit.stats.inference.estimate import Estimate, chi2_tail, f_tail
from veilfit.stats.sums.pooled import Pooled


class Comparison(TypedDict):
    model: str
    n: int
    cohort: int
    """Criteria can be compared only between models that share it."""
    df_residual: int
    deviance: float
    """For a linear model, the residual sum of squares."""
    aic: float
    bic: float
    against: str | None
    """The largest other model that is nested in this one."""
    test: str | None
    df: int | None
    statistic: float
    p_value: float


class Candidate(NamedTuple):
    fit: Estimate
    pooled: Pooled
    rows_id: int


def compare(candidates: Sequence[Candidate]) -> list[Comparison]:
    """Only models of the very same rows are tested against each other."""
    candidates = [candidate for candidate in candidates if candidate.fit.status == "converged"]
    rows = []
    for fit, pooled, rows_id in candidates:
        nested = [other.fit for other in candidates if other.rows_id == rows_id and _is_nested(pooled, other.fit, fit)]
        row = Comparison(
            model=fit.design.model.name,
            n=fit.rows,
            cohort=rows_id,
            df_residual=fit.df_residual,
            deviance=_deviance(fit),
            aic=fit.statistics["aic"],
            bic=fit.statistics["bic"],
            against=None,
            test=None,
            df=None,
            statistic=math.nan,
            p_value=math.nan,
        )
        if nested:
            smaller = min(nested, key=lambda other: other.df_residual)
            df, drop = smaller.df_residual - fit.df_residual, _deviance(smaller) - _deviance(fit)
            if not fit.family.has_dispersion:
                drop = 2 * (fit.statistics["log_likelihood"] - smaller.statistics["log_likelihood"])
            # Jitter adds its own share to any drop.
            drop /= 1 + pooled.ruling.spread**2
            row["against"], row["df"] = smaller.design.model.name, df
            if fit.family.has_dispersion:
                dispersion = fit.statistics.get("dispersion", _deviance(fit) / max(fit.df_residual, 1))
                f = drop / df / dispersion if dispersion else math.nan
                row["test"], row["statistic"], row["p_value"] = "F", f, f_tail(f, df, fit.df_residual)
            else:
                row["test"], row["statistic"], row["p_value"] = "LR", drop, chi2_tail(drop, df)
        rows.append(row)
    return rows


def _deviance(fit: Estimate) -> float:
    return fit.statistics.get("rss" if fit.family.is_least_squares else "deviance", math.nan)


def _is_nested(pooled: Pooled, smaller: Estimate, larger: Estimate) -> bool:
    a, b = smaller.design, larger.design
    if a.model.baseline != b.model.baseline or a.model.random != b.model.random:
        return False
    # Clusters and weights leave no likelihood, and REML's depends on the terms.
    is_reml = a.model.random and a.model.distribution.is_least_squares
    if is_reml or any(model.cluster or model.weights for model in (a.model, b.model)):
        return False
    if smaller.df_residual <= larger.df_residual:
        return False
    if not set(a.monomials) <= set(pooled.monomials.basis):
        return False
    others = [column for column in a.columns if column not in b.columns]
    return not others or max(pooled.basis_of([*b.columns, *others], keeps_order=True).kept) < len(b.columns)
