"""Counts of rows by category: a site's own, and the pooled ones of a screening round."""

import itertools
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from veilfit.stats.arrays import Floats, Values
from veilfit.stats.model.spec import Spec

MIN_CELL = 3

Group = tuple[str, ...]


class Cell(NamedTuple):
    columns: Group
    values: tuple[float, ...]

    def label(self, spec: Spec) -> str:
        def one(column: str, value: float) -> str:
            levels = spec.column[column].levels
            return f"{column} = {levels[int(value)] if levels else format(value, '.15g')}"

        return " and ".join(itertools.starmap(one, zip(self.columns, self.values, strict=True)))


def checked_groups(spec: Spec, categories: Iterable[str]) -> list[Group]:
    """Each category, the crossings that are terms, and with several rounds every pair."""
    names = sorted(categories)
    crossings = [{factor.column for factor in term} for model in spec.models for term in model.terms]
    if spec.table_by:
        crossings += [{spec.table_by, name} for name in names]
    groups: list[Group] = [(name,) for name in names]
    groups += [tuple(sorted(crossing.intersection(names))) for crossing in crossings]
    if spec.has_rounds:
        groups += itertools.combinations(names, 2)
    return [group for group in dict.fromkeys(groups) if group]


@dataclass
class CategoryCounts:
    """Counts for the columns that are declared categories, or have shown at most two values."""

    seen: dict[str, set[float]] = field(default_factory=dict)
    counts: dict[Group, Counter[tuple[float, ...]]] = field(default_factory=dict)

    @classmethod
    def of(cls, spec: Spec, values: Values) -> "CategoryCounts":
        found = {name: _distinct(spec, name, column) for name, column in values.items()}
        distinct = {name: each for name, each in found.items() if each is not None}
        codes = {name: np.searchsorted(each, values[name]) for name, each in distinct.items()}
        cells = cls({name: set(each.tolist()) for name, each in distinct.items()})
        for group in checked_groups(spec, distinct):
            joint = np.ravel_multi_index([codes[name] for name in group], [len(distinct[name]) for name in group])
            keys = itertools.product(*(distinct[name].tolist() for name in group))
            cells.counts[group] = +Counter(dict(zip(keys, np.bincount(joint).tolist(), strict=False)))
        return cells

    def merged(self, spec: Spec, other: "CategoryCounts") -> "CategoryCounts":
        seen = {name: each | other.seen[name] for name, each in self.seen.items() if name in other.seen}
        seen = {name: each for name, each in seen.items() if spec.column[name].levels or len(each) <= 2}
        return CategoryCounts(
            seen, {group: self.over(group) + other.over(group) for group in checked_groups(spec, seen)}
        )

    def items(self) -> list[tuple[Cell, int]]:
        return [(Cell(group, key), count) for group, each in self.counts.items() for key, count in each.items()]

    def over(self, group: Group) -> Counter[tuple[float, ...]]:
        if group in self.counts:
            return self.counts[group]
        # This was counted as part of a crossing whose other columns have since shown a third value.
        wider = next(each for each in self.counts if set(group) < set(each))
        counts: Counter[tuple[float, ...]] = Counter()
        for key, count in self.counts[wider].items():
            counts[tuple(key[wider.index(name)] for name in group)] += count
        return counts


def _distinct(spec: Spec, name: str, column: Floats) -> Floats | None:
    if spec.column[name].levels:
        return np.flatnonzero(np.bincount(column.astype(np.int64))).astype(np.float64)
    first = column[0]
    if len(set(column[:16].tolist())) > 2:
        return None
    others = column[column != first]
    return np.unique([first, *others[:1]]) if (others == others[:1]).all() else None


def declared_values(spec: Spec) -> dict[str, list[float]]:
    """The columns that the study itself shows to be categories, which are those a screen can count."""
    binary = {model.outcome.column for model in spec.models if model.distribution.is_binary}
    found = {}
    for column in spec.columns:
        if column.levels or column.name in binary:
            found[column.name] = [float(level) for level in range(len(column.levels or "01"))]
        elif column.range and column.decimals == 0 and column.range[1] - column.range[0] == 1:
            found[column.name] = list(column.range)
    return found
