"""A study's results in a manuscript's order, with numbered tables and figures."""

import itertools
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

from veilfit.views.chart import Chart
from veilfit.views.cohort import table1_table
from veilfit.views.contents import Part, model_parts, study_parts
from veilfit.views.effects import effects_table
from veilfit.views.flow import flow_chart
from veilfit.views.plots import curve_chart
from veilfit.views.table import Table

if TYPE_CHECKING:
    from veilfit.results.analysis import Analysis


def manuscript_parts(analysis: "Analysis") -> list[Part]:
    tables, figures = itertools.count(1), itertools.count(1)
    return [
        replace(part, title=f"Table {next(tables)}. {part.title}")
        if isinstance(part, Table)
        else replace(part, caption=f"Figure {next(figures)}. {part.caption}")
        for part in _parts(analysis)
    ]


def lead_sentence(analysis: "Analysis") -> str:
    return f"{analysis.pooled.rows:,} rows from {analysis.owners} owners, for {analysis.study.terms.researcher.name}"


def figure_files(analysis: "Analysis") -> Iterator[tuple[str, bytes]]:
    """Each figure's name and content, as SVG and as PNG."""
    from veilfit.views.svg import image

    charts = (part for part in _parts(analysis) if isinstance(part, Chart))
    for position, chart in enumerate(charts, start=1):
        yield f"figure-{position}-{chart.kind}.svg", image(chart, "svg")
        yield f"figure-{position}-{chart.kind}.png", image(chart, "png")


def _parts(analysis: "Analysis") -> Iterator[Part]:
    yield flow_chart(analysis)
    yield table1_table(analysis)
    for fit in analysis.models.values():
        yield effects_table(fit, min_cell=analysis.min_cell)
        yield from model_parts(fit)
        if not fit.splines() and (curve := analysis.curve(fit)):
            yield curve_chart(fit, curve)
    yield from study_parts(analysis)
