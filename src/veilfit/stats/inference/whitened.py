"""A model on columns that the pooled Gram matrix has made orthonormal, where float64 loses nothing."""

import math
from fractions import Fraction

import numpy as np
from flint import fmpq_mat

from veilfit.stats.arrays import Floats
from veilfit.stats.inference.linear import least_squares
from veilfit.stats.inference.newton import Trial
from veilfit.stats.model.design import ONE, Design
from veilfit.stats.sums import algebra
from veilfit.stats.sums.pooled import Pooled

# A start comes from logarithms, whose last bits differ between machines.
_START_DIGITS = 4


class WhitenedModel:
    """A point holds a coefficient for each column that is not aliased, and then the family's extra parameters."""

    def __init__(self, pooled: Pooled, design: Design) -> None:
        self.pooled, self.design, self.family = pooled, design, design.model.distribution
        basis, self._gram = pooled.basis_of(design.columns), pooled.gram(design.columns)
        self.kept, self.whitening = basis.kept, basis.rounded_root(self._gram)
        self._exact_whitening = algebra.from_floats(self.whitening)

    def start(self) -> tuple[Trial, float]:
        """The first trial, and the information that its axes take each row to have."""
        mean_outcome = float(self.pooled.total(self.design.outcome) / self.pooled.rows)
        intercept, slope = map(_shortened, self.family.start(mean_outcome))
        extra = np.array(list(self.family.extra_parameters.values()), dtype=float)
        point = np.concatenate([self._projection(Fraction(intercept), Fraction(slope)), extra])

        typical = self.family.fit_rows(np.array([mean_outcome]), np.array([intercept + slope * mean_outcome]), extra)
        scale = 2.0 ** -round(float(typical.log_information[0]) / math.log(4))
        extra_scale = float(algebra.near_inverse_root(Fraction(self.pooled.rows)))
        return Trial(point, np.diag([scale] * len(self.kept) + [extra_scale] * len(extra))), scale**-2

    def least_squares(self) -> tuple[Floats, Fraction]:
        """The point, and the mean squared residual, or float64's noise in the outcome if that is more."""
        solved = least_squares(self.pooled, self.design)
        kept_whitening = algebra.submatrix(self._exact_whitening, self.kept, range(len(self.kept)))
        point = algebra.solve(kept_whitening, [solved.coefficients[j] for j in self.kept], range(len(self.kept)))
        squares = max(solved.residual_squares, solved.response_squares / 10**18)
        return np.array([float(entry) for entry in point]), squares / self.pooled.rows

    def unwhitened(self, point: Floats) -> tuple[Floats, dict[str, float]]:
        """The design's coefficients, and the extra parameters."""
        coefficients = self.unwhitened_root(point[:, None]).ravel()
        return coefficients, dict(zip(self.family.extra_parameters, point[len(self.kept) :].tolist(), strict=True))

    def unwhitened_root(self, root: Floats) -> Floats:
        return algebra.nearest_floats(self._exact_whitening * algebra.from_floats(root[: len(self.kept)]))

    def predictor_spread(self, point: Floats) -> tuple[float, float]:
        """The linear predictor's pooled mean and standard deviation, to a few digits."""
        coefficients = [*map(Fraction, self.unwhitened(point)[0].tolist()), Fraction(1)]
        parts = [*self.design.columns, self.design.offset]
        mean = sum(b * self.pooled.total(part) for b, part in zip(coefficients, parts, strict=True)) / self.pooled.rows
        variance = algebra.quadratic(self.pooled.gram(parts), coefficients) / self.pooled.rows - mean**2
        return _shortened(float(mean)), _shortened(math.sqrt(max(variance, 0)))

    def moved_terms(self, step: Floats) -> tuple[str, ...]:
        changes = self.unwhitened(step)[0]
        shares = changes**2 * algebra.floats(self._gram).diagonal()
        return tuple(
            label for label, share in zip(self.design.labels, shares, strict=True) if share > step @ step / 1e4
        )

    def _projection(self, intercept: Fraction, slope: Fraction) -> Floats:
        """Least squares on intercept + slope·outcome − offset."""
        design, size = self.design, len(self.design.columns)
        gram = self.pooled.gram([*design.columns, {ONE: 1}, design.outcome, design.offset])
        cross: fmpq_mat = algebra.submatrix(gram, range(size), range(size, size + 3))
        target = algebra.matrix([[intercept], [slope], [Fraction(-1)]])
        return algebra.nearest_floats(self._exact_whitening.transpose() * cross * target).ravel()


def _shortened(value: float) -> float:
    return float(f"{value:.{_START_DIGITS}g}")
