"""One self-contained page for a study. It runs no script and loads nothing."""

from typing import TYPE_CHECKING

from veilfit.views.cohort import correlation_tables
from veilfit.views.html import render
from veilfit.views.manuscript import lead_sentence, manuscript_parts
from veilfit.views.methods import methods_paragraphs
from veilfit.views.models import model_tables
from veilfit.views.study import closing_tables
from veilfit.views.table import Table

if TYPE_CHECKING:
    from veilfit.results.analysis import Analysis


def report_page(analysis: "Analysis") -> str:
    # Nothing but a figure needs matplotlib.
    from veilfit.views.svg import inline_svg

    parts = [
        (part, None if isinstance(part, Table) else inline_svg(part, f"{part.kind}-{position}"))
        for position, part in enumerate(manuscript_parts(analysis))
    ]
    return render(
        "report.html",
        title=analysis.title,
        lead=lead_sentence(analysis),
        notes=[*analysis.notes, *analysis.advice],
        parts=parts,
        methods=methods_paragraphs(analysis),
        appendix_tables=_appendix_tables(analysis),
        provenance_tables=_provenance_tables(analysis),
    )


def _appendix_tables(analysis: "Analysis") -> list[Table]:
    tables = []
    for fit in analysis.models.values():
        tables += model_tables(fit, diagnostics=True, min_cell=analysis.min_cell)
    # The correlation of two levels would give the count of rows that have both.
    variables = analysis.published_table1().variables
    numbers = [variable.name for variable in variables if variable.summaries and all(variable.summaries)]
    return tables + closing_tables(analysis) + correlation_tables(analysis.cohort, numbers)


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
