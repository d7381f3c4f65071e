"""One site's risk sets in one stratum, with Efron's handling of ties. Sums over them take linear time."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from veilfit.stats.arrays import Floats, Values
from veilfit.stats.model.spec import Spec
from veilfit.stats.model.terms import Model

Positions = NDArray[np.intp]
ZERO = 1e-9
"""Stands for a time of zero in a pooled hazard, so that those who have an event then were at risk of it."""


@dataclass(frozen=True)
class FollowUp:
    starts: Floats | None
    stops: Floats
    strata: Positions
    """Each row's place among the crossings of the strata's levels."""

    @classmethod
    def of(cls, model: Model, sizes: tuple[int, ...], values: Values) -> "FollowUp":
        *starts, stops = (values[time.column] for time in model.times)
        strata = np.zeros(len(stops), np.intp)
        for name, size in zip(model.groupings, sizes, strict=True):
            strata = strata * size + values[name].astype(np.intp)
        return cls(starts[0] if starts else None, stops, strata)


def grouping_sizes(spec: Spec, model: Model) -> tuple[int, ...]:
    return tuple(len(spec.column[name].levels or ()) for name in model.groupings)


class RiskSets:
    def __init__(self, rows: Positions | slice, follow_up: FollowUp, events: Floats) -> None:
        self.rows, self.stops = rows, follow_up.stops[rows]
        self.starts = None if follow_up.starts is None else follow_up.starts[rows]
        dying = np.flatnonzero(events[rows])
        self.dying = dying[np.argsort(self.stops[dying])]
        self.times, self.first, self.ties = np.unique(self.stops[self.dying], return_index=True, return_counts=True)
        self.time_of = np.repeat(np.arange(len(self.times)), self.ties)
        self.gone = (np.arange(len(dying)) - self.first[self.time_of]) / self.ties[self.time_of]
        """The share of those who die with it that Efron takes to have gone before each event."""
        self.until = _times_passed(self.times, self.stops)
        self.since = None if self.starts is None else _times_passed(self.times, self.starts)
        """A row is at risk at the event times from `since` up to but not including `until`."""
        self._exits = 2 * self.until + (events[rows] != 0)
        """Each row's time of leaving and whether it died then, so that one pass over the rows serves both."""

    @classmethod
    def by_stratum(cls, follow_up: FollowUp, events: Floats) -> list["RiskSets"]:
        strata = np.unique(follow_up.strata[events > 0])
        if not follow_up.strata.any():
            return [cls(slice(None), follow_up, events)] * len(strata)
        return [cls(np.flatnonzero(follow_up.strata == stratum), follow_up, events) for stratum in strata]

    def tied_mean(self, amounts: Floats) -> Floats:
        return np.asarray((np.add.reduceat(amounts[self.dying], self.first) / self.ties)[self.time_of])

    def at_risk(self, amounts: Floats) -> Floats:
        """For each event, the total over its risk set."""
        censored, dying = np.bincount(self._exits, amounts, 2 * len(self.times) + 2).reshape(-1, 2).T
        leaving = censored + dying
        if self.since is not None:
            leaving -= np.bincount(self.since, amounts, len(self.times) + 1)
        totals = np.cumsum(leaving[:0:-1])[::-1]
        if len(self.times) == len(self.dying):
            return np.asarray(totals, np.float64)
        return np.asarray(totals.take(self.time_of) - self.gone * dying[1:].take(self.time_of))

    def while_at_risk(self, amounts: Floats) -> Floats:
        """For each row, the total over the events for which it is at risk."""
        running = np.concatenate([[0], np.cumsum(np.add.reduceat(amounts, self.first))])
        by_exit = np.repeat(running, 2)
        by_exit[3::2] -= np.add.reduceat(amounts * self.gone, self.first)
        return np.asarray(by_exit.take(self._exits) - (0 if self.since is None else running.take(self.since)))


def _times_passed(times: Floats, moments: Floats) -> Positions:
    """Searching in order is several times faster, the sorting included."""
    order, passed = np.argsort(moments), np.empty(len(moments), np.intp)
    passed[order] = np.searchsorted(times, moments[order], "right")
    return passed
