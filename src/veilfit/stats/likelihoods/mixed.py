"""A random intercept, integrated out by adaptive Gauss-Hermite quadrature.

The one extra parameter multiplies a standard normal effect. Its sign is free, so zero is no boundary to Newton.
"""

from functools import cached_property

import numpy as np

from veilfit.stats.arrays import Floats
from veilfit.stats.families.base import RowFit
from veilfit.stats.likelihoods.base import Derivatives, SiteLikelihood
from veilfit.stats.likelihoods.clusters import Clusters

POINTS = 15
_NO_EXTRA = np.zeros(0)


class MixedLikelihood(SiteLikelihood):
    @cached_property
    def clusters(self) -> Clusters:
        assert self.model.random
        return Clusters.of(self.model.random, self.site)

    @cached_property
    def modes(self) -> tuple[Floats, Floats, RowFit]:
        """Each cluster's likeliest standard effect, the curvature there, and the rows' fit."""
        clusters, spread, effects = self.clusters, self.extra[0], np.zeros(self.clusters.count)
        reach = np.full(clusters.count, 1 / max(abs(spread), 1e-9))
        previous = np.zeros(clusters.count)
        for _ in range(100):
            fit = self._fit_at(effects)
            curvatures = 1 + spread**2 * clusters.totals(self.weights * np.exp(fit.log_information))
            steps = (spread * clusters.totals(self.weights * fit.scores) - effects) / curvatures
            # The quadrature does not need the very mode.
            if (abs(steps) * np.sqrt(curvatures)).max() < 1e-3:
                break
            reach = np.where(steps * previous < 0, reach / 2, np.where(abs(steps) > reach, reach * 1.5, reach))
            previous = np.clip(steps, -reach, reach)
            effects = effects + previous
        return effects, curvatures, fit

    def derivatives(self) -> Derivatives:
        clusters, weights, (modes, curvatures, at_modes) = self.clusters, self.weights, self.modes
        nodes, node_weights = np.polynomial.hermite_e.hermegauss(POINTS)
        effects = modes + nodes[:, None] / np.sqrt(curvatures)

        log_terms = np.log(node_weights / np.sqrt(2 * np.pi))[:, None] + (nodes[:, None] ** 2 - effects**2) / 2
        scores, row_information = np.empty((POINTS, self.size + 1, clusters.count)), np.empty((POINTS, len(weights)))
        # Row by row in memory, which is how the sums by cluster read them.
        columns = np.asfortranarray(self.columns)
        for node, effect in enumerate(effects):
            fit = self._fit_at(effect)
            log_terms[node] += clusters.totals(weights * fit.log_likelihoods)
            scores[node, :-1] = clusters.column_totals(columns, weights * fit.scores)
            scores[node, -1] = effect * clusters.totals(weights * fit.scores)
            np.exp(fit.log_information, out=row_information[node])
        peaks = log_terms.max(axis=0)
        posterior = np.exp(log_terms - peaks)
        log_likelihood = float((peaks + np.log(posterior.sum(axis=0)) - np.log(curvatures) / 2).sum())
        posterior /= posterior.sum(axis=0)

        # Louis's identity: the expected information given the effect, less the variance of the score.
        mean_scores = np.einsum("kc,kjc->jc", posterior, scores)
        deviations = (
            ((scores - mean_scores) * np.sqrt(posterior)[:, None]).transpose(1, 0, 2).reshape(self.size + 1, -1)
        )
        plain, once, twice = (self._averaged(posterior * effects**power, row_information) for power in range(3))
        rounded = self.site.coarse_information(np.log(np.maximum(plain, 1e-300)))
        cross = (self.columns @ (weights * once))[:, None]
        information = np.block(
            [[(self.columns * (weights * rounded)) @ self.columns.T, cross], [cross.T, twice @ weights]]
        )
        information -= deviations @ deviations.T

        axes, own = self.step.trial.axes, weights * np.exp(at_modes.log_information)
        exposure = self.exposure(axes[:-1, :-1].T @ self.columns, own, own, [])
        score = axes.T @ mean_scores.sum(axis=1)
        extras = {"clusters": float(clusters.count)}
        return Derivatives(log_likelihood, -2 * log_likelihood, score, axes.T @ information @ axes, exposure, extras)

    def row_scores(self, directions: Floats) -> tuple[Floats, Floats]:
        raise TypeError("a mixed model has no sandwich")

    def own_slope_scores(self, columns: Floats) -> tuple[Floats, Floats]:
        fit = self.modes[2]
        information = self.weights * np.exp(fit.log_information)
        centred = columns - (columns @ information / max(information.sum(), 1e-300))[:, None]
        return centred @ (self.weights * fit.scores), centred**2 @ information

    def _fit_at(self, effects: Floats) -> RowFit:
        shifts = effects[0] if len(effects) == 1 else effects[self.clusters.of_row]
        return self.family.fit_rows(self.outcomes, self.eta + self.extra[0] * shifts, _NO_EXTRA)

    def _averaged(self, by_cluster: Floats, by_row: Floats) -> Floats:
        """Over the nodes."""
        if self.clusters.count == 1:
            return np.asarray(by_cluster[:, 0] @ by_row)
        return np.asarray(sum(own[self.clusters.of_row] * rows for own, rows in zip(by_cluster, by_row, strict=True)))
