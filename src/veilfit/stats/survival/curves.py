"""Survival curves by group, from the events and the numbers at risk in merged intervals."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import astuple, dataclass
from fractions import Fraction
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from veilfit.stats.inference.life_table import Curves, GroupCurve, life_table, log_rank
from veilfit.stats.model.design import Monomial, design_of, evaluate
from veilfit.stats.model.spec import Spec
from veilfit.stats.model.terms import Model
from veilfit.stats.statistics.base import Results, Statistic
from veilfit.stats.statistics.moments import Moments
from veilfit.stats.statistics.site import SiteRows
from veilfit.stats.sums.ruling import SCREEN
from veilfit.stats.sums.slots import Layout, Slot, SumKey, Sums, Totals
from veilfit.stats.survival import intervals
from veilfit.stats.survival.pieces import Pieces, Placed
from veilfit.stats.survival.risk_sets import FollowUp

_MOST_AUTOMATIC_BREAKS = 20


class CurveSum(NamedTuple):
    name: str
    group: int
    position: int = 0
    tag: str = "curve"


@dataclass(frozen=True)
class CurveRequest:
    breaks: tuple[tuple[float, ...] | None, ...]
    """For each group. None where its events are no crowd."""
    common_breaks: tuple[float, ...]
    common_hazards: tuple[float, ...]
    """Over all groups, from the screen. The log-rank test compares each group's events with what these predict."""
    totals: Totals | None = None


class SurvivalCurves(Statistic[CurveRequest, CurveRequest]):
    id = "curves/1"
    stage = "moments"

    def __init__(self, spec: Spec, owners: int, model: Model) -> None:
        super().__init__(spec, owners)
        self.model, self.design = model, design_of(spec, model)
        self.groups = math.prod(self.design.grouping_sizes)
        self.most_breaks = len(model.breaks) or _MOST_AUTOMATIC_BREAKS

    @classmethod
    def needed_by(cls, spec: Spec, owners: int) -> list[Self]:
        return [cls(spec, owners, model) for model in spec.models if not model.distribution.is_fitted]

    @property
    def name(self) -> str:
        return self.model.name

    @property
    def sentence(self) -> str:
        return f"For the curves of {self.model.formula}: each group's events and number at risk in merged intervals."

    @cached_property
    def layout(self) -> Layout:
        names = {"events": self.most_breaks + 1, "at risk": self.most_breaks + 1, "expected": 1}
        keys = (
            CurveSum(name, group, at)
            for group in range(self.groups)
            for name, size in names.items()
            for at in range(size)
        )
        return dict.fromkeys(keys, Slot((), 3, self.spec.max_rows * 10**4))

    @property
    def singles_out(self) -> Sequence[Monomial]:
        return ()

    def start(self, earlier: Results) -> CurveRequest:
        leaving, events = earlier[intervals.leavers_name(self.model)], earlier[intervals.event_counts_name(self.model)]
        allowed, pieces = leaving.allowed(self.model), None if self.model.breaks else self.most_breaks
        is_withheld = not earlier[SCREEN].ruling.withheld.isdisjoint(self.design.outcome)
        kept = [None if is_withheld else events.crowded_breaks(counts, allowed, pieces) for counts in events.counts]
        breaks = tuple(own and own[: self.most_breaks] for own in kept)
        return CurveRequest(breaks, tuple(allowed), _common_hazards(leaving, events, allowed))

    def request(self, state: CurveRequest) -> CurveRequest | None:
        return None if state.totals else state

    def commitment(self, request: CurveRequest) -> object:
        return astuple(request)

    def contribute(self, request: CurveRequest, site: SiteRows) -> Sums:
        follow_up = FollowUp.of(self.model, self.design.grouping_sizes, site.values)
        events, sums = evaluate([self.design.outcome], site.values)[0], dict[SumKey, float]()
        common = Pieces((request.common_breaks,), (0,) * self.groups)
        expected = Placed(common, follow_up).integral(np.array(request.common_hazards))
        for group, breaks in enumerate(request.breaks):
            if breaks is None:
                continue
            weights, size = site.weights * (follow_up.strata == group), len(breaks) + 1
            last = np.searchsorted(breaks, follow_up.stops)
            at_risk = np.cumsum(np.bincount(last, weights, size)[::-1])[::-1]
            if follow_up.starts is not None:
                entered = np.bincount(np.searchsorted([0, *breaks], follow_up.starts), weights, size + 1)
                at_risk -= np.cumsum(entered[::-1])[::-1][1:]
            for name, totals in (("events", np.bincount(last, weights * events, size)), ("at risk", at_risk)):
                sums |= {CurveSum(name, group, at): total for at, total in enumerate(totals.tolist())}
            sums[CurveSum("expected", group)] = float(weights @ np.minimum(expected, 9))
        return {key: Fraction(value) for key, value in sums.items()}

    def update(self, state: CurveRequest, totals: Totals) -> CurveRequest:
        return CurveRequest(state.breaks, state.common_breaks, state.common_hazards, totals)

    def result(self, state: CurveRequest, others: Results) -> Curves:
        totals, inflation = state.totals, 1 + others[Moments.id].ruling.spread ** 2
        assert totals
        columns = [self.spec.column[name] for name in self.model.groupings]
        crossings = itertools.product(
            *([column.level_title(level) for level in column.levels or ()] for column in columns)
        )
        labels = [", ".join(crossing) or "All" for crossing in crossings]
        groups, expected = list[GroupCurve](), []
        for group, breaks in enumerate(state.breaks):
            if breaks is not None:
                events, at_risk = (
                    np.array([float(totals[CurveSum(name, group, at)]) for at in range(len(breaks) + 1)])
                    for name in ("events", "at risk")
                )
                groups.append(life_table(labels[group], breaks, events, at_risk, inflation))
                expected.append((float(events.sum()), float(totals[CurveSum("expected", group)])))
        withheld = tuple(label for label, breaks in zip(labels, state.breaks, strict=True) if breaks is None)
        return Curves(self.model, tuple(groups), withheld, log_rank(expected, inflation))


def _common_hazards(
    leaving: intervals.Leaving, events: intervals.GroupEvents, breaks: list[float]
) -> tuple[float, ...]:
    """Constant between the breaks, and after the last as before it."""
    left, ended = (
        np.maximum(np.add.reduceat(counts, [0, *(grid.index(end) + 1 for end in breaks)]), 1)
        for grid, counts in ((leaving.breaks, leaving.counts), (events.breaks, events.counts.sum(axis=0)))
    )
    at_risk = np.cumsum(left[::-1])[::-1]
    shares = np.minimum(ended / (at_risk - np.maximum(left - ended, 0) / 2), 0.9)[:-1]
    hazards = (-np.log1p(-shares) / np.diff([0, *breaks])).tolist() or [1 / leaving.typical_time]
    return tuple(float(f"{hazard:.3g}") for hazard in [*hazards, hazards[-1]][: len(breaks) + 1])
