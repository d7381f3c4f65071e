"""Which statistics share a round, and a study's way through its rounds.

Every party runs this on the same totals, so nobody chooses the coefficients that owners compute at.
"""

from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from typing import Any, get_args

from veilfit.errors import FitError
from veilfit.safeguards.groups import Groups
from veilfit.safeguards.screen import Screen
from veilfit.safeguards.verdict import Screened
from veilfit.stats.inference.estimate import Estimate
from veilfit.stats.inference.linear import fit_linear
from veilfit.stats.inference.safeguarded import safeguarded
from veilfit.stats.model.spec import Spec
from veilfit.stats.statistics.base import Stage, Statistic
from veilfit.stats.statistics.model_fit import ModelFit, model_result_name
from veilfit.stats.statistics.moments import Moments
from veilfit.stats.statistics.site import SiteRows
from veilfit.stats.sums.pooled import Pooled
from veilfit.stats.sums.ruling import SCREEN
from veilfit.stats.sums.slots import Layout, SumKey, Sums, Totals

AnyStatistic = Statistic[Any, Any]

STATISTICS: list[type[AnyStatistic]] = [
    Screen,
    Moments,
    ModelFit,
]


@dataclass(frozen=True)
class Part(SumKey):
    """One statistic's sum, in a round that several share."""

    tag = "part"
    statistic: str
    key: SumKey


class Schedule:
    """The layout of each round, which depends on the study alone."""

    def __init__(self, spec: Spec, owners: int) -> None:
        self.spec = spec
        self.statistics = [statistic for kind in STATISTICS for statistic in kind.needed_by(spec, owners)]
        self.stages: list[Stage] = [stage for stage in get_args(Stage) if self.sharing(stage)]
        self.rounds = sum(max(statistic.most_rounds for statistic in self.sharing(stage)) for stage in self.stages)
        self.moments = next(statistic for statistic in self.statistics if isinstance(statistic, Moments))
        self.groups = Groups(spec, (product for statistic in self.statistics for product in statistic.singles_out))
        for statistic in self.statistics:
            if isinstance(statistic, Screen):
                statistic.guard(self.groups)

    @property
    def statistic_ids(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(statistic.id for statistic in self.statistics))

    @property
    def needs_rows(self) -> bool:
        return any(statistic.needs_rows for statistic in self.statistics)

    def sharing(self, stage: Stage) -> list[AnyStatistic]:
        return [statistic for statistic in self.statistics if statistic.stage == stage]

    def stage(self, round_number: int) -> Stage:
        return self.stages[min(round_number, len(self.stages)) - 1]

    @cached_property
    def layouts(self) -> dict[Stage, Layout]:
        layouts: dict[Stage, Layout] = {stage: {} for stage in self.stages}
        for statistic in self.statistics:
            layouts[statistic.stage] |= {Part(statistic.name, key): slot for key, slot in statistic.layout.items()}
        return layouts

    def begin(self) -> "RoundState":
        return RoundState(self)


class RoundState:
    """Where a study stands: the current round, what it asks for, and the results so far."""

    def __init__(self, schedule: Schedule) -> None:
        self.schedule = schedule
        self.round = 1
        self.is_over = False
        self._states: dict[AnyStatistic, Any] = {}
        self._results: dict[str, Any] = {}
        self._start_stage()

    @property
    def stage(self) -> Stage:
        return self.schedule.stage(self.round)

    @property
    def requests(self) -> dict[AnyStatistic, Any]:
        requests = {statistic: statistic.request(state) for statistic, state in self._states.items()}
        return {statistic: request for statistic, request in requests.items() if request is not None}

    @property
    def commitment(self) -> object:
        return [[statistic.name, statistic.commitment(request)] for statistic, request in self.requests.items()]

    @property
    def results(self) -> dict[str, Any]:
        """Of the statistics that have finished, by name."""
        requests = self.requests
        for statistic, state in self._states.items():
            if statistic.name not in self._results and statistic not in requests:
                self._results[statistic.name] = statistic.result(state, self._results)
        return self._results

    @property
    def pooled(self) -> Pooled:
        pooled: Pooled | None = self.results.get(Moments.id)
        if pooled is None:
            raise FitError("The study has no totals yet. Wait for the owners.")
        return pooled

    @property
    def screened(self) -> Screened | None:
        screened: Screened | None = self.results.get(SCREEN)
        return screened

    @property
    def unsettled(self) -> list[str]:
        """The terms that the last step still moved."""
        fits = [(statistic, self._states[statistic]) for statistic in self.requests if isinstance(statistic, ModelFit)]
        return list(dict.fromkeys(term for fit, state in fits for term in fit.unsettled(state)))

    def contribution(self, site: SiteRows) -> Sums:
        sums: dict[SumKey, Fraction] = {}
        for statistic, request in self.requests.items():
            sums |= {Part(statistic.name, key): value for key, value in statistic.contribute(request, site).items()}
        return sums

    def advance(self, totals: Totals) -> None:
        for statistic in self.requests:
            sums = {key: totals[Part(statistic.name, key)] for key in statistic.layout}
            own_totals = Totals(sums, statistic.layout, totals.owners)
            self._states[statistic] = statistic.update(self._states[statistic], own_totals)
        if self.requests:
            self.round += 1
        elif self.round < len(self.schedule.stages):
            self.round += 1
            self._start_stage()
        else:
            self.is_over = True

    def estimates(self) -> dict[str, Estimate]:
        pooled = self.pooled
        return {
            name: safeguarded(pooled, self.results.get(model_result_name(design.model)) or fit_linear(pooled, design))
            for name, design in pooled.monomials.designs.items()
        }

    def tidy_results(self) -> dict[str, list[dict[str, Any]]]:
        """Of the statistics that have no view of their own."""
        tables = {statistic.name: statistic.tidy(self.results[statistic.name]) for statistic in self._states}
        return {name: rows for name, rows in tables.items() if rows}

    def _start_stage(self) -> None:
        earlier = self.results
        self._states |= {statistic: statistic.start(earlier) for statistic in self.schedule.sharing(self.stage)}
