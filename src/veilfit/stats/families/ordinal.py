"""Proportional odds, as R's `polr`: the log odds of a level or a lower one are its threshold less the predictor."""

import math

import numpy as np

from veilfit.stats.arrays import Floats
from veilfit.stats.families.base import ExtraDerivatives, Family, OutcomeSummary, RowFit, Start, log_chance

_MOST_LEVELS = 15
_BEYOND = 1e3


class Ordinal(Family):
    name = "ordinal"
    other_names = ("polr", "proportional odds", "ordered")
    title = "ordinal"
    ratio_name = "Odds ratio"
    has_thresholds = True
    methods_sentence = "Ordinal models assumed proportional odds; an odds ratio above 1 favours higher levels."

    def outcome_fault(self, levels: int) -> str | None:
        return (
            None if 2 < levels <= _MOST_LEVELS else f"declare 3 to {_MOST_LEVELS} levels for the outcome, lowest first"
        )

    def most_extras(self, levels: int) -> int:
        return levels - 1

    def mean(self, eta: Floats) -> Floats:
        return np.exp(log_chance(eta))

    def start(self, outcome: OutcomeSummary) -> Start:
        below = np.cumsum(outcome.shares)[:-1]
        total = outcome.explained_variance + outcome.residual_variance
        unexplained = max(outcome.residual_variance / total, 0.3) if total else 1
        slope = 1 / max(float(below @ (1 - below)), 1e-9) / unexplained
        thresholds = np.log(below / (1 - below)) / math.sqrt(unexplained)
        return Start(0, slope, (1 - sum(share**3 for share in outcome.shares)) / 3, tuple(thresholds.tolist()))

    def fit_rows(self, outcomes: Floats, eta: Floats, extra: Floats) -> RowFit:
        """`outcomes` count the levels from zero."""
        levels, rows = outcomes.astype(np.intp), np.arange(len(eta))
        cuts = np.concatenate([[-_BEYOND], extra, [_BEYOND]])
        gaps = np.diff(cuts)
        log_not_below, log_not_above = log_chance(eta - cuts[levels]), log_chance(cuts[levels + 1] - eta)
        # Thresholds that are out of order give NaN, and the round is then taken again with a shorter step.
        with np.errstate(invalid="ignore", divide="ignore", over="ignore"):
            log_likelihoods = log_not_below + log_not_above + np.log(-np.expm1(-gaps))[levels]
            pull = (1 / np.expm1(gaps))[levels]
        below, above = -np.expm1(log_not_below), -np.expm1(log_not_above)
        lower_density, upper_density = below * np.exp(log_not_below), above * np.exp(log_not_above)

        def by_cut(lower: Floats, upper: Floats) -> Floats:
            spread = np.zeros((len(cuts), len(eta)))
            spread[levels, rows], spread[levels + 1, rows] = lower, upper
            return spread[1:-1]

        def information(weights: Floats) -> Floats:
            coupling, lower, upper = (
                np.bincount(levels, weights * part, len(gaps))
                for part in (pull * (1 + pull), lower_density, upper_density)
            )
            beside = np.diag(coupling[1:-1], 1)
            return np.asarray(np.diag((coupling + lower)[1:] + (coupling + upper)[:-1]) - beside - beside.T)

        derivatives = ExtraDerivatives(
            by_cut(-below - pull, above + pull), -by_cut(lower_density, upper_density), information
        )
        log_information = np.log(np.maximum(lower_density + upper_density, 1e-300))
        return RowFit(log_likelihoods, -2 * log_likelihoods, below - above, log_information, derivatives)

    def has_finite_intercept(self, outcomes: Floats, extra: Floats) -> bool:
        return bool(outcomes.max() > 0 and outcomes.min() < len(extra))
