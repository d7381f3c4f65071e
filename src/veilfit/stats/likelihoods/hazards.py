"""What the two likelihoods of a Cox model share, and the partial one, in which each site has its own baseline."""

from abc import abstractmethod
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from veilfit.cores import over_arrays
from veilfit.stats.arrays import Floats
from veilfit.stats.likelihoods.base import Derivatives, SiteLikelihood
from veilfit.stats.statistics.site import Exposure, WeightedRows
from veilfit.stats.sums.products import Products, Turned
from veilfit.stats.survival.concordance import concordant_pairs
from veilfit.stats.survival.risk_sets import FollowUp, RiskSets

_LOWEST_LOG_RISK = -600


@dataclass(frozen=True)
class TimeTrends:
    """For each of the coefficients' axes times a function of time."""

    score: Floats
    cross_information: Floats
    """With every axis of the fit."""
    information: Floats


class HazardLikelihood(SiteLikelihood):
    @cached_property
    def follow_up(self) -> FollowUp:
        return FollowUp.of(self.model, self.design.grouping_sizes, self.site.values)

    @cached_property
    def risk_sets(self) -> list[RiskSets]:
        key = self.model.times, self.model.outcome, self.model.strata
        return self.site.remembered(key, lambda: RiskSets.by_stratum(self.follow_up, self.outcomes))

    @abstractmethod
    def time_trends(self) -> TimeTrends: ...

    def trend(self, times: Floats) -> Floats:
        """Bounded, so that no late event stands out."""
        return times / (times + self.setting.typical_time) - 0.5

    def concordance(self) -> tuple[float, float]:
        pairs = [concordant_pairs(sets, self.eta[sets.rows], self.weights[sets.rows]) for sets in self.risk_sets]
        return sum(concordant for concordant, _ in pairs), sum(compared for _, compared in pairs)

    def own_slope_scores(self, columns: Floats) -> tuple[Floats, Floats]:
        score, information = np.zeros(len(columns)), np.zeros(len(columns))
        for sets in self.risk_sets:
            stratum = Stratum(sets, self.eta[sets.rows], self.weights[sets.rows], Turned(columns[:, sets.rows]))
            score, information = score + stratum.score(), information + stratum.information().diagonal()
        return score, information


class Stratum:
    def __init__(self, sets: RiskSets, eta: Floats, weights: Floats, columns: Turned) -> None:
        self.sets, self.weights = sets, weights
        self.eta = np.maximum(eta - eta.max(), _LOWEST_LOG_RISK)
        self.risks = np.exp(self.eta)
        weighted = weights * self.risks
        # Centred, so that the information is not the small difference of two large sums.
        self.columns = columns.centred(weighted)
        self.event_weights = sets.tied_mean(weights)
        self.totals = np.maximum(sets.at_risk(weighted), self.risks[sets.dying] * weights[sets.dying] * 1e-9)
        self.hazards = self.event_weights / self.totals

    @cached_property
    def means(self) -> Floats:
        """Of each column, over each event's risk set."""
        weighted, columns = self.weights * self.risks, self.columns.whole()
        means = np.empty((len(columns), len(self.totals)))

        def fill(position: int) -> None:
            amounts = np.multiply(columns[position], weighted, out=columns[position])
            np.divide(self.sets.at_risk(amounts), self.totals, out=means[position])

        over_arrays(fill, range(len(columns)), len(weighted))
        return means

    @cached_property
    def products(self) -> Products:
        """Of the rows, under their expected events."""
        return self.columns.products(self.weights * self.expected)

    @cached_property
    def expected(self) -> Floats:
        """Each row's expected events."""
        return np.asarray(self.risks * self.sets.while_at_risk(self.hazards))

    def log_likelihood(self) -> float:
        dying = self.sets.dying
        return float(self.weights[dying] @ self.eta[dying] - self.event_weights @ np.log(self.totals))

    def score(self, trend: Floats | float = 1) -> Floats:
        events = np.zeros(len(self.weights))
        events[self.sets.dying] = self.weights[self.sets.dying] * trend
        return self.columns.totals(events) - self.means @ (self.event_weights * trend)

    def information(self, trend: Floats | None = None) -> Floats:
        if trend is None:
            return self.products.gram - Turned(self.means).products(self.event_weights).gram
        expected = self.weights * self.risks * self.sets.while_at_risk(self.hazards * trend)
        return self.columns.products(expected).gram - Turned(self.means).products(self.event_weights * trend).gram

    @cached_property
    def beside_the_risk_sets(self) -> Floats:
        """Each row's columns, less their mean over the risk sets that it is in."""
        beside, share = self.columns.whole(), self.risks / np.maximum(self.expected, 1e-300)
        for column, mean in zip(beside, self.means, strict=True):
            column -= self.sets.while_at_risk(self.hazards * mean) * share
        return beside

    def row_scores(self) -> Floats:
        sets, scores = self.sets, -self.beside_the_risk_sets * self.expected
        tied_means = (np.add.reduceat(self.means, sets.first, axis=1) / sets.ties)[:, sets.time_of]
        scores[:, sets.dying] += self.columns.whole()[:, sets.dying] - tied_means
        return scores


class PartialLikelihood(HazardLikelihood):
    @property
    def adds_nothing(self) -> bool:
        return not self.outcomes.any()

    @cached_property
    def strata(self) -> list[Stratum]:
        return self._along(self.step.trial.axes)

    def derivatives(self) -> Derivatives:
        log_likelihood = sum(stratum.log_likelihood() for stratum in self.strata)
        score = np.sum([stratum.score() for stratum in self.strata], axis=0)
        first, *others = (stratum.products for stratum in self.strata)
        exposure = Exposure(self.model.name, self.setting.pooled_rows, sum(others, first), [], self._weighted_rows)
        return Derivatives(log_likelihood, -2 * log_likelihood, score, self._information(0), exposure)

    def time_trends(self) -> TimeTrends:
        scores = [stratum.score(self._trend_of(stratum)) for stratum in self.strata]
        return TimeTrends(np.sum(scores, axis=0), self._information(1), self._information(2))

    def row_scores(self, directions: Floats) -> tuple[Floats, Floats]:
        scores, beside = np.zeros((2, directions.shape[1], len(self.eta)))
        expected, rare = np.full(len(self.eta), 1e-300), self.site.rare_pairs
        for stratum in self._along(directions):
            rows = stratum.sets.rows
            scores[:, rows], expected[rows] = stratum.row_scores(), stratum.expected + 1e-300
            if rare.any():
                beside[:, rows] = stratum.beside_the_risk_sets
        return scores, beside[:, rare] * np.sqrt(self.site.coarse_information(np.log(expected))[rare])

    def _along(self, axes: Floats) -> list[Stratum]:
        return [
            Stratum(sets, self.eta[sets.rows], self.weights[sets.rows], Turned(self.columns[:, sets.rows], axes))
            for sets in self.risk_sets
        ]

    def _weighted_rows(self) -> WeightedRows:
        columns, weights = np.zeros_like(self.columns), np.zeros(len(self.eta))
        for stratum in self.strata:
            rows = stratum.sets.rows
            columns[:, rows], weights[rows] = stratum.columns.whole(), stratum.weights * stratum.expected
        return WeightedRows(columns, weights, weights, [])

    def _trend_of(self, stratum: Stratum) -> Floats:
        return self.trend(stratum.sets.times)[stratum.sets.time_of]

    def _information(self, power: int) -> Floats:
        """Under that power of the trend. A rare row's expected events would show its time, so they are rounded."""
        information, rare = np.zeros((self.size, self.size)), self.site.rare_pairs
        for stratum in self.strata:
            rows, trend = stratum.sets.rows, self._trend_of(stratum) ** power if power else None
            information += stratum.information(trend)
            if (own := rare[rows]).any():
                expected = np.full(len(rare), 1e-300)
                expected[rows] += stratum.expected
                change = (self.site.coarse_information(np.log(expected)) - expected)[rows] * stratum.weights
                change *= self.trend(stratum.sets.stops) ** power
                beside = stratum.beside_the_risk_sets[:, own]
                information += (beside * change[own]) @ beside.T
        return information
