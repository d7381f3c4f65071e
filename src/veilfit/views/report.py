"""One self-contained page for a study. It runs no script and loads nothing."""

from typing import TYPE_CHECKING

from veilfit.views.cohort import cohort_tables
from veilfit.views.html import render
from veilfit.views.methods import methods_paragraph
from veilfit.views.models import model_tables
from veilfit.views.study import closing_tables
from veilfit.views.table import Table

if TYPE_CHECKING:
    from veilfit.results.analysis import Analysis


def report_page(analysis: "Analysis") -> str:
    # Nothing but a report needs matplotlib.
    from veilfit.views.plots import coefficient_plot, curve_plot

    models = []
    for index, fit in enumerate(analysis.models.values(), start=1):
        plots = [coefficient_plot(fit.rows(), fit.estimate.family.ratio_name, f"coefficients-{index}")]
        if curve := analysis.curve(fit):
            plots.append(curve_plot(curve, f"curve-{index}"))
        models.append({"tables": model_tables(fit, diagnostics=True), "plots": [plot for plot in plots if plot]})
    researcher = analysis.study.terms.researcher.name
    return render(
        "report.html",
        title=analysis.title,
        lead=f"{analysis.pooled.rows:,} rows from {analysis.owners} owners, for {researcher}",
        notes=analysis.notes,
        models=models,
        closing_tables=closing_tables(analysis),
        cohort_tables=cohort_tables(analysis.cohort),
        methods=methods_paragraph(analysis),
        provenance_tables=_provenance_tables(analysis),
    )


def _provenance_tables(analysis: "Analysis") -> list[Table]:
    terms = analysis.study.terms
    facts = [
        ["Chain", str(terms.chain_id)],
        ["Contract", terms.contract],
        ["Study", analysis.study.id],
        ["Researcher", terms.researcher.label],
    ]
    steps = [
        [step.name, step.party, step.transaction or "", f"{step.gas:,}" if step.gas else ""]
        for step in analysis.chain_steps()
    ]
    return [
        Table(header=["Item", "Value"], rows=facts, text_columns=2),
        Table(header=["Step", "Party", "Transaction", "Gas"], rows=steps, text_columns=3),
    ]
