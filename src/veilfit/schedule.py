"""Which statistics share a round, and a study's way through its rounds.

Every party runs this on the same totals, so nobody chooses the coefficients that owners compute at.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple, TypeVar, cast, get_args

from veilfit.cores import one_blas_thread
from veilfit.errors import FitError
from veilfit.safeguards.groups import Groups
from veilfit.safeguards.screen import Screen
from veilfit.safeguards.verdict import Screened, settled
from veilfit.stats.inference.linear import fit_linear
from veilfit.stats.inference.outcome import CohortOutcome
from veilfit.stats.inference.safeguarded import safeguarded
from veilfit.stats.model.cohorts import Cohort, cohorts_of
from veilfit.stats.model.spec import Spec
from veilfit.stats.statistics.base import Stage, Statistic
from veilfit.stats.statistics.linear_mixed import LinearMixedFit
from veilfit.stats.statistics.model_fit import ModelFit, model_result_name
from veilfit.stats.statistics.moments import Moments
from veilfit.stats.statistics.quantiles import Quantiles
from veilfit.stats.statistics.site import SiteRows
from veilfit.stats.sums.pooled import Pooled
from veilfit.stats.sums.ruling import SCREEN
from veilfit.stats.sums.slots import Layout, SiteSums, SumKey, Totals
from veilfit.stats.survival.cox_start import CoxStart
from veilfit.stats.survival.curves import SurvivalCurves
from veilfit.stats.survival.intervals import EventCounts, Leavers

AnyStatistic = Statistic[Any, Any]
Value = TypeVar("Value")

STATISTICS: list[type[AnyStatistic]] = [
    Screen,
    Leavers,
    EventCounts,
    Moments,
    Quantiles,
    CoxStart,
    SurvivalCurves,
    ModelFit,
    LinearMixedFit,
]


class Part(NamedTuple):
    """One statistic's sum, in a round that several share."""

    statistic: str
    key: SumKey
    cohort: int = 0
    tag: str = "part"


class CohortSchedule:
    def __init__(self, cohort: Cohort, owners: int) -> None:
        self.cohort = cohort
        self.statistics = [statistic for kind in STATISTICS for statistic in kind.needed_by(cohort.spec, owners)]
        self.moments = next(statistic for statistic in self.statistics if isinstance(statistic, Moments))
        self.groups = Groups(cohort, (product for statistic in self.statistics for product in statistic.singles_out))
        self.screen = next((statistic for statistic in self.statistics if isinstance(statistic, Screen)), None)
        if self.screen:
            self.screen.guard(cohort, self.groups)


class Schedule:
    """The layout of each round, which depends on the study alone."""

    def __init__(self, spec: Spec, owners: int) -> None:
        self.spec, self.cohorts = spec, [CohortSchedule(cohort, owners) for cohort in cohorts_of(spec)]
        self.statistics = {statistic: plan.cohort.position for plan in self.cohorts for statistic in plan.statistics}
        """Each with its cohort's position."""
        self.stages: list[Stage] = [stage for stage in get_args(Stage) if self.sharing(stage)]
        self.rounds = sum(max(statistic.most_rounds for statistic in self.sharing(stage)) for stage in self.stages)
        screens = [plan.screen for plan in self.cohorts if plan.screen]
        uses = Counter(key for screen in screens for key in screen.layout) if screens[1:] else Counter()
        for screen in screens:
            screen.repeated = frozenset(key for key, count in uses.items() if count > 1)

    @property
    def statistic_ids(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(statistic.id for statistic in self.statistics))

    @property
    def needs_rows(self) -> bool:
        return any(statistic.needs_rows for statistic in self.statistics)

    @property
    def sentences(self) -> list[str]:
        """What the totals hold, for the consent page."""
        by_stage = (statistic for stage in self.stages for statistic in self.sharing(stage))
        return list(dict.fromkeys(statistic.sentence for statistic in by_stage))

    def sharing(self, stage: Stage) -> list[AnyStatistic]:
        return [statistic for statistic in self.statistics if statistic.stage == stage]

    def stage(self, round_number: int) -> Stage:
        return self.stages[min(round_number, len(self.stages)) - 1]

    @cached_property
    def layouts(self) -> dict[Stage, Layout]:
        return {
            stage: self.joined({statistic: statistic.layout for statistic in self.sharing(stage)})
            for stage in self.stages
        }

    def joined(self, by_statistic: Mapping[AnyStatistic, Mapping[SumKey, Value]]) -> dict[SumKey, Value]:
        joined: dict[SumKey, Value] = {}
        for statistic, own in by_statistic.items():
            joined.update(zip(map(self._parts[statistic].__getitem__, own), own.values(), strict=True))
        return joined

    @cached_property
    def _parts(self) -> dict[AnyStatistic, dict[SumKey, Part]]:
        """Made once, since a screen has tens of thousands."""
        parts = {}
        for statistic, cohort in self.statistics.items():
            name = statistic.name
            parts[statistic] = {key: Part(name, key, cohort) for key in statistic.layout}
        return parts

    def begin(self) -> "RoundState":
        return RoundState(self)


class RoundState:
    """Where a study stands: the current round, what it asks for, and the results so far."""

    def __init__(self, schedule: Schedule) -> None:
        self.schedule = schedule
        self.round = 1
        self.is_over = False
        self._states: dict[AnyStatistic, Any] = {}
        self._layouts: dict[AnyStatistic, Layout] = {}
        self._results: list[dict[str, Any]] = [{} for _ in schedule.cohorts]
        self._start_stage(self.stage)

    @property
    def stage(self) -> Stage:
        return self.schedule.stage(self.round)

    @property
    def requests(self) -> dict[AnyStatistic, Any]:
        requests = {statistic: statistic.request(state) for statistic, state in self._states.items()}
        return {statistic: request for statistic, request in requests.items() if request is not None}

    @property
    def layout(self) -> Layout:
        """Of the statistics that still ask for something."""
        layouts = self._own_layouts()
        is_whole = all(layouts.get(statistic) is statistic.layout for statistic in self.schedule.sharing(self.stage))
        return self.schedule.layouts[self.stage] if is_whole else self.schedule.joined(layouts)

    @property
    def commitment(self) -> object:
        return [[statistic.name, statistic.commitment(request)] for statistic, request in self.requests.items()]

    @property
    def results(self) -> list[dict[str, Any]]:
        """For each cohort, of the statistics that have finished, by name."""
        requests = self.requests
        for statistic, state in self._states.items():
            own = self._results[self.schedule.statistics[statistic]]
            if statistic.name not in own and statistic not in requests:
                own[statistic.name] = statistic.result(state, own)
        return self._results

    @property
    def screens(self) -> list[Screened] | None:
        return [own[SCREEN] for own in self._results] if SCREEN in self._results[0] else None

    @property
    def unsettled(self) -> list[str]:
        """The terms that the last step still moved."""
        fits = [(statistic, self._states[statistic]) for statistic in self.requests if isinstance(statistic, ModelFit)]
        return list(dict.fromkeys(term for fit, state in fits for term in fit.unsettled(state)))

    def contribution(self, cohorts: Sequence[SiteRows]) -> SiteSums:
        with one_blas_thread():
            sums = {
                statistic: statistic.contribute(request, cohorts[self.schedule.statistics[statistic]])
                for statistic, request in self.requests.items()
            }
        return self.schedule.joined(sums)

    def advance(self, totals: Totals) -> None:
        units: dict[tuple[str, int], dict[SumKey, int]] = defaultdict(dict)
        for (name, key, cohort, _), total in cast(Mapping[Part, int], totals.units).items():
            units[name, cohort][key] = total
        for statistic, layout in self._own_layouts().items():
            own_totals = Totals(units[statistic.name, self.schedule.statistics[statistic]], layout, totals.owners)
            self._states[statistic] = statistic.update(self._states[statistic], own_totals)
        self._layouts = {}
        if not self.requests and self.round < len(self.schedule.stages):
            self._start_stage(self.schedule.stages[self.round])
        self.is_over = not self.requests
        self.round += not self.is_over

    def outcomes(self) -> list[CohortOutcome]:
        outcomes = []
        for plan, results in zip(self.schedule.cohorts, self.results, strict=True):
            pooled: Pooled | None = results.get(Moments.id)
            if pooled is None:
                raise FitError("The study has no totals yet. Wait for the owners.")
            estimates = {
                name: safeguarded(pooled, results.get(model_result_name(design.model)) or fit_linear(pooled, design))
                for name, design in pooled.monomials.designs.items()
                if plan.cohort.role == "models" and design.model.distribution.is_fitted
            }
            tables = {statistic.name: statistic.tidy(results[statistic.name]) for statistic in plan.statistics}
            tidy = {name: rows for name, rows in tables.items() if rows}
            curves = {
                model.name: results[model.name] for model in plan.cohort.spec.models if not model.distribution.is_fitted
            }
            outcomes.append(CohortOutcome(plan.cohort, pooled, estimates, results.get(Quantiles.id, {}), curves, tidy))
        return outcomes

    def _own_layouts(self) -> dict[AnyStatistic, Layout]:
        if not self._layouts:
            self._layouts = {statistic: statistic.layout_for(request) for statistic, request in self.requests.items()}
        return self._layouts

    def _start_stage(self, stage: Stage) -> None:
        earlier = self.results
        if stage == "moments" and (screens := self.screens):
            for own, screen in zip(earlier, settled(screens), strict=True):
                own[SCREEN] = screen
            firsts: dict[tuple[int, str], Any] = {}
            for statistic in (statistic for statistic in self._states if statistic.is_shared):
                own = earlier[self.schedule.statistics[statistic]]
                own[statistic.name] = firsts.setdefault((own[SCREEN].leader, statistic.name), own[statistic.name])
        for statistic in self.schedule.sharing(stage):
            self._states[statistic] = statistic.start(earlier[self.schedule.statistics[statistic]])
