"""Turns tables into numbers and levels, and reports each cell that does not fit the study."""

import logging
import math
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from veilfit.data import sources
from veilfit.data.numbers import Parsed
from veilfit.data.problems import KEPT_PER_KIND, Problem, Problems
from veilfit.data.site import Site, Vocabulary
from veilfit.data.table import Reading, Rows, Table
from veilfit.errors import counted, listing
from veilfit.names import NEGLIGIBLE, NUMERAL, level_key
from veilfit.stats.arrays import MOST_BLOCK_ROWS, Floats, Mask
from veilfit.stats.model.spec import LARGEST_VALUE, Column, Model, Spec
from veilfit.stats.sums.exact import has_more_decimals

log = logging.getLogger("veilfit")
_PROGRESS_SECONDS = 2
_UNKNOWN_LEVEL = -1
# Single values below 10⁻⁶⁴ count as zero, which is harmless only beside far larger ones.
_SMALLEST_COLUMN = 1e-45
_SAS_ZERO = (5.39e-79, 5.41e-79)


@dataclass(frozen=True)
class Block:
    source: str
    rows: Rows
    values: dict[str, Floats]
    """NaN where a value is missing or was reported as a problem."""
    missing: dict[str, int]
    complete: Mask
    distinct: dict[str, tuple[int, int]]
    """For the columns that were to be counted: how many different values there are, among how many."""

    def complete_cases(self) -> tuple[Rows, dict[str, Floats]]:
        if self.complete.all():
            return self.rows, self.values
        return self.rows[self.complete], {name: each[self.complete] for name, each in self.values.items()}


@dataclass
class _ColumnHistory:
    """What a column of numbers has held so far, for the faults that only the whole of it shows."""

    largest: float = 0
    tiny_cells: list[tuple[int, str]] = field(default_factory=list)
    flag_cells: list[tuple[int, str]] = field(default_factory=list)
    is_binary: bool = True

    def report(self, reading: Reading, name: str) -> None:
        if self.tiny_cells and self.largest < _SMALLEST_COLUMN:
            reading.report("too small to carry, like all those around it. Rescale the column.", name, self.tiny_cells)
        if self.flag_cells and not self.is_binary:
            reading.report("a word for 0 or 1, in a column of other numbers. Correct it.", name, self.flag_cells)


class Reader:
    def __init__(
        self,
        spec: Spec,
        site: Site,
        models: Sequence[Model] = (),
        names: Sequence[str] | None = None,
        counted: Sequence[str] = (),
    ) -> None:
        """`models` and `names` narrow the reading to part of the study."""
        columns = [column for column in spec.columns if names is None or column.name in names]
        self.site, self.models = site, models or spec.models
        self.vocabulary = Vocabulary(columns, spec.missing, site)
        self.problems, self.counted = Problems(), counted

    def blocks(self, name: str, source: sources.Data) -> Iterator[Block]:
        reading = Reading(name, self.vocabulary, self.site, self.problems)
        rows, reported, is_long = 0, time.monotonic(), False
        histories = defaultdict[str, _ColumnHistory](_ColumnHistory)
        for table in sources.tables(source, reading):
            for start in range(0, len(table.rows), MOST_BLOCK_ROWS):
                part = slice(start, start + MOST_BLOCK_ROWS)
                yield self._clean(Table(table.frame[part], table.rows[part]), reading, histories)
            rows += len(table.rows)
            if time.monotonic() - reported > _PROGRESS_SECONDS:
                # The mark lets a front end show these records as one bar, which the next record ends.
                log.info("Reading %s: %s rows so far", name, f"{rows:,}", extra={"is_progress": True})
                reported, is_long = time.monotonic(), True
        for column, history in histories.items():
            history.report(reading, column)
        if is_long:
            log.info("Read %s: %s rows", name, f"{rows:,}")

    def _clean(self, table: Table, reading: Reading, histories: dict[str, _ColumnHistory]) -> Block:
        vocabulary = self.vocabulary
        raw = {series.name: _simplified(series) for series in table.frame}
        text = {name: each for name, each in raw.items() if each.dtype == pl.String and not vocabulary.levels[name]}
        parsed = reading.style.parse(text)
        values, missing, distinct = {}, {}, {}
        complete = np.full(len(table.rows), len(raw) == len(vocabulary.columns))
        for name, series in raw.items():
            cells = _ColumnReader(reading, vocabulary.columns[name], table.rows, series)
            if vocabulary.levels[name]:
                cells.read_levels(vocabulary.levels[name], vocabulary.missing[name])
            else:
                cells.read_numbers(parsed.get(name), vocabulary.missing[name], vocabulary.flags[name], histories[name])
                cells.check_numbers(self.models)
            if name in self.counted:
                distinct[name] = cells.count_distinct()
            absent = np.isnan(cells.values)
            values[name], missing[name] = cells.values, int(np.count_nonzero(absent)) - cells.refused
            complete &= ~absent
        return Block(reading.source, table.rows, values, missing, complete, distinct)


def _simplified(series: pl.Series) -> pl.Series:
    if series.dtype in (pl.Float64, pl.Boolean, pl.String) or series.dtype.is_integer():
        return series
    if series.dtype.is_numeric():
        # Through text, a float32's 0.1 stays 0.1.
        return series.cast(pl.String).cast(pl.Float64)
    return sources.as_text(series)


class _ColumnReader:
    """One column of one table."""

    def __init__(self, reading: Reading, column: Column, rows: Rows, raw: pl.Series) -> None:
        self.reading, self.column, self.rows, self.raw = reading, column, rows, raw
        self.values: Floats
        self.refused = 0

    def count_distinct(self) -> tuple[int, int]:
        """As the source has them, before any merging."""
        present = self.raw.filter(~np.isnan(self.values))
        return present.n_unique(), len(present)

    def read_levels(self, levels: dict[str, int], missing: set[str]) -> None:
        if self.raw.dtype == pl.Boolean and "true" not in levels:
            self.raw = self.raw.cast(pl.Int8)
        labels = self.raw.cast(pl.String).fill_null("")
        keys = {label: level_key(label) for label in labels.unique()}
        codes = {
            label: math.nan if key in missing else float(levels.get(key, _UNKNOWN_LEVEL)) for label, key in keys.items()
        }
        self.values = labels.replace_strict(codes, return_dtype=pl.Float64).to_numpy()
        garbled = any("\ufffd" in label for label in keys)
        advice = "Name the file's encoding with --encoding" if garbled else "Map the spelling in a --site file"
        self._refuse(
            self.values == _UNKNOWN_LEVEL,
            f"not one of the levels {listing(map(repr, self.column.levels or ()), 12)}. {advice}, or correct it.",
        )

    def read_numbers(
        self, parsed: Parsed | None, missing: set[str], flags: dict[str, int], history: _ColumnHistory
    ) -> None:
        self.values = parsed.values if parsed else self.raw.cast(pl.Float64).to_numpy()
        if parsed and np.isnan(parsed.values).any():
            self._read_words(parsed, missing, flags, history)
        elif "" in flags:
            self.values = np.where(np.isnan(self.values), flags[""], self.values)
        sizes = abs(self.values)
        if np.fmin.reduce(sizes) < _SMALLEST_COLUMN and (is_tiny := (sizes > 0) & (sizes < _SMALLEST_COLUMN)).any():
            is_tiny &= (sizes < _SAS_ZERO[0]) | (sizes > _SAS_ZERO[1])
            history.tiny_cells = history.tiny_cells or self._first_cells(is_tiny)
            self.values = np.where(sizes < NEGLIGIBLE, 0.0, self.values)
        if codes := [float(code) for code in missing if NUMERAL.fullmatch(code)]:
            self.values = np.where(np.isin(self.values, codes), np.nan, self.values)
        if history.largest < _SMALLEST_COLUMN:
            history.largest = float(np.fmax.reduce(abs(self.values), initial=history.largest))
        history.is_binary = history.is_binary and bool(np.isin(self.values[~np.isnan(self.values)], (0, 1)).all())

    def _first_cells(self, is_chosen: Mask) -> list[tuple[int, str]]:
        return [(int(self.rows[at]), str(self.raw[int(at)])) for at in np.flatnonzero(is_chosen)[:KEPT_PER_KIND]]

    def _read_words(self, parsed: Parsed, missing: set[str], flags: dict[str, int], history: _ColumnHistory) -> None:
        labels = self.raw.fill_null("")
        keys = {label: level_key(label) for label in labels.filter(np.isnan(parsed.values)).unique()}
        if words := {label: float(flags[key]) for label, key in keys.items() if key in flags}:
            flagged = labels.replace_strict(words, default=None, return_dtype=pl.Float64).to_numpy()
            self.values = np.where(np.isnan(flagged), self.values, flagged)
            history.flag_cells = history.flag_cells or self._first_cells(~np.isnan(flagged))
        if not (unknown := [label for label, key in keys.items() if key not in missing and key not in flags]):
            return
        unread = np.isnan(parsed.values) & labels.is_in(unknown).to_numpy()
        self._refuse(
            unread & parsed.ambiguous,
            "the mark could be a decimal mark or a thousands separator. Say which is the decimal mark: "
            "--decimal . or --decimal ,",
        )
        self._refuse(
            unread & parsed.other_style,
            f"the decimal mark in this file is {self.reading.style.mark!r}, but not in these cells. Use one mark.",
        )
        self._refuse(
            unread & ~parsed.ambiguous & ~parsed.other_style,
            "not a number. Correct it, or list it under [missing] in a --site file. "
            "A category needs its levels declared in the study.",
        )

    def check_numbers(self, models: Sequence[Model]) -> None:
        column = self.column
        lowest, highest = np.fmin.reduce(self.values), np.fmax.reduce(self.values)
        if max(-lowest, highest) > LARGEST_VALUE:
            self._refuse(np.isinf(self.values), "infinite. Correct it, or leave the cell empty.")
            self._refuse(
                abs(self.values) > LARGEST_VALUE,
                "so large that its sums would overflow. Correct or rescale it.",
            )
        if column.range and (lowest < column.range[0] or highest > column.range[1]):
            unit = f" {column.unit}" if column.unit else ""
            self._refuse(
                (self.values < column.range[0]) | (self.values > column.range[1]),
                f"outside the study's range of {column.range[0]:.15g} to {column.range[1]:.15g}{unit}. "
                "Check the unit, and whether it is a code for a missing value.",
            )
        if column.decimals is not None:
            self._refuse(
                has_more_decimals(self.values, column.decimals) & ~np.isnan(self.values),
                f"the study declares {counted(column.decimals, 'decimal')}, and this has more. "
                "Round it, or ask for a study with more.",
            )
        transforms = {each.transform for model in models for each in model.factors if each.column == column.name}
        if "log" in transforms:
            self._refuse(self.values <= 0, "the study takes its logarithm, so it must be above zero. Correct it.")
        if "sqrt" in transforms:
            self._refuse(self.values < 0, "the study takes its square root, so it cannot be negative. Correct it.")
        for family in dict.fromkeys(model.distribution for model in models if model.outcome.column == column.name):
            if invalid := family.invalid_outcomes(self.values):
                self._refuse(*invalid)

    def _refuse(self, bad: Mask, cause: str) -> None:
        if not len(places := np.flatnonzero(bad)):
            return
        cells = ((int(self.rows[at]), str(self.raw[int(at)]).removesuffix(".0")) for at in places)
        self.reading.problems.add(Problem(self.reading.source, self.column.name, cause), cells, len(places))
        self.values = np.where(bad, np.nan, self.values)
        self.refused += len(places)
