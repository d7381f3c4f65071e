"""The tables and figures that follow a model's estimates, and that follow all the models.

A function that is listed here reaches the report, the Word document and the exported figures. Its tables also reach
the text summary and Markdown.
"""

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

from veilfit.views import effects, plots, structure, survival
from veilfit.views.chart import Chart
from veilfit.views.table import Table

if TYPE_CHECKING:
    from veilfit.results.analysis import Analysis
    from veilfit.results.fit import Fit

Part = Table | Chart

MODEL_PARTS: list[Callable[["Fit", float], Iterable[Part]]] = [
    effects.effects_forest,
    structure.threshold_tables,
    structure.random_effect_tables,
    structure.proportionality_tables,
    structure.heterogeneity_tables,
    effects.subgroup_parts,
    effects.contrast_tables,
    effects.spline_tables,
    plots.spline_charts,
    plots.calibration_charts,
]
"""Each is given a model that has a fit, and alpha."""

STUDY_PARTS: list[Callable[["Analysis"], Iterable[Part]]] = [survival.survival_parts]
"""Each must hide counts below the analysis's `min_cell`."""


def model_parts(fit: "Fit", alpha: float = 0.05) -> list[Part]:
    return [part for parts_of in MODEL_PARTS if fit.converged for part in parts_of(fit, alpha)]


def study_parts(analysis: "Analysis") -> list[Part]:
    return [part for parts_of in STUDY_PARTS for part in parts_of(analysis)]


def quoted_tables(fit: "Fit", alpha: float = 0.05, min_cell: int = 1) -> list[Table]:
    """For a view that has shown the coefficients, so that the journal's table is repeated only if it adds to them."""
    adds = fit.converged and (fit.crude or any(row["step"] != 1 for row in fit.effect_rows()))
    tables = [effects.effects_table(fit, alpha, min_cell)] if adds else []
    return tables + [part for part in model_parts(fit, alpha) if isinstance(part, Table)]


def study_tables(analysis: "Analysis") -> list[Table]:
    return [part for part in study_parts(analysis) if isinstance(part, Table)]
