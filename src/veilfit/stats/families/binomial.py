"""Logistic regression."""

import math
from collections.abc import Mapping

import numpy as np

from veilfit.stats.arrays import Floats, Mask
from veilfit.stats.families.base import Family, RowFit

# log 3 + 4/3: an event's working response at μ = ¾, which is R's start.
_WORKING_RESPONSE = 2.431945622001443


class Binomial(Family):
    name = "binomial"
    other_names = ("logistic", "logit")
    title = "logistic"
    mean_name = "Probability of"
    ratio_name = "Odds ratio"
    counts_events = True
    is_binary = True
    extra_sums = ("brier", "concordant", "pairs")
    count_revealing_sums = ("brier",)
    extra_sentence = "its squared errors, and how well it ranks events above non-events within a site"
    methods_sentence = "The AUC compares rows within sites."

    def invalid_outcomes(self, outcomes: Floats) -> tuple[Mask, str]:
        neither = (outcomes != 0) & (outcomes != 1) & ~np.isnan(outcomes)
        return neither, "a binomial outcome must be 0 or 1. Recode it, or have the study declare its levels."

    def mean(self, eta: Floats) -> Floats:
        return np.exp(_log_chance(eta))

    def start(self, mean_outcome: float) -> tuple[float, float]:
        return -_WORKING_RESPONSE, 2 * _WORKING_RESPONSE

    def fit_rows(self, outcomes: Floats, eta: Floats, extra: Floats | None = None) -> RowFit:
        sign = 2 * outcomes - 1
        log_hit, log_miss = _log_chance(sign * eta), _log_chance(-sign * eta)
        return RowFit(log_hit, -2 * log_hit, sign * np.exp(log_miss), log_hit + log_miss)

    def site_intercept(self, outcomes: Floats, eta: Floats, weights: Floats, extra: Floats | None) -> float | None:
        if outcomes.min() == outcomes.max():
            return None
        events = float(weights @ outcomes)
        # Newton's method on the score, kept inside a bracket that always holds the root.
        centre = math.log(events / float(weights @ (1 - outcomes)))
        low, high, intercept = centre - float(eta.max()), centre - float(eta.min()), centre - float(eta.mean())
        for _ in range(200):
            chances = self.mean(eta + intercept)
            score = events - float(weights @ chances)
            low, high = (intercept, high) if score > 0 else (low, intercept)
            step = score / max(float((weights * chances) @ (1 - chances)), 1e-300)
            if abs(step) < 1e-9:
                return intercept + step
            intercept = intercept + step if low < intercept + step < high else (low + high) / 2
        return intercept

    def log_shares(self, eta: Floats) -> list[Floats]:
        # The score reveals Σμx, which can rest on one row even where the weights μ(1 − μ) do not.
        return [_log_chance(eta), _log_chance(-eta)]

    def site_extras(self, outcomes: Floats, eta: Floats, weights: Floats, hides_counts: bool) -> dict[str, float]:
        events, others = float(weights @ outcomes), float(weights @ (1 - outcomes))
        concordant, pairs = _concordant_pairs(outcomes, eta, weights), events * others
        if hides_counts:
            # Each event then counts once, by the share of non-events that it outranks.
            concordant, pairs = concordant / others if others else events / 2, events
        return {"brier": float(weights @ (outcomes - self.mean(eta)) ** 2), "concordant": concordant, "pairs": pairs}

    def summarise_extras(self, totals: Mapping[str, float], rows: float) -> dict[str, float]:
        auc = totals["concordant"] / totals["pairs"] if totals["pairs"] else math.nan
        return {"brier": totals["brier"] / rows, "auc": auc}


def _log_chance(eta: Floats) -> Floats:
    return np.minimum(eta, 0) - np.log1p(np.exp(-np.abs(eta)))


def _concordant_pairs(outcomes: Floats, eta: Floats, weights: Floats) -> float:
    """Pairs of an event and a non-event that the model ranks rightly; a tie counts half."""
    order = np.argsort(eta)
    first_of_each_tie = np.flatnonzero(np.diff(eta[order], prepend=-np.inf))
    events = np.add.reduceat((weights * outcomes)[order], first_of_each_tie)
    others = np.add.reduceat((weights * (1 - outcomes))[order], first_of_each_tie)
    return float(events @ (np.cumsum(others) - others / 2))
