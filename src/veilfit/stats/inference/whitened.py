"""A model on columns that the pooled Gram matrix has made orthonormal, where float64 loses nothing."""

import math
from collections.abc import Sequence
from fractions import Fraction
from functools import cached_property

import numpy as np

from veilfit.stats.arrays import Floats
from veilfit.stats.families.base import OutcomeSummary
from veilfit.stats.model.design import ONE, Combination, Design, indicator
from veilfit.stats.sums import algebra
from veilfit.stats.sums.pooled import Pooled

# A start comes from logarithms, whose last bits differ between machines.
_START_DIGITS = 4


class WhitenedModel:
    """A point holds a coefficient for each column that is not aliased, and then any extra parameters."""

    def __init__(self, pooled: Pooled, design: Design) -> None:
        self.pooled, self.design, self.family = pooled, design, design.model.distribution
        self.columns = design.with_constant(pooled.spec.site_effects)
        self._constants = len(self.columns) - len(design.columns)
        """One where thresholds or hazards absorb the intercept. The whitened columns are then centred."""
        basis, self._gram = pooled.basis_of(self.columns), pooled.gram(self.columns)
        self.kept = [j - self._constants for j in basis.kept[self._constants :]]
        self.whitening = basis.rounded_root(self._gram)[:, self._constants :]
        self.size, self._exact_whitening = len(self.kept), algebra.from_floats(self.whitening)

    @cached_property
    def levels(self) -> dict[int, Fraction]:
        """For an ordinal outcome, the total of each level that has rows."""
        spec, name = self.pooled.spec, self.design.model.outcome.column
        count = len(spec.column[name].levels or ()) if self.family.has_thresholds else 0
        totals = {level: self.pooled.total(indicator(spec, name, level)) for level in range(count)}
        return {level: total for level, total in totals.items() if total > 0}

    def summary(self) -> OutcomeSummary:
        pooled, outcome = self.pooled, self.design.outcome
        mean, squares = pooled.total(outcome) / pooled.rows, algebra.fraction(pooled.gram([outcome])[0, 0])
        total = squares / pooled.rows - (0 if pooled.absorbed else mean**2)
        fitted = sum(entry**2 for entry in self.projection([outcome], [Fraction(1)])) / pooled.rows
        explained = min(max(fitted - (0 if pooled.absorbed or self._constants else mean**2), 0), total)
        shares = tuple(float(count / pooled.rows) for count in self.levels.values())
        return OutcomeSummary(float(mean), float(explained), float(total - explained), shares)

    def first_coefficients(self, intercept: float, slope: float) -> Floats:
        """Least squares on intercept + slope·outcome − offset."""
        factors = [Fraction(shortened(intercept)), Fraction(shortened(slope)), Fraction(-1)]
        return np.array(self.projection([{ONE: 1}, self.design.outcome, self.design.offset], factors), dtype=float)

    def projection(self, parts: Sequence[Combination], factors: Sequence[Fraction]) -> list[Fraction]:
        size = len(self.columns)
        cross = algebra.submatrix(
            self.pooled.gram([*self.columns, *parts]), range(size), range(size, size + len(parts))
        )
        return self.whitened(list(map(algebra.fraction, (cross * algebra.matrix([[f] for f in factors])).entries())))

    def whitened(self, totals: Sequence[Fraction]) -> list[Fraction]:
        """From sums of each column times something to the same sums for the whitened columns."""
        if not self.size:
            return []
        return list(map(algebra.fraction, (algebra.matrix([totals]) * self._exact_whitening).entries()))

    def unwhitened(self, point: Floats) -> Floats:
        """The design's coefficients."""
        return self.unwhitened_root(point[:, None]).ravel()

    def unwhitened_root(self, root: Floats) -> Floats:
        return self._on_the_columns(root)[self._constants :]

    def constant(self, root: Floats) -> Floats:
        """What the linear predictor is where every column is zero, if the columns were centred."""
        return np.asarray(self._on_the_columns(root)[: self._constants].sum(axis=0))

    def predictor_spread(self, point: Floats) -> tuple[float, float]:
        """The linear predictor's pooled mean and standard deviation, to a few digits."""
        coefficients = [*map(Fraction, self._on_the_columns(point[:, None]).ravel().tolist()), Fraction(1)]
        parts = [*self.columns, self.design.offset]
        totals = (b * self.pooled.total(part) for b, part in zip(coefficients, parts, strict=True))
        mean = sum(totals, Fraction(0)) / self.pooled.rows
        variance = algebra.quadratic(self.pooled.gram(parts), coefficients) / self.pooled.rows
        variance -= 0 if self.pooled.absorbed else mean**2
        return shortened(float(mean)), shortened(math.sqrt(max(float(variance), 0)))

    def largest_shift(self, step: Floats) -> float:
        """In the linear predictor: of an indicator's rows, of rows far out on a number, or of a typical row."""
        rows, shifts = self.pooled.rows, [2 * math.hypot(*step.tolist()) / math.sqrt(self.pooled.rows)]
        for j, (column, change) in enumerate(
            zip(self.design.columns, self.unwhitened(step), strict=True), self._constants
        ):
            mean, square = float(self.pooled.total(column) / rows), float(self._gram[j, j]) / rows
            spread = math.sqrt(max(square - (0 if self.pooled.absorbed else mean**2), 0))
            # For an indicator, the second is about 1 however rare it is.
            size = max(2 * spread, spread**2 / abs(mean) if abs(mean) > spread**2 / 2 > 0 else 0)
            shifts.append(abs(change) * size)
        return shortened(max(shifts))

    def moved_terms(self, step: Floats) -> tuple[str, ...]:
        step = step[: self.size]
        shares = self.unwhitened(step) ** 2 * algebra.floats(self._gram).diagonal()[self._constants :]
        return tuple(
            label for label, share in zip(self.design.labels, shares, strict=True) if share > step @ step / 1e4
        )

    def _on_the_columns(self, root: Floats) -> Floats:
        if not self.size:
            return np.zeros((len(self.columns), root.shape[1]))
        return algebra.nearest_floats(self._exact_whitening * algebra.from_floats(root[: self.size]))


def shortened(value: float) -> float:
    return float(f"{value:.{_START_DIGITS}g}")
