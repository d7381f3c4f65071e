"""One fitted model. Every view of it comes from the same tidy rows."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from veilfit import files
from veilfit.errors import FitError, listing
from veilfit.results.grid import Grid, number, p_value
from veilfit.stats.arrays import Floats, Values
from veilfit.stats.inference.estimate import Coefficient, Estimate
from veilfit.stats.model.design import evaluate
from veilfit.stats.model.spec import Spec

if TYPE_CHECKING:
    import pandas as pd

    from veilfit.data.site import Site


class Summary(str):
    """Text that shows as itself at a prompt, and as tables in a notebook."""

    grids: list[Grid]

    @classmethod
    def of(cls, grids: list[Grid]) -> "Summary":
        summary = cls("\n\n".join(grid.text() for grid in grids))
        summary.grids = grids
        return summary

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        return "".join(grid.html() for grid in self.grids)


def frame(rows: Any, **options: Any) -> "pd.DataFrame":
    # pandas is slow to import, and the command line never needs it.
    import pandas as pd

    found: pd.DataFrame = pd.DataFrame(rows, **options)
    return found


def json_ready(value: Any) -> Any:
    """JSON has no NaN or infinity, so they become null."""
    if isinstance(value, dict):
        return {key: json_ready(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [json_ready(each) for each in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


@dataclass(frozen=True, repr=False)
class Fit:
    spec: Spec
    estimate: Estimate
    inflation: dict[str, float] = field(default_factory=dict)
    means: tuple[float, ...] = ()
    """With site effects, the pooled means of the columns and the response: where the average site lies."""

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

    def summary(self, alpha: float = 0.05) -> Summary:
        return Summary.of(self.grids(alpha))

    def predict(self, data: Any, *, alpha: float = 0.05, site: "Site | files.PathLike | None" = None) -> "pd.DataFrame":
        """The mean for each row with its confidence interval, and for a linear model a prediction interval."""
        from veilfit.results.prediction import predictions

        table = predictions(self, data, alpha, site)
        index = data.index if type(data).__module__.startswith("pandas") else None
        return frame({name: table[name].to_numpy() for name in table.columns if name != "row"}, index=index)

    def predict_values(self, values: Values, alpha: float = 0.05) -> dict[str, Floats]:
        estimate, design = self.estimate, self.estimate.design
        if not self.converged:
            raise FitError(f"Model {self.name!r} cannot predict. {self.failure}")
        if self.spec.site_effects and not estimate.family.is_least_squares:
            raise FitError(
                "With site effects, each site keeps its own intercept, so this model cannot predict. Fit one without."
            )
        x, (eta,) = evaluate(design.columns, values).T, evaluate([design.offset], values)
        noise, variance = self.statistics.get("sigma", 0) ** 2, 0.0
        if self.means:
            x, eta, variance = x - self.means[:-1], eta + self.means[-1], noise / self.nobs
        eta = eta + x @ np.nan_to_num(estimate.values)
        spread = np.sqrt(((x @ estimate.root) ** 2).sum(axis=1) + variance)
        critical = estimate.critical_value(alpha)
        ends = {"prediction": eta, "conf_low": eta - critical * spread, "conf_high": eta + critical * spread}
        with np.errstate(over="ignore"):
            found = {name: estimate.family.mean(each) for name, each in ends.items()}
        if estimate.family.is_least_squares:
            margin = critical * np.sqrt(spread**2 + noise)
            found |= {"pred_low": eta - margin, "pred_high": eta + margin}
        return found

    @cached_property
    def failure(self) -> str | None:
        terms = listing(self.estimate.unsettled, 30) or "its terms"
        return {
            "separated": f"No fit: the data are separated, so the estimates of {terms} are not finite. "
            "Merge levels or drop the terms.",
            "not converged": f"No fit: the estimates of {terms} had not converged when the rounds ran out. "
            "The data may be close to separated; merge levels or drop the terms.",
        }.get(self.estimate.status)

    def rows(self, alpha: float = 0.05) -> list[dict[str, Any]]:
        def with_ratios(row: Coefficient) -> dict[str, Any]:
            with np.errstate(over="ignore"):
                ratios = np.exp([row["estimate"], row["conf_low"], row["conf_high"]]).tolist()
            return dict(row) | dict(zip(("ratio", "ratio_low", "ratio_high"), ratios, strict=True))

        rows = self.estimate.coefficients(alpha)
        return [dict(row) if self.estimate.family.is_least_squares else with_ratios(row) for row in rows]

    def to_dict(self) -> dict[str, Any]:
        estimate = self.estimate
        found = {
            "formula": self.formula,
            "family": self.family,
            "status": estimate.status,
            "n": self.nobs,
            "df_residual": self.df_resid,
            "standard_errors": "HC1" if estimate.is_robust else "classical",
            "coefficients": self.rows(),
            "aliased": self.aliased,
            "unsettled": estimate.unsettled,
            **self.statistics,
            "joint_tests": estimate.joint_tests(),
            "vif": self.inflation,
        }
        return dict(json_ready(found))

    def grids(self, alpha: float = 0.05, diagnostics: bool = False) -> list[Grid]:
        estimate = self.estimate
        title = f"{self.name}: {self.formula}" if self.name != self.formula else self.formula
        aliased = [f"Aliased with earlier terms, and so left out: {', '.join(self.aliased)}"] * bool(self.aliased)
        if self.failure:
            return [Grid(title, [], [], [self.failure, *aliased])]
        ends = [f"{100 * each:.4g}%" for each in (alpha / 2, 1 - alpha / 2)]
        keys = ["conf_low", "conf_high"] if estimate.family.is_least_squares else ["ratio", "ratio_low", "ratio_high"]
        tests = ["t", "p"] if estimate.family.is_least_squares else ["z", "p", estimate.family.ratio_name or ""]
        rows = [
            [
                row["term"],
                *(number(row[key]) for key in ("estimate", "std_error")),
                number(row["statistic"], 4),
                p_value(row["p_value"]),
                *(number(row[key], 6 if estimate.family.is_least_squares else 5) for key in keys),
                *([number(self.inflation.get(row["term"]), 3)] if diagnostics else []),
            ]
            for row in self.rows(alpha)
        ]
        header = ["Term", "Estimate", "Robust SE" if estimate.is_robust else "Std. error", *tests, *ends]
        grids = [Grid(title, header + ["VIF"] * diagnostics, rows, [*self._footer(), *aliased])]
        joint = [
            [test["term"], str(test["df"]), number(test["statistic"], 4), p_value(test["p_value"])]
            for test in estimate.joint_tests()
            if test["df"] > 1
        ]
        return grids + [
            Grid("", ["Joint test", "df", "F" if estimate.family.is_least_squares else "χ²", "p"], joint)
        ] * bool(joint)

    def _footer(self) -> list[str]:
        def some(**labels: str) -> str:
            return ", ".join(f"{label} {number(found[key])}" for key, label in labels.items() if key in found)

        found = self.statistics
        sites = ", with an intercept for each site" * self.spec.site_effects
        if self.estimate.family.is_least_squares:
            return [
                f"n = {self.nobs:,}{sites}; residual standard error {number(found['sigma'])} on {self.df_resid:,} df",
                some(
                    r_squared="R²",
                    adj_r_squared="adjusted R²",
                    r_squared_within="within-site R²",
                    aic="AIC",
                    bic="BIC",
                ),
                f"F = {number(found['f_statistic'])} on {found['df_model']} and {self.df_resid:,} df, p "
                f"{p_value(found['f_p_value'])}",
            ][: 3 if found["df_model"] else 2]
        lines = [
            f"n = {self.nobs:,}, with {found['events']:,} events{sites}",
            some(deviance="Deviance", null_deviance="null deviance", aic="AIC", bic="BIC"),
            some(brier="Brier score", auc="AUC within sites"),
        ]
        if found.get("df_model"):
            test = f"{number(found['lr_statistic'])} on {found['df_model']} df, p {p_value(found['lr_p_value'])}"
            lines.append(f"Likelihood ratio against the null model {test}")
        return [line for line in lines if line]

    def __repr__(self) -> str:
        return self.summary()

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()
