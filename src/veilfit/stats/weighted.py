"""A site's sums for one model in one round: its information matrix and score, or its robust meat."""

import itertools
import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Literal

import numpy as np
from flint import fmpq_mat

from veilfit.stats import algebra, exact, families, leverage
from veilfit.stats.design import ONE, Design, Floats, Values, evaluate
from veilfit.stats.slots import Layout, Sums, wide_slot

_SCALARS = {
    "gaussian": (),
    "binomial": ("deviance", "brier", "concordant", "pairs"),
    "poisson": ("deviance", "saturated"),
}
_BLOCK_ROWS = 65_536


@dataclass(frozen=True)
class Step:
    """What a round asks of the owners for one model."""

    kind: Literal["start", "newton", "robust"]
    coefficients: tuple[Fraction, ...] = ()


@dataclass(frozen=True)
class SiteStep:
    sums: Sums
    exposure: float = 0.0
    """The highest leverage under this round's weights."""
    exposed_row: int = 0


def step_layout(design: Design) -> Layout:
    names = [sorted({atom.column for monomial in column for atom, _ in monomial}) for column in design.columns]
    layout: Layout = {(i, j): wide_slot(*dict.fromkeys(names[i] + names[j])) for i, j in _pairs(design)}
    outcome = design.model.outcome.column
    if design.model.family != "gaussian":
        layout |= {("score", j): wide_slot(*each, outcome) for j, each in enumerate(names)}
    return layout | dict.fromkeys(_SCALARS[design.model.family], wide_slot(outcome))


def information(design: Design, sums: Sums) -> fmpq_mat:
    size = len(design.columns)
    return algebra.matrix([[sums[min(i, j), max(i, j)] for j in range(size)] for i in range(size)])


def site_step(design: Design, step: Step, values: Values, site_effects: bool, watched: Sequence[int]) -> SiteStep:
    """`watched` are the design's columns on which leverage is measured."""
    family = design.model.family
    # The constant comes first whether or not the model has it, so that leverage always counts it.
    x = evaluate([{ONE: 1}, *design.columns], values)
    y, offset = evaluate([design.outcome, design.offset], values)
    intercept = families.site_intercept(family, y, np.zeros_like(y)) if site_effects else 0.0
    if intercept is None:
        return SiteStep({})

    if step.kind == "start":
        eta = families.starting_predictor(family, y)
    else:
        # Column by column, so that equal rows tie exactly, which BLAS does not promise.
        eta = sum((float(b) * column for b, column in zip(step.coefficients, x[1:], strict=True)), offset)
        eta = eta + (families.site_intercept(family, y, eta) or 0.0) if site_effects else eta
    fit = families.fitted(family, y, eta)
    peak = float(fit.log_weights.max())
    relative = np.exp(fit.log_weights - peak)
    if site_effects:
        x[1:] -= (x[1:] @ relative / relative.sum())[:, None]

    if step.kind == "robust":
        gram, exposure, row = _weighted_gram(x, fit.residuals, watched)
        return SiteStep(_matrix_sums(design, gram, 1.0), exposure, row)

    # Weights are scaled to a peak of one, so that underflow cannot hide an isolated row.
    gram, exposure, row = _weighted_gram(x, np.sqrt(relative), watched)
    sums = _matrix_sums(design, gram, math.exp(peak))
    pull = fit.residuals + (np.exp(fit.log_weights) * (eta - offset) if step.kind == "start" else 0)
    sums |= {("score", j): Fraction(float(score)) for j, score in enumerate(x[1:] @ pull)}
    if step.kind == "start":
        sums["saturated"] = Fraction(families.saturated_log_likelihood(family, y))
        return SiteStep(sums, exposure, row)

    sums["deviance"] = Fraction(fit.deviance)
    if family == "binomial":
        sums["brier"] = Fraction(float(fit.residuals @ fit.residuals))
        sums["concordant"] = Fraction(families.concordant_pairs(y, eta))
        sums["pairs"] = Fraction(int(y.sum()) * int(len(y) - y.sum()))
        # The score reveals Σμx, which can rest on one row even where the weights μ(1 − μ) do not.
        exposure, row = max((exposure, row), _largest_share(eta), _largest_share(-eta))
    return SiteStep(sums, exposure, row)


def _pairs(design: Design) -> list[tuple[int, int]]:
    return list(itertools.combinations_with_replacement(range(len(design.columns)), 2))


def _matrix_sums(design: Design, gram: fmpq_mat, scale: float) -> dict[Hashable, Fraction]:
    return {(i, j): algebra.fraction(gram[i + 1, j + 1]) * Fraction(scale) for i, j in _pairs(design)}


def _weighted_gram(x: Floats, root_weights: Floats, watched: Sequence[int]) -> tuple[fmpq_mat, float, int]:
    """The exact Gram matrix of the weighted rows, with their highest leverage and its row."""
    gram, rows = fmpq_mat(len(x), len(x)), list[int]()
    for start in range(0, len(root_weights), _BLOCK_ROWS):
        part = slice(start, start + _BLOCK_ROWS)
        block = x[:, part] * root_weights[part]
        gram += exact.gram([exact.to_decimals(column) for column in block])
        rows += (start + leverage.suspects(block)).tolist()
    if not rows:
        return gram, 0.0, 0
    weighted = (x[:, rows] * root_weights[rows]).T
    leverages = algebra.orthonormalise(gram, among=[0, *(j + 1 for j in watched)]).leverages(exact.to_matrix(weighted))
    return gram, float(leverages.max()), rows[int(leverages.argmax())]


def _largest_share(eta: Floats) -> tuple[float, int]:
    log_means = -np.logaddexp(0, -eta)
    return 1 / float(np.exp(log_means - log_means.max()).sum()), int(log_means.argmax())
