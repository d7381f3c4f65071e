"""A whole study as a summary, as Markdown and as CSV."""

import itertools
import math
import string
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from veilfit.errors import listing
from veilfit.views import markdown
from veilfit.views.cohort import correlation_tables, exclusions_line, table1_table
from veilfit.views.contents import quoted_tables, study_tables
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
    heading = Table(analysis.title, notes=[facts, *analysis.notes, *analysis.advice])
    return Summary.of([heading, *_tables(analysis, table1, diagnostics)])


def study_markdown(analysis: "Analysis") -> str:
    tables = _tables(analysis, table1=True, diagnostics=True)
    return markdown.document(analysis.title, [Table(notes=analysis.notes), *tables])


def study_csv(analysis: "Analysis") -> str:
    """Where there is more than coefficients, `kind` tells the rows apart."""
    rows = [{"model": name} | row for name, fit in analysis.models.items() for row in fit.rows()]
    others = list(_other_csv_rows(analysis))
    return csv_text([*(row | {"kind": "coefficient"} for row in rows), *others] if others else rows)


def _other_csv_rows(analysis: "Analysis") -> Iterator[dict[str, object]]:
    for name, fit in analysis.models.items():
        for cut in fit.estimate.thresholds:
            figures = {"estimate": cut.estimate, "std_error": cut.std_error}
            yield {"model": name, "kind": "threshold", "term": f"{cut.below}|{cut.above}", **figures}
        if effect := fit.estimate.random_effect:
            figures = {"estimate": effect.sd, "conf_low": effect.sd_low, "conf_high": effect.sd_high}
            yield {"model": name, "kind": "random effect SD", "term": effect.name, **figures}
    for curves in analysis.curves.values():
        yield from ({"model": curves.name, "kind": "survival", **row} for row in curves.rows())


def covariance_csv(analysis: "Analysis") -> str:
    """One row for each pair of a model's estimated terms. `df` is that of t, and is empty for z."""
    rows = []
    for name, fit in analysis.models.items():
        estimate, covariance = fit.estimate, fit.estimate.covariance.tolist()
        known = [(j, row) for j, row in enumerate(fit.rows()) if not math.isnan(row["estimate"])]
        for (j, row), (k, other) in itertools.product(known, known):
            df = row.get("df", fit.df_resid) if estimate.uses_t else None
            shared = {"model": name, "term": row["term"], "estimate": row["estimate"], "df": df}
            rows.append(shared | {"other_term": other["term"], "covariance": covariance[j][k]})
    return csv_text(rows)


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
    tables = []
    if table1:
        described = table1_table(analysis)
        notes = [*described.notes, exclusions_line(analysis)]
        tables = [replace(described, title=f"Table 1. {described.title}", notes=notes)]
        tables += correlation_tables(analysis.cohort, analysis.cohort.variables)
    for fit in analysis.models.values():
        tables += model_tables(fit, diagnostics=diagnostics, min_cell=analysis.min_cell)
        tables += quoted_tables(fit, min_cell=analysis.min_cell)
    return tables + study_tables(analysis) + closing_tables(analysis)


def _comparison_table(comparisons: Sequence["Comparison"]) -> Table:
    cohorts = dict.fromkeys(row["cohort"] for row in comparisons)
    rows, letters = [], dict(zip(cohorts, string.ascii_uppercase, strict=False))
    for row in comparisons:
        cells = [row["model"], row["against"] or "", letters[row["cohort"]], f"{row['n']:,}", f"{row['df_residual']:,}"]
        cells += [number(row["deviance"]), number(row["aic"]), number(row["bic"])]
        if row["test"]:
            cells += [f"{row['test']} = {number(row['statistic'], 4)} on {row['df']} df", p_value(row["p_value"])]
        else:
            cells += ["", ""]
        rows.append(cells)
    header = ["Model", "Tested against", "Rows", "n", "Residual df", "Deviance", "AIC", "BIC", "Test", "p"]
    note = (
        "Models with the same letter have the same rows. AIC and BIC compare only such models, of one outcome and "
        "family. These tests are not the robust ones."
    )
    return Table("Comparison of models", header, rows, [note], text_columns=3)


def _ridge_table(ridge: "Ridge") -> Table:
    note = (
        f"Penalty {number(ridge.penalty)} on standardised predictors; GCV {number(ridge.gcv)}; "
        f"effective df {number(ridge.df, 4)}"
    )
    rows = [[term, number(value)] for term, value in ridge.params.items()]
    return Table(f"Ridge: {ridge.formula}", ["Term", "Estimate"], rows, [note])
