"""Turns tables into numbers and levels, and reports each cell that does not fit the study."""

import logging
import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from veilfit.data import sources
from veilfit.data.numbers import Parsed
from veilfit.data.problems import Problem, Problems
from veilfit.data.site import Site, Vocabulary
from veilfit.data.table import Reading, Rows, Table
from veilfit.errors import counted, listing
from veilfit.names import NUMERAL, level_key
from veilfit.stats.arrays import MOST_BLOCK_ROWS, Floats, Mask
from veilfit.stats.model.spec import LARGEST_VALUE, Column, Model, Spec
from veilfit.stats.sums.exact import has_more_decimals

log = logging.getLogger("veilfit")
_PROGRESS_SECONDS = 2
_UNKNOWN_LEVEL = -1
# Single values below 10⁻⁶⁴ count as zero, which is harmless only beside far larger ones.
_SMALLEST_COLUMN = 1e-45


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
        for table in sources.tables(source, reading):
            for start in range(0, len(table.rows), MOST_BLOCK_ROWS):
                part = slice(start, start + MOST_BLOCK_ROWS)
                yield self._clean(Table(table.frame[part], table.rows[part]), reading)
            rows += len(table.rows)
            if time.monotonic() - reported > _PROGRESS_SECONDS:
                # The mark lets a front end show these records as one bar, which the next record ends.
                log.info("Reading %s: %s rows so far", name, f"{rows:,}", extra={"is_progress": True})
                reported, is_long = time.monotonic(), True
        if is_long:
            log.info("Read %s: %s rows", name, f"{rows:,}")

    def _clean(self, table: Table, reading: Reading) -> Block:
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
                cells.read_numbers(parsed.get(name), vocabulary.missing[name])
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

    def read_numbers(self, parsed: Parsed | None, missing: set[str]) -> None:
        self.values = parsed.values if parsed else self.raw.cast(pl.Float64).to_numpy()
        if codes := [float(code) for code in missing if NUMERAL.fullmatch(code)]:
            self.values = np.where(np.isin(self.values, codes), np.nan, self.values)
        if not parsed or not np.isnan(parsed.values).any():
            return
        labels = self.raw.fill_null("")
        present = [label for label in labels.filter(np.isnan(self.values)).unique() if level_key(label) not in missing]
        unread = np.isnan(parsed.values) & labels.is_in(present).to_numpy()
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
        if 0 < max(-lowest, highest) < _SMALLEST_COLUMN:
            self._refuse(abs(self.values) > 0, "too small to carry, like all those around it. Rescale the column.")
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
