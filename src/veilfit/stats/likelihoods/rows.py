"""A likelihood that is a sum over single rows, as in a generalised linear model."""

from functools import cached_property

import numpy as np

from veilfit.stats.arrays import Floats
from veilfit.stats.families.base import RowFit
from veilfit.stats.likelihoods.base import Derivatives, SiteLikelihood
from veilfit.stats.statistics.site import Exposure, WeightedRows
from veilfit.stats.sums.products import Products, Turned

_SAMPLE_ROWS = 4096


class RowLikelihood(SiteLikelihood):
    @property
    def adds_nothing(self) -> bool:
        return self.setting.site_effects and not self.family.has_finite_intercept(self.outcomes, self.extra)

    @cached_property
    def fitted(self) -> tuple[Floats, RowFit]:
        return self._fitted(self.step.trial.point, self.setting.site_effects)

    def derivatives(self) -> Derivatives:
        (eta, fit), axes = self.fitted, self.step.trial.axes
        columns, weights = self._along(axes), self.weights / self.setting.dispersion
        products = columns.products(weights * self.site.coarse_information(fit.log_information))
        information, score = products.gram.copy(), columns.totals(weights * fit.scores)
        if fit.extra:
            extra_axes = axes[self.size :]
            cross = columns.totals(fit.extra.cross_information * weights) @ extra_axes
            information += cross + cross.T + extra_axes.T @ fit.extra.information(weights) @ extra_axes
            score += extra_axes.T @ (fit.extra.scores @ weights)
            if self.setting.site_effects and self.family.has_thresholds:
                # The sites' intercepts would follow any shift of all thresholds, so the first is held where it is.
                information += np.outer(extra_axes[0], extra_axes[0]) * weights.sum() / 16

        extras = {}
        if self.family.extra_sums and (self.family.has_dispersion or not self.model.serves):
            extras = self.family.site_extras(self.outcomes, eta, self.weights, self.setting.hides_counts)
        exposure = self._exposure(columns, weights, products)
        return Derivatives(
            float(fit.log_likelihoods @ weights), float(fit.deviances @ weights), score, information, exposure, extras
        )

    def row_scores(self, directions: Floats) -> tuple[Floats, Floats]:
        fit, columns, rare = self.fitted[1], self._along(directions).whole(), self.site.rare_pairs
        scores = columns * fit.scores
        if fit.extra:
            scores += directions[self.size :].T @ fit.extra.scores
        expected = columns[:, rare] * np.sqrt(self.site.coarse_information(fit.log_information)[rare])
        return scores / self.setting.dispersion, expected / np.sqrt(self.setting.dispersion)

    def own_slope_scores(self, columns: Floats) -> tuple[Floats, Floats]:
        if not self.family.has_finite_intercept(self.outcomes, self.extra):
            return np.zeros(len(columns)), np.zeros(len(columns))
        fit, weights = self._fitted(self.step.trial.point, True)[1], self.weights / self.setting.dispersion
        information = weights * np.exp(fit.log_information)
        centred = columns - (columns @ information / max(information.sum(), 1e-300))[:, None]
        return centred @ (weights * fit.scores), centred**2 @ information

    def _exposure(self, columns: Turned, weights: Floats, products: Products) -> Exposure:
        (eta, fit), size = self.fitted, self.size

        def rows() -> WeightedRows:
            earlier = self.step.earlier
            if not isinstance(earlier, float):
                earlier = np.exp(self._fitted(earlier, self.setting.site_effects)[1].log_information)
            own = weights * np.exp(fit.log_information)
            return WeightedRows(columns.whole()[:size], own, weights * earlier, self.family.log_shares(eta))

        sample = np.union1d(np.arange(0, len(eta), len(eta) // _SAMPLE_ROWS + 1), [eta.argmin(), eta.argmax()])
        among_coefficients = Products(products.gram[:size, :size], products.longest)
        shares = self.family.log_shares(eta[sample])
        return Exposure(self.model.name, self.setting.pooled_rows, among_coefficients, shares, rows)

    def _fitted(self, point: Floats, has_own_intercept: bool) -> tuple[Floats, RowFit]:
        eta, extra = self.eta if point is self.step.trial.point else self.predictor(point), point[self.size :]
        if has_own_intercept:
            eta = eta + self.family.site_intercept(self.outcomes, eta, self.weights, extra)
        return eta, self.family.fit_rows(self.outcomes, eta, extra)

    def _along(self, axes: Floats) -> Turned:
        """How each row's linear predictor changes along each axis. A site's own intercept follows."""
        fit, columns = self.fitted[1], Turned(self.columns, axes[: self.size])
        if not self.setting.site_effects:
            return columns
        # Relative to the largest, so that underflow cannot leave no weight at all.
        relative = self.weights * np.exp(fit.log_information - fit.log_information.max())
        centre = columns.totals(relative) / relative.sum()
        if fit.extra:
            pull = axes[self.size :].T @ (fit.extra.cross_information @ self.weights)
            centre += pull / (self.weights @ np.exp(fit.log_information))
        return Turned(self.columns, columns.axes, centre)
