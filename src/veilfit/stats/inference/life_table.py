"""Survival at the breaks by the actuarial method, and a log-rank test."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from veilfit.stats.arrays import Floats
from veilfit.stats.inference.estimate import JointTest, chi2_tail
from veilfit.stats.model.terms import Model


@dataclass(frozen=True)
class GroupCurve:
    label: str
    n: int
    """At risk at time zero."""
    events: int
    times: list[float]
    survival: list[float]
    conf_low: list[float]
    conf_high: list[float]
    at_risk: list[int]
    """Just after each time."""
    median: float
    """Interpolated between breaks. NaN if survival is above a half at the last."""
    median_low: float
    median_high: float


@dataclass(frozen=True)
class Curves:
    model: Model
    groups: tuple[GroupCurve, ...]
    withheld: tuple[str, ...]
    """The groups whose events are no crowd."""
    log_rank: JointTest | None


def life_table(label: str, breaks: Sequence[float], events: Floats, at_risk: Floats, inflation: float) -> GroupCurve:
    """Those who enter or are censored within an interval count for half of it. The band is on the log-log scale."""
    closed = events[:-1]
    exposed = np.maximum((at_risk[:-1] + at_risk[1:] + closed) / 2, closed + 1e-9)
    log_survival = np.cumsum(np.log1p(-closed / exposed))
    variances = np.cumsum(closed / exposed / (exposed - closed)) * inflation
    stretch = np.exp(np.minimum(NormalDist().inv_cdf(0.975) * np.sqrt(variances) / np.maximum(-log_survival, 1e-9), 50))
    curves = [np.exp(log_survival * factor).tolist() for factor in (1, stretch, 1 / stretch)]
    counts = [round(count) for count in at_risk.tolist()]
    survival, low, high = curves
    median, earliest, latest = (_halfway(breaks, curve) for curve in curves)
    return GroupCurve(
        label, counts[0], round(events.sum()), list(breaks), survival, low, high, counts[1:], median, earliest, latest
    )


def log_rank(observed_and_expected: Sequence[tuple[float, float]], inflation: float) -> JointTest | None:
    """In Peto's form, Σ(O − E)²/E, which is slightly conservative."""
    if len(observed_and_expected) < 2:
        return None
    observed, expected = np.array(observed_and_expected).T
    expected = expected * observed.sum() / expected.sum()
    statistic, df = float(((observed - expected) ** 2 / expected).sum()) / inflation, len(observed) - 1
    return JointTest(term="log-rank", df=df, statistic=statistic, p_value=chi2_tail(statistic, df))


def _halfway(breaks: Sequence[float], survival: Sequence[float]) -> float:
    if not survival or survival[-1] > 0.5:
        return math.nan
    return float(np.interp(-0.5, [-1, *(-share for share in survival)], [0, *breaks]))
