"""One fitted model. Every view of it comes from the same tidy rows."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from functools import partial
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np

from veilfit import files
from veilfit.errors import FitError
from veilfit.results import effects, structure
from veilfit.results.conversions import frame, index_of, json_ready
from veilfit.results.predicted import predicted_values, require_predictable
from veilfit.results.safeguards import Safeguards
from veilfit.results.splines import Spline, splines_of
from veilfit.stats.arrays import Floats, Values
from veilfit.stats.inference.estimate import Estimate, JointTest, SiteVariation, Threshold
from veilfit.stats.model.spec import Spec
from veilfit.views.assumptions import prediction_note
from veilfit.views.models import failure_text, model_summary
from veilfit.views.summary import Summary

if TYPE_CHECKING:
    import pandas as pd
    import polars as pl

    from veilfit.data.site import Site


@dataclass(frozen=True)
class ModelRows:
    """How a model's rows were chosen from the eligible ones."""

    subset: list[str]
    excluded: int
    """For missing values."""
    missing: dict[str, int]
    safeguards: Safeguards


@dataclass(frozen=True, repr=False)
class Fit:
    spec: Spec
    estimate: Estimate
    inflation: dict[str, float] = field(default_factory=dict)
    means: tuple[float, ...] = ()
    """With site effects, the pooled means of the columns and the response: where the average site lies."""
    cohort: int = 0
    selection: ModelRows | None = None
    """None for a fit that was loaded from a file."""
    crude: dict[str, "Fit"] = field(default_factory=dict)
    """By column, the fit of its terms alone on the same rows."""
    typical: dict[str, float] = field(default_factory=dict)
    """Each number's pooled mean, at which a spline's curve holds it."""
    contrasts: tuple[dict[str, Any], ...] = ()
    """Those that `Analysis.add_contrast` put into the views."""
    is_of_one_site: bool = False

    @property
    def name(self) -> str:
        return self.estimate.design.model.name

    @property
    def formula(self) -> str:
        return self.estimate.design.model.formula

    @property
    def family(self) -> str:
        return self.estimate.design.model.family

    @property
    def nobs(self) -> int:
        return self.estimate.rows

    @property
    def df_resid(self) -> int:
        return self.estimate.df_residual

    @property
    def converged(self) -> bool:
        return self.estimate.status == "converged"

    @property
    def failure(self) -> str | None:
        """Why there is no fit, and what to do about it."""
        return failure_text(self.estimate)

    @property
    def knows_intercept(self) -> bool:
        """With site effects, only least squares can recover the average site's."""
        return not self.spec.site_effects or self.estimate.family.is_least_squares

    @property
    def aliased(self) -> tuple[str, ...]:
        return self.estimate.aliased

    @property
    def statistics(self) -> dict[str, float]:
        """R², F, deviance, AIC and so on, under the names that the JSON uses."""
        return self.estimate.statistics

    @property
    def rsquared(self) -> float:
        return self.statistics.get("r_squared", math.nan)

    @property
    def aic(self) -> float:
        return self.statistics.get("aic", math.nan)

    @property
    def bic(self) -> float:
        return self.statistics.get("bic", math.nan)

    @property
    def params(self) -> "pd.Series[float]":
        return self.tidy()["estimate"]

    @property
    def bse(self) -> "pd.Series[float]":
        return self.tidy()["std_error"]

    @property
    def tvalues(self) -> "pd.Series[float]":
        return self.tidy()["statistic"]

    @property
    def pvalues(self) -> "pd.Series[float]":
        return self.tidy()["p_value"]

    def tidy(self, alpha: float = 0.05) -> "pd.DataFrame":
        return frame(self.rows(alpha)).set_index("term")

    def conf_int(self, alpha: float = 0.05) -> "pd.DataFrame":
        return self.tidy(alpha)[["conf_low", "conf_high"]]

    def cov_params(self) -> "pd.DataFrame":
        labels = self.estimate.design.labels
        return frame(self.estimate.covariance, index=labels, columns=labels)

    def vif(self) -> "pd.Series[float]":
        return frame({"vif": self.inflation})["vif"]

    def joint_tests(self) -> "pd.DataFrame":
        return frame(self.estimate.joint_tests(), columns=["term", "df", "statistic", "p_value"]).set_index("term")

    def effects(self, alpha: float = 0.05) -> "pd.DataFrame":
        """The slopes as a paper gives them: for each column's `step`, with reference levels and crude estimates."""
        return frame(self.effect_rows(alpha))

    def effect_rows(self, alpha: float = 0.05) -> list[dict[str, Any]]:
        return effects.effect_rows(self, alpha)

    def subgroups(self, alpha: float = 0.05) -> "pd.DataFrame":
        """The effect within each level of a category that it interacts with, and the interaction's p-value."""
        return frame(effects.subgroup_rows(self, alpha))

    def interactions(self, alpha: float = 0.05) -> list[dict[str, Any]]:
        return effects.subgroup_tables(self, alpha)

    def contrast(self, terms: str | Mapping[str, float], alpha: float = 0.05) -> dict[str, Any]:
        """A weighted sum of coefficients: `"arm[T.c] - arm[T.b]"`, or `{"arm[T.c]": 1, "arm[T.b]": -1}`."""
        return effects.contrast_row(self, terms, None, alpha)

    def splines(self, alpha: float = 0.05) -> list[Spline]:
        return splines_of(self, alpha)

    def summary(self, alpha: float = 0.05) -> Summary:
        return model_summary(self, alpha)

    def thresholds(self) -> "pd.DataFrame":
        """Of an ordinal model without site effects."""
        return frame(self.estimate.thresholds, columns=Threshold._fields)

    def random_effects(self) -> "pd.DataFrame":
        return frame(structure.random_effect_rows(self.estimate)).T.infer_objects()

    def proportional_hazards(self) -> "pd.DataFrame":
        """For a Cox model, a test of each term, and of all together as GLOBAL."""
        return frame(self.estimate.proportionality, columns=list(JointTest.__annotations__)).set_index("term")

    def heterogeneity(self) -> "pd.DataFrame":
        return frame(self.estimate.heterogeneity, columns=SiteVariation._fields).set_index("term")

    def baseline_rows(self) -> list[dict[str, Any]]:
        """For each stratum of a pooled Cox baseline: its `levels`, `breaks` and `log_hazards`."""
        return structure.baseline_rows(self)

    def predict(
        self,
        data: Any,
        *,
        alpha: float = 0.05,
        site: "Site | files.PathLike | None" = None,
        times: float | Iterable[float] = (),
    ) -> "pd.DataFrame":
        """Each row's mean, relative hazard, chance of each level, or survival at `times`. See its `attrs["note"]`."""
        given = list(times) if isinstance(times, Iterable) else [times]
        if not all(isinstance(time, Real) for time in given):
            raise FitError("Times must be numbers, as in times=[90, 365]. Correct them.")
        stated = list(map(float, given))
        table, index = self.prediction_table(data, alpha, site, stated).drop("row"), index_of(data)
        index = None if index is None else index.repeat(len(stated) or 1)
        predicted = frame({name: table[name].to_numpy() for name in table.columns}, index=index)
        if note := prediction_note(self, stated):
            predicted.attrs["note"] = note
        return predicted

    def prediction_table(
        self, data: Any, alpha: float, site: "Site | files.PathLike | None", times: Sequence[float] = ()
    ) -> "pl.DataFrame":
        """As `predict`, with each row's number in its file, and without pandas."""
        # The readers bring in polars, which nothing else about a fit needs.
        from veilfit.results.prediction import predict_rows

        require_predictable(self, times)
        predict = partial(self.predict_values, alpha=alpha, times=times)
        return predict_rows(self.spec, self.estimate.design.model, predict, data, site, len(times))

    def predict_values(self, values: Values, alpha: float = 0.05, times: Sequence[float] = ()) -> dict[str, Floats]:
        return predicted_values(self, values, alpha, times)

    def rows(self, alpha: float = 0.05) -> list[dict[str, Any]]:
        """One tidy row for each coefficient, with its ratio where the family has a name for that."""
        rows: list[dict[str, Any]] = [dict(row) for row in self.estimate.coefficients(alpha)]
        if self.estimate.df is not None:
            rows = [row | {"df": df} for row, df in zip(rows, self.estimate.df.tolist(), strict=True)]
        if self.estimate.ratio_name:
            for row in rows:
                with np.errstate(over="ignore"):
                    ratio, low, high = np.exp([row["estimate"], row["conf_low"], row["conf_high"]]).tolist()
                row.update(ratio=ratio, ratio_low=low, ratio_high=high)
        return rows

    def to_dict(self) -> dict[str, Any]:
        estimate = self.estimate
        record = {
            "formula": self.formula,
            "family": self.family,
            "status": estimate.status,
            "n": self.nobs,
            "df_residual": self.df_resid,
            **structure.structure_record(self),
            "coefficients": self.rows(),
            "aliased": self.aliased,
            "withheld": estimate.withheld,
            "references": estimate.references,
            "unsettled": estimate.unsettled,
            **self.statistics,
            "joint_tests": estimate.joint_tests(),
            "vif": self.inflation,
            **(asdict(self.selection) if self.selection else {}),
            "calibration": [group._asdict() for group in estimate.calibration],
            "crude": [row for fit in self.crude.values() for row in fit.rows() if row["term"] != "Intercept"],
            "effects": self.effect_rows(),
            "subgroups": self.interactions(),
            "splines": [asdict(spline) for spline in self.splines()],
            "contrasts": self.contrasts,
        }
        return dict(json_ready(record))

    def __repr__(self) -> str:
        return self.summary()

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()
