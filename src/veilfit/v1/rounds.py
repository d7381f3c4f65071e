"""Format 1's rounds."""

from functools import cached_property

from veilfit.errors import FitError
from veilfit.stats.inference.estimate import Estimate
from veilfit.stats.inference.linear import fit_linear
from veilfit.stats.inference.outcome import CohortOutcome
from veilfit.stats.model.cohorts import Cohort
from veilfit.stats.model.design import design_of
from veilfit.stats.model.monomials import StudyMonomials
from veilfit.stats.model.spec import Spec
from veilfit.stats.model.terms import Model
from veilfit.stats.statistics.base import Stage
from veilfit.stats.sums.pooled import Pooled
from veilfit.stats.sums.slots import Layout, Totals
from veilfit.v1.layouts import ModelSum, model_layout, moments_layout, screen_layout
from veilfit.v1.newton import ModelSums, NewtonFit


def _baseline(model: Model) -> Model:
    return Model(name="baseline", outcome=model.outcome, terms=(), offsets=model.offsets, family=model.family)


class Schedule:
    def __init__(self, spec: Spec) -> None:
        # Format 1 blurred nothing.
        self.spec = spec
        self.monomials = StudyMonomials(Spec.model_validate(spec.model_dump() | {"exact": True}))
        designs = self.monomials.designs.values()
        self.declared = [design for design in designs if spec.robust or design.model.family != "gaussian"]
        baselines = dict.fromkeys(_baseline(model) for model in spec.models if model.family != "gaussian")
        self.iterated = self.declared + [design_of(spec, model) for model in baselines]
        self.with_start = [index for index, design in enumerate(self.iterated) if design.model.family == "poisson"]
        stages: list[Stage] = ["screen", "moments", "steps"]
        self.stages = stages[not spec.screen : 3 if self.iterated else 2]
        self.rounds = 25 if baselines else len(self.stages)

    def stage(self, round_number: int) -> Stage:
        return self.stages[min(round_number, len(self.stages)) - 1]

    @cached_property
    def layouts(self) -> dict[Stage, Layout]:
        layouts: dict[Stage, Layout] = {"moments": moments_layout(self.monomials), "steps": {}}
        for index, design in enumerate(self.iterated):
            layouts["steps"] |= model_layout(index, design)
            if index in self.with_start:
                layouts["moments"] |= model_layout(index, design, is_start=True)
        return layouts | {"screen": screen_layout(self.spec) if self.spec.screen else {}}

    def begin(self) -> "RoundState":
        return RoundState(self)


class RoundState:
    def __init__(self, schedule: Schedule) -> None:
        self.schedule, self.round, self.is_over = schedule, 1, False
        self.unsettled: list[str] = []
        self._pooled: Pooled | None = None
        self._fits: list[NewtonFit] = []

    @property
    def layout(self) -> Layout:
        return self.schedule.layouts[self.schedule.stage(self.round)]

    @property
    def commitment(self) -> object:
        if self.schedule.stage(self.round) == "moments":
            return [[index, "start"] for index in self.schedule.with_start]
        return [[index, fit.asked[0], *map(str, fit.asked[1])] for index, fit in enumerate(self._fits) if fit.asked]

    @property
    def pooled(self) -> Pooled:
        if self._pooled is None:
            raise FitError("The screen stopped this study before any sums were sent. Open it again.")
        return self._pooled

    def advance(self, totals: Totals) -> None:
        schedule = self.schedule
        stage = schedule.stage(self.round)
        if stage == "moments":
            moments = {key: total for key, total in totals.sums.items() if not isinstance(key, ModelSum)}
            self._pooled = Pooled(schedule.monomials, moments, totals.owners)
            self._pooled.check()
            self._fits = [
                NewtonFit(self._pooled, design, _sums_of(index, totals), is_baseline=index >= len(schedule.declared))
                for index, design in enumerate(schedule.iterated)
            ]
        elif stage == "steps":
            for index, fit in enumerate(self._fits):
                fit.advance(_sums_of(index, totals), self.round + schedule.spec.robust < schedule.rounds)
        if stage == "screen":
            self.is_over = any(0 < count < 3 for count in totals.sums.values())
        else:
            self.is_over = not any(fit.asked for fit in self._fits)
        self.round += not self.is_over

    def outcomes(self) -> list[CohortOutcome]:
        spec = self.pooled.spec
        return [CohortOutcome(Cohort(0, "models", spec, (), spec.columns, (), False), self.pooled, self._estimates())]

    def _estimates(self) -> dict[str, Estimate]:
        baselines = {fit.design.model: fit.estimate() for fit in self._fits if fit.is_baseline}
        fits = {fit.design.model.name: fit for fit in self._fits if not fit.is_baseline}
        return {
            name: fits[name].estimate(baselines.get(_baseline(design.model)))
            if name in fits
            else fit_linear(self.pooled, design)
            for name, design in self.pooled.monomials.designs.items()
        }


def _sums_of(index: int, totals: Totals) -> ModelSums:
    return {key.entry: total for key, total in totals.sums.items() if isinstance(key, ModelSum) and key.model == index}
