"""A random intercept, integrated out by adaptive Gauss-Hermite quadrature.

The one extra parameter multiplies a standard normal effect. Its sign is free, so zero is no boundary to Newton.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from veilfit.cores import over_arrays
from veilfit.stats.arrays import Floats
from veilfit.stats.families.base import Family, RowFit
from veilfit.stats.likelihoods.base import Derivatives, SiteLikelihood
from veilfit.stats.likelihoods.clusters import Clusters
from veilfit.stats.sums.products import Turned
from veilfit.stats.survival.risk_sets import Positions

POINTS = 15
_NODES, _NODE_WEIGHTS = np.polynomial.hermite_e.hermegauss(POINTS)
_NO_EXTRA = np.zeros(0)


@dataclass(frozen=True)
class Integrated:
    log_likelihood: float
    score: Floats
    score_variance: Floats
    rows: Floats
    """Each row's expected information times the effect's powers 0, 1 and 2; its information and score at the mode."""


@dataclass(frozen=True)
class ClusteredRows:
    """Some of a site's clusters, whole."""

    family: Family
    clusters: Clusters
    columns: Floats
    outcomes: Floats
    weights: Floats

    def integrated(self, eta: Floats, spread: float) -> Integrated:
        clusters, weights, size = self.clusters, self.weights, len(self.columns)
        modes, curvatures, at_modes = self._modes(eta, spread)
        effects = modes + _NODES[:, None] / np.sqrt(curvatures)

        log_terms = np.log(_NODE_WEIGHTS / np.sqrt(2 * np.pi))[:, None] + (_NODES[:, None] ** 2 - effects**2) / 2
        scores, row_information = np.empty((POINTS, size + 1, clusters.count)), np.empty((POINTS, len(weights)))
        for node, effect in enumerate(effects):
            fit = self._fit_at(eta, spread * effect)
            log_terms[node] += clusters.totals(weights * fit.log_likelihoods)
            scores[node, :-1] = clusters.column_totals(self.columns, weighted_scores := weights * fit.scores)
            scores[node, -1] = effect * clusters.totals(weighted_scores)
            np.exp(fit.log_information, out=row_information[node])
        peaks = log_terms.max(axis=0)
        posterior = np.exp(log_terms - peaks)
        log_likelihood = float((peaks + np.log(posterior.sum(axis=0)) - np.log(curvatures) / 2).sum())
        posterior /= posterior.sum(axis=0)

        mean_scores = np.einsum("kc,kjc->jc", posterior, scores)
        deviations = ((scores - mean_scores) * np.sqrt(posterior)[:, None]).transpose(1, 0, 2).reshape(size + 1, -1)
        averaged = [self._averaged(posterior * effects**power, row_information) for power in range(3)]
        rows = np.array([*averaged, np.exp(at_modes.log_information), at_modes.scores])
        return Integrated(log_likelihood, mean_scores.sum(axis=1), deviations @ deviations.T, rows)

    def _modes(self, eta: Floats, spread: float) -> tuple[Floats, Floats, RowFit]:
        """Each cluster's likeliest standard effect, the curvature there, and the rows' fit."""
        clusters, effects = self.clusters, np.zeros(self.clusters.count)
        reach = np.full(clusters.count, 1 / max(abs(spread), 1e-9))
        previous = np.zeros(clusters.count)
        for _ in range(100):
            fit = self._fit_at(eta, spread * effects)
            curvatures = 1 + spread**2 * clusters.totals(self.weights * np.exp(fit.log_information))
            steps = (spread * clusters.totals(self.weights * fit.scores) - effects) / curvatures
            # The quadrature does not need the very mode.
            if (abs(steps) * np.sqrt(curvatures)).max() < 1e-3:
                break
            reach = np.where(steps * previous < 0, reach / 2, np.where(abs(steps) > reach, reach * 1.5, reach))
            previous = np.clip(steps, -reach, reach)
            effects = effects + previous
        return effects, curvatures, fit

    def _fit_at(self, eta: Floats, shifts: Floats) -> RowFit:
        return self.family.fit_rows(
            self.outcomes, eta + (shifts[0] if len(shifts) == 1 else shifts[self.clusters.of_row]), _NO_EXTRA
        )

    def _averaged(self, by_cluster: Floats, by_row: Floats) -> Floats:
        """Over the nodes."""
        if self.clusters.count == 1:
            return np.asarray(by_cluster[:, 0] @ by_row)
        return np.asarray(np.einsum("kn,kn->n", by_cluster.take(self.clusters.of_row, axis=1), by_row))


class MixedLikelihood(SiteLikelihood):
    @cached_property
    def clusters(self) -> Clusters:
        assert self.model.random
        return Clusters.of(self.model.random, self.site)

    @cached_property
    def integrated(self) -> Integrated:
        blocks, by_row = self.clusters.blocks, np.empty((5, len(self.eta)))
        clustered = self.site.remembered(
            (self.model, "clustered"), lambda: over_arrays(self._rows, blocks, len(self.eta))
        )

        def integrate(position: int) -> tuple[float, Floats, Floats]:
            rows = blocks[position][0]
            part = clustered[position].integrated(self.eta[rows], self.extra[0])
            by_row[:, rows] = part.rows
            return part.log_likelihood, part.score, part.score_variance

        likelihoods, scores, variances = zip(*over_arrays(integrate, range(len(blocks)), len(self.eta)), strict=True)
        return Integrated(sum(likelihoods), np.sum(scores, axis=0), np.sum(variances, axis=0), by_row)

    def derivatives(self) -> Derivatives:
        integrated, weights, axes = self.integrated, self.weights, self.step.trial.axes
        plain, once, twice, at_modes, _ = integrated.rows
        rounded = self.site.coarse_information(np.log(np.maximum(plain, 1e-300)))
        cross = (self.columns @ (weights * once))[:, None]
        # Louis's identity: the expected information given the effect, less the variance of the score.
        given = np.block([[Turned(self.columns).products(weights * rounded).gram, cross], [cross.T, twice @ weights]])
        information = axes.T @ (given - integrated.score_variance) @ axes

        extras = {"clusters": float(self.clusters.count)}
        exposure = self.exposure(Turned(self.columns, axes[:-1, :-1]), weights * at_modes)
        log_likelihood = integrated.log_likelihood
        return Derivatives(
            log_likelihood, -2 * log_likelihood, axes.T @ integrated.score, information, exposure, extras
        )

    def row_scores(self, directions: Floats) -> tuple[Floats, Floats]:
        raise TypeError("a mixed model has no sandwich")

    def own_slope_scores(self, columns: Floats) -> tuple[Floats, Floats]:
        information, scores = self.integrated.rows[3:] * self.weights
        centred = columns - (columns @ information / max(information.sum(), 1e-300))[:, None]
        return centred @ scores, centred**2 @ information

    def _rows(self, block: tuple[Positions | slice, Clusters]) -> ClusteredRows:
        rows, clusters = block
        # Row by row in memory, which is how the sums by cluster read them.
        columns = np.asfortranarray(self.columns[:, rows])
        return ClusteredRows(self.family, clusters, columns, self.outcomes[rows], self.weights[rows])
