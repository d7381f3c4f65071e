"""Logistic regression."""

import math
from collections.abc import Mapping

import numpy as np

from veilfit.stats.arrays import Floats, Mask
from veilfit.stats.families.base import Family, OutcomeSummary, RowFit, Start, log_chance

_MOST_EXPLAINED = 0.6
_SAMPLE_ROWS = 200_000


class Binomial(Family):
    name = "binomial"
    other_names = ("logistic", "logit")
    title = "logistic"
    mean_name = "Probability of"
    ratio_name = "Odds ratio"
    counts_events = True
    is_binary = True
    takes_random_intercept = True
    latent_variance = math.pi**2 / 3
    extra_sums = ("brier", "concordant", "pairs")
    count_revealing_sums = ("brier",)
    extra_sentence = "its squared errors, and how well it ranks events above non-events within a site"
    methods_sentence = "The AUC compares rows within sites."

    def invalid_outcomes(self, outcomes: Floats) -> tuple[Mask, str]:
        neither = (outcomes != 0) & (outcomes != 1) & ~np.isnan(outcomes)
        return neither, "a binomial outcome must be 0 or 1. Recode it, or have the study declare its levels."

    def mean(self, eta: Floats) -> Floats:
        with np.errstate(over="ignore"):
            return np.asarray(1 / (1 + np.exp(-eta)))

    def start(self, outcome: OutcomeSummary) -> Start:
        """Fisher's discriminant, which is the answer itself for normal predictors."""
        share = min(max(outcome.mean, 1e-9), 1 - 1e-9)
        variance = share * (1 - share)
        slope = 1 / max(outcome.residual_variance, (1 - _MOST_EXPLAINED) * variance)
        # For a rare outcome it overshoots, unless the predictors really are normal.
        slope /= math.sqrt(1 + (1 - 4 * variance) ** 2 * slope**2 * outcome.explained_variance)
        spread = slope**2 * outcome.explained_variance
        centre = math.log(share / (1 - share)) - (1 - 2 * share) / 2 * spread / (1 + variance * spread)
        return Start(centre - slope * share, slope, 1 / (1 / variance + spread / 2))

    def fit_rows(self, outcomes: Floats, eta: Floats, extra: Floats) -> RowFit:
        sign = 2 * outcomes - 1
        margin = sign * eta
        log_hit = log_chance(margin)
        log_miss = np.subtract(log_hit, margin, out=margin)
        return RowFit(log_hit, -2 * log_hit, sign * np.exp(log_miss), log_hit + log_miss)

    def has_finite_intercept(self, outcomes: Floats, extra: Floats) -> bool:
        return bool(outcomes.min() < outcomes.max())

    def log_shares(self, eta: Floats) -> list[Floats]:
        # The score reveals Σμx, which can rest on one row even where the weights μ(1 − μ) do not.
        return [log_chance(eta), log_chance(-eta)]

    def site_extras(self, outcomes: Floats, eta: Floats, weights: Floats, hides_counts: bool) -> dict[str, float]:
        events, others = float(weights @ outcomes), float(weights @ (1 - outcomes))
        pairs = events * others
        concordant = pairs * _concordance(
            *(column[:: len(eta) // _SAMPLE_ROWS + 1] for column in (outcomes, eta, weights))
        )
        if hides_counts:
            # Each event then counts once, by the share of non-events that it outranks.
            concordant, pairs = concordant / others if others else events / 2, events
        return {"brier": float(weights @ (outcomes - self.mean(eta)) ** 2), "concordant": concordant, "pairs": pairs}

    def summarise_sums(self, totals: Mapping[str, float], rows: int, df_residual: int) -> dict[str, float]:
        auc = totals["concordant"] / totals["pairs"] if totals["pairs"] else math.nan
        return {"brier": totals["brier"] / rows, "auc": auc}


def _concordance(outcomes: Floats, eta: Floats, weights: Floats) -> float:
    """The share of the pairs of an event and a non-event that the model ranks rightly; a tie counts half."""
    order = np.argsort(eta)
    first_of_each_tie = np.flatnonzero(np.diff(eta[order], prepend=-np.inf))
    events = np.add.reduceat((weights * outcomes)[order], first_of_each_tie)
    others = np.add.reduceat((weights * (1 - outcomes))[order], first_of_each_tie)
    return float(events @ (np.cumsum(others) - others / 2) / max(events.sum() * others.sum(), 1e-300))
