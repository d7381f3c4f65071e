"""A Cox model whose baseline is pooled and constant on pieces: a Poisson fit on split rows, with no splitting.

The extra parameters are the pieces' log hazards.
"""

from functools import cached_property

import numpy as np

from veilfit.cores import over_arrays
from veilfit.stats.arrays import Floats
from veilfit.stats.families.poisson import HIGHEST_LOG_MEAN
from veilfit.stats.likelihoods.base import Derivatives
from veilfit.stats.likelihoods.hazards import HazardLikelihood, TimeTrends
from veilfit.stats.sums.products import Turned
from veilfit.stats.survival.pieces import Pieces, Placed


class PiecewiseLikelihood(HazardLikelihood):
    @cached_property
    def pieces(self) -> Pieces:
        assert self.setting.pieces
        return self.setting.pieces

    @cached_property
    def placed(self) -> Placed:
        return self.site.remembered(
            (self.model.times, self.model.strata, self.pieces), lambda: Placed(self.pieces, self.follow_up)
        )

    @cached_property
    def risks(self) -> Floats:
        return np.exp(np.minimum(self.eta, HIGHEST_LOG_MEAN))

    @cached_property
    def hazards(self) -> Floats:
        return np.exp(self.extra)

    @cached_property
    def expected(self) -> Floats:
        return np.maximum(self.risks * self.placed.integral(self.hazards), 1e-300)

    def derivatives(self) -> Derivatives:
        axes, events = self.step.trial.axes, self.weights * self.outcomes
        by_piece = np.bincount(self.placed.last, events, len(self.pieces))
        expected_by_piece = self._expected_by_piece
        log_likelihood = float(events @ self.eta + by_piece @ self.extra - expected_by_piece.sum())
        score = np.concatenate([self.columns @ (events - self.weights * self.expected), by_piece - expected_by_piece])
        own, cross = self._information(0)
        information = np.block([[own, cross], [cross.T, np.diag(expected_by_piece)]])

        exposure = self.exposure(
            Turned(self.columns, self.step.trial.leading_axes(self.size)), self.weights * self.expected
        )
        return Derivatives(log_likelihood, -2 * log_likelihood, axes.T @ score, axes.T @ information @ axes, exposure)

    def time_trends(self) -> TimeTrends:
        axes, own_axes = self.step.trial.axes, self.step.trial.leading_axes(self.size)
        observed = self.outcomes * self._trends[self.placed.last]
        residuals = observed - self.risks * self.placed.integral(self.hazards * self._trends)
        return TimeTrends(
            own_axes.T @ (self.columns @ (self.weights * residuals)),
            own_axes.T @ np.hstack(self._information(1)) @ axes,
            own_axes.T @ self._information(2)[0] @ own_axes,
        )

    def row_scores(self, directions: Floats) -> tuple[Floats, Floats]:
        columns, rare = directions[: self.size].T @ self.columns, self.site.rare_pairs
        scores = columns * (self.outcomes - self.expected)
        for score, shifts in zip(scores, directions[self.size :].T, strict=True):
            score += self.outcomes * shifts[self.placed.last] - self.risks * self.placed.integral(self.hazards * shifts)
        return scores, columns[:, rare] * np.sqrt(self._coarse_expected[rare])

    @cached_property
    def _trends(self) -> Floats:
        lows, widths = self.pieces.lows, self.pieces.widths
        return self.trend(np.where(widths > 0, lows + widths / 2, 1.25 * lows))

    @cached_property
    def _coarse_expected(self) -> Floats:
        return self.site.coarse_information(np.log(self.expected))

    @cached_property
    def _first_moments(self) -> Floats:
        """By column and piece. Only the errors depend on them, so they can be smoothed."""
        placed, risks = self.placed, self.weights * self.risks
        by_column = over_arrays(lambda column: placed.exposure(risks * column), list(self.columns), len(risks))
        moments = np.array(by_column).reshape(self.size, len(self.pieces)) * self.hazards
        if not self.setting.hides_counts:
            return np.asarray(moments)
        # Only departures from the last round's pooled means are smoothed, so that a constant column stays exact.
        inverse = np.linalg.inv(self.step.trial.axes)
        earlier = (inverse.T @ inverse)[:, self.size :].sum(axis=1)
        level = np.outer(earlier[: self.size] / earlier[self.size :].sum(), self._expected_by_piece)
        return np.asarray(level + (moments - level) @ self.pieces.smoothing)

    @cached_property
    def _expected_by_piece(self) -> Floats:
        return self.hazards * self.placed.exposure(self.weights * self.risks)

    def _information(self, power: int) -> tuple[Floats, Floats]:
        """Among the coefficients, and between them and the hazards, under that power of the trend."""
        expected = self._coarse_expected
        if power:
            mean_trends = self.risks * self.placed.integral(self.hazards * self._trends**power) / self.expected
            # A rare row's own mean would show its time.
            mean_trends[self.site.rare_pairs] = np.average(self._trends**power, weights=self.pieces.events)
            expected = expected * mean_trends
        return Turned(self.columns).products(self.weights * expected).gram, self._first_moments * self._trends**power
