"""A site's sums for one model in one round: its information matrix and score, or its robust meat."""

import itertools
import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Literal

import numpy as np
from flint import fmpq_mat

from veilfit.stats import leverage
from veilfit.stats.arrays import Floats, Values
from veilfit.stats.model.design import ONE, Design, evaluate
from veilfit.stats.sums import algebra, exact
from veilfit.stats.sums.slots import Layout, Slot, Sums, wide_slot

_SCALARS = {
    "gaussian": (),
    "binomial": ("deviance", "brier", "concordant", "pairs"),
    "poisson": ("deviance",),
}
_BLOCK_ROWS = 65_536
# Aliasing keeps pivots down to 10⁻²⁸ of a squared norm, and these leave them eight digits.
SCALED_DECIMALS = 36
# Weights and squared residuals are at most 1 for a binomial, and about 10³⁰ for the largest counts.
_SCALED_BOUNDS = {"binomial": 10**9, "poisson": 10**34}


@dataclass(frozen=True)
class Step:
    """What a round asks of the owners for one model."""

    kind: Literal["start", "newton", "robust"]
    coefficients: tuple[Fraction, ...] = ()
    scales: tuple[Fraction, ...] = ()
    """What to multiply each column by, to bring its pooled norm near one."""


@dataclass(frozen=True)
class SiteStep:
    sums: Sums
    exposure: float = 0.0
    """The highest leverage under this round's weights."""
    exposed_row: int = 0


def step_layout(design: Design, is_start: bool = False) -> Layout:
    """After the first round the columns' pooled norms are known, and scaling by them halves the slots."""
    family, outcome = design.model.family, design.model.outcome.column
    names = [sorted({atom.column for monomial in column for atom, _ in monomial}) for column in design.columns]

    def slot(*columns: str) -> Slot:
        distinct = tuple(dict.fromkeys(columns))
        if is_start or family == "gaussian":
            return wide_slot(*distinct)
        return Slot(distinct, SCALED_DECIMALS, _SCALED_BOUNDS[family] * 10**SCALED_DECIMALS)

    layout: Layout = {(i, j): slot(*names[i], *names[j]) for i, j in _pairs(design)}
    if family != "gaussian":
        layout |= {("score", j): slot(*each, outcome) for j, each in enumerate(names)}
    scalars = ("saturated",) if is_start else _SCALARS[family]
    return layout | dict.fromkeys(scalars, Slot((outcome,), 20, 10**60))


def rescaled(sums: Sums, scales: Sequence[Fraction]) -> Sums:
    """The sums that columns multiplied by these scales would give."""

    def factor(key: Hashable) -> Fraction:
        columns = [each for each in key if isinstance(each, int)] if isinstance(key, tuple) and scales else []
        return math.prod((scales[j] for j in columns), start=Fraction(1))

    return {key: value * factor(key) for key, value in sums.items()}


def information(design: Design, sums: Sums) -> fmpq_mat:
    size = len(design.columns)
    return algebra.matrix([[sums[min(i, j), max(i, j)] for j in range(size)] for i in range(size)])


def site_step(design: Design, step: Step, values: Values, site_effects: bool, watched: Sequence[int]) -> SiteStep:
    """`watched` are the design's columns on which leverage is measured."""
    family = design.model.family
    # The constant comes first whether or not the model has it, so that leverage always counts it.
    x = evaluate([{ONE: 1}, *design.columns], values)
    y, offset = evaluate([design.outcome, design.offset], values)
    intercept = (
        design.model.distribution.site_intercept(y, np.zeros_like(y), np.ones_like(y), None) if site_effects else 0.0
    )
    if intercept is None:
        return SiteStep({})

    if step.kind == "start":
        eta = np.log(y + 0.1)
    else:
        # Column by column, so that equal rows tie exactly, which BLAS does not promise.
        eta = sum((float(b) * column for b, column in zip(step.coefficients, x[1:], strict=True)), offset)
        eta = (
            eta + (design.model.distribution.site_intercept(y, eta, np.ones_like(y), None) or 0.0)
            if site_effects
            else eta
        )
    fit = design.model.distribution.fit_rows(y, eta)
    peak = float(fit.log_information.max())
    relative = np.exp(fit.log_information - peak)
    if site_effects:
        x[1:] -= (x[1:] @ relative / relative.sum())[:, None]

    if step.kind == "robust":
        gram, exposure, row = _weighted_gram(x, fit.scores, watched)
        return SiteStep(rescaled(_matrix_sums(design, gram, 1.0), step.scales), exposure, row)

    # Weights are scaled to a peak of one, so that underflow cannot hide an isolated row.
    gram, exposure, row = _weighted_gram(x, np.sqrt(relative), watched)
    sums = _matrix_sums(design, gram, math.exp(peak))
    pull = fit.scores + (np.exp(fit.log_information) * (eta - offset) if step.kind == "start" else 0)
    sums |= {("score", j): Fraction(float(score)) for j, score in enumerate(x[1:] @ pull)}
    if step.kind == "start":
        sums["saturated"] = Fraction(float((fit.log_likelihoods + fit.deviances / 2).sum()))
        return SiteStep(sums, exposure, row)

    sums["deviance"] = Fraction(float(fit.deviances.sum()))
    if family == "binomial":
        sums["brier"] = Fraction(float(fit.scores @ fit.scores))
        sums["concordant"] = Fraction(
            design.model.distribution.site_extras(y, eta, np.ones_like(y), False)["concordant"]
        )
        sums["pairs"] = Fraction(int(y.sum()) * int(len(y) - y.sum()))
        # The score reveals Σμx, which can rest on one row even where the weights μ(1 − μ) do not.
        exposure, row = max((exposure, row), _largest_share(eta), _largest_share(-eta))
    return SiteStep(rescaled(sums, step.scales), exposure, row)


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
