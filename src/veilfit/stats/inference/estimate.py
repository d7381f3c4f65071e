"""A fitted model, and the inference that follows from its coefficients and their covariance."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import NormalDist
from typing import Literal, NamedTuple, TypedDict

import numpy as np

from veilfit.errors import VeilfitError
from veilfit.stats.arrays import Floats
from veilfit.stats.families import Family
from veilfit.stats.model.design import Design

_Z = NormalDist().inv_cdf(0.975)

Status = Literal["converged", "separated", "not converged", "withheld"]


class Coefficient(TypedDict):
    term: str
    estimate: float
    std_error: float
    statistic: float
    p_value: float
    conf_low: float
    conf_high: float


class JointTest(TypedDict):
    term: str
    df: int
    statistic: float
    p_value: float


class RiskGroup(NamedTuple):
    rows: int
    predicted: float
    observed: float


class Threshold(NamedTuple):
    below: str
    above: str
    estimate: float
    std_error: float


class SiteVariation(NamedTuple):
    term: str
    sites: int
    """Those within which the term varies."""
    statistic: float
    p_value: float
    i_squared: float
    tau_squared: float


class RandomEffect(NamedTuple):
    name: str
    clusters: int
    sd: float
    sd_low: float
    sd_high: float
    """By Wald's method on the log scale. NaN on the boundary."""
    icc: float
    is_on_boundary: bool

    @classmethod
    def of(cls, name: str, clusters: int, sd: float, error: float, row_variance: float | None) -> "RandomEffect":
        if sd <= error / 50:
            return cls(name, clusters, 0, 0, math.nan, 0 if row_variance else math.nan, is_on_boundary=True)
        # Near zero the log scale would give an absurd upper end.
        margin = _Z * error / sd
        high = sd * math.exp(margin) if margin < 1 else sd * math.e + _Z * error - sd
        icc = sd**2 / (sd**2 + row_variance) if row_variance else math.nan
        return cls(name, clusters, sd, sd * math.exp(-margin), high, icc, is_on_boundary=False)

    @property
    def median_ratio(self) -> float:
        """Between the higher and the lower of two clusters drawn at random."""
        return math.exp(min(math.sqrt(2) * NormalDist().inv_cdf(0.75) * self.sd, 700))


@dataclass(frozen=True)
class Baseline:
    """A pooled hazard where every column is zero, constant between each stratum's breaks."""

    breaks: tuple[tuple[float, ...], ...]
    stratum_of: tuple[int, ...]
    """For each crossing of the strata's levels, the last varying fastest."""
    log_hazards: Floats
    joint_root: Floats
    """Of the model-based covariance of the coefficients and then the log hazards."""


@dataclass(frozen=True)
class Estimate:
    design: Design
    rows: int
    df_residual: int
    values: Floats
    """NaN for an aliased term, and for every term of a model that has no fit."""
    root: Floats
    """R with R·Rᵀ the covariance. Variances from it lose half as many digits as from the matrix."""
    statistics: dict[str, float] = field(default_factory=dict)
    aliased: tuple[str, ...] = ()
    is_robust: bool = False
    status: Status = "converged"
    unsettled: tuple[str, ...] = ()
    """The terms that were still moving when a model without a fit stopped."""
    withheld: tuple[str, ...] = ()
    """Terms that too few rows or events stood behind."""
    references: tuple[str, ...] = ()
    """Terms whose level stands in for a reference level that has no rows."""
    calibration: tuple[RiskGroup, ...] = ()
    thresholds: tuple[Threshold, ...] = ()
    baseline: Baseline | None = None
    proportionality: tuple[JointTest, ...] = ()
    heterogeneity: tuple[SiteVariation, ...] = ()
    random_effect: RandomEffect | None = None
    clusters: int | None = None
    """Behind clustered errors."""
    df: Floats | None = None
    """For each coefficient's t, where that is not on the residual degrees of freedom."""

    @property
    def uses_t(self) -> bool:
        return self.family.uses_t or self.df is not None

    @property
    def ratio_name(self) -> str | None:
        return (self.design.has_two_levels and self.family.binary_ratio_name) or self.family.ratio_name

    def degrees_of_freedom(self, columns: Sequence[int] = ()) -> float:
        """For a t or F on these coefficients, or on any."""
        if self.df is None:
            return self.df_residual
        return float(np.min(self.df[list(columns) or ~np.isnan(self.values)], initial=math.inf))

    @property
    def family(self) -> Family:
        return self.design.model.distribution

    @property
    def slopes(self) -> list[int]:
        return [j for j, term in enumerate(self.design.terms) if term != "Intercept"]

    @property
    def covariance(self) -> Floats:
        present = np.where(np.isnan(self.values), np.nan, 1.0)
        return np.asarray(self.root @ self.root.T * np.outer(present, present))

    def critical_value(self, alpha: float, columns: Sequence[int] = ()) -> float:
        if not 0 < alpha < 1:
            raise VeilfitError(f"alpha is {alpha}, and must lie between 0 and 1: 0.05 gives 95% intervals.")
        from scipy import special

        lower = (
            special.stdtrit(self.degrees_of_freedom(columns), alpha / 2) if self.uses_t else special.ndtri(alpha / 2)
        )
        return -float(lower)

    def coefficients(self, alpha: float = 0.05) -> list[Coefficient]:
        from scipy import special

        errors = np.sqrt(self.covariance.diagonal())
        with np.errstate(divide="ignore", invalid="ignore"):
            ratios = self.values / errors
        df = self.df_residual if self.df is None else self.df
        tails = special.stdtr(df, -abs(ratios)) if self.uses_t else special.ndtr(-abs(ratios))
        margins = np.array([self.critical_value(alpha, [j]) for j in range(len(errors))]) * errors
        return [
            Coefficient(
                term=label,
                estimate=float(self.values[j]),
                std_error=float(errors[j]),
                statistic=float(ratios[j]),
                p_value=float(2 * tails[j]),
                conf_low=float(self.values[j] - margins[j]),
                conf_high=float(self.values[j] + margins[j]),
            )
            for j, label in enumerate(self.design.labels)
        ]

    def joint_tests(self) -> list[JointTest]:
        """A Wald test of each term that involves a category: F for a linear model, otherwise χ²."""
        design = self.design
        coded = dict.fromkeys(term for term, label in zip(design.terms, design.labels, strict=True) if term != label)
        tests = [self.wald(term, [j for j, each in enumerate(design.terms) if each == term]) for term in coded]
        return [test for test in tests if test["df"]]

    def wald(self, name: str, columns: list[int]) -> JointTest:
        columns = [j for j in columns if not math.isnan(self.values[j])]
        rows, df, square = self.root[columns], len(columns), math.nan
        lengths = np.linalg.norm(rows, axis=1)
        if df and (lengths > 0).all():
            # The shortest u with R·u = b has the squared length bᵀV⁻¹b.
            shortest = np.linalg.lstsq(rows / lengths[:, None], self.values[columns] / lengths)[0]
            square = float(shortest @ shortest)
        if not self.uses_t:
            return JointTest(term=name, df=df, statistic=square, p_value=chi2_tail(square, df))
        ratio = square / max(df, 1)
        return JointTest(term=name, df=df, statistic=ratio, p_value=f_tail(ratio, df, self.degrees_of_freedom(columns)))


def f_tail(statistic: float, df: int, df_residual: float) -> float:
    from scipy import special

    return float(special.fdtrc(df, df_residual, statistic))


def chi2_tail(statistic: float, df: int) -> float:
    from scipy import special

    return float(special.chdtrc(df, max(statistic, 0)))


def criteria(log_likelihood: float, parameters: int, rows: int) -> dict[str, float]:
    return {
        "log_likelihood": log_likelihood,
        "aic": 2 * parameters - 2 * log_likelihood,
        "bic": parameters * math.log(rows) - 2 * log_likelihood,
    }
