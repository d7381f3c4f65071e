"""The rounds of one model of any family: Newton's steps, then the sandwich if robust errors are wanted."""

import itertools
from dataclasses import astuple, dataclass, replace
from fractions import Fraction
from functools import cached_property
from typing import Self

import numpy as np
from flint import fmpq_mat

from veilfit.stats.arrays import Floats
from veilfit.stats.inference.estimate import Estimate, RiskGroup
from veilfit.stats.inference.likelihood import Maximum, likelihood_estimate, no_estimate, with_sandwich, with_wald_test
from veilfit.stats.inference.linear import fit_linear
from veilfit.stats.inference.newton import Evaluation, NewtonFit, Tolerance, Trial
from veilfit.stats.inference.safeguarded import is_withheld
from veilfit.stats.inference.whitened import WhitenedModel
from veilfit.stats.model.design import Design, Monomial, design_of, times
from veilfit.stats.model.spec import Spec
from veilfit.stats.model.terms import Model
from veilfit.stats.statistics.base import Results, Statistic
from veilfit.stats.statistics.calibration import RiskBins, risk_layout
from veilfit.stats.statistics.moments import Moments
from veilfit.stats.statistics.site import SiteRows, WeightedRows
from veilfit.stats.statistics.site_likelihood import FittedRows, SiteLikelihood
from veilfit.stats.sums import algebra
from veilfit.stats.sums.pooled import impossible_totals
from veilfit.stats.sums.ruling import Ruling, hides_site_counts
from veilfit.stats.sums.slots import Layout, Named, Slot, SumKey, Sums, Totals, count_slot

MAX_STEPS = 23

# Standard errors come from the weights before the last step, so that step must barely move them.
_EXACT_TOLERANCE = Tolerance(gain=Fraction(1, 10**12), movement=Fraction(1, 10**12))
_JITTERED_TOLERANCE = Tolerance(gain=Fraction(1, 400), movement=Fraction(1, 20))
_BASELINE_TOLERANCE = Tolerance(gain=Fraction(1, 10**8), movement=Fraction(1, 100))
# Below 2·log 2 times the least weight, no row of a binary outcome is on the wrong side.
_PERFECT_DEVIANCE, _PERFECT_HEAVILY_JITTERED = Fraction(125, 100), Fraction(1, 100)
# Risks are counted only near the end, and seldom, since each count's noise is fresh.
_NEAR_GAIN, _MOST_RISK_COUNTS = 50, 3
_EXACT_DIGITS, _JITTERED_DIGITS = 13, 6
_SCORE_EXTRA_DECIMALS = 3
_FLOAT_ERROR = Fraction(1, 10**13)
_LARGEST_PRODUCT, _LARGEST_SCORE, _LARGEST_SCALAR = 10**9, 10**18, 10**30

OVERFLOWS, LOG_LIKELIHOOD, DEVIANCE = Named("overflows"), Named("log-likelihood"), Named("deviance")


@dataclass(frozen=True)
class AxisProduct(SumKey):
    """An entry of the information, or in the last round of the sandwich's meat."""

    tag = "axis product"
    first: int
    second: int


@dataclass(frozen=True)
class Score(SumKey):
    tag = "score"
    axis: int


@dataclass(frozen=True)
class Step:
    """What a round asks of the sites for one model."""

    whitening: Floats
    trial: Trial
    earlier: Floats | float
    """The point whose information the axes whiten; at first, the one weight that every row is taken to have."""
    pooled_rows: int
    is_sandwich: bool = False
    dispersion: float = 1
    risk_bins: RiskBins | None = None


@dataclass(frozen=True)
class FitState:
    model: WhitenedModel
    newton: NewtonFit | None
    """None for least squares."""
    step: Step | None
    steps_taken: int = 0
    extras: dict[str, float] | None = None
    bread: Floats | None = None
    meat: Floats | None = None
    risk_counts: int = 0
    calibration: tuple[float, tuple[RiskGroup, ...]] | None = None


class ModelFit(Statistic[FitState, Step]):
    id = "model-fit/2"
    stage = "steps"

    def __init__(self, spec: Spec, owners: int, model: Model, is_baseline: bool = False) -> None:
        super().__init__(spec, owners)
        self.model, self.family, self.is_baseline = model, model.distribution, is_baseline
        self.is_robust = spec.robust and not is_baseline
        # With an intercept for each site, risks would gather by site and show the sites' own counts.
        self.is_calibrated = self.family.is_binary and not (model.serves or spec.site_effects) and bool(model.terms)

    @classmethod
    def needed_by(cls, spec: Spec, owners: int) -> list[Self]:
        iterated = [model for model in spec.models if not model.distribution.is_least_squares]
        baselines = [cls(spec, owners, model, is_baseline=True) for model in dict.fromkeys(map(_baseline, iterated))]
        if hides_site_counts(spec, owners):
            # With an intercept for each site, a baseline's deviance is a function of the sites' counts alone.
            baselines = []
        return baselines + [cls(spec, owners, model) for model in (spec.models if spec.robust else iterated)]

    @cached_property
    def design(self) -> Design:
        return design_of(self.spec, self.model)

    @property
    def name(self) -> str:
        return _baseline_name(self.model) if self.is_baseline else model_result_name(self.model)

    @property
    def most_rounds(self) -> int:
        return 1 if self.family.is_least_squares else MAX_STEPS

    @property
    def sentence(self) -> str:
        if self.is_baseline:
            return f"In further rounds, how well {self.model.outcome.label} is fitted with no term at all."
        parts = [] if self.family.is_least_squares else ["weighted by the fit so far", "its likelihood"]
        if self.family.extra_sentence:
            parts.append(self.family.extra_sentence)
        if self.is_calibrated:
            parts.append(f"{'exact' if self.spec.exact else 'blurred'} counts of events by predicted risk")
        if self.is_robust:
            parts.append("those products weighted by its squared residuals")
        products = "the products of its terms " if not self.family.is_least_squares else ""
        return (
            f"In further rounds, for the {self.family.title} model {self.model.name!r}: {products}{'; '.join(parts)}."
        )

    @cached_property
    def layout(self) -> Layout:
        # The owners' roundings add up.
        usual = (_EXACT_DIGITS if self.spec.exact else _JITTERED_DIGITS) + len(str(self.owners))

        def slot(largest: int, decimals: int = usual) -> Slot:
            return Slot((self.model.outcome.column,), decimals, largest * 10**decimals)

        size = len(self.design.columns) + len(self.family.extra_parameters)
        pairs = itertools.combinations_with_replacement(range(size), 2)
        layout: Layout = {AxisProduct(i, j): slot(_LARGEST_PRODUCT) for i, j in pairs}
        layout[OVERFLOWS] = count_slot(self.owners)
        if not self.family.is_least_squares:
            layout |= {Score(j): slot(_LARGEST_SCORE, usual + _SCORE_EXTRA_DECIMALS) for j in range(size)}
            layout |= dict.fromkeys([LOG_LIKELIHOOD, DEVIANCE, *map(Named, self._extra_sums)], slot(_LARGEST_SCALAR))
        return layout | (risk_layout(self.owners) if self.is_calibrated else {})

    @property
    def singles_out(self) -> list[Monomial]:
        pairs = itertools.combinations_with_replacement(self.design.monomials, 2)
        return [product for a, b in pairs if (product := times(a, b))]

    def start(self, earlier: Results) -> FitState:
        model = WhitenedModel(earlier[Moments.id], self.design)
        if is_withheld(model.pooled, self.design):
            return FitState(model, None, None)
        if self.family.is_least_squares:
            point, variance = model.least_squares()
            return _asking_for_meat(FitState(model, None, None), Trial(point, np.eye(len(point))), variance)
        trial, typical_information = model.start()
        step = Step(model.whitening, trial, typical_information, model.pooled.rows)
        return FitState(model, NewtonFit(self._tolerance(model.pooled.ruling), trial), step)

    def request(self, state: FitState) -> Step | None:
        return state.step

    def commitment(self, request: Step) -> object:
        arrays = (request.whitening, request.trial.point, request.trial.axes)
        bins = request.risk_bins and astuple(request.risk_bins)
        return [request.is_sandwich, bins, *((array + 0.0).astype(">f8").tobytes().hex() for array in arrays)]

    def contribute(self, request: Step, site: SiteRows) -> Sums:
        likelihood = SiteLikelihood(self.design, request.whitening, site, self.spec.site_effects)
        with np.errstate(over="ignore", invalid="ignore"):
            if not len(site.weights) or (fitted := likelihood.at(request.trial.point)) is None:
                return {}
            sums, weighted = (self._score_products if request.is_sandwich else self._derivatives)(
                request, likelihood, fitted
            )
        for key, value in sums.items():
            slot = self.layout[key]
            if not abs(value) * self.owners < slot.limit / 10**slot.decimals:
                return {OVERFLOWS: Fraction(1)}
        site.require_spread(weighted)
        exact = {key: Fraction(value) for key, value in sums.items()}
        if bins := request.risk_bins:
            exact |= bins.contribute(self.family, self.model.name, likelihood.outcomes, fitted.eta, site)
        return exact

    def update(self, state: FitState, totals: Totals) -> FitState:
        step, newton = state.step, state.newton
        assert step
        if step.is_sandwich or newton is None:
            return replace(state, step=None, meat=_meat(totals, step))

        newton = newton.after_overflow() if totals[OVERFLOWS] else newton.after(_evaluation(totals, step))
        state = replace(state, newton=newton, step=None, steps_taken=state.steps_taken + 1)
        best = newton.accepted
        if step.risk_bins and not totals[OVERFLOWS]:
            state = replace(
                state, risk_counts=state.risk_counts + 1, calibration=step.risk_bins.summarise(self.family, totals)
            )
        if newton.status == "converged" and best:
            state = replace(state, extras={name: float(totals[Named(name)]) for name in self._extra_sums})
            if self.is_robust:
                mean_deviance = best.evaluation.deviance / step.pooled_rows
                dispersion = Fraction(1) if self.family.is_binary else max(mean_deviance, Fraction(1))
                return _asking_for_meat(state, Trial(best.point + best.step, best.root), dispersion)
        elif newton.status is None and state.steps_taken + self.is_robust < self.most_rounds:
            is_near = best and best.gain < _NEAR_GAIN and self.is_calibrated and state.risk_counts < _MOST_RISK_COUNTS
            bins = (
                RiskBins(*state.model.predictor_spread(newton.trial.point), step.pooled_rows, state.risk_counts)
                if is_near
                else None
            )
            return replace(
                state,
                step=replace(step, trial=newton.trial, earlier=best.point if best else step.earlier, risk_bins=bins),
            )
        return state

    def result(self, state: FitState, others: Results) -> Estimate:
        model, newton = state.model, state.newton
        pooled, best = model.pooled, newton and newton.accepted
        if is_withheld(pooled, self.design):
            return no_estimate(pooled, self.design, model.kept, "withheld")
        if newton is None:
            estimate = fit_linear(pooled, self.design)
        elif newton.status == "converged" and best:
            coefficients, extra = model.unwhitened(best.point + best.step)
            # The last step was not evaluated, but so small a step gains what it promises.
            maximum = Maximum(
                coefficients,
                model.unwhitened_root(best.root),
                log_likelihood=float(best.evaluation.log_likelihood + best.gain / 2),
                deviance=float(best.evaluation.deviance - (0 if extra else best.gain)),
                extras=extra | (self.family.summarise_extras(state.extras, pooled.rows) if state.extras else {}),
            )
            baseline = others.get(_baseline_name(self.model))
            estimate = likelihood_estimate(pooled, self.design, model.kept, maximum, baseline)
            if state.calibration:
                auc, groups = state.calibration
                estimate = replace(estimate, statistics=estimate.statistics | {"pooled_auc": auc}, calibration=groups)
        else:
            return no_estimate(pooled, self.design, model.kept, newton.status or "not converged", self.unsettled(state))
        if state.bread is not None and state.meat is not None:
            estimate = with_sandwich(estimate, state.bread, state.meat)
        return with_wald_test(estimate) if newton and hides_site_counts(self.spec, self.owners) else estimate

    def unsettled(self, state: FitState) -> tuple[str, ...]:
        """The terms that the last step still moved."""
        best = state.newton and state.newton.status != "converged" and state.newton.accepted
        return state.model.moved_terms(best.step) if best and not self.is_baseline else ()

    @property
    def _extra_sums(self) -> tuple[str, ...]:
        return () if self.model.serves else self.family.extra_sums

    def _tolerance(self, ruling: Ruling) -> Tolerance:
        tolerance = _JITTERED_TOLERANCE
        if self.spec.exact:
            tolerance = _BASELINE_TOLERANCE if self.is_baseline else _EXACT_TOLERANCE
        if not self.family.is_binary or self.design.offset or hides_site_counts(self.spec, self.owners):
            return tolerance
        return replace(
            tolerance, perfect_deviance=_PERFECT_HEAVILY_JITTERED if ruling.is_further else _PERFECT_DEVIANCE
        )

    def _derivatives(
        self, step: Step, site: SiteLikelihood, fitted: FittedRows
    ) -> tuple[dict[SumKey, float], WeightedRows]:
        axes, fit = step.trial.axes, fitted.fit
        columns = site.along(axes, fitted)
        sums = _axis_products(
            site.information(axes, columns, fit, site.weights * site.rows.coarse_information(fit.log_information))
        )
        sums |= {Score(j): score for j, score in enumerate((site.scores(axes, columns, fit) @ site.weights).tolist())}
        # Models of one outcome share the offset, so that it cancels between them.
        outcome = f"{self.model.family} {self.model.outcome.label}"
        offset = site.rows.count_function_offset(f"deviance of {outcome}")
        sums[LOG_LIKELIHOOD] = float(fit.log_likelihoods @ site.weights) - offset / 2
        sums[DEVIANCE] = float(fit.deviances @ site.weights) + offset
        if self._extra_sums:
            extras = self.family.site_extras(site.outcomes, fitted.eta, site.weights, hides_counts=not self.spec.exact)
            for name in self.family.count_revealing_sums:
                extras[name] += site.rows.count_function_offset(f"{name} of {outcome}")
            sums |= {Named(name): value for name, value in extras.items()}

        if isinstance(step.earlier, float):
            earlier = step.earlier * site.weights
        else:
            earlier = (site.at(step.earlier) or fitted).information
        shares = self.family.log_shares(fitted.eta)
        return sums, WeightedRows(self.model.name, columns, fitted.information, earlier, shares, step.pooled_rows)

    def _score_products(
        self, step: Step, site: SiteLikelihood, fitted: FittedRows
    ) -> tuple[dict[SumKey, float], WeightedRows]:
        columns = site.along(step.trial.axes, fitted)
        scores, rare = site.scores(step.trial.axes, columns, fitted.fit), site.rows.rare_pairs
        # Such a row's own residual would show its outcome, so it brings the residual that is expected of it.
        expected = step.dispersion * site.rows.coarse_information(fitted.fit.log_information)[rare]
        scores[:, rare] = columns[:, rare] * np.sqrt(expected)
        weighted = WeightedRows(self.model.name, scores, site.weights, site.weights, [], step.pooled_rows)
        return _axis_products((scores * site.weights) @ scores.T), weighted


def model_result_name(model: Model) -> str:
    return f"model {model.name}"


def _baseline(model: Model) -> Model:
    """The model with no terms, against which a likelihood ratio is taken."""
    return Model(
        name=f"{model.outcome.column[:100]} with no terms",
        serves="likelihood ratios",
        outcome=model.outcome,
        terms=(),
        offsets=model.offsets,
        family=model.family,
    )


def _baseline_name(model: Model) -> str:
    return f"baseline {model.family} {_baseline(model).formula}"


def _asking_for_meat(state: FitState, fitted: Trial, dispersion: Fraction) -> FitState:
    """The axes are scaled so that the meat is near the identity, and the bread takes that out again."""
    model, scale = state.model, float(algebra.near_inverse_root(dispersion))
    step = Step(
        model.whitening, Trial(fitted.point, fitted.axes * scale), 1.0, model.pooled.rows, True, float(dispersion)
    )
    return replace(state, step=step, bread=model.unwhitened_root(fitted.axes) / scale)


def _meat(totals: Totals, step: Step) -> Floats:
    meat, error = _matrix(totals, step)
    if totals[OVERFLOWS] or not algebra.is_positive_semidefinite(meat, error):
        raise impossible_totals()
    return algebra.floats(meat)


def _axis_products(matrix: Floats) -> dict[SumKey, float]:
    pairs = itertools.combinations_with_replacement(range(len(matrix)), 2)
    return {AxisProduct(i, j): float(matrix[i, j]) for i, j in pairs}


def _matrix(totals: Totals, step: Step) -> tuple[fmpq_mat, Fraction]:
    """With the most by which an entry can be off."""
    axes = range(len(step.trial.point))
    rows = [[totals[AxisProduct(min(i, j), max(i, j))] for j in axes] for i in axes]
    errors = [totals.error(AxisProduct(j, j)) + _FLOAT_ERROR * abs(rows[j][j]) for j in axes]
    return algebra.matrix(rows), max(errors, default=Fraction(0))


def _evaluation(totals: Totals, step: Step) -> Evaluation:
    size = len(step.trial.point)
    score = fmpq_mat(size, 1, [algebra.rational(totals[Score(j)]) for j in range(size)])
    return Evaluation(*_matrix(totals, step), score, totals[LOG_LIKELIHOOD], totals[DEVIANCE])
