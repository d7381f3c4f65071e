"""A logistic fit by an approximate sigmoid. Its coefficients are biased, so it ranks rows and offers no inference."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from veilfit import files
from veilfit.data.site import Site
from veilfit.errors import FitError
from veilfit.results.conversions import frame, index_of, json_ready
from veilfit.results.prediction import predict_rows
from veilfit.stats.arrays import Floats, Values
from veilfit.stats.model.design import Design, evaluate
from veilfit.stats.model.spec import Spec
from veilfit.views.outsourced import approximate_table
from veilfit.views.summary import Summary

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, repr=False)
class ApproximateFit:
    spec: Spec
    design: Design
    nobs: int
    coefficients: Floats
    """NaN for a term that is aliased."""
    statistics: dict[str, float]
    """The events, and how well these coefficients predict the client's own rows."""

    @property
    def name(self) -> str:
        return self.design.model.name

    @property
    def formula(self) -> str:
        return self.design.model.formula

    @property
    def family(self) -> str:
        return self.design.model.family

    @property
    def aliased(self) -> tuple[str, ...]:
        return tuple(row["term"] for row in self.rows() if np.isnan(row["estimate"]))

    @property
    def params(self) -> "pd.Series[float]":
        return self.tidy()["estimate"]

    def _no_inference(self, *_: object, **__: object) -> NoReturn:
        raise FitError(
            "This fit is approximate, so it has no standard errors, p-values or intervals. For those, fit locally."
        )

    bse = tvalues = pvalues = property(_no_inference)
    conf_int = cov_params = joint_tests = _no_inference

    def rows(self) -> list[dict[str, Any]]:
        estimates = zip(self.design.labels, self.coefficients.tolist(), strict=True)
        return [{"term": term, "estimate": estimate} for term, estimate in estimates]

    def tidy(self) -> "pd.DataFrame":
        return frame(self.rows()).set_index("term")

    def predict(self, data: Any, *, site: Site | files.PathLike | None = None) -> "pd.DataFrame":
        """A score between 0 and 1 for each row, to rank it by."""
        table = predict_rows(self.spec, self.design.model, self._scores, data, site)
        return frame({"prediction": table["prediction"].to_numpy()}, index=index_of(data))

    def _scores(self, values: Values) -> dict[str, Floats]:
        eta = np.nan_to_num(self.coefficients) @ evaluate(self.design.columns, values)
        return {"prediction": self.design.model.distribution.mean(eta)}

    def to_dict(self) -> dict[str, Any]:
        record = {"formula": self.formula, "family": self.family, "status": "approximate", "n": self.nobs}
        return dict(json_ready(record | {"coefficients": self.rows(), "aliased": self.aliased, **self.statistics}))

    def summary(self) -> Summary:
        return Summary.of([approximate_table(self)])

    def __repr__(self) -> str:
        return self.summary()
