"""The tables that describe the pooled rows."""

import itertools
import math
from typing import TYPE_CHECKING

from veilfit.errors import counted
from veilfit.views.numbers import number
from veilfit.views.table import Table

if TYPE_CHECKING:
    from veilfit.results.cohort import Cohort
    from veilfit.stats.inference.describe import Description


def cohort_tables(cohort: "Cohort") -> list[Table]:
    tables = [_table1(cohort)]
    if len(cohort.variables) > 1:
        tables.append(_correlation_table(cohort))
    return tables


def _table1(cohort: "Cohort") -> Table:
    # All rows come first, then the group that the others are compared with.
    groups = list(cohort.group_sizes)
    compared = groups[2:]
    header = ["Variable", *(f"{group or 'All'} (n = {size:,})" for group, size in cohort.group_sizes.items())]
    header += ["SMD"] if len(compared) == 1 else [f"SMD {group}" for group in compared]

    rows = []
    for (variable, level), members in itertools.groupby(cohort.descriptions, _variable_and_level):
        by_group = list(members)
        differences = [number(description["smd"], 3) for description in by_group[2:]]
        rows.append([_row_label(variable, level, cohort.units.get(variable)), *map(_cell, by_group), *differences])

    legend = "Mean (SD), or count (%), of the complete rows."
    if not cohort.has_pooled_spreads:
        legend += " The SD is within sites, and is not known for groups."
    if compared:
        legend += f" SMD is the standardised difference from {cohort.grouped_by} = {groups[1]}."
    title = f"Table 1, by {cohort.grouped_by}" if cohort.grouped_by else "Table 1"
    return Table(title, header, rows, [legend, _exclusions(cohort)])


def _variable_and_level(description: "Description") -> tuple[str, str | None]:
    return description["variable"], description["level"]


def _row_label(variable: str, level: str | None, unit: str | None) -> str:
    if level:
        return f"{variable}: {level}"
    return f"{variable} ({unit})" if unit else variable


def _cell(description: "Description") -> str:
    if description["level"] is None:
        if math.isnan(description["sd"]):
            return number(description["mean"], 5)
        return f"{number(description['mean'], 5)} ({number(description['sd'], 4)})"
    if math.isnan(description["mean"]):
        return "0"
    return f"{description['n']:,} ({100 * description['mean']:.1f}%)"


def _exclusions(cohort: "Cohort") -> str:
    if not cohort.excluded:
        return "No row was excluded for missing values."
    gaps = ", ".join(f"{name} {count:,}" for name, count in cohort.missing.items() if count)
    return f"Excluded for missing values: {counted(cohort.excluded, 'row')} ({gaps})."


def _correlation_table(cohort: "Cohort") -> Table:
    columns = len(cohort.variables) - 1
    rows = []
    for i, name in enumerate(cohort.variables):
        below_diagonal = [number(round(correlation, 2)) for correlation in cohort.correlations[i, :i]]
        rows.append([f"{i + 1}. {name}", *below_diagonal, *[""] * (columns - i)])
    title = "Correlations within sites" if cohort.is_within_sites else "Correlations"
    return Table(title, ["Variable", *(str(j + 1) for j in range(columns))], rows)
