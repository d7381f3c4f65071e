"""A whole study as a summary, as Markdown and as CSV."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from veilfit.errors import listing
from veilfit.views import markdown
from veilfit.views.cohort import cohort_tables
from veilfit.views.csv import csv_text
from veilfit.views.models import model_tables
from veilfit.views.numbers import number, p_value
from veilfit.views.summary import Summary
from veilfit.views.table import Table

if TYPE_CHECKING:
    from veilfit.results.analysis import Analysis
    from veilfit.stats.inference.collinearity import Ridge
    from veilfit.stats.inference.comparison import Comparison


def study_summary(analysis: "Analysis", table1: bool, diagnostics: bool) -> Summary:
    facts = f"{analysis.owners} owners, {analysis.pooled.rows:,} rows used, {analysis.excluded:,} excluded"
    if analysis.rounds > 1:
        facts += f", {analysis.rounds} rounds"
    heading = Table(analysis.title, notes=[facts, *analysis.notes])
    return Summary.of([heading, *_tables(analysis, table1, diagnostics)])


def study_markdown(analysis: "Analysis") -> str:
    tables = _tables(analysis, table1=True, diagnostics=True)
    return markdown.document(analysis.title, [Table(notes=analysis.notes), *tables])


def study_csv(analysis: "Analysis") -> str:
    return csv_text([{"model": name} | row for name, fit in analysis.models.items() for row in fit.rows()])


def gas_line(analysis: "Analysis") -> str:
    gas = analysis.gas
    by_owner = listing(f"{spent:,}" if spent else "unknown" for spent in gas["submit"])
    return f"Gas: {gas['open']:,} to open; {by_owner} to submit"


def closing_tables(analysis: "Analysis") -> list[Table]:
    """What follows the models: their comparison, any ridge fits, and other pooled statistics."""
    comparisons = analysis.comparisons()
    tables = [_comparison_table(comparisons)] if len(comparisons) > 1 else []
    tables += [_ridge_table(ridge) for ridge in analysis.ridges.values()]
    return tables + [_tidy_table(name, rows) for name, rows in analysis.statistics.items()]


def _tidy_table(title: str, rows: Sequence[Mapping[str, object]]) -> Table:
    cells = [[number(cell) if isinstance(cell, float) else str(cell) for cell in row.values()] for row in rows]
    return Table(title, list(rows[0]), cells)


def _tables(analysis: "Analysis", table1: bool, diagnostics: bool) -> list[Table]:
    tables = cohort_tables(analysis.cohort) if table1 else []
    for fit in analysis.models.values():
        tables += model_tables(fit, diagnostics=diagnostics)
    return tables + closing_tables(analysis)


def _comparison_table(comparisons: Sequence["Comparison"]) -> Table:
    rows = []
    for row in comparisons:
        cells = [row["model"], row["against"] or "", f"{row['df_residual']:,}"]
        cells += [number(row["deviance"]), number(row["aic"]), number(row["bic"])]
        if row["test"]:
            cells += [f"{row['test']} = {number(row['statistic'], 4)} on {row['df']} df", p_value(row["p_value"])]
        else:
            cells += ["", ""]
        rows.append(cells)
    header = ["Model", "Tested against", "Residual df", "Deviance", "AIC", "BIC", "Test", "p"]
    note = "AIC and BIC compare only models of one outcome and family. These tests are not the robust ones."
    return Table("Comparison of models", header, rows, [note], text_columns=2)


def _ridge_table(ridge: "Ridge") -> Table:
    note = (
        f"Penalty {number(ridge.penalty)} on standardised predictors; GCV {number(ridge.gcv)}; "
        f"effective df {number(ridge.df, 4)}"
    )
    rows = [[term, number(value)] for term, value in ridge.params.items()]
    return Table(f"Ridge: {ridge.formula}", ["Term", "Estimate"], rows, [note])
