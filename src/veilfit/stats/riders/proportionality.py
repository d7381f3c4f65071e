"""For a Cox model: a score test of proportional hazards, as R's `cox.zph`, and the concordance."""

import dataclasses
import math
from typing import Self

import numpy as np

from veilfit.stats.inference.estimate import Estimate, JointTest, chi2_tail
from veilfit.stats.likelihoods.base import SiteLikelihood
from veilfit.stats.likelihoods.hazards import HazardLikelihood
from veilfit.stats.model.design import Design
from veilfit.stats.model.spec import Spec
from veilfit.stats.riders import base
from veilfit.stats.riders.base import Finish, Rider
from veilfit.stats.sums.slots import Layout, Named, SumKey

_CONCORDANT, _COMPARED = Named("concordant"), Named("compared")
_LEAST_PAIRS = 50


class Proportionality(Rider):
    @classmethod
    def needed_by(cls, spec: Spec, owners: int, design: Design) -> Self | None:
        return cls(spec, owners, design) if design.model.times and not design.model.serves else None

    @property
    def sentence(self) -> str:
        return "the same sums under a smooth function of time, and how well it ranks patients within a site"

    def layout(self, coefficients: int, parameters: int) -> Layout:
        keys = [*base.rectangle("trend cross", coefficients, parameters), *base.triangle("trend", coefficients)]
        layout: Layout = dict.fromkeys(keys, self.slot(100, finer=-1))
        layout |= dict.fromkeys(base.rectangle("trend score", coefficients), self.slot(10**5, finer=-1))
        return layout | dict.fromkeys([_CONCORDANT, _COMPARED], self.slot(self.spec.max_rows**2, finer=-4))

    def contribute(self, likelihood: SiteLikelihood) -> dict[SumKey, float]:
        assert isinstance(likelihood, HazardLikelihood)
        trends = likelihood.time_trends()
        sums = base.rectangle_sums("trend score", trends.score) | base.triangle_sums("trend", trends.information)
        sums |= base.rectangle_sums("trend cross", trends.cross_information)
        return sums | dict(zip([_CONCORDANT, _COMPARED], likelihood.concordance(), strict=True))

    def apply(self, estimate: Estimate, finish: Finish) -> Estimate:
        totals, model, axes, size = finish.totals, finish.model, finish.step.trial.axes, finish.model.size
        cross = base.rectangle_floats(totals, "trend cross", size, len(axes))
        explained = cross @ np.linalg.solve(axes, finish.root)
        score = base.rectangle_floats(totals, "trend score", size).ravel() - cross @ np.linalg.solve(
            axes, finish.last_step
        )
        variance = base.symmetric_floats(totals, "trend", size) - explained @ explained.T
        # Each kept column of the design, as a combination of the axes.
        columns = np.linalg.inv(model.unwhitened_root(finish.step.trial.leading_axes(size))[model.kept]).T
        columns /= np.linalg.norm(columns, axis=1)[:, None]
        terms = [self.design.terms[j] for j in model.kept]

        def test(name: str, chosen: list[int]) -> JointTest:
            own_score, own_variance = columns[chosen] @ score, columns[chosen] @ variance @ columns[chosen].T
            is_known = np.linalg.eigvalsh(own_variance)[0] > 0
            square = float(own_score @ np.linalg.solve(own_variance, own_score)) if is_known else math.nan
            return JointTest(term=name, df=len(chosen), statistic=square, p_value=chi2_tail(square, len(chosen)))

        chosen = {term: [j for j, own in enumerate(terms) if own == term] for term in terms}
        tests = tuple(test(*pair) for pair in (chosen | {"GLOBAL": list(range(size))}).items() if size)
        compared = float(totals[_COMPARED])
        statistics = estimate.statistics | {
            "concordance": float(totals[_CONCORDANT]) / compared if compared >= _LEAST_PAIRS else math.nan,
            "typical_time": finish.step.setting.typical_time,
        }
        return dataclasses.replace(estimate, statistics=statistics, proportionality=tests)
