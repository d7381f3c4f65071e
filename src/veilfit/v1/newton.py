"""Format 1's Newton steps, on the design's own columns."""

import math
from collections.abc import Mapping
from dataclasses import replace
from fractions import Fraction

import numpy as np
from flint import fmpq_mat

from veilfit.stats.inference.estimate import Estimate, Status
from veilfit.stats.inference.likelihood import Maximum, likelihood_estimate, no_estimate, with_sandwich
from veilfit.stats.inference.linear import fit_linear, least_squares
from veilfit.stats.model.design import ONE, Design
from veilfit.stats.sums import algebra
from veilfit.stats.sums.pooled import Pooled
from veilfit.v1.layouts import Entry

ModelSums = Mapping[Entry, Fraction]

_WORKING_RESPONSE = Fraction("2.431945622001443")


class NewtonFit:
    def __init__(self, pooled: Pooled, design: Design, start: ModelSums, is_baseline: bool) -> None:
        self.pooled, self.design, self.is_baseline, self.start = pooled, design, is_baseline, start
        self.kept, self.gram = pooled.basis_of(design.columns).kept, pooled.gram(design.columns)
        self.status: Status = "not converged"
        self.asked: tuple[str, list[Fraction]] | None = None
        self.coefficients = [Fraction(0)] * len(design.columns)
        self.unsettled: tuple[str, ...] = ()
        self.accepted: ModelSums = {}
        self.meat: ModelSums = {}
        if design.model.family == "gaussian":
            self._converge(least_squares(pooled, design).coefficients)
        elif design.model.family == "binomial":
            gram = pooled.gram([*design.columns, design.outcome, {ONE: 1}, design.offset])
            rows = [map(algebra.fraction, row[-3:]) for row in gram.tolist()[:-3]]
            response = [_WORKING_RESPONSE * (2 * y - one) - offset for y, one, offset in rows]
            self._ask("newton", algebra.solve(self.gram, response, self.kept))
        elif (first := self._newton_step(start)) is not None:
            self._ask("newton", first)

    def advance(self, scaled: ModelSums, may_continue: bool) -> None:
        if self.asked is None:
            return
        (kind, asked), self.asked, sums = self.asked, None, self._unscaled(scaled)
        if kind == "robust":
            self.meat = sums
            return
        best = self.accepted.get("deviance")
        if best is not None and sums["deviance"] > best + (1 + best) / 10**6:
            proposal = [(a + b) / 2 for a, b in zip(self.coefficients, asked, strict=True)]
        elif (change := self._newton_step(sums)) is None:
            return
        else:
            self.accepted, self.coefficients = sums, asked
            proposal = [b + delta for b, delta in zip(asked, change, strict=True)]
            if self._has_ended(change, proposal):
                return
        if may_continue:
            self._ask("newton", proposal)

    def estimate(self, baseline: Estimate | None = None) -> Estimate:
        pooled, design, sums = self.pooled, self.design, self.accepted
        if design.model.family == "gaussian":
            estimate, basis = fit_linear(pooled, design), pooled.basis_of(design.columns)
        elif self.status != "converged":
            return no_estimate(pooled, design, self.kept, self.status, self.unsettled)
        else:
            basis, deviance = algebra.orthonormalise(self._matrix(sums), among=self.kept), float(sums["deviance"])
            totals = {name: float(total) for name, total in sums.items() if isinstance(name, str)}
            maximum = Maximum(
                np.array([float(b) for b in self.coefficients]),
                algebra.floats(basis.root),
                log_likelihood=float(self.start.get("saturated", 0)) - deviance / 2,
                deviance=deviance,
            )
            estimate = likelihood_estimate(pooled, design, self.kept, maximum, baseline)
            figures = design.model.distribution.summarise_sums(totals, pooled.rows, estimate.df_residual)
            estimate = replace(estimate, statistics=estimate.statistics | figures)
        if not self.meat:
            return estimate
        return with_sandwich(estimate, algebra.floats(basis.root), basis.whiten(self._matrix(self.meat)))

    def _unscaled(self, sums: ModelSums) -> ModelSums:
        scales = [algebra.near_inverse_root(algebra.fraction(self.gram[j, j])) for j in range(self.gram.nrows())]
        return {key: total / math.prod(scales[j] for j in key if isinstance(j, int)) for key, total in sums.items()}

    def _has_ended(self, change: list[Fraction], proposal: list[Fraction]) -> bool:
        gain = sum((delta * self.accepted["score", j] for j, delta in enumerate(change)), Fraction(0))
        movement = algebra.quadratic(self.gram, change)
        if movement <= Fraction(1, 10**12) or (self.is_baseline and gain <= Fraction(1, 10**8)):
            self._converge(proposal)
            return True
        shares = [delta**2 * algebra.fraction(self.gram[j, j]) for j, delta in enumerate(change)]
        self.unsettled = tuple(self.design.labels[j] for j, share in enumerate(shares) if share > movement / 10**4)
        is_drifting = movement > Fraction(1, 4) and gain < min(movement / 10**7, Fraction(1, 10**4))
        is_binary = self.design.model.family == "binomial" and not self.design.offset
        if is_drifting or (is_binary and self.accepted["deviance"] < Fraction(138, 100)):
            self.status = "separated"
        return self.status == "separated"

    def _newton_step(self, sums: ModelSums) -> list[Fraction] | None:
        information = self._matrix(sums)
        if lost := set(self.kept) - set(algebra.orthonormalise(information, among=self.kept).kept):
            self.status, self.unsettled = "separated", tuple(self.design.labels[j] for j in sorted(lost))
            return None
        return algebra.solve(information, [sums["score", j] for j in range(information.nrows())], self.kept)

    def _matrix(self, sums: ModelSums) -> fmpq_mat:
        columns = range(len(self.design.columns))
        return algebra.matrix([[sums[min(i, j), max(i, j)] for j in columns] for i in columns])

    def _converge(self, coefficients: list[Fraction]) -> None:
        self.status, self.coefficients, self.unsettled = "converged", coefficients, ()
        if self.pooled.spec.robust and not self.is_baseline:
            self._ask("robust", coefficients)

    def _ask(self, kind: str, coefficients: list[Fraction]) -> None:
        self.asked = kind, [_to_128_bits(value) for value in coefficients]


def _to_128_bits(value: Fraction) -> Fraction:
    unit = Fraction(2) ** (value.numerator.bit_length() - value.denominator.bit_length() - 128)
    return round(value / unit) * unit
