"""The tables that describe the pooled rows."""

import math
from collections.abc import Collection, Iterator, Sequence
from typing import TYPE_CHECKING

from veilfit.errors import counted
from veilfit.views.labels import named, with_unit
from veilfit.views.numbers import decimals_for, fixed, number
from veilfit.views.table import INDENT, Table

if TYPE_CHECKING:
    from veilfit.results.analysis import Analysis
    from veilfit.results.cohort import Cohort
    from veilfit.results.table1 import CountRow, Table1, Variable
    from veilfit.stats.inference.describe import Description

_HIDDEN = "*"


def table1_table(analysis: "Analysis") -> Table:
    table = analysis.published_table1()
    # All rows come first, then the group that the others are compared with.
    groups = [table.by.level_title(group) if table.by and group else "All" for group in table.sizes]
    sizes = [_HIDDEN if size is None else f"{size:,}" for size in table.sizes.values()]
    header = ["Variable", *(f"{group} (n = {size})" for group, size in zip(groups, sizes, strict=True))]
    header += ["SMD"] if len(groups) == 3 else [f"SMD {group}" for group in groups[2:]]
    rows = [row + [""] * (len(header) - len(row)) for variable in table.variables for row in _rows(variable)]

    notes = list(_notes(analysis, table, groups))
    if None in table.sizes.values() or any(_HIDDEN in row[1:] for row in rows):
        notes.append(
            f"{_HIDDEN} Hidden: it rests on fewer than {table.min_cell} rows, or would give such a count away."
        )
    title = f"Characteristics, by {table.by.title}" if table.by else "Characteristics"
    return Table(title, header, rows, notes)


def exclusions_line(analysis: "Analysis") -> str:
    cohort, min_cell = analysis.cohort, analysis.min_cell
    if not cohort.excluded:
        return "No row was excluded for missing values."
    if cohort.excluded < min_cell:
        return f"Excluded for missing values: fewer than {min_cell} rows."
    about = "about " if analysis.safeguards.exclusions_are_approximate else ""
    counts = [count for count in cohort.missing.values() if count]
    gaps = ", ".join(f"{name} {count:,}" for name, count in cohort.missing.items() if count)
    by_column = f" ({gaps})" if counts and min(counts) >= min_cell else ""
    return f"Excluded for missing values: {about}{counted(cohort.excluded, 'row')}{by_column}."


def correlation_tables(cohort: "Cohort", variables: Collection[str]) -> list[Table]:
    places = [place for place, name in enumerate(cohort.variables) if name in variables]
    rows = []
    for i, place in enumerate(places):
        below_diagonal = [fixed(correlation, 2) for correlation in cohort.correlations[place, places[:i]]]
        rows.append([f"{i + 1}. {cohort.variables[place]}", *below_diagonal, *[""] * (len(places) - 1 - i)])
    title = "Correlations within sites" if cohort.is_within_sites else "Correlations"
    return [Table(title, ["Variable", *map(str, range(1, len(places)))], rows)] if len(places) > 1 else []


def _notes(analysis: "Analysis", table: "Table1", groups: Sequence[str]) -> Iterator[str]:
    legend = "Counts are n (%)"
    legend += "." if analysis.safeguards.exact else ", and are approximate but for the n of all rows."
    if len(analysis.outcomes) > 1:
        first = named(analysis.fits_and_curves[0].name)
        legend += f" The rows are those of {first[0].lower()}{first[1:]}."
    if not table.has_pooled_spreads:
        legend += " The SD is within sites, and is not known for groups."
    if groups[2:]:
        legend += f" SMD is the standardised difference from {groups[1]}."
    yield legend
    if any(variable.is_on_eligible_rows for variable in table.variables):
        yield "† Of all eligible rows that have a value, including any that the model lacks."


def _rows(variable: "Variable") -> Iterator[list[str]]:
    title = with_unit(variable.column) if variable.column else variable.name
    title += "†" if variable.is_on_eligible_rows else ""
    if not any(row.kind == "flag" for row in variable.rows):
        yield [title]
    yield from _summary_rows(variable.summaries)
    for row in variable.rows:
        if row.kind == "level" and variable.column and row.level:
            label = INDENT + variable.column.level_title(row.level)
        else:
            label = title if row.kind == "flag" else INDENT + row.kind.capitalize()
        yield [label, *_count_cells(row, variable.sizes), *map(_difference, row.differences)]
    if variable.missing_in_all != 0:
        yield [f"{INDENT}Missing", _HIDDEN if variable.missing_in_all is None else f"{variable.missing_in_all:,}"]


def _count_cells(row: "CountRow", sizes: Sequence[int]) -> Iterator[str]:
    for count, size in zip(row.counts, sizes, strict=True):
        if count is None:
            yield _HIDDEN
        else:
            yield f"{count:,} ({100 * count / size:.1f}%)" if count and size and row.kind != "known" else f"{count:,}"


def _summary_rows(summaries: Sequence["Description | None"]) -> Iterator[list[str]]:
    shown = [summary for summary in summaries if summary]
    spreads = [spread for row in shown for spread in (row["sd"], row["q3"] - row["q1"]) if spread > 0]
    decimals = decimals_for(spreads[0]) if spreads else None

    def text(value: float, most_decimals: int | None = decimals) -> str:
        return number(value, 4) if most_decimals is None else fixed(value, most_decimals)

    def mean(row: "Description") -> str:
        return text(row["mean"]) if math.isnan(row["sd"]) else f"{text(row['mean'])} ({text(row['sd'])})"

    def median(row: "Description") -> str:
        quartiles = row["median"], row["q1"], row["q3"]
        is_whole = all(float(value).is_integer() for value in quartiles)
        return "{} ({} to {})".format(*(text(value, 0 if is_whole else decimals) for value in quartiles))

    if summaries and not (shown and math.isnan(shown[0]["mean"])):
        differences = [_difference(row["smd"]) if row and summaries[1] else "" for row in summaries[2:]]
        yield [f"{INDENT}Mean (SD)", *(mean(row) if row else _HIDDEN for row in summaries), *differences]
    if any(not math.isnan(row["median"]) for row in shown):
        cells = [("" if math.isnan(row["median"]) else median(row)) if row else _HIDDEN for row in summaries]
        yield [f"{INDENT}Median (quartiles)", *cells]


def _difference(value: float) -> str:
    return "" if math.isnan(value) else fixed(value, 2)
