"""One model's way through the rounds. Every decision is exact, so all parties take the same ones."""

import dataclasses
import math
from fractions import Fraction

import numpy as np

from veilfit.stats.inference.estimate import Estimate, Status, chi2_tail, criteria
from veilfit.stats.inference.linear import fit_linear, least_squares, spans_constant
from veilfit.stats.model.design import ONE, Design
from veilfit.stats.statistics.moments import Pooled, impossible_totals
from veilfit.stats.sums import algebra
from veilfit.stats.sums.slots import Sums, rounding_error
from veilfit.stats.weighted import SCALED_DECIMALS, Step, information, rescaled

SIGNIFICANT_BITS = 128
# Standard errors come from the weights before the last step, so that step must barely move them.
_SETTLED_MOVEMENT = Fraction(1, 10**12)
_SETTLED_GAIN = Fraction(1, 10**8)
# Above float64's noise in a deviance, and far below a real overshoot.
_DEVIANCE_SLACK = Fraction(1, 10**6)
# Below 2·log 2, every row lies on its own side of the boundary.
_PERFECT_DEVIANCE = Fraction(138, 100)
# log 3 + 4/3: an event's working response at μ = ¾.
_WORKING_RESPONSE = Fraction("2.431945622001443")


def _near_inverse_root(square: Fraction) -> Fraction:
    return Fraction(2) ** ((square.denominator.bit_length() - square.numerator.bit_length()) // 2)


def rounded(value: Fraction) -> Fraction:
    unit = Fraction(2) ** (value.numerator.bit_length() - value.denominator.bit_length() - SIGNIFICANT_BITS)
    return round(value / unit) * unit


class Search:
    """Newton's method with step-halving, then one more round if robust errors are wanted."""

    def __init__(self, pooled: Pooled, design: Design, start: Sums, is_baseline: bool = False) -> None:
        self.pooled, self.design, self.is_baseline = pooled, design, is_baseline
        self.kept = pooled.basis_of(design.columns).kept
        self.status: Status = "not converged"
        self.step: Step | None = None
        self.coefficients = [Fraction(0)] * len(design.columns)
        self.unsettled: tuple[str, ...] = ()
        self._gram = pooled.gram(design.columns)
        self._scales = tuple(_near_inverse_root(algebra.fraction(self._gram[j, j])) for j in range(len(design.columns)))
        self._start = start
        self._accepted: Sums | None = None
        self._meat: Sums | None = None
        if design.model.family == "gaussian":
            self.coefficients = least_squares(pooled, design).coefficients
            self._converge()
        elif design.model.family == "binomial":
            self._ask(self._binomial_start())
        else:
            self._check(start)
            if (first := self._newton_step(start)) is not None:
                self._ask(first)

    @property
    def deviance(self) -> float:
        return float(self._accepted["deviance"]) if self._accepted and self.status == "converged" else math.nan

    def advance(self, sums: Sums, may_continue: bool) -> None:
        step, self.step = self.step, None
        if step is None:
            return
        self._check(sums)
        sums = rescaled(sums, [1 / scale for scale in self._scales])
        if step.kind == "robust":
            self._meat = sums
            return

        best = self._accepted["deviance"] if self._accepted else None
        if best is not None and sums["deviance"] > best + _DEVIANCE_SLACK * (1 + best):
            proposal = [(a + b) / 2 for a, b in zip(self.coefficients, step.coefficients, strict=True)]
        elif (change := self._newton_step(sums)) is None:
            return
        else:
            self._accepted, self.coefficients = sums, list(step.coefficients)
            proposal = [b + delta for b, delta in zip(self.coefficients, change, strict=True)]
            if self._has_ended(sums, change, proposal):
                return
        if may_continue:
            self._ask(proposal)

    def _binomial_start(self) -> list[Fraction]:
        """At μ = (y + ½) / 2 all weights are equal, so the first step is least squares on sums already sent."""
        design = self.design
        gram = self.pooled.gram([*design.columns, design.outcome, {ONE: 1}, design.offset])
        rows = [[*map(algebra.fraction, row[-3:])] for row in gram.tolist()[:-3]]
        return algebra.solve(
            self._gram, [_WORKING_RESPONSE * (2 * y - one) - offset for y, one, offset in rows], self.kept
        )

    def _has_ended(self, sums: Sums, change: list[Fraction], proposal: list[Fraction]) -> bool:
        # The fall in deviance that the step promises, and the sum of squares by which it moves η.
        gain = sum((delta * sums["score", j] for j, delta in enumerate(change)), Fraction(0))
        movement = algebra.quadratic(self._gram, change)
        if movement <= _SETTLED_MOVEMENT or (self.is_baseline and gain <= _SETTLED_GAIN):
            self.coefficients, self.unsettled = proposal, ()
            self._converge()
            return True

        shares = [delta**2 * algebra.fraction(self._gram[j, j]) for j, delta in enumerate(change)]
        self.unsettled = tuple(
            label for label, share in zip(self.design.labels, shares, strict=True) if share > movement / 10**4
        )
        # Under separation the steps never shrink, but move only rows that are already fitted perfectly.
        is_drifting = movement > Fraction(1, 4) and gain < min(movement / 10**7, Fraction(1, 10**4))
        is_binary = self.design.model.family == "binomial" and not self.design.offset
        if is_drifting or (is_binary and sums["deviance"] < _PERFECT_DEVIANCE):
            self.status = "separated"
        return self.status == "separated"

    def _newton_step(self, sums: Sums) -> list[Fraction] | None:
        """None where the weights have left a term without information."""
        matrix = information(self.design, sums)
        if lost := set(self.kept) - set(algebra.orthonormalise(matrix, among=self.kept).kept):
            self.status, self.unsettled = "separated", tuple(self.design.labels[j] for j in sorted(lost))
            return None
        return algebra.solve(matrix, [sums["score", j] for j in range(len(self.design.columns))], self.kept)

    def _check(self, sums: Sums) -> None:
        error = rounding_error(self.pooled.owners, SCALED_DECIMALS)
        if not algebra.is_positive_semidefinite(information(self.design, sums), error):
            raise impossible_totals()

    def _converge(self) -> None:
        self.status = "converged"
        if self.pooled.moments.spec.robust and not self.is_baseline:
            self.step = Step("robust", tuple(map(rounded, self.coefficients)), self._scales)

    def _ask(self, coefficients: list[Fraction]) -> None:
        self.step = Step("newton", tuple(map(rounded, coefficients)), self._scales)

    def estimate(self, baseline: "Search | None") -> Estimate:
        pooled, design = self.pooled, self.design
        if design.model.family == "gaussian":
            return self._with_robust_errors(fit_linear(pooled, design), pooled.basis_of(design.columns))
        size, parameters = len(design.columns), len(self.kept) + pooled.absorbed
        no_fit = Estimate(
            design,
            pooled.rows,
            pooled.rows - parameters,
            values=np.full(size, np.nan),
            root=np.zeros((size, 0)),
            statistics={"events": int(pooled.total(design.outcome))},
            aliased=tuple(label for j, label in enumerate(design.labels) if j not in self.kept),
            status=self.status,
            unsettled=self.unsettled,
        )
        if self.status != "converged" or self._accepted is None:
            return no_fit

        basis = algebra.orthonormalise(information(design, self._accepted), among=self.kept)
        log_likelihood = float(self._start.get("saturated", 0)) - self.deviance / 2
        statistics = no_fit.statistics | {"deviance": self.deviance}
        statistics |= criteria(log_likelihood, parameters, pooled.rows)
        if baseline and spans_constant(pooled, design):
            drop, df_model = baseline.deviance - self.deviance, len(self.kept) - len(baseline.kept)
            statistics |= {"null_deviance": baseline.deviance, "df_model": df_model, "lr_statistic": drop}
            statistics["lr_p_value"] = chi2_tail(drop, df_model) if df_model else math.nan
        if design.model.family == "binomial":
            pairs = self._accepted["pairs"]
            statistics["brier"] = float(self._accepted["brier"] / pooled.rows)
            statistics["auc"] = float(self._accepted["concordant"] / pairs) if pairs else math.nan
        values = np.array([float(b) if j in self.kept else np.nan for j, b in enumerate(self.coefficients)])
        fit = dataclasses.replace(no_fit, values=values, root=algebra.floats(basis.root), statistics=statistics)
        return self._with_robust_errors(fit, basis)

    def _with_robust_errors(self, fit: Estimate, basis: algebra.Basis) -> Estimate:
        """HC1: the sandwich, times n over the residual degrees of freedom."""
        if self._meat is None:
            return fit
        sizes, directions = np.linalg.eigh(basis.whiten(information(self.design, self._meat)))
        inflation = fit.rows / fit.df_residual if fit.df_residual > 0 else math.nan
        root = algebra.floats(basis.root) @ (directions * np.sqrt(np.maximum(sizes, 0) * inflation))
        fit = dataclasses.replace(fit, root=root, is_robust=True)
        if not fit.family.is_least_squares:
            return fit
        slopes = [j for j, term in enumerate(self.design.terms) if term != "Intercept" and j in self.kept]
        test = fit.wald("model", slopes)
        # With a full set of levels for an intercept, the slopes are not a subset of the coefficients.
        is_valid = len(slopes) == fit.statistics["df_model"]
        f, p = (test["statistic"], test["p_value"]) if is_valid else (math.nan, math.nan)
        return dataclasses.replace(fit, statistics=fit.statistics | {"f_statistic": f, "f_p_value": p})
