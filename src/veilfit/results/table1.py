"""Table 1 for publication: each variable's counts and summaries, and which of them must be hidden."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from veilfit.results.cohort import Cohort
from veilfit.results.suppression import hidden_cells, hidden_groups, is_small
from veilfit.stats.inference.describe import Description
from veilfit.stats.model.columns import Column
from veilfit.stats.model.spec import Spec


@dataclass(frozen=True)
class CountRow:
    """Each list has all rows first, and then the groups. None is hidden."""

    kind: Literal["level", "flag", "known", "missing"]
    level: str | None
    counts: list[int | None]
    differences: list[float]
    """Standardised, from the first group."""


@dataclass(frozen=True)
class Variable:
    name: str
    column: Column | None
    """None for a transformed one."""
    sizes: list[int]
    """What its counts are shares of."""
    summaries: list[Description | None]
    """Empty unless it is a number that is no flag."""
    rows: list[CountRow]
    is_on_eligible_rows: bool
    missing_in_all: int | None
    """Where the groups' own counts are not known: zero for none, and None if it is hidden."""


@dataclass(frozen=True)
class Table1:
    by: Column | None
    sizes: dict[str | None, int | None]
    variables: list[Variable]
    min_cell: int
    has_pooled_spreads: bool


def published_table1(cohort: Cohort, spec: Spec, min_cell: int) -> Table1:
    sizes = list(cohort.group_sizes.values())
    groups = hidden_groups(np.array(sizes[1:] or sizes), min_cell)
    shown = [sizes[0], *(None if group in groups else size for group, size in enumerate(sizes[1:]))]
    by_variable: dict[str, list[Description]] = {}
    for description in cohort.descriptions:
        by_variable.setdefault(description["variable"], []).append(description)
    variables = [_variable(descriptions, spec, cohort, groups, min_cell) for descriptions in by_variable.values()]
    by = spec.column[cohort.grouped_by] if cohort.grouped_by else None
    return Table1(by, dict(zip(cohort.group_sizes, shown, strict=True)), variables, min_cell, cohort.has_pooled_spreads)


def _variable(descriptions: list[Description], spec: Spec, cohort: Cohort, groups: list[int], least: int) -> Variable:
    name = descriptions[0]["variable"]
    by_level = {level: list(own) for level, own in itertools.groupby(descriptions, lambda row: row["level"])}
    order = list(cohort.group_sizes)
    first = sorted(next(iter(by_level.values())), key=lambda row: order.index(row["group"]))
    # With many groups, quartiles are known only for all rows.
    groups = groups if len(first) == len(order) else []
    is_number, is_apart = None in by_level, name in cohort.on_eligible_rows
    is_flag = is_number and _is_flag(spec, first[0])
    # In the interval from 0 to 1, a mean may be a share, which is as good as a count.
    may_be_flag = is_flag or (is_number and not cohort.has_pooled_spreads and 0 <= first[0]["mean"] <= 1)

    if may_be_flag:
        ones = [round(row["n"] * row["mean"]) if 0 <= row["mean"] <= 1.001 else 0 for row in first]
        counts = [ones, [max(row["n"] - count, 0) for row, count in zip(first, ones, strict=True)]]
    else:
        counts = [[row["n"] for row in own] for own in ([first] if is_number else by_level.values())]
    known = np.sum(counts, axis=0).tolist()
    has_missing_row = bool(first[0]["missing"]) and not is_apart
    if has_missing_row:
        counts.append([row["missing"] or 0 for row in first])
    table = np.array(counts)
    hidden = hidden_cells(table[:, 1:] if len(first) > 1 else table, least, groups)[:, : len(first)]

    def count_row(position: int, kind: Literal["level", "flag", "missing"], own: Sequence[Description]) -> CountRow:
        shown = [None if is_hidden else n for n, is_hidden in zip(counts[position], hidden[position], strict=True)]
        differences = [math.nan if None in shown else row["smd"] for row in own[2:]]
        return CountRow(kind, own[0]["level"] if own else None, shown, differences)

    rows, summaries = [], list[Description | None]()
    if not is_number:
        rows = [count_row(position, "level", own) for position, own in enumerate(by_level.values())]
    elif is_flag:
        rows = [count_row(0, "flag", first)]
    else:
        thin = hidden_groups(np.array(known[1:] or known), least, groups)
        is_thin = [0 < known[0] < least, *(group in thin for group in range(len(first) - 1))]
        unsafe = hidden[0] if may_be_flag else is_thin
        summaries = [None if is_unsafe else row for row, is_unsafe in zip(first, unsafe, strict=True)]
        if is_apart and first[0]["missing"]:
            rows = [CountRow("known", None, [row["n"] if row else None for row in summaries], [])]
    if has_missing_row:
        rows.append(count_row(-1, "missing", ()))
    missing = (first[0]["missing"] or 0) if is_apart else 0
    sizes = table.sum(axis=0).tolist()
    shown_missing = None if is_small(np.array(missing), least) else missing
    return Variable(name, spec.column.get(name), sizes, summaries, rows, is_apart, shown_missing)


def _is_flag(spec: Spec, overall: Description) -> bool:
    """Whether it is 0 or 1 in every row: by declaration, or because nothing else has that variance."""
    column, rows, mean = spec.column.get(overall["variable"]), overall["n"], overall["mean"]
    if column is None or not 0 <= mean <= 1:
        return False
    is_outcome = any(model.outcome.column == column.name and model.distribution.is_binary for model in spec.models)
    has_its_variance = math.isclose(overall["sd"] ** 2 * (rows - 1), rows * mean * (1 - mean), rel_tol=1e-9)
    return is_outcome or (column.range, column.decimals) == ((0, 1), 0) or has_its_variance
