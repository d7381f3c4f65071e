"""What each family computes row by row, in forms that stay finite for any linear predictor."""

from dataclasses import dataclass

import numpy as np

from veilfit.stats.design import Floats
from veilfit.stats.spec import Family

# Beyond any count that float64 holds. It keeps an overshooting step inside the slots.
_HIGHEST_LOG_MEAN = 45.0


@dataclass(frozen=True)
class Fitted:
    residuals: Floats
    log_weights: Floats
    deviance: float


def mean(family: Family, eta: Floats) -> Floats:
    if family == "binomial":
        return np.exp(-np.logaddexp(0, -eta))
    return np.exp(eta) if family == "poisson" else eta


def fitted(family: Family, y: Floats, eta: Floats) -> Fitted:
    if family == "binomial":
        sign = 2 * y - 1
        log_hit, log_miss = -np.logaddexp(0, -sign * eta), -np.logaddexp(0, sign * eta)
        return Fitted(sign * np.exp(log_miss), log_hit + log_miss, -2 * float(log_hit.sum()))
    if family == "poisson":
        eta = np.minimum(eta, _HIGHEST_LOG_MEAN)
        residuals = y - np.exp(eta)
        return Fitted(residuals, eta, 2 * float((y * (np.log(np.maximum(y, 1)) - eta) - residuals).sum()))
    return Fitted(y - eta, np.zeros_like(y), float(((y - eta) ** 2).sum()))


def saturated_poisson_log_likelihood(y: Floats) -> float:
    from scipy import special

    return float((special.xlogy(y, y) - y - special.gammaln(y + 1)).sum())


def site_intercept(family: Family, y: Floats, eta: Floats) -> float | None:
    """The intercept that fits this site best, or None where that is infinite: no events, or only events."""
    events = float(y.sum())
    if family == "gaussian":
        return float((y - eta).mean())
    if events == 0 or (family == "binomial" and events == len(y)):
        return None
    if family == "poisson":
        return float(np.log(events) - eta.max() - np.log(np.exp(eta - eta.max()).sum()))

    # Newton's method on the score, kept inside a bracket that always holds the root.
    centre = float(np.log(events / (len(y) - events)))
    low, high, intercept = centre - float(eta.max()), centre - float(eta.min()), centre - float(eta.mean())
    for _ in range(200):
        chances = mean(family, eta + intercept)
        score = events - float(chances.sum())
        low, high = (intercept, high) if score > 0 else (low, intercept)
        step = score / max(float(chances @ (1 - chances)), 1e-300)
        if abs(step) < 1e-9:
            return intercept + step
        intercept = intercept + step if low < intercept + step < high else (low + high) / 2
    return intercept


def concordant_pairs(y: Floats, eta: Floats) -> float:
    """Pairs of an event and a non-event that the model ranks rightly; a tie counts half."""
    others, events = np.sort(eta[y == 0]), np.sort(eta[y == 1])
    return float((np.searchsorted(others, events, "left") + np.searchsorted(others, events, "right")).sum() / 2)
