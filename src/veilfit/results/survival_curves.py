"""A study's survival curves, with the rows behind them."""

from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any

from veilfit.results.conversions import frame, json_ready
from veilfit.results.fit import ModelRows
from veilfit.stats.inference.life_table import Curves
from veilfit.stats.model.spec import Spec
from veilfit.views.summary import Summary
from veilfit.views.survival import curves_summary

if TYPE_CHECKING:
    import pandas as pd

_AT_EACH_TIME = ("survival", "conf_low", "conf_high", "at_risk")


@dataclass(frozen=True, repr=False)
class SurvivalCurves(Curves):
    spec: Spec
    cohort: int
    nobs: int
    selection: ModelRows

    @property
    def name(self) -> str:
        """With the prefix that sets it apart from the models' names."""
        return self.model.name

    def rows(self) -> list[dict[str, Any]]:
        """One for each group and time."""
        return [
            {"group": group.label, "time": time} | {key: getattr(group, key)[at] for key in _AT_EACH_TIME}
            for group in self.groups
            for at, time in enumerate(group.times)
        ]

    def tidy(self) -> "pd.DataFrame":
        return frame(self.rows(), columns=["group", "time", *_AT_EACH_TIME])

    def medians(self) -> "pd.DataFrame":
        columns = ["label", "n", "events", "median", "median_low", "median_high"]
        return frame([asdict(group) for group in self.groups], columns=columns).set_index("label")

    def summary(self) -> Summary:
        return curves_summary(self)

    def to_dict(self) -> dict[str, Any]:
        record = {
            "formula": self.model.formula,
            "n": self.nobs,
            "groups": [asdict(group) for group in self.groups],
            "withheld": self.withheld,
            "log_rank": self.log_rank,
            **asdict(self.selection),
        }
        return dict(json_ready(record))

    def __repr__(self) -> str:
        return self.summary()

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()
