"""Turns tables into numbers and levels, and reports each cell that does not fit the study."""

import logging
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from veilfit.data import selection, sources
from veilfit.data.cells import ColumnCells, ColumnHistory
from veilfit.data.dates import DateOrder
from veilfit.data.problems import Problems
from veilfit.data.site import Site, Vocabulary
from veilfit.data.table import Reading, Rows, Table
from veilfit.stats.arrays import MOST_BLOCK_ROWS, Floats, Mask
from veilfit.stats.model.conditions import Condition, parse_condition
from veilfit.stats.model.spec import Spec

log = logging.getLogger("veilfit")
_PROGRESS_SECONDS = 2


@dataclass(frozen=True)
class Block:
    source: str
    rows: Rows
    values: dict[str, Floats]
    """NaN where a value is missing or was reported as a problem."""
    missing: dict[str, Mask]
    """For the columns that have gaps."""
    eligible: Mask
    ineligible: list[int]
    """For each condition of eligibility in turn."""
    meets: dict[Condition, Mask]
    distinct: dict[str, tuple[int, int]]
    """For the columns that were to be counted: how many different values there are, among how many."""
    unusable: Mask
    """The rows in which a cell was refused."""

    def within(self, subset: Sequence[Condition]) -> Mask:
        return np.asarray(np.all([self.eligible, *(self.meets[condition] for condition in subset)], axis=0))

    def complete(self, names: Sequence[str]) -> Mask:
        gaps = (self.missing[name] for name in names if name in self.missing)
        return np.asarray(~np.any([self.unusable, *gaps], axis=0))


class Reader:
    def __init__(self, spec: Spec, site: Site, counted: Sequence[str] = ()) -> None:
        self.spec, self.site, self.counted = spec, site, counted
        text = [name for name in spec.column if spec.is_text(name) or spec.is_cluster_label(name)]
        self.vocabulary, self.problems = Vocabulary(spec.file_columns, spec.missing, site, text), Problems()

    def blocks(self, name: str, source: sources.Data) -> Iterator[Block]:
        reading = Reading(name, self.vocabulary, self.site, self.problems)
        rows, reported, is_long = 0, time.monotonic(), False
        histories = defaultdict[str, ColumnHistory](ColumnHistory)
        dates = DateOrder(self.site.dates, lambda: self._all_dates(name, source))
        for table in sources.tables(source, reading):
            for start in range(0, len(table.rows), MOST_BLOCK_ROWS):
                part = slice(start, start + MOST_BLOCK_ROWS)
                yield self._clean(Table(table.frame[part], table.rows[part]), reading, histories, dates)
            rows += len(table.rows)
            if time.monotonic() - reported > _PROGRESS_SECONDS:
                # The mark lets a front end show these records as one bar, which the next record ends.
                log.info("Reading %s: %s rows so far", name, f"{rows:,}", extra={"is_progress": True})
                reported, is_long = time.monotonic(), True
        for column, history in histories.items():
            history.report(reading, column)
        if is_long:
            log.info("Read %s: %s rows", name, f"{rows:,}")

    def _all_dates(self, name: str, source: sources.Data) -> Iterator[pl.Series]:
        """A reading of its own, whose problems the main one reports."""
        for table in sources.tables(source, Reading(name, self.vocabulary, self.site, Problems())):
            yield from (_simplified(cells) for cells in table.frame if self.spec.column[cells.name].date)

    def _clean(self, table: Table, reading: Reading, histories: dict[str, ColumnHistory], dates: DateOrder) -> Block:
        spec, columns = self.spec, self._cells(table, reading, histories, dates)
        meets = {
            rule: selection.meeting(rule, columns[rule.column], spec.is_text(rule.column)) for rule in spec.conditions
        }
        conditions = [parse_condition(text) for text in spec.eligible]
        eligible, ineligible = selection.eligible_rows(conditions, meets, columns, len(table.rows))
        distinct = {name: columns[name].count_distinct() for name in self.counted}

        by_subset = defaultdict(list)
        for model in spec.models:
            by_subset[model.subset].append(model)
        for name, cells in columns.items():
            if not cells.column.levels and not spec.is_cluster_label(name):
                cells.check_numbers()
        for subset, models in by_subset.items():
            among = np.all([eligible, *(meets[parse_condition(text)] for text in subset)], axis=0)
            for cells in columns.values():
                cells.check_use(models, among)
            for start, stop in (model.times for model in models if model.times[1:]):
                columns[stop.column].check_follows(columns[start.column], among)
        for cells in columns.values():
            cells.report(eligible)

        values = {name: cells.values for name, cells in columns.items()}
        gaps = {name: np.isnan(cells.values) & ~cells.refused for name, cells in columns.items()}
        missing = {name: gap for name, gap in gaps.items() if gap.any()}
        unusable = np.any([cells.refused for cells in columns.values()], axis=0)
        return Block(reading.source, table.rows, values, missing, eligible, ineligible, meets, distinct, unusable)

    def _cells(
        self, table: Table, reading: Reading, histories: dict[str, ColumnHistory], dates: DateOrder
    ) -> dict[str, ColumnCells]:
        spec, vocabulary = self.spec, self.vocabulary
        raw = {series.name: _simplified(series) for series in table.frame}
        numbers = [name for name in raw if vocabulary.is_number(name) and not spec.column[name].date]
        parsed = reading.style.parse({name: raw[name] for name in numbers if raw[name].dtype == pl.String})
        columns = {}
        for column in spec.file_columns:
            name = column.name
            cells = columns[name] = ColumnCells(reading, column, table.rows, raw.get(name, pl.Series()))
            if name not in raw:
                # Its absence has been reported.
                cells.values, cells.refused = np.full(len(table.rows), np.nan), np.ones(len(table.rows), bool)
            elif name in numbers:
                cells.read_numbers(parsed.get(name), vocabulary.missing[name], vocabulary.flags[name], histories[name])
            elif column.levels:
                cells.read_levels(vocabulary.levels[name], vocabulary.missing[name])
            elif column.date and not spec.is_text(name):
                cells.read_dates(vocabulary.missing[name], dates)
            elif spec.is_cluster_label(name):
                cells.read_cluster_labels(vocabulary.missing[name])
            else:
                cells.read_text(vocabulary.missing[name])
        for column in spec.columns:
            if column.derive:
                columns[column.name] = ColumnCells(reading, column, table.rows, pl.Series())
                columns[column.name].derive({name: columns[name] for name in column.sources})
            columns[column.name].fill_blanks()
        return columns


def _simplified(series: pl.Series) -> pl.Series:
    if series.dtype in (pl.Float64, pl.Boolean, pl.String) or series.dtype.is_integer():
        return series
    if series.dtype.is_numeric():
        # Through text, a float32's 0.1 stays 0.1.
        return series.cast(pl.String).cast(pl.Float64)
    return sources.as_text(series)
