"""A pooled AUC and a calibration curve, from blurred counts by predicted risk."""

import math
from dataclasses import dataclass
from fractions import Fraction
from statistics import NormalDist

import numpy as np

from veilfit.stats.arrays import Floats
from veilfit.stats.families import Family
from veilfit.stats.inference.estimate import RiskGroup
from veilfit.stats.statistics.histograms import LEAST_ROWS_BESIDE, histogram_slot, in_units, unit_for
from veilfit.stats.statistics.site import SiteRows
from veilfit.stats.sums.slots import Layout, SumKey, Sums, Totals

BINS = 16
_TALLIES = ("events", "others", "places")
_MOST_GROUPS = 10
_ROWS_TO_A_GROUP = 40


@dataclass(frozen=True)
class RiskTally(SumKey):
    """`places` adds up where in its bin each row's risk lies, from -½ to ½."""

    tag = "risk"
    tally: str
    position: int


def risk_layout(owners: int) -> Layout:
    return {RiskTally(tally, position): histogram_slot(owners) for tally in _TALLIES for position in range(BINS)}


@dataclass(frozen=True)
class RiskBins:
    """They would be equally full if the linear predictor were normal."""

    mean: float
    spread: float
    pooled_rows: int
    use: int
    """How many rounds have counted before this one."""

    def edges(self, family: Family) -> Floats:
        deviates = np.array([NormalDist().inv_cdf(position / BINS) for position in range(1, BINS)])
        return np.concatenate([[0], family.mean(self.mean + self.spread * deviates), [1]])

    def contribute(self, family: Family, model: str, outcomes: Floats, eta: Floats, site: SiteRows) -> Sums:
        edges, risks = self.edges(family), family.mean(eta)
        bins = np.searchsorted(edges[1:-1], risks, "right")
        places = (risks - edges[bins]) / np.maximum(np.diff(edges), 1e-300)[bins] - 0.5
        sums: dict[SumKey, Fraction] = {}
        for tally, amounts in zip(_TALLIES, (outcomes, 1 - outcomes, places), strict=True):
            blurred = np.bincount(bins, amounts, BINS) + site.blur(f"{tally} by risk, {model}, {self.use}", BINS)
            for position, count in enumerate(in_units(blurred.astype(np.float64), unit_for(self.pooled_rows))):
                sums[RiskTally(tally, position)] = Fraction(count)
        return sums

    def summarise(self, family: Family, totals: Totals) -> tuple[float, tuple[RiskGroup, ...]]:
        """The AUC, and the observed against the predicted risk in up to ten groups."""
        events, others, places = (
            np.array([float(totals[RiskTally(tally, position)]) for position in range(BINS)])
            * unit_for(self.pooled_rows)
            for tally in _TALLIES
        )
        if min(events.sum(), others.sum()) < LEAST_ROWS_BESIDE:
            return math.nan, ()
        auc = float(events @ (np.cumsum(others) - others / 2) / events.sum() / others.sum())
        rows, edges = events + others, self.edges(family)
        expected = rows * (edges[:-1] + edges[1:]) / 2 + np.clip(places, -abs(rows) / 2, abs(rows) / 2) * np.diff(edges)

        least, starts = max(_ROWS_TO_A_GROUP, rows.sum() / _MOST_GROUPS * 0.9), [0]
        for position in range(1, BINS):
            if min(rows[starts[-1] : position].sum(), rows[position:].sum()) >= least:
                starts.append(position)
        merged = zip(*(np.add.reduceat(counts, starts).tolist() for counts in (rows, expected, events)), strict=True)
        groups = tuple(RiskGroup(round(n), _share(predicted / n), _share(seen / n)) for n, predicted, seen in merged)
        return _share(auc), groups if len(groups) > 1 else ()


def _share(value: float) -> float:
    return min(max(value, 0.0), 1.0)
