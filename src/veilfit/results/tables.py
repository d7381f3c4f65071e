"""The tables that describe a whole study, and not one model."""

import math
from collections.abc import Sequence

from veilfit.errors import counted
from veilfit.results.grid import Grid, number, p_value
from veilfit.stats.inference import describe
from veilfit.stats.inference.collinearity import Ridge
from veilfit.stats.inference.comparison import Comparison
from veilfit.stats.statistics.moments import EXCLUDED, Pooled


def missing_counts(pooled: Pooled) -> dict[str, int]:
    return {column.name: int(pooled.sums["missing", column.name]) for column in pooled.moments.spec.columns}


def table1_grid(pooled: Pooled) -> Grid:
    spec = pooled.moments.spec
    sizes = {group: int(pooled.total(members)) for group, members in describe.groups(pooled).items()}
    compared = list(sizes)[2:]
    header = ["Variable", *(f"{group or 'All'} (n = {size:,})" for group, size in sizes.items())]
    header += ["SMD" if len(compared) == 1 else f"SMD {group}" for group in compared]
    found, rows = describe.describe(pooled), []
    for start in range(0, len(found), len(sizes)):
        line, first = found[start : start + len(sizes)], found[start]
        unit = spec.column[first["variable"]].unit if first["variable"] in spec.column else None
        name = first["variable"] + (f": {first['level']}" if first["level"] else f" ({unit})" if unit else "")
        rows.append([name, *map(_described, line), *(number(each["smd"], 3) for each in line[2:])])
    gaps = ", ".join(f"{name} {count:,}" for name, count in missing_counts(pooled).items() if count)
    excluded = int(pooled.sums[EXCLUDED])
    notes = ["Mean (SD), or count (%), of the complete rows."]
    if compared:
        notes[0] += f" SMD is the standardised difference from {spec.table_by} = {list(sizes)[1]}."
    notes += [
        f"Excluded for missing values: {counted(excluded, 'row')} ({gaps})." if excluded else "No row was excluded."
    ]
    return Grid("Table 1" + (f", by {spec.table_by}" if spec.table_by else ""), header, rows, notes)


def _described(row: describe.Description) -> str:
    if row["level"] is None:
        return f"{number(row['mean'], 5)} ({number(row['sd'], 4)})"
    return "0" if math.isnan(row["mean"]) else f"{row['n']:,} ({100 * row['mean']:.1f}%)"


def correlation_grid(pooled: Pooled) -> Grid:
    names, matrix = describe.correlations(pooled)
    rows = [
        [
            f"{i + 1}. {name}",
            *("" if j >= i else number(round(matrix[i, j], 2)) for j in range(len(names) - 1)),
        ]
        for i, name in enumerate(names)
    ]
    title = "Correlations within sites" if pooled.absorbed else "Correlations"
    return Grid(title, ["Variable", *map(str, range(1, len(names)))], rows)


def comparison_grid(comparisons: Sequence[Comparison]) -> Grid:
    rows = [
        [
            each["model"],
            each["against"] or "",
            f"{each['df_residual']:,}",
            *map(number, (each["deviance"], each["aic"], each["bic"])),
            f"{each['test']} = {number(each['statistic'], 4)} on {each['df']} df" if each["test"] else "",
            p_value(each["p_value"]) if each["test"] else "",
        ]
        for each in comparisons
    ]
    header = ["Model", "Tested against", "Residual df", "Deviance", "AIC", "BIC", "Test", "p"]
    note = "AIC and BIC compare only models of one outcome and family. These tests are not the robust ones."
    return Grid("Comparison of models", header, rows, [note], text_columns=2)


def ridge_grid(ridge: Ridge) -> Grid:
    note = (
        f"Penalty {number(ridge.penalty)} on standardised predictors; GCV {number(ridge.gcv)}; effective df "
        f"{number(ridge.df, 4)}"
    )
    rows = [[term, number(value)] for term, value in ridge.params.items()]
    return Grid(f"Ridge: {ridge.formula}", ["Term", "Estimate"], rows, [note])
