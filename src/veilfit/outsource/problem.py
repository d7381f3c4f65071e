"""The client's own view of one model: its rows, its true gradient, and the curvature that scales it."""

import dataclasses
import math
from fractions import Fraction
from functools import cached_property

import numpy as np

from veilfit.errors import FitError
from veilfit.outsource.approximate import ApproximateFit
from veilfit.results.fit import Fit
from veilfit.stats.arrays import Floats, Values
from veilfit.stats.families.base import RowFit
from veilfit.stats.inference.linear import fit_linear, least_squares
from veilfit.stats.model.design import Design, evaluate
from veilfit.stats.model.monomials import StudyMonomials
from veilfit.stats.statistics.moments import Moments
from veilfit.stats.statistics.site import SiteMoments
from veilfit.stats.sums import algebra, exact
from veilfit.stats.sums.pooled import Pooled

_BLOCK_ROWS = 65_536
# A perfect fit has no standard error to measure in, so residuals count as at least this share of the response.
_LEAST_NOISE = 1e-7


class Problem:
    """Coefficients here are for the columns that are not aliased."""

    def __init__(self, monomials: StudyMonomials, design: Design, values: Values) -> None:
        self.monomials, self.design, self.values = monomials, design, values
        self.is_linear = design.model.distribution.is_least_squares
        self.y = evaluate([design.response], values)[0]
        self.rows = len(self.y)

    @cached_property
    def pooled(self) -> Pooled:
        parts = (
            {name: column[start : start + _BLOCK_ROWS] for name, column in self.values.items()}
            for start in range(0, self.rows, _BLOCK_ROWS)
        )
        first, *rest = (exact.monomial_gram(self.monomials.computed, part) for part in parts)
        sums = Moments(self.monomials.spec, owners=1).sums_of(SiteMoments(self.rows, sum(rest, first), 0, {}))
        return Pooled(self.monomials, sums, owners=1)

    @cached_property
    def kept(self) -> list[int]:
        kept = self.pooled.basis_of(self.design.columns).kept
        if not 0 < len(kept) < self.rows:
            raise FitError(
                f"{self.rows} complete rows cannot fit {len(kept)} coefficients. Check the data and formula."
            )
        return kept

    @cached_property
    def x(self) -> Floats:
        return evaluate([self.design.columns[j] for j in self.kept], self.values).T

    @cached_property
    def whitened(self) -> tuple[Floats, Floats]:
        """Q with orthonormal columns, and R with Q·R the design."""
        q, r = np.linalg.qr(self.x)
        return q, r

    def unwhitened(self, coefficients: Floats) -> Floats:
        return np.asarray(np.linalg.solve(self.whitened[1], coefficients), np.float64)

    def distance(self, coefficients: Floats, expected: Floats | None = None) -> float:
        """The true gradient, scaled by the curvature: how many standard errors any estimate is off, at most.

        For an approximate method, `expected` is what an honest worker gives, and its gradient is taken away.
        """
        if not np.isfinite(coefficients).all() or abs(coefficients).max() > 1e100:
            return math.inf
        if self.is_linear:
            # Exactly: with X ill conditioned, float64 would lose the gradient in its own rounding.
            solved = least_squares(self.pooled, self.design)
            errors = [Fraction(0)] * len(self.design.columns)
            for j, value in zip(self.kept, coefficients.tolist(), strict=True):
                errors[j] = Fraction(value) - solved.coefficients[j]
            noise = float(solved.residual_squares) / (self.rows - len(self.kept))
            noise = max(noise, _LEAST_NOISE**2 * float(solved.response_squares), 1e-100)
            squares = algebra.quadratic(self.pooled.gram(self.design.columns), errors)
            return math.sqrt(squares / noise) if squares < 10**200 else math.inf
        q, at = self.whitened[0], self.fit_rows(coefficients)
        residuals = at.scores - (0 if expected is None else self.fit_rows(expected).scores)
        root = self._inverse_root(at if expected is None else self.fit_rows(expected))
        return float(np.linalg.norm(root.T @ (q.T @ residuals)))

    def fit(self, coefficients: Floats) -> Fit | ApproximateFit:
        """The worker's coefficients. Least squares is exact, so it gets errors, from the client's own rows."""
        spec, values = self.monomials.spec, np.full(len(self.design.columns), np.nan)
        values[self.kept] = coefficients
        if self.is_linear:
            estimate = dataclasses.replace(fit_linear(self.pooled, self.design), values=values)
            return Fit(spec, estimate, is_of_one_site=True)
        family = self.design.model.distribution
        extras = family.site_extras(self.y, self.x @ coefficients, np.ones(self.rows), hides_counts=False)
        statistics = {"events": int(self.y.sum()), **family.summarise_sums(extras, self.rows, self.rows)}
        return ApproximateFit(spec, self.design, self.rows, values, statistics)

    def fit_rows(self, coefficients: Floats) -> RowFit:
        return self.design.model.distribution.fit_rows(self.y, self.x @ coefficients, np.zeros(0))

    def _inverse_root(self, at: RowFit) -> Floats:
        weighted = self.whitened[0] * np.exp(at.log_information / 2)[:, None]
        sizes, directions = np.linalg.eigh(weighted.T @ weighted)
        return np.asarray(directions / np.sqrt(np.maximum(sizes, 1e-300)))
