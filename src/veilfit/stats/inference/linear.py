"""Least squares from pooled sums, rounded to float64 only at the end."""

import math
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from veilfit.stats.inference.estimate import Estimate, criteria, f_tail
from veilfit.stats.model.design import ONE, Design, product
from veilfit.stats.sums import algebra
from veilfit.stats.sums.pooled import Pooled


@dataclass(frozen=True)
class LeastSquares:
    basis: algebra.Basis
    coefficients: list[Fraction]
    residual_squares: Fraction
    response_squares: Fraction


def least_squares(pooled: Pooled, design: Design) -> LeastSquares:
    basis = pooled.basis_of(design.columns)
    gram = pooled.gram([*design.columns, design.response])
    *cross, squares = (algebra.fraction(entry) for entry in gram.tolist()[-1])
    coefficients = algebra.solve(gram, cross, basis.kept)
    explained = sum((b * c for b, c in zip(coefficients, cross, strict=True)), Fraction(0))
    # The rounding of the sums can leave a perfect fit a hair below zero.
    return LeastSquares(basis, coefficients, max(squares - explained, Fraction(0)), squares)


def spans_constant(pooled: Pooled, design: Design) -> bool:
    """Whether the model can fit a constant: by an intercept, site effects, or a full set of levels."""
    if pooled.absorbed or design.model.intercept:
        return True
    return len(design.columns) not in pooled.basis_of([*design.columns, {ONE: 1}], keeps_order=True).kept


def fit_linear(pooled: Pooled, design: Design) -> Estimate:
    if not pooled.rows:
        return Estimate(design, 0, 0, np.full(len(design.columns), np.nan), np.zeros((len(design.columns), 0)))
    solved = least_squares(pooled, design)
    kept, rows, residual = solved.basis.kept, pooled.rows, solved.residual_squares
    df_residual = rows - len(kept) - pooled.absorbed
    baseline_rank = pooled.absorbed or int(spans_constant(pooled, design))
    df_model = len(kept) + pooled.absorbed - baseline_rank
    mean_squares = pooled.total(design.response) ** 2 / rows
    baseline = solved.response_squares - (mean_squares if baseline_rank and not pooled.absorbed else 0)

    statistics = _explained(residual, df_residual, baseline, rows - baseline_rank)
    if pooled.absorbed:
        within = statistics["r_squared"]
        # The raw product of an outcome and an offset is not among the sums.
        is_known = pooled.monomials.has_raw_squares and not design.offset
        total = pooled.total(product(design.outcome, design.outcome)) - mean_squares if is_known else 0
        statistics = _explained(residual, df_residual, Fraction(total), rows - 1) | {"r_squared_within": within}
    sigma = math.sqrt(_ratio(residual, df_residual)) if df_residual > 0 else math.nan
    f = _ratio((baseline - residual) * df_residual, residual * df_model) if df_model else math.nan
    log_likelihood = -rows / 2 * (math.log(2 * math.pi * residual / rows) + 1) if residual else math.inf
    statistics |= {
        "sigma": sigma,
        "rss": float(residual),
        "df_model": df_model,
        "f_statistic": f,
        "f_p_value": f_tail(f, df_model, df_residual),
        **criteria(log_likelihood, rows - df_residual, rows),
    }
    return Estimate(
        design,
        rows,
        df_residual,
        values=np.array([float(b) if j in kept else np.nan for j, b in enumerate(solved.coefficients)]),
        root=algebra.floats(solved.basis.root) * sigma,
        statistics=statistics,
        aliased=tuple(label for j, label in enumerate(design.labels) if j not in kept),
    )


def _explained(residual: Fraction, df_residual: int, total: Fraction, df_total: int) -> dict[str, float]:
    if total <= 0:
        return {"r_squared": math.nan, "adj_r_squared": math.nan}
    adjusted = float(1 - residual * df_total / (total * df_residual)) if df_residual > 0 else math.nan
    return {"r_squared": float(1 - residual / total), "adj_r_squared": adjusted}


def _ratio(top: Fraction, bottom: Fraction | int) -> float:
    return float(top / bottom) if bottom else math.inf if top else math.nan
