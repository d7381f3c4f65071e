"""The groups of rows that a study's totals could single out, and a site's counts of them."""

import itertools
import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from veilfit.errors import StudyError
from veilfit.safeguards.language import function_count
from veilfit.stats.arrays import MOST_BLOCK_ROWS, Floats, Values, row_count
from veilfit.stats.model.cohorts import Cohort
from veilfit.stats.model.columns import Column, band_names
from veilfit.stats.model.design import Monomial
from veilfit.stats.model.tokens import numeral

Columns = tuple[str, ...]
"""In alphabetical order."""
Cell = tuple[float, ...]
"""A value of each. For a category, its level's position."""

FEW_VALUES = 5
MOST_VALUES = 7
_MOST_CROSSINGS = 5000
_ROWS_TO_A_PERSON = 20
_CROWD_OF_ANY_SIZE = 3 * _ROWS_TO_A_PERSON


def columns_of(monomial: Monomial) -> Columns:
    return tuple(sorted({atom.column for atom, _ in monomial}))


class Groups:
    """What follows from a cohort's specification alone."""

    def __init__(self, cohort: Cohort, products: Iterable[Monomial]) -> None:
        summed = {cohort.spec.table_by, *(name for model in cohort.spec.models for name in model.summed_columns)}
        self.spec = spec = cohort.spec.changed(columns=tuple(own for own in cohort.spec.columns if own.name in summed))
        """Without times, strata and clusters, which enter no product."""
        self.person = next((name for model in spec.models for name in model.cluster_columns), None)
        self.outcomes = cohort.outcomes
        splines = dict.fromkeys(factor for model in spec.models for factor in model.factors if factor.knots)
        self.bands = {f"{own.column} among the knots of {own.label}": (own.column, own.knots) for own in splines}
        """The rows between or beyond a spline's knots count as the levels of a category."""
        self.tails: dict[str, int] = {}
        """Within another level, sums can single out only the rows above the third last knot, or below the third."""
        for own in splines:
            for band, side, knot in ((1, "lower", own.knots[-3]), (0, "upper", own.knots[2])):
                name = f"{own.column} against the {side} knot {numeral(knot)}"
                self.bands[name], self.tails[name] = (own.column, (knot,)), band
        self.column = spec.column | {
            name: Column.model_construct(name=name, levels=band_names(knots)) for name, (_, knots) in self.bands.items()
        }
        counted = [model for model in spec.models if model.distribution.counts_events]
        self.event_counts = {
            model.outcome.column
            for model in counted
            if not (model.distribution.is_binary or spec.column[model.outcome.column].levels)
        }
        """Outcomes whose rows are told apart only as having events or none."""

        self.numbers = [column.name for column in spec.columns if not column.levels]
        functions = {name: function_count(spec, name) for name in self.numbers}
        self.few = {name: min(max(FEW_VALUES, count + 1), MOST_VALUES) for name, count in functions.items()}
        """With no more values than this, a number's terms can tell each of its values apart."""
        interacting = {factor.column for model in spec.models for term in model.terms if term[1:] for factor in term}
        self.by_value = {name for name, count in functions.items() if count > 1 or name in interacting}
        """The numbers that have such terms."""

        crossings: set[Columns] = set()
        for columns in {columns_of(product) for product in products}:
            crossings.update(*(itertools.combinations(columns, size) for size in range(2, len(columns))))
            if len(crossings) > _MOST_CROSSINGS:
                raise StudyError(f"The interactions cross over {_MOST_CROSSINGS:,} sets of columns. Drop some.")
        for tail in self.tails:
            number = self.bands[tail][0]
            crossings |= {tuple(sorted({*columns, tail} - {number})) for columns in crossings if number in columns}
        self.crossings = sorted(crossings)
        """Each lies behind a sum that also carries another column."""
        self.pairs: list[Columns] = list(itertools.combinations(sorted(spec.column.keys() - self.event_counts), 2))
        self.tables: list[Columns] = list(
            dict.fromkeys([*((name,) for name in self.column), *self.pairs, *self.crossings])
        )

    def grouping_values(self, values: Values) -> Values:
        own = {
            name: np.minimum(values[name], 1) if name in self.event_counts else values[name]
            for name in self.spec.column
        }
        return own | {
            name: np.searchsorted(knots, values[number], "right").astype(np.float64)
            for name, (number, knots) in self.bands.items()
        }

    def can_be_singled_out(self, columns: Columns, cell: Cell) -> bool:
        return all(self.tails.get(name, value) == value for name, value in zip(columns, cell, strict=True))

    def label(self, columns: Columns, cell: Cell) -> str:
        parts = []
        for name, value in zip(columns, cell, strict=True):
            levels = self.column[name].levels
            if name in self.event_counts:
                parts.append(f"{name} {'>' if value else '='} 0")
            else:
                parts.append(f"{name} = {levels[int(value)] if levels else format(value, '.15g')}")
        return " and ".join(parts)


@dataclass(frozen=True)
class ValueCounts:
    """A site's rows by value, for the categories and for the numbers that have few values there."""

    tables: dict[Columns, Counter[Cell]]
    is_empty: bool = False

    @classmethod
    def of(cls, groups: Groups, values: Values) -> "ValueCounts":
        if not row_count(values):
            return cls({}, is_empty=True)
        values = groups.grouping_values(values)
        candidates = {name: _distinct(column, groups.few.get(name)) for name, column in values.items()}
        distinct = {name: each_value for name, each_value in candidates.items() if each_value is not None}
        codes = {name: np.searchsorted(each_value, values[name]) for name, each_value in distinct.items()}
        together = _pair_counts({name: values[name] for name in distinct}, distinct)
        starts = dict(zip(distinct, itertools.accumulate(map(len, distinct.values()), initial=0), strict=False))

        tables = {}
        for columns in (columns for columns in groups.tables if distinct.keys() >= set(columns)):
            sizes = [len(distinct[name]) for name in columns]
            if len(columns) == 2:
                first, second = (starts[name] for name in columns)
                counts = together[first : first + sizes[0], second : second + sizes[1]].ravel()
            else:
                counts = np.bincount(np.ravel_multi_index([codes[name] for name in columns], sizes))
            cells = itertools.product(*(distinct[name].tolist() for name in columns))
            tables[columns] = Counter({cell: n for cell, n in zip(cells, counts.tolist(), strict=False) if n})
        return cls(tables)

    @classmethod
    def of_people(cls, groups: Groups, values: Values, by_rows: "ValueCounts | None" = None) -> "ValueCounts":
        """Where a study names people, a person's rows count once. A large cluster is more likely a ward."""
        counts = by_rows or cls.of(groups, values)
        if not groups.person or counts.is_empty:
            return counts
        people, grouping = np.unique(values[groups.person], return_inverse=True)[1], groups.grouping_values(values)
        tables = {}
        for columns, table in counts.tables.items():
            tables[columns] = Counter(table)
            for cell in (cell for cell, rows in table.items() if rows < _CROWD_OF_ANY_SIZE):
                members = np.all([grouping[name] == value for name, value in zip(columns, cell, strict=True)], axis=0)
                rows_each = np.unique(people[members], return_counts=True)[1]
                tables[columns][cell] = int(np.ceil(rows_each / _ROWS_TO_A_PERSON).sum())
        return cls(tables)

    def merged(self, groups: Groups, other: "ValueCounts") -> "ValueCounts":
        tables = {columns: self.tables[columns] + other.tables[columns] for columns in self.tables if columns in other}
        many = {name for name, few in groups.few.items() if len(tables.get((name,), ())) > few}
        return ValueCounts({columns: table for columns, table in tables.items() if many.isdisjoint(columns)})

    def __contains__(self, columns: Columns) -> bool:
        return columns in self.tables

    def by_value(self, name: str) -> dict[float, int]:
        """Empty for a number with many values."""
        return {value: count for (value,), count in self.tables.get((name,), Counter()).items()}

    def value_count(self, name: str) -> float:
        return len(self.tables[name,]) if (name,) in self.tables else math.inf


def _distinct(column: Floats, most: int | None) -> Floats | None:
    if most is None:
        return np.flatnonzero(np.bincount(column.astype(np.int64))).astype(np.float64)
    seen = np.unique(column[:64])
    if len(seen) <= most:
        seen = np.union1d(seen, column[~np.isin(column, seen)])
    return seen + 0.0 if len(seen) <= most else None


def _pair_counts(values: Values, distinct: Values) -> np.ndarray[tuple[int, int], np.dtype[np.int64]]:
    """For every two values of any columns, the rows that have both. One product of matrices counts them all."""
    size = sum(map(len, distinct.values()))
    counts = np.zeros((size, size), np.int64)
    for start in range(0, len(next(iter(values.values()))) if len(values) > 1 else 0, MOST_BLOCK_ROWS // 8):
        part = slice(start, start + MOST_BLOCK_ROWS // 8)
        indicators = np.concatenate([column[part] == distinct[name][:, None] for name, column in values.items()])
        block = indicators.astype(np.float32)
        counts += (block @ block.T).astype(np.int64)
    return counts
