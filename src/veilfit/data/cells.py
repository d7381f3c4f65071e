"""One column of one table, as numbers or levels, and the cells that do not fit the study."""

import hashlib
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from veilfit.data.dates import DateOrder, readings_of, without_times
from veilfit.data.numbers import Parsed
from veilfit.data.problems import KEPT_PER_KIND, Problem
from veilfit.data.table import Reading, Rows
from veilfit.errors import counted, listing
from veilfit.names import NEGLIGIBLE, NUMERAL, level_key, name_key
from veilfit.stats.arrays import Floats, Mask
from veilfit.stats.model.columns import Column
from veilfit.stats.model.terms import LARGEST_VALUE, Model
from veilfit.stats.sums.exact import has_more_decimals

_UNKNOWN_LEVEL = -1
_SHORT_WHOLE = re.compile(r" *(0|[1-9][0-9]{0,14})(\.0)? *")
# Single values below 10⁻⁶⁴ count as zero, which is harmless only beside far larger ones.
_SMALLEST_COLUMN = 1e-45
_SAS_ZERO = (5.39e-79, 5.41e-79)


@dataclass
class ColumnHistory:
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


class ColumnCells:
    """Faults are gathered first and reported later, once it is known which rows are eligible."""

    def __init__(self, reading: Reading, column: Column, rows: Rows, raw: pl.Series) -> None:
        self.reading, self.column, self.rows, self.raw = reading, column, rows, raw
        self.values: Floats
        self.refused = np.zeros(len(rows), bool)
        self._faults: list[tuple[Mask, str]] = []

    @property
    def unreadable(self) -> Mask:
        """Before the checks on numbers, these are the cells that are neither a value nor missing."""
        return np.asarray(np.any([self.refused, *(bad for bad, _ in self._faults)], axis=0))

    def spelled(self, keys: set[str]) -> Mask:
        labels = self.raw.cast(pl.String).fill_null("").extend_constant("", len(self.rows) - len(self.raw))
        return labels.is_in([label for label in labels.unique() if level_key(label) in keys]).to_numpy()

    def derive(self, sources: dict[str, "ColumnCells"]) -> None:
        column, derivation = self.column, self.column.derivation
        assert derivation
        self.values = derivation.values({name: cells.values for name, cells in sources.items()})
        self.raw = pl.Series(self.values)
        absent = np.any([np.isnan(cells.values) for cells in sources.values()], axis=0)
        self.values[absent] = np.nan
        self._refuse(~np.isfinite(self.values) & ~absent, f"{column.derive} has no finite value here. Correct the row.")
        if column.breaks:
            bands = np.array(column.band_positions)[np.searchsorted(column.breaks, self.values, "right")]
            self.values = np.where(np.isnan(self.values), np.nan, bands)

    def fill_blanks(self) -> None:
        if self.column.blank:
            blank = np.isnan(self.values) & ~self.unreadable
            self.values = np.where(blank, self.column.position(self.column.blank) or 0, self.values)

    def read_cluster_labels(self, missing: set[str]) -> None:
        """Any text, as a number that is the same in every file and release."""
        if self.raw.dtype.is_numeric():
            self.values = self.raw.cast(pl.Float64).to_numpy()
            # Longer numbers would run together in float64.
            if not (abs(self.values) >= 1e15).any():
                return
        labels = self.raw.cast(pl.String).fill_null("")
        distinct = labels.unique()
        spellings = distinct.to_list()
        names = list(map(name_key, spellings))
        digests = b"".join([hashlib.sha256(name.encode()).digest() for name in names])
        numbers = (np.frombuffer(digests, ">u8")[::4] >> 16).astype(np.float64)
        numbers[[name in missing for name in names]] = math.nan
        # Most labels have a letter that no numeral has, and need no more thought.
        for at in distinct.str.contains("[A-DF-Za-df-z]").not_().arg_true().to_list():
            key = level_key(names[at])
            if key in missing or _SHORT_WHOLE.fullmatch(spellings[at]):
                numbers[at] = math.nan if key in missing else float(key)
        self.values = labels.replace_strict(distinct, pl.Series(numbers)).to_numpy()

    def read_dates(self, missing: set[str], source: DateOrder) -> None:
        labels = without_times(self.raw)
        # NumPy writes a missing date as NaT.
        gaps = missing | {"nat"}
        readings = {
            label: source.readings_of(label) for label in labels.unique().to_list() if level_key(label) not in gaps
        }
        needs_order = any(cell.is_date and cell.dmy != cell.mdy for cell in readings.values())
        order = source.order if needs_order else None
        days = {label: cell.under(order) for label, cell in readings.items()}
        self.values = np.full(len(labels), np.nan)
        if days:
            self.values = labels.replace_strict(days, default=math.nan, return_dtype=pl.Float64).to_numpy()
        unread = np.isnan(self.values) & labels.is_in(list(days)).to_numpy()
        is_date = labels.is_in([label for label, cell in readings.items() if cell.is_date]).to_numpy()
        if order:
            authority = "the site file says" if source.declared else "other dates in this file show"
            first = "day" if order == "dmy" else "month"
            cause = f"{authority} that the {first} comes first, and here it cannot. Write all dates in one order."
        else:
            cause = (
                'no date in this file shows whether the day or the month comes first. Put dates = "dmy" or '
                'dates = "mdy" in a --site file.'
            )
        self._refuse(unread & is_date, cause)
        self._refuse(
            unread & ~is_date,
            "not a date with a four-digit year, such as 2020-12-31, 31.12.2020 or 31-Dec-2020. Correct it, format the "
            "column as dates, or list it under [missing] in a --site file.",
        )

    def check_follows(self, starts: "ColumnCells", among: Mask) -> None:
        self._refuse(among & (self.values <= starts.values), f"it must be after {starts.column.name}. Correct the row.")

    def read_text(self, missing: set[str]) -> None:
        """For a column that only conditions use."""
        self.values = np.where(self.spelled(missing), np.nan, 0)

    def count_distinct(self) -> tuple[int, int]:
        """As the source has them, before any merging."""
        if len(self.raw) < len(self.rows):
            return 0, 0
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
        self, parsed: Parsed | None, missing: set[str], flags: dict[str, int], history: ColumnHistory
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

    def _read_words(self, parsed: Parsed, missing: set[str], flags: dict[str, int], history: ColumnHistory) -> None:
        labels = self.raw.fill_null("")
        keys = {label: level_key(label) for label in labels.filter(np.isnan(parsed.values)).unique()}
        if words := {label: float(flags[key]) for label, key in keys.items() if key in flags}:
            flagged = labels.replace_strict(words, default=None, return_dtype=pl.Float64).to_numpy()
            self.values = np.where(np.isnan(flagged), self.values, flagged)
            history.flag_cells = history.flag_cells or self._first_cells(~np.isnan(flagged))
        if not (unknown := [label for label, key in keys.items() if key not in missing and key not in flags]):
            return
        unread = np.isnan(parsed.values) & labels.is_in(unknown).to_numpy()
        written = pl.Series(unknown)
        is_date = [readings_of(label).is_date for label in without_times(written)]
        dated = unread & labels.is_in(written.filter(is_date).to_list()).to_numpy()
        self._refuse(
            dated,
            "a date, where the study expects a number. Correct it, or ask for a study that declares this column with "
            "date = true.",
        )
        unread &= ~dated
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

    def check_numbers(self) -> None:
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

    def check_use(self, models: Sequence[Model], among: Mask) -> None:
        """`among` are the rows that these models take."""
        name = self.column.name
        transforms = {factor.transform for model in models for factor in model.factors if factor.column == name}
        if "log" in transforms:
            cause = "the study takes its logarithm, so it must be above zero. Correct it."
            self._refuse(among & (self.values <= 0), cause)
        if "sqrt" in transforms:
            cause = "the study takes its square root, so it cannot be negative. Correct it."
            self._refuse(among & (self.values < 0), cause)
        if any(time.column == name for model in models for time in model.times):
            self._refuse(among & (self.values < 0), "a time cannot be negative. Correct it, or the dates behind it.")
        if any(model.weights == name for model in models):
            self._refuse(
                among & (self.values <= 0), "a weight must be above zero. Correct it, or leave the cell empty."
            )
        for family in dict.fromkeys(model.distribution for model in models if model.outcome.column == name):
            if not self.column.levels and (invalid := family.invalid_outcomes(self.values)):
                self._refuse(among & invalid[0], invalid[1])

    def report(self, among: Mask) -> None:
        for bad, cause in self._faults:
            if len(places := np.flatnonzero(bad & among)):
                cells = ((int(self.rows[at]), str(self.raw[int(at)]).removesuffix(".0")) for at in places)
                self.reading.problems.add(Problem(self.reading.source, self.column.name, cause), cells, len(places))
        self.refused, self._faults = self.unreadable, []

    def _refuse(self, bad: Mask, cause: str) -> None:
        if bad.any():
            self._faults.append((bad, cause))
            self.values = np.where(bad, np.nan, self.values)
