"""Where follow-up may be cut: blurred counts on a fine grid, merged until each interval has a crowd."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from veilfit.stats.arrays import Floats
from veilfit.stats.model.design import Monomial, design_of, evaluate
from veilfit.stats.model.spec import Spec
from veilfit.stats.model.terms import Model
from veilfit.stats.statistics.base import Results, Statistic
from veilfit.stats.statistics.site import SiteRows
from veilfit.stats.sums.slots import Layout, Sums, Totals, count_slot
from veilfit.stats.survival.risk_sets import ZERO, FollowUp, grouping_sizes

AUTOMATIC_PIECES = 15
_FINE_BREAKS = 48
# A larger site scales its counts down to this, which keeps slots narrow.
_MOST_COUNTED, _ROOM_FOR_NOISE = 4000, 20
# An interval's count is the difference of two blurred ones, so a crowd needs a little more than elsewhere.
_CROWD = 11


class IntervalCount(NamedTuple):
    """Of the rows in an interval or any later one, so that merging intervals adds no noise."""

    group: int
    position: int
    tag: str = "interval"


def fine_breaks(spec: Spec, time: str) -> tuple[float, ...]:
    """The study's own, and if any model has none, a grid that is closer at early times."""
    own, is_automatic = spec.time_breaks[time]
    if not is_automatic:
        return ZERO, *own
    if ends := spec.column[time].range:
        grid = ends[1] * (np.arange(1, _FINE_BREAKS) / _FINE_BREAKS) ** 2
    else:
        grid = 2 ** np.arange(-4, 15, 0.25)
    return tuple(sorted({ZERO, *own, *(float(f"{end:.2g}") for end in grid.tolist())}))


def crowded_cuts(counts: Floats, allowed: Sequence[int], least: float = 0, is_blurred: bool = True) -> list[int] | None:
    """Of the allowed cuts, each before that position, those that leave a crowd in every interval.

    None if all the counts together are no crowd.
    """
    beyond, crowd = np.append(np.cumsum(counts[::-1])[::-1], 0), _CROWD if is_blurred else 1
    if beyond[0] < crowd:
        return None
    cuts = [0]
    for cut in allowed:
        # Going no further keeps the noise of a long empty tail from passing for a crowd.
        if beyond[: cut + 1].min() < crowd:
            break
        if beyond[cuts[-1]] - beyond[cut] >= max(crowd, least):
            cuts.append(cut)
    return cuts[1:]


class _Counted(Statistic[Floats | None, bool]):
    stage = "screen"

    def __init__(self, spec: Spec, owners: int, model: Model, groups: int, breaks: tuple[float, ...]) -> None:
        super().__init__(spec, owners)
        self.model, self.groups, self.breaks = model, groups, breaks

    @cached_property
    def layout(self) -> Layout:
        keys = itertools.product(range(self.groups), range(len(self.breaks) + 1))
        return dict.fromkeys(
            itertools.starmap(IntervalCount, keys), count_slot(self.owners * (_MOST_COUNTED + _ROOM_FOR_NOISE))
        )

    @property
    def singles_out(self) -> Sequence[Monomial]:
        return ()

    def start(self, earlier: Results) -> None:
        return None

    def request(self, state: Floats | None) -> bool | None:
        return True if state is None else None

    def counts(self, site: SiteRows, groups: Floats | int, amounts: Floats) -> Sums:
        cells = groups * (len(self.breaks) + 1) + np.searchsorted(self.breaks, site.values[self.model.times[-1].column])
        counts = np.bincount(np.asarray(cells, np.intp), amounts, len(self.layout))
        beyond = np.cumsum(counts.reshape(self.groups, -1)[:, ::-1], axis=1)[:, ::-1].ravel()
        scaled = np.floor(beyond * min(_MOST_COUNTED / max(counts.sum(), 1), 1))
        blurred = scaled + site.blur(self.name, len(counts))
        return {key: Fraction(count) for key, count in zip(self.layout, blurred.tolist(), strict=True)}

    def update(self, state: Floats | None, totals: Totals) -> Floats:
        beyond = np.array([float(totals[key]) for key in self.layout]).reshape(self.groups, -1)
        return -np.diff(beyond, append=0)


@dataclass(frozen=True)
class Leaving:
    breaks: tuple[float, ...]
    counts: Floats
    cuts: list[int]
    """No model may cut elsewhere, or two of them could differ by the rows that leave on one day."""

    def allowed(self, model: Model) -> list[float]:
        """Only a hazard needs events at time zero kept apart."""
        ends = [self.breaks[cut - 1] for cut in self.cuts]
        ends = [end for end in ends if not model.breaks or end in (ZERO, *model.breaks)]
        return [end for end in ends if model.distribution.is_fitted or end > ZERO]

    @property
    def typical_time(self) -> float:
        """A break near the median."""
        running = np.maximum.accumulate(np.cumsum(self.counts))
        return self.breaks[int(np.clip(np.searchsorted(running, running[-1] / 2), 1, len(self.breaks) - 1))]


class Leavers(_Counted):
    id = "leavers/1"
    is_shared = True

    @classmethod
    def needed_by(cls, spec: Spec, owners: int) -> list[Self]:
        by_time = {model.times[-1].column: model for model in spec.models if model.times}
        return [cls(spec, owners, model, 1, fine_breaks(spec, time)) for time, model in by_time.items()]

    @property
    def name(self) -> str:
        return leavers_name(self.model)

    @property
    def sentence(self) -> str:
        kind = "exact" if self.spec.exact else "blurred"
        return f"In the screen, {kind} counts by interval of {self.model.times[-1].column}. No row's own time leaves."

    def contribute(self, request: bool, site: SiteRows) -> Sums:
        return self.counts(site, 0, np.ones(len(site.weights)))

    def result(self, state: Floats | None, others: Results) -> Leaving:
        assert state is not None
        counts, own, is_blurred = state[0], self.spec.time_breaks[self.model.times[-1].column][0], not self.spec.exact
        # The study's own breaks come first, and the grid fills in between them.
        chosen = crowded_cuts(counts, [self.breaks.index(end) + 1 for end in own], 0, is_blurred) or []
        cuts = list(chosen)
        for first, last in itertools.pairwise([0, *chosen, len(counts)]):
            cuts += [
                first + cut for cut in crowded_cuts(counts[first:last], range(1, last - first), 0, is_blurred) or []
            ]
        return Leaving(self.breaks, counts, sorted(cuts))


@dataclass(frozen=True)
class GroupEvents:
    breaks: tuple[float, ...]
    counts: Floats
    """By group and bin."""
    is_blurred: bool

    def crowded_breaks(self, counts: Floats, allowed: list[float], pieces: int | None) -> tuple[float, ...] | None:
        """None if the counts are no crowd. With `pieces`, about that many, each with as many events."""
        least = 0.8 * counts.sum() / pieces if pieces else 0
        cuts = crowded_cuts(counts, [self.breaks.index(end) + 1 for end in allowed], least, self.is_blurred)
        return None if cuts is None else tuple(self.breaks[cut - 1] for cut in cuts)


class EventCounts(_Counted):
    id = "events-by-interval/1"

    @classmethod
    def needed_by(cls, spec: Spec, owners: int) -> list[Self]:
        pooled = [
            model for model in spec.models if model.times and not (spec.site_effects and model.distribution.is_fitted)
        ]
        by_name = {event_counts_name(model): model for model in pooled}
        return [
            cls(spec, owners, model, math.prod(grouping_sizes(spec, model)), _grid(spec, model))
            for model in by_name.values()
        ]

    @property
    def name(self) -> str:
        return event_counts_name(self.model)

    @property
    def sentence(self) -> str:
        by = f", by {' and '.join(self.model.groupings)}" if self.model.groupings else ""
        return f"Intervals of {self.model.times[-1].column} are merged until each has a crowd of events{by}."

    def contribute(self, request: bool, site: SiteRows) -> Sums:
        design = design_of(self.spec, self.model)
        strata = FollowUp.of(self.model, design.grouping_sizes, site.values).strata
        return self.counts(site, strata.astype(np.float64), evaluate([design.outcome], site.values)[0])

    def result(self, state: Floats | None, others: Results) -> GroupEvents:
        assert state is not None
        return GroupEvents(self.breaks, state, not self.spec.exact)


def _grid(spec: Spec, model: Model) -> tuple[float, ...]:
    """A model that has breaks needs counts only on those."""
    return (ZERO, *model.breaks) if model.breaks else fine_breaks(spec, model.times[-1].column)


def leavers_name(model: Model) -> str:
    return f"leavers by {model.times[-1].column}"


def event_counts_name(model: Model) -> str:
    return f"events of {model.response_label} by {model.groupings} at {model.breaks}"
