"""A pooled AUC and a calibration curve, from blurred counts by predicted risk."""

import dataclasses
import math
from statistics import NormalDist
from typing import Self

import numpy as np

from veilfit.cores import BLOCK_ROWS, by_blocks
from veilfit.stats.arrays import Floats
from veilfit.stats.inference.estimate import Estimate, RiskGroup
from veilfit.stats.likelihoods.base import SiteLikelihood, Step
from veilfit.stats.model.design import Design
from veilfit.stats.model.spec import Spec
from veilfit.stats.riders.base import Finish, Rider, rectangle, rectangle_floats, rectangle_sums
from veilfit.stats.statistics.histograms import LEAST_ROWS_BESIDE, histogram_slot, unit_for
from veilfit.stats.sums.slots import Layout, SumKey

BINS = 16
_NAME = "risk"
_MOST_GROUPS = 10
_ROWS_TO_A_GROUP = 40


class Calibration(Rider):
    """For each bin: the events and the others up to it, and the sum of where in it each risk lies, from -½ to ½."""

    @classmethod
    def needed_by(cls, spec: Spec, owners: int, design: Design) -> Self | None:
        model = design.model
        # With an intercept for each site, risks would gather by site and show the sites' own counts.
        is_excluded = model.serves or model.times or model.random or model.weights or spec.site_effects
        return cls(spec, owners, design) if model.distribution.is_binary and model.terms and not is_excluded else None

    @property
    def sentence(self) -> str:
        return f"{'exact' if self.spec.exact else 'blurred'} counts of events by predicted risk"

    def layout(self, coefficients: int, parameters: int) -> Layout:
        return dict.fromkeys(rectangle(_NAME, 3, BINS), histogram_slot(self.owners, is_signed=True))

    def contribute(self, likelihood: SiteLikelihood) -> dict[SumKey, float]:
        step, outcomes = likelihood.step, likelihood.outcomes
        edges = self._edges(step)

        def counted(block: slice) -> Floats:
            risks, events = likelihood.family.mean(likelihood.eta[block]), outcomes[block]
            # For so few edges, comparing with all is faster than a search.
            bins = (risks >= edges[1:-1, None]).sum(axis=0, dtype=np.uint8).astype(np.intp)
            places = (risks - edges[bins]) / np.maximum(np.diff(edges), 1e-300)[bins] - 0.5
            return np.array([np.bincount(bins, amounts, BINS) for amounts in (events, 1 - events, places)])

        noise = np.reshape(
            likelihood.site.blur(f"risks of {self.design.model.name}, {step.riders_use}", 3 * BINS), (3, -1)
        )
        counts = np.sum(by_blocks(counted, len(outcomes), 2 * BLOCK_ROWS), axis=0)
        # Running counts, so that the noise does not add up along the ROC curve.
        counts[:2] = np.cumsum(counts[:2], axis=1)
        return rectangle_sums(_NAME, np.rint((counts + noise) / unit_for(step.setting.pooled_rows)))

    def apply(self, estimate: Estimate, finish: Finish) -> Estimate:
        events, others, places = rectangle_floats(finish.totals, _NAME, 3, BINS) * unit_for(estimate.rows)
        events, others = np.diff([events, others], prepend=0)
        if min(events.sum(), others.sum()) < LEAST_ROWS_BESIDE:
            return dataclasses.replace(estimate, statistics=estimate.statistics | {"pooled_auc": math.nan})
        auc = float(events @ (np.cumsum(others) - others / 2) / events.sum() / others.sum())
        rows, edges = events + others, self._edges(finish.step)
        expected = rows * (edges[:-1] + edges[1:]) / 2 + np.clip(places, -abs(rows) / 2, abs(rows) / 2) * np.diff(edges)

        least, starts = max(_ROWS_TO_A_GROUP, rows.sum() / _MOST_GROUPS * 0.9), [0]
        for position in range(1, BINS):
            if min(rows[starts[-1] : position].sum(), rows[position:].sum()) >= least:
                starts.append(position)
        merged = zip(*(np.add.reduceat(counts, starts).tolist() for counts in (rows, expected, events)), strict=True)
        groups = tuple(RiskGroup(round(n), _share(predicted / n), _share(seen / n)) for n, predicted, seen in merged)
        statistics = estimate.statistics | {"pooled_auc": _share(auc)}
        return dataclasses.replace(estimate, statistics=statistics, calibration=groups if groups[1:] else ())

    def _edges(self, step: Step) -> Floats:
        """The bins would be equally full if the linear predictor were normal."""
        mean, spread = step.predictor_spread
        deviates = np.array([NormalDist().inv_cdf(position / BINS) for position in range(1, BINS)])
        return np.concatenate([[0], self.design.model.distribution.mean(mean + spread * deviates), [1]])


def _share(value: float) -> float:
    return min(max(value, 0.0), 1.0)
