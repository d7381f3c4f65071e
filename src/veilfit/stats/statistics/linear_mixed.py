"""A linear model with a random intercept, by REML.

Its criterion depends on the data only through one matrix, a function of the ratio of the two variances. Each round
gives that matrix and two derivatives at one ratio, which predict it well enough far around.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property
from typing import Self

import numpy as np

from veilfit.stats.inference.estimate import Estimate
from veilfit.stats.inference.likelihood import no_estimate
from veilfit.stats.inference.reml import Expansion
from veilfit.stats.inference.safeguarded import is_withheld
from veilfit.stats.inference.whitened import WhitenedModel, shortened
from veilfit.stats.likelihoods.base import Step
from veilfit.stats.likelihoods.clusters import Clusters
from veilfit.stats.likelihoods.rows import RowLikelihood
from veilfit.stats.model.design import Monomial, design_of
from veilfit.stats.model.spec import Spec
from veilfit.stats.model.terms import Model
from veilfit.stats.riders import base
from veilfit.stats.riders.heterogeneity import Heterogeneity
from veilfit.stats.statistics.base import Results, Statistic
from veilfit.stats.statistics.first_step import first_step
from veilfit.stats.statistics.model_fit import model_result_name
from veilfit.stats.statistics.moments import Moments
from veilfit.stats.statistics.site import SiteRows
from veilfit.stats.sums.slots import Layout, Sums, Totals

_MOST_ROUNDS = 8
_FIRST_RATIO = 0.2
_MATRICES = ("value", "slope", "bend")
_SCALARS = "scalars"


@dataclass(frozen=True)
class Asked:
    step: Step
    """At the least-squares fit."""
    ratio: float


@dataclass(frozen=True)
class MixedState:
    model: WhitenedModel | None
    asked: Asked | None
    rounds: int = 0
    last: tuple[Asked, Totals, Expansion] | None = None


class LinearMixedFit(Statistic[MixedState, Asked]):
    id = "linear-mixed/1"
    stage = "steps"

    def __init__(self, spec: Spec, owners: int, model: Model) -> None:
        super().__init__(spec, owners)
        self.model, self.design = model, design_of(spec, model)
        self.rider = Heterogeneity.needed_by(spec, owners, self.design)

    @classmethod
    def needed_by(cls, spec: Spec, owners: int) -> list[Self]:
        return [
            cls(spec, owners, model) for model in spec.models if model.random and model.distribution.is_least_squares
        ]

    @property
    def name(self) -> str:
        return model_result_name(self.model)

    @property
    def most_rounds(self) -> int:
        return _MOST_ROUNDS

    @property
    def sentence(self) -> str:
        more = f"; {self.rider.sentence}" if self.rider else ""
        return (
            f"In further rounds, for the linear model {self.model.name!r}: the products of the means within each "
            f"{self.model.random}, weighted by its size{more}."
        )

    @cached_property
    def layout(self) -> Layout:
        keys = [key for name in _MATRICES for key in base.triangle(name, len(self.design.columns) + 1)]
        # Between large clusters, little is left of a column's unit length.
        layout: Layout = dict.fromkeys(keys, base.fit_slot(self.spec, self.owners, self.design, 100, finer=5))
        layout |= dict.fromkeys(base.rectangle(_SCALARS, 4), base.fit_slot(self.spec, self.owners, self.design, 10**24))
        return layout | (self.rider.layout(0, 0) if self.rider else {})

    @property
    def singles_out(self) -> Sequence[Monomial]:
        return ()

    def start(self, earlier: Results) -> MixedState:
        if is_withheld(earlier[Moments.id], self.design):
            return MixedState(None, None)
        model = WhitenedModel(earlier[Moments.id], self.design)
        return MixedState(model, Asked(first_step(model, None), _FIRST_RATIO))

    def request(self, state: MixedState) -> Asked | None:
        return state.asked

    def commitment(self, request: Asked) -> object:
        arrays = (request.step.setting.whitening, request.step.trial.point)
        return [request.ratio, *((array + 0.0).astype(">f8").tobytes().hex() for array in arrays)]

    def contribute(self, request: Asked, site: SiteRows) -> Sums:
        if not len(site.weights) or not self.model.random:
            return {}
        rows, clusters, setting = (
            RowLikelihood(self.design, request.step, site),
            Clusters.of(self.model.random, site),
            request.step.setting,
        )
        residuals = (rows.outcomes - rows.eta) / math.sqrt(setting.dispersion * setting.pooled_rows)
        columns, sizes = np.vstack([rows.columns, residuals]), clusters.totals(site.weights)
        means = clusters.column_totals(columns, site.weights) / sizes
        within = columns - means[:, clusters.of_row]
        shrunk = sizes / (1 + sizes * request.ratio)
        # Each derivative is by the logarithm of the ratio, as it were, which keeps it near unit size.
        scaled = shrunk * _unit(request)
        between = [(means * (shrunk * scaled**order)) @ means.T for order in range(3)]
        sums = base.triangle_sums("value", (within * site.weights) @ within.T + between[0])
        sums |= base.triangle_sums("slope", between[1]) | base.triangle_sums("bend", between[2])
        scalars = [clusters.count, np.log1p(sizes * request.ratio).sum(), scaled.sum(), scaled @ scaled]
        sums |= base.rectangle_sums(_SCALARS, np.array(scalars)) | (self.rider.contribute(rows) if self.rider else {})
        return {key: Fraction(value) for key, value in sums.items()}

    def update(self, state: MixedState, totals: Totals) -> MixedState:
        asked, model = state.asked, state.model
        assert asked
        assert model
        value, slope, bend = (base.symmetric_floats(totals, name, model.size + 1) for name in _MATRICES)
        scalars = base.rectangle_floats(totals, _SCALARS, 4).ravel().tolist()
        expansion = Expansion(model.pooled.rows, asked.ratio, _unit(asked), value, slope, bend, *scalars)
        is_done = abs(expansion.distance(expansion.best_ratio)) < (1e-3 if self.spec.exact else 0.05)
        following = None
        if not is_done and state.rounds + 1 < _MOST_ROUNDS:
            point = [shortened(entry) for entry in expansion.solution(expansion.best_ratio)[0] * _residual_unit(asked)]
            trial = replace(asked.step.trial, point=asked.step.trial.point + np.array(point))
            following = Asked(replace(asked.step, trial=trial), shortened(expansion.best_ratio))
        return MixedState(model, following, state.rounds + 1, (asked, totals, expansion))

    def result(self, state: MixedState, others: Results) -> Estimate:
        if not state.model or not state.last:
            return no_estimate(others[Moments.id], self.design, range(len(self.design.columns)), "withheld")
        (asked, totals, expansion), model = state.last, state.model
        if abs(expansion.distance(expansion.best_ratio)) > 0.05:
            return no_estimate(model.pooled, self.design, model.kept, "not converged")
        estimate = expansion.estimate(model, asked.step.trial.point, _residual_unit(asked))
        finish = base.Finish(model, asked.step, totals, np.eye(0), np.zeros(0))
        return self.rider.apply(estimate, finish) if self.rider else estimate


def _unit(asked: Asked) -> float:
    return asked.ratio or 1 / asked.step.setting.pooled_rows


def _residual_unit(asked: Asked) -> float:
    return math.sqrt(asked.step.setting.dispersion * asked.step.setting.pooled_rows)
