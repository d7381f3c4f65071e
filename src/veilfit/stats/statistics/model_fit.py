"""The rounds of one model of any family: Newton's steps, with the riders in the last of them."""

import itertools
import math
from dataclasses import astuple, dataclass, replace
from fractions import Fraction
from functools import cached_property
from typing import Self

import numpy as np
from flint import fmpq_mat

from veilfit.stats.inference.estimate import Estimate
from veilfit.stats.inference.likelihood import no_estimate, with_wald_test
from veilfit.stats.inference.linear import fit_linear
from veilfit.stats.inference.maximum import estimate_at_maximum
from veilfit.stats.inference.newton import Accepted, Evaluation, NewtonFit, Tolerance, Trial
from veilfit.stats.inference.safeguarded import is_withheld
from veilfit.stats.inference.whitened import WhitenedModel, shortened
from veilfit.stats.likelihoods.base import SiteLikelihood, Step
from veilfit.stats.likelihoods.hazards import PartialLikelihood
from veilfit.stats.likelihoods.mixed import MixedLikelihood
from veilfit.stats.likelihoods.piecewise import PiecewiseLikelihood
from veilfit.stats.likelihoods.rows import RowLikelihood
from veilfit.stats.model.design import Monomial, design_of, times
from veilfit.stats.model.spec import Spec
from veilfit.stats.model.terms import Model
from veilfit.stats.riders import RIDERS, base
from veilfit.stats.statistics.base import Results, Statistic
from veilfit.stats.statistics.first_step import first_step
from veilfit.stats.statistics.moments import Moments
from veilfit.stats.statistics.site import SiteRows
from veilfit.stats.sums import algebra
from veilfit.stats.sums.pooled import impossible_totals
from veilfit.stats.sums.ruling import Ruling, hides_site_counts
from veilfit.stats.sums.slots import Layout, Named, Slot, SumKey, Sums, Totals, count_slot
from veilfit.stats.survival.cox_start import CoxTotals, cox_start_name, most_pieces

MAX_STEPS = 23

# Standard errors come from the weights before the last step, so that step must barely move them.
_EXACT_TOLERANCE = Tolerance(gain=Fraction(1, 10**12), movement=Fraction(1, 10**12))
_JITTERED_TOLERANCE = Tolerance(gain=Fraction(1, 40), movement=Fraction(1, 5))
_SETTLED_GAIN, _SETTLED_SHIFT = Fraction(1, 8), 0.05
_BASELINE_TOLERANCE = Tolerance(gain=Fraction(1, 10**8), movement=Fraction(1, 100))
# Below 2·log 2 times the least weight, no row of a binary outcome is on the wrong side.
_PERFECT_DEVIANCE, _PERFECT_HEAVILY_JITTERED = Fraction(125, 100), Fraction(1, 100)
# Riders go only where a step may be the last, and seldom, since some are blurred afresh each time.
_NEAR_GAIN, _NEAR_EXACT_GAIN, _MOST_RIDES = 50, Fraction(1, 10**3), 3
_FLOAT_ERROR = Fraction(1, 10**13)
_ROOM_TO_ROUND = 1 + 1e-12

INFORMATION, SCORE = "information", "score"
OVERFLOWS, LOG_LIKELIHOOD, DEVIANCE = Named("overflows"), Named("log-likelihood"), Named("deviance")


@dataclass(frozen=True)
class FitState:
    model: WhitenedModel | None
    """None where the model is withheld."""
    newton: NewtonFit | None
    step: Step | None
    steps_taken: int = 0
    rides: int = 0
    last: tuple[Step, Totals] | None = None


class ModelFit(Statistic[FitState, Step]):
    id = "model-fit/4"
    stage = "steps"

    def __init__(self, spec: Spec, owners: int, model: Model, is_baseline: bool = False) -> None:
        super().__init__(spec, owners)
        self.model, self.family, self.is_baseline = model, model.distribution, is_baseline
        self.design = design_of(spec, model)
        riders = () if is_baseline else (kind.needed_by(spec, owners, self.design) for kind in RIDERS)
        self.riders = [rider for rider in riders if rider]

    @classmethod
    def needed_by(cls, spec: Spec, owners: int) -> list[Self]:
        fitted = [model for model in spec.models if model.distribution.is_fitted]
        fits = [
            cls(spec, owners, model) for model in fitted if not (model.random and model.distribution.is_least_squares)
        ]
        fits = [fit for fit in fits if fit.riders or fit.model.is_iterated]
        baselines = dict.fromkeys(fit.model.baseline for fit in fits if fit.has_baseline)
        return [cls(spec, owners, model, is_baseline=True) for model in baselines] + fits

    @property
    def has_baseline(self) -> bool:
        """With an intercept for each of a few sites, a baseline's deviance is a function of their counts alone."""
        model = self.model
        is_hidden = hides_site_counts(self.spec, self.owners) and not model.times
        return not (self.family.is_least_squares or model.random or model.cluster or model.weights or is_hidden)

    @property
    def name(self) -> str:
        return _baseline_name(self.model) if self.is_baseline else model_result_name(self.model)

    @property
    def most_rounds(self) -> int:
        return MAX_STEPS if self.model.is_iterated else 1

    @property
    def sentence(self) -> str:
        if self.is_baseline:
            return f"In further rounds, how well {self.model.response_label} is fitted with no term at all."
        parts = ["the products of its terms weighted by the fit so far", "its likelihood"] * self.model.is_iterated
        if self.model.random:
            parts.append(f"those products added up within each {self.model.random}")
        if self._extra_sums and not self.model.random:
            parts.append(self.family.extra_sentence)
        parts += [rider.sentence for rider in self.riders]
        return f"In further rounds, for the {self.family.title} model {self.model.name!r}: {'; '.join(parts)}."

    @cached_property
    def layout(self) -> Layout:
        spec, model = self.spec, self.model
        extras = self.family.most_extras(len(spec.column[model.outcome.column].levels or ())) + bool(model.random)
        size = len(self.design.columns)
        return self._layout(size, size + extras + most_pieces(spec, model), model.is_iterated, True)

    def layout_for(self, request: Step) -> Layout:
        size, parameters = request.setting.whitening.shape[1], len(request.trial.point)
        return self._layout(size, parameters, request.wants_derivatives, request.riders_use is not None)

    @property
    def singles_out(self) -> list[Monomial]:
        pairs = itertools.combinations_with_replacement(self.design.monomials, 2)
        products = [product for a, b in pairs if (product := times(a, b))]
        return [
            weighted for product in products for weight in self.design.weight if (weighted := times(product, weight))
        ]

    def start(self, earlier: Results) -> FitState:
        pooled, cox = earlier[Moments.id], earlier.get(cox_start_name(self.model))
        if is_withheld(pooled, self.design) or (self.model.times and not isinstance(cox, CoxTotals)):
            return FitState(None, None, None)
        model = WhitenedModel(pooled, self.design)
        step = first_step(model, cox)
        if not self.model.is_iterated:
            return FitState(model, None, replace(step, wants_derivatives=False, riders_use=0))
        extras = len(step.trial.point) - model.size
        newton = NewtonFit(
            self._tolerance(pooled.ruling), step.trial, extras=extras, has_separate_extras=self._has_pieces
        )
        return FitState(model, newton, step)

    def request(self, state: FitState) -> Step | None:
        return state.step

    def commitment(self, request: Step) -> object:
        setting = request.setting
        arrays = (setting.whitening, request.trial.point, request.trial.axes)
        numbers = [setting.dispersion, setting.mean_weight, setting.typical_time, request.residual_scale]
        rest = [
            request.riders_use,
            request.predictor_spread,
            setting.levels,
            setting.pieces and astuple(setting.pieces),
        ]
        return [numbers, rest, *((array + 0.0).astype(">f8").tobytes().hex() for array in arrays)]

    def likelihood(self, step: Step, site: SiteRows) -> SiteLikelihood:
        if self.model.times:
            return (PiecewiseLikelihood if self._has_pieces else PartialLikelihood)(self.design, step, site)
        return (MixedLikelihood if self.model.random else RowLikelihood)(self.design, step, site)

    def contribute(self, request: Step, site: SiteRows) -> Sums:
        if not len(site.weights) or (likelihood := self.likelihood(request, site)).adds_nothing:
            return {}
        layout, sums = self.layout_for(request), dict[SumKey, float]()

        def overflows() -> bool:
            slots = map(layout.__getitem__, sums)
            return not all(
                slot.holds(value * 10.0**slot.decimals * _ROOM_TO_ROUND, self.owners)
                for slot, value in zip(slots, sums.values(), strict=True)
            )

        with np.errstate(over="ignore", invalid="ignore"):
            if request.wants_derivatives:
                derivatives = likelihood.derivatives()
                # Models of one outcome share each offset, so that it cancels between them.
                outcome = f"{self.model.family} {self.model.response_label}"
                offset = site.count_function_offset(f"deviance of {outcome}")
                information = base.triangle_sums(INFORMATION, derivatives.information)
                sums = {key: value for key, value in information.items() if key in layout}
                sums |= base.rectangle_sums(SCORE, derivatives.score)
                sums |= {
                    LOG_LIKELIHOOD: derivatives.log_likelihood - offset / 2,
                    DEVIANCE: derivatives.deviance + offset,
                }
                for name, value in derivatives.extras.items():
                    is_revealing = name in self.family.count_revealing_sums
                    sums[Named(name)] = value + is_revealing * site.count_function_offset(f"{name} of {outcome}")
                if overflows():
                    return {OVERFLOWS: Fraction(1)}
                site.require_spread(derivatives.exposure)
            for rider in self.riders if request.riders_use is not None else ():
                sums |= rider.contribute(likelihood)
        return {OVERFLOWS: Fraction(1)} if overflows() else {key: Fraction(value) for key, value in sums.items()}

    def update(self, state: FitState, totals: Totals) -> FitState:
        step, newton, model = state.step, state.newton, state.model
        assert step
        assert model
        has_ridden = step.riders_use is not None
        state = replace(state, step=None, steps_taken=state.steps_taken + 1, rides=state.rides + has_ridden)
        if newton is None:
            if totals[OVERFLOWS]:
                raise impossible_totals()
            return replace(state, last=(step, totals))
        newton = newton.after_overflow() if totals[OVERFLOWS] else newton.after(_evaluation(totals, step))
        best, is_converged = newton.accepted, newton.status == "converged"
        if best and not newton.status and self._is_settled(newton, best, model, step):
            newton, is_converged = replace(newton, status="converged"), True
        if best and not newton.status and state.steps_taken == 1 and self._is_plain_logistic:
            newton = newton.lengthened(_first_step_length(model, best))
        if best and is_converged and self.riders and not has_ridden:
            newton = replace(newton, status=None, trial=Trial(best.point + best.step, best.root), step_length=1)
        state = replace(state, newton=newton, last=(step, totals))
        if newton.status or state.steps_taken >= self.most_rounds:
            return state
        following = Step(step.setting, newton.trial, best.point if best else step.earlier)
        if best and self.riders and (is_converged or (self._is_near(best.gain, step) and state.rides < _MOST_RIDES)):
            mean_deviance = best.evaluation.deviance / step.setting.pooled_rows
            is_overdispersed = self.family.counts_events and not self.family.is_binary and not self.model.random
            scale = max(float(mean_deviance), 1) if is_overdispersed else 1
            scale = float(mean_deviance) or 1 if self.family.has_dispersion else scale
            spread = model.predictor_spread(newton.trial.point)
            following = replace(following, riders_use=state.rides, residual_scale=scale, predictor_spread=spread)
        return replace(state, step=following)

    def result(self, state: FitState, others: Results) -> Estimate:
        model, newton, pooled = state.model, state.newton, others[Moments.id]
        if not model or not state.last:
            return no_estimate(pooled, self.design, range(len(self.design.columns)), "withheld")
        step, totals = state.last
        if newton is None:
            estimate = fit_linear(pooled, self.design)
            root, last_step = np.eye(model.size) * step.setting.dispersion**0.5, np.zeros(model.size)
        elif newton.status == "converged" and (best := newton.accepted):
            sums = {name: float(totals[Named(name)]) for name in self._extra_sums}
            baseline = others.get(_baseline_name(self.model)) if self.has_baseline and not self.is_baseline else None
            estimate, root, last_step = (
                estimate_at_maximum(model, step.setting, best, sums, baseline),
                best.root,
                best.step,
            )
            estimate = estimate if self.has_baseline or self.family.is_least_squares else with_wald_test(estimate)
        else:
            return no_estimate(pooled, self.design, model.kept, newton.status or "not converged", self.unsettled(state))
        for rider in self.riders:
            estimate = rider.apply(estimate, base.Finish(model, step, totals, root, last_step))
        return with_wald_test(estimate) if "wald_statistic" in estimate.statistics else estimate

    def unsettled(self, state: FitState) -> tuple[str, ...]:
        """The terms that the last step still moved."""
        best = state.newton and state.newton.status != "converged" and state.newton.accepted
        return state.model.moved_terms(best.step) if best and state.model and not self.is_baseline else ()

    @property
    def _extra_sums(self) -> tuple[str, ...]:
        if self.model.random:
            return ("clusters",)
        return self.family.extra_sums if self.family.has_dispersion or not self.model.serves else ()

    @property
    def _has_pieces(self) -> bool:
        return bool(self.model.times) and not self.spec.site_effects

    @property
    def _is_plain_logistic(self) -> bool:
        model = self.model
        return self.family.is_binary and not (model.offsets or model.times or model.random or model.weights)

    def _layout(self, size: int, parameters: int, has_derivatives: bool, has_riders: bool) -> Layout:
        def slot(largest: int, finer: int = 0) -> Slot:
            return base.fit_slot(self.spec, self.owners, self.design, largest, finer)

        layout: Layout = {OVERFLOWS: count_slot(self.owners)}
        is_wide = self.spec.exact or not self.family.is_binary
        if has_derivatives:
            entries = base.triangle(INFORMATION, parameters)
            if self._has_pieces:
                entries = [entry for entry in entries if entry.row < size or entry.row == entry.column]
            layout |= dict.fromkeys(entries, slot(10**6 if self.spec.exact else 30))
            layout |= dict.fromkeys(
                base.rectangle(SCORE, parameters), slot(10**10 if is_wide else 10**5, finer=3 if is_wide else 2)
            )
            layout |= dict.fromkeys(
                [LOG_LIKELIHOOD, DEVIANCE, *map(Named, self._extra_sums)],
                slot(10**24 if is_wide else 100 * self.spec.max_rows),
            )
        for rider in self.riders if has_riders else ():
            layout |= rider.layout(size, parameters)
        return layout

    def _is_settled(self, newton: NewtonFit, best: Accepted, model: WhitenedModel, step: Step) -> bool:
        """Among many rows a step can add up to much, and yet shift no level's weights enough to move its error."""
        is_usual = (
            not (self.spec.exact or newton.extras or self.family.has_dispersion) and best.point is step.trial.point
        )
        return is_usual and best.gain <= _SETTLED_GAIN and model.largest_shift(best.step) <= _SETTLED_SHIFT

    def _is_near(self, gain: Fraction, step: Step) -> bool:
        if self.family.is_least_squares:
            return True
        return gain < _NEAR_EXACT_GAIN if self.spec.exact else gain < _NEAR_GAIN or gain**2 < step.setting.pooled_rows

    def _tolerance(self, ruling: Ruling) -> Tolerance:
        tolerance = _JITTERED_TOLERANCE
        if self.spec.exact:
            tolerance = _BASELINE_TOLERANCE if self.is_baseline else _EXACT_TOLERANCE
        if self.family.has_dispersion and not self.family.counts_events:
            # Its information does not depend on the fit.
            return replace(tolerance, movement=None)
        if not self._is_plain_logistic or hides_site_counts(self.spec, self.owners):
            return tolerance
        return replace(
            tolerance, perfect_deviance=_PERFECT_HEAVILY_JITTERED if ruling.is_further else _PERFECT_DEVIANCE
        )


def model_result_name(model: Model) -> str:
    return f"model {model.name}"


def _baseline_name(model: Model) -> str:
    return f"baseline {model.family} {model.baseline.formula} {model.breaks}"


def _first_step_length(model: WhitenedModel, best: Accepted) -> float:
    """Away from even odds a row's information falls by e for each unit of η, which Newton's step does not foresee."""
    before, after = (model.predictor_spread(point)[1] for point in (best.point, best.point + best.step))
    return shortened(1 + min(max(after - before, -0.5), 1) * math.tanh(before) / 2)


def _evaluation(totals: Totals, step: Step) -> Evaluation:
    size = len(step.trial.point)
    rows = base.symmetric(totals, INFORMATION, size)
    errors = [totals.error(base.Entry(INFORMATION, j, j)) + _FLOAT_ERROR * abs(rows[j][j]) for j in range(size)]
    score = fmpq_mat(size, 1, [algebra.rational(totals[key]) for key in base.rectangle(SCORE, size)])
    return Evaluation(
        algebra.matrix(rows), max(errors, default=Fraction(0)), score, totals[LOG_LIKELIHOOD], totals[DEVIANCE]
    )
