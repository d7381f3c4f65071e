"""Robust and clustered standard errors."""

import dataclasses
import math
from typing import Self

import numpy as np

from veilfit.stats.arrays import Floats
from veilfit.stats.inference.estimate import Estimate
from veilfit.stats.inference.likelihood import with_sandwich, with_wald_test
from veilfit.stats.likelihoods.base import SiteLikelihood, Step
from veilfit.stats.likelihoods.clusters import Clusters
from veilfit.stats.model.design import Design
from veilfit.stats.model.spec import Spec
from veilfit.stats.riders.base import Finish, Rider, symmetric_floats, triangle, triangle_sums
from veilfit.stats.sums.pooled import impossible_totals
from veilfit.stats.sums.products import Turned
from veilfit.stats.sums.slots import Layout, Named, SumKey, count_slot

MEAT, CLUSTERS = "meat", Named("clusters in the sandwich")


class Sandwich(Rider):
    @classmethod
    def needed_by(cls, spec: Spec, owners: int, design: Design) -> Self | None:
        model = design.model
        return (
            cls(spec, owners, design) if (spec.robust or model.cluster or model.weights) and not model.random else None
        )

    @property
    def sentence(self) -> str:
        cluster = self.design.model.cluster
        return "the products of its terms' squared residuals" + (f", added up within each {cluster}" if cluster else "")

    def layout(self, coefficients: int, parameters: int) -> Layout:
        cluster = self.design.model.cluster
        layout: Layout = dict.fromkeys(triangle(MEAT, coefficients), self.slot(10**9 if cluster else 10**5, finer=1))
        return layout | ({CLUSTERS: count_slot(self.spec.max_rows)} if cluster else {})

    def contribute(self, likelihood: SiteLikelihood) -> dict[SumKey, float]:
        site, step, rare = likelihood.site, likelihood.step, likelihood.site.rare_pairs
        scores, expected = likelihood.row_scores(_directions(step, likelihood.size)[0])
        # A rare row's own residual would show its outcome, so it brings the residual that is expected of it.
        scores[:, rare] = expected * math.sqrt(step.residual_scale)
        scores *= likelihood.prior / math.sqrt(step.residual_scale)
        site.require_spread(likelihood.exposure(Turned(scores), site.weights))
        scores *= np.sqrt(site.weights)
        if not (name := self.design.model.cluster):
            return triangle_sums(MEAT, scores @ scores.T)
        clusters = Clusters.of(name, site)
        totals = np.hstack([clusters.column_totals(scores, np.where(rare, 0.0, 1.0)), scores[:, rare]])
        return triangle_sums(MEAT, totals @ totals.T) | {CLUSTERS: clusters.count}

    def apply(self, estimate: Estimate, finish: Finish) -> Estimate:
        size, model, step = finish.model.size, self.design.model, finish.step
        meat, factor = symmetric_floats(finish.totals, MEAT, size), _directions(step, size)[1]
        if size and np.linalg.eigvalsh(meat)[0] < -1e-4 * (1 + abs(meat).max()):
            raise impossible_totals()
        own = finish.root[:size]
        bread = finish.model.unwhitened_root(own @ own.T @ np.linalg.inv(factor).T) * math.sqrt(step.residual_scale)
        rows, df_residual = estimate.rows, estimate.df_residual
        inflation: float | None
        if model.cluster:
            # As R's `vcovCL` and `coxph` have it.
            count = int(finish.totals[CLUSTERS])
            inflation = 1 if estimate.family.has_times else count / max(count - 1, 1)
            inflation *= (rows - 1) / max(df_residual, 1) if estimate.family.is_least_squares else 1
            estimate = dataclasses.replace(estimate, clusters=count, df=np.full(len(estimate.values), count - 1.0))
        else:
            inflation = 1 if estimate.family.has_times else None
        estimate = with_sandwich(estimate, bread, meat, inflation)
        is_likelihood_wrong = (model.cluster or model.weights) and not estimate.family.is_least_squares
        return with_wald_test(estimate) if is_likelihood_wrong else estimate


def _directions(step: Step, size: int) -> tuple[Floats, Floats]:
    """Along which scores are the coefficients' alone, net of the extra parameters, and of unit variance.

    The second matrix is the root of the coefficients' covariance that makes them so.
    """
    axes = step.trial.axes
    orthonormal, upper = np.linalg.qr(axes[:size].T)
    signs = np.sign(upper.diagonal())
    return axes @ (orthonormal * signs), upper.T * signs
