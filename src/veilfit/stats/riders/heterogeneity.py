"""Whether a term's effect differs between sites, from each site's score at the pooled fit.

A score needs no fit of the site's own, so a site with a few rows counts too.
"""

import dataclasses
import math
from typing import Self

import numpy as np

from veilfit.stats.inference.estimate import Estimate, SiteVariation, chi2_tail
from veilfit.stats.likelihoods.base import SiteLikelihood
from veilfit.stats.model.design import Design, evaluate
from veilfit.stats.model.spec import Spec
from veilfit.stats.riders.base import Finish, Rider, rectangle, rectangle_floats, rectangle_sums
from veilfit.stats.sums.slots import Layout, SumKey, wide_slot

LEAST_SITES = 4
_NAME = "heterogeneity"


class Heterogeneity(Rider):
    @classmethod
    def needed_by(cls, spec: Spec, owners: int, design: Design) -> Self | None:
        return cls(spec, owners, design) if design.model.heterogeneity else None

    @property
    def sentence(self) -> str:
        return f"four sums for each of {', '.join(self.design.model.heterogeneity)}, on how its effect varies by site"

    def layout(self, coefficients: int, parameters: int) -> Layout:
        return dict.fromkeys(rectangle(_NAME, len(self._positions), 5), wide_slot(self.design.model.outcome.column))

    def contribute(self, likelihood: SiteLikelihood) -> dict[SumKey, float]:
        columns = evaluate([self.design.columns[j] for j in self._positions], likelihood.site.values)
        scores, information = likelihood.own_slope_scores(columns)
        varies = (np.ptp(columns, axis=1) > 0) & (information > 1e-12 * np.ptp(columns, axis=1) ** 2)
        squares = scores**2 / np.where(varies, information, 1)
        return rectangle_sums(
            _NAME, np.array([varies, squares, scores, information, information**2]).T * varies[:, None]
        )

    def apply(self, estimate: Estimate, finish: Finish) -> Estimate:
        totals, rows = rectangle_floats(finish.totals, _NAME, len(self._positions), 5), []
        is_scaled = estimate.family.has_dispersion
        dispersion = estimate.statistics.get("dispersion", estimate.statistics.get("sigma", math.nan) ** 2)
        scale = dispersion / finish.step.setting.dispersion if is_scaled else 1
        for j, (sites, squares, score, information, squared) in zip(self._positions, totals.tolist(), strict=True):
            label, df = self.design.labels[j], round(sites) - 1
            if sites < LEAST_SITES or information <= 0:
                rows.append(SiteVariation(label, df + 1, math.nan, math.nan, math.nan, math.nan))
                continue
            # Cochran's Q, and DerSimonian and Laird's τ², of the sites' one-step estimates.
            q = max(squares - score**2 / information, 0) / scale / (1 + finish.model.pooled.ruling.spread**2)
            tau_squared = max(q - df, 0) * scale / (information - squared / information)
            rows.append(SiteVariation(label, df + 1, q, chi2_tail(q, df), max(q - df, 0) / max(q, 1), tau_squared))
        return dataclasses.replace(estimate, heterogeneity=tuple(rows))

    @property
    def _positions(self) -> list[int]:
        return [j for j, term in enumerate(self.design.terms) if term in self.design.model.heterogeneity]
