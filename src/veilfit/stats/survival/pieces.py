"""The intervals on which a pooled baseline hazard is constant."""

import itertools
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from veilfit.stats.arrays import Floats
from veilfit.stats.survival.risk_sets import ZERO, FollowUp, Positions

_SMOOTH_TERMS = 3


@dataclass(frozen=True)
class Pieces:
    """Those of all strata, in one list. A piece runs from just after one break up to the next."""

    breaks: tuple[tuple[float, ...], ...]
    """For each stratum."""
    stratum_of: tuple[int, ...]
    """For each crossing of the strata's levels. Thin ones share a stratum."""
    events: tuple[float, ...] = ()
    """In each piece, once the sums are in."""

    @cached_property
    def firsts(self) -> list[int]:
        """Of each stratum, and then the count of all."""
        return list(itertools.accumulate((len(breaks) + 1 for breaks in self.breaks), initial=0))

    def __len__(self) -> int:
        return self.firsts[-1]

    @cached_property
    def lows(self) -> Floats:
        return np.array([low for breaks in self.breaks for low in (0, *breaks)], dtype=float)

    @cached_property
    def widths(self) -> Floats:
        """The last of a stratum has no end, and counts as zero."""
        return np.array([width for breaks in self.breaks for width in (*np.diff([0, *breaks]), 0)], dtype=float)

    @cached_property
    def smoothing(self) -> Floats:
        """Replaces sums by piece with a quadratic over time, so that none rests on those who leave one piece."""
        smoothing, events = np.zeros((len(self), len(self))), np.maximum(self.events, 1e-9)
        for first, last in itertools.pairwise(self.firsts):
            own = events[first:last]
            basis = np.vander((np.cumsum(own) - own / 2) / own.sum() - 0.5, min(_SMOOTH_TERMS, (len(own) + 1) // 2))
            smoothing[first:last, first:last] = basis @ np.linalg.solve(basis.T @ (basis * own[:, None]), basis.T * own)
        return smoothing


class Placed:
    """Where in the pieces a site's rows start and stop."""

    def __init__(self, pieces: Pieces, follow_up: FollowUp) -> None:
        self.pieces, strata = pieces, np.array(pieces.stratum_of)[follow_up.strata]
        self.last, stop_depths = self._located(strata, np.maximum(follow_up.stops, ZERO))
        self._ends = [(1, self.last, stop_depths)]
        if follow_up.starts is not None:
            self._ends.append((-1, *self._located(strata, follow_up.starts)))

    def exposure(self, amounts: Floats) -> Floats:
        """For each piece, the rows' amounts times their time in it."""
        size, totals = len(self.pieces), np.zeros(len(self.pieces))
        for sign, piece, depths in self._ends:
            ending = np.bincount(piece, amounts, size)
            for first, last in itertools.pairwise(self.pieces.firsts):
                ending[first:last] = np.cumsum(ending[first:last][::-1])[::-1] - ending[first:last]
            totals += sign * (np.bincount(piece, amounts * depths, size) + ending * self.pieces.widths)
        return totals

    def integral(self, rates: Floats) -> Floats:
        """For each row, the pieces' rates over its time at risk."""
        before = rates * self.pieces.widths
        for first, last in itertools.pairwise(self.pieces.firsts):
            before[first:last] = np.cumsum(before[first:last]) - before[first:last]
        return np.asarray(sum(sign * (before[piece] + rates[piece] * depths) for sign, piece, depths in self._ends))

    def _located(self, strata: Positions, times: Floats) -> tuple[Positions, Floats]:
        piece = np.zeros(len(times), np.intp)
        for stratum, breaks in enumerate(self.pieces.breaks):
            rows = strata == stratum
            piece[rows] = self.pieces.firsts[stratum] + np.searchsorted(breaks, times[rows])
        return piece, times - self.pieces.lows[piece]
