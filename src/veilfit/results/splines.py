"""A spline's tests and its curve."""

import dataclasses
import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from veilfit.stats.inference.contrasts import combined
from veilfit.stats.inference.estimate import JointTest
from veilfit.stats.inference.subgroups import stand_in_level
from veilfit.stats.model.design import evaluate
from veilfit.stats.model.terms import Factor
from veilfit.stats.sums.pooled import Pooled

if TYPE_CHECKING:
    from veilfit.results.fit import Fit

_POINTS = 61


@dataclass(frozen=True)
class SplineCurve:
    """From the first knot to the last, with a pointwise band."""

    reference: float | None
    """The value with which the curve compares, as a ratio or a difference. None where it is the mean itself."""
    held: dict[str, float | str]
    """The other columns on which the curve depends, and their values."""
    x: list[float]
    estimate: list[float]
    conf_low: list[float]
    conf_high: list[float]


@dataclass(frozen=True)
class Spline:
    column: str
    knots: tuple[float, ...]
    overall: JointTest
    """Of every term that has the column."""
    nonlinearity: JointTest
    curve: SplineCurve | None


def splines_of(fit: "Fit", alpha: float = 0.05) -> list[Spline]:
    design, splines = fit.estimate.design, []
    atoms = [[atom for monomial in column for atom, _ in monomial] for column in design.columns]
    for factor in dict.fromkeys(factor for factor in design.model.factors if factor.knots and fit.converged):
        having = [j for j, own in enumerate(atoms) if any(atom.column == factor.column for atom in own)]
        bends = [j for j in having if any(atom.column == factor.column and atom.knots for atom in atoms[j])]
        overall, nonlinearity = (fit.estimate.wald(factor.label, columns) for columns in (having, bends))
        splines.append(Spline(factor.column, factor.knots, overall, nonlinearity, _curve(fit, factor, alpha)))
    return splines


def typical_values(pooled: Pooled) -> dict[str, float]:
    """Each number's pooled mean, taken on a scale that the study sums."""
    typical: dict[str, float] = {}
    for monomial in pooled.variables if pooled.rows else ():
        atom, mean = monomial[0][0], float(pooled.total({monomial: 1}) / pooled.rows)
        if atom.kind == "number":
            typical[atom.column] = mean
        elif atom.kind != "level":
            typical.setdefault(atom.column, math.exp(mean) if atom.kind == "log" else mean**2)
    return typical


def _curve(fit: "Fit", spline: Factor, alpha: float) -> SplineCurve | None:
    design, family, columns = fit.estimate.design, fit.estimate.family, fit.spec.column
    terms = [[factor.column for factor in term] for term in design.model.terms]
    others = dict.fromkeys(name for term in terms for name in term if name != spline.column)
    known = {name: 0.0 for name in others if columns[name].levels} | fit.typical
    is_relative = "Intercept" not in design.labels or bool(design.offset) or not others.keys() <= known.keys()
    # What does not interact with the spline cancels in a comparison.
    held = [name for name in others if not is_relative or any({name, spline.column} <= set(term) for term in terms)]
    if not set(held) <= known.keys():
        return None

    reference = spline.knots[(len(spline.knots) - 1) // 2]
    x = np.linspace(spline.knots[0], spline.knots[-1], _POINTS)
    x[np.argmin(abs(x - reference))] = reference
    values = {name: np.full(_POINTS, known.get(name, 1.0)) for name in others} | {spline.column: x}
    with np.errstate(all="ignore"):
        weights = evaluate(design.columns, values).T
        if is_relative:
            weights = weights - weights[x == reference][0]
        # As in a prediction, a term that was left out counts as zero.
        as_fitted = dataclasses.replace(fit.estimate, values=np.nan_to_num(fit.estimate.values))
        points = combined(as_fitted, weights).coefficients(alpha)
        lines = np.array([[point["estimate"], point["conf_low"], point["conf_high"]] for point in points]).T
        if not is_relative:
            lines = family.mean(lines)
        elif fit.estimate.ratio_name:
            lines = np.exp(lines)
    if not np.isfinite(lines).all():
        return None
    at = {name: _held_value(fit, name, known[name]) for name in held}
    return SplineCurve(reference if is_relative else None, at, x.tolist(), *lines.tolist())


def _held_value(fit: "Fit", name: str, mean: float) -> float | str:
    levels = fit.spec.column[name].levels
    return levels[stand_in_level(fit.estimate, name)] if levels else mean
