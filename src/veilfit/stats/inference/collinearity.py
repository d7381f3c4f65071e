"""Variance inflation, and ridge regression as its remedy."""

import math
from dataclasses import dataclass

import numpy as np

from veilfit.errors import FitError
from veilfit.stats.inference.linear import least_squares
from veilfit.stats.model.design import ONE, Design
from veilfit.stats.sums import algebra
from veilfit.stats.sums.pooled import Pooled


def variance_inflation(pooled: Pooled, design: Design) -> dict[str, float]:
    """1 / (1 − R²) of each column on the others. NaN for an aliased one."""
    columns = design.with_constant(bool(pooled.absorbed))
    basis, first = pooled.basis_of(columns), len(columns) - len(design.columns)
    inverse = (algebra.floats(basis.root) ** 2).sum(axis=1)
    gram = pooled.gram([{ONE: 1}, *columns])
    gram = algebra.centred(gram) if design.model.intercept else gram
    return {
        label: float(gram[j + 1, j + 1]) * float(inverse[j]) if j in basis.kept else math.nan
        for j, label in enumerate(design.labels, first)
        if columns[j] != {ONE: 1}
    }


@dataclass(frozen=True)
class Ridge:
    """Minimises RSS + penalty · Σ b², where b is for predictors scaled to unit variance."""

    formula: str
    penalty: float
    gcv: float
    df: float
    """Effective parameters, with the unpenalised intercept or site effects."""
    params: dict[str, float]


def ridge(pooled: Pooled, design: Design, penalty: float | None = None) -> Ridge:
    """With no penalty given, takes the one that minimises GCV = n·RSS / (n − df)²."""
    if penalty is not None and not 0 <= penalty < math.inf:
        raise FitError("The ridge penalty must be zero or more.")
    rows, has_intercept = pooled.rows, design.model.intercept and not pooled.absorbed
    labels, columns = design.labels[has_intercept:], design.columns[has_intercept:]
    exact = pooled.gram([{ONE: 1}, *columns, design.response])
    gram = algebra.floats(algebra.centred(exact) if has_intercept else exact)[1:, 1:]
    solved = least_squares(pooled, design)
    if (rank := len(solved.basis.kept) - has_intercept) < 1:
        raise FitError("Ridge needs a predictor that varies. Add one to the formula.")
    scale = np.sqrt(np.where(gram.diagonal()[:-1] > 0, gram.diagonal()[:-1], np.inf) / rows)
    sizes, directions = np.linalg.eigh(gram[:-1, :-1] / np.outer(scale, scale))
    resolved = (np.arange(len(sizes)) >= len(sizes) - rank) & (sizes > 1e-13 * sizes[-1])
    sizes, directions = sizes[resolved], directions[:, resolved]
    cross = directions.T @ (gram[:-1, -1] / scale)
    # What float64 cannot resolve of an ill-conditioned fit stays in the residual.
    floor = float(solved.residual_squares) if len(sizes) == rank else gram[-1, -1] - float(cross**2 @ (1 / sizes))

    def df(value: float) -> float:
        return (pooled.absorbed or has_intercept) + float((sizes / (sizes + value)).sum())

    def gcv(value: float) -> float:
        residual = floor + float((cross**2 / sizes) @ (value / (sizes + value)) ** 2)
        return rows * residual / (rows - df(value)) ** 2 if rows > df(value) else math.inf

    if penalty is None:
        # GCV can have several minima, so a wide grid comes first, and then ever finer ones.
        low, high = 1e-6 * float(sizes[0]), 1e6 * float(sizes[-1])
        for _ in range(5):
            grid = np.geomspace(low, high, 201).tolist()
            best = min(range(201), key=lambda i: gcv(grid[i]))
            low, penalty, high = grid[max(best - 1, 0)], grid[best], grid[min(best + 1, 200)]
    penalty = float(penalty or 0)
    slopes = directions @ (cross / (sizes + penalty)) / scale
    params = dict(zip(labels, slopes.tolist(), strict=True))
    if has_intercept:
        means = np.array([float(pooled.total(column) / rows) for column in (*columns, design.response)])
        params = {"Intercept": float(means[-1] - slopes @ means[:-1])} | params
    return Ridge(design.model.formula, penalty, gcv(penalty), df(penalty), params)
