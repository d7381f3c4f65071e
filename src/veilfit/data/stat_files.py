"""SPSS, Stata and SAS files, with their value labels. What a file itself declares missing is missing."""

import codecs
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from veilfit.data.repeats import RepeatedRows
from veilfit.data.table import BLOCK_CELLS, Reading, Table
from veilfit.data.value_labels import ValueLabels
from veilfit.errors import DataError

_FORMATS = {
    ".sav": ("an SPSS file", "read_sav"),
    ".zsav": ("an SPSS file", "read_sav"),
    ".por": ("an SPSS portable file", "read_por"),
    ".dta": ("a Stata file", "read_dta"),
    ".sas7bdat": ("a SAS data set", "read_sas7bdat"),
    ".xpt": ("a SAS transport file", "read_xport"),
}
STAT_SUFFIXES = frozenset(_FORMATS)

# A compressed file is decoded from its start for every chunk, so chunks are large.
_CHUNK_CELLS = 2 * BLOCK_CELLS
_LEAST_CHUNK_ROWS = 10_000
_SLOW_TO_SKIP = (".xpt", ".por", ".zsav")
"""Their chunks grow, or the time would grow with the square of the rows."""
_TRANSPORT_RECORD_BYTES = 80


def stat_file_tables(path: Path, reading: Reading) -> Iterator[Table]:
    file = _StatFile(path, reading.site.encoding)
    variables = {name: file.variables[at] for name, at in reading.positions(file.variables).items()}
    if not variables:
        return
    labels = {name: ValueLabels(name, file.labels(variable), reading) for name, variable in variables.items()}
    start, repeats = 1, RepeatedRows(reading)
    for chunk in _chunks(file, list(variables.values()), repeats):
        frame = pl.DataFrame({name: labels[name].applied(chunk[variable]) for name, variable in variables.items()})
        yield Table(frame, np.arange(start, start + frame.height))
        start += frame.height
    repeats.report()


def _chunks(file: "_StatFile", used: list[str], repeats: RepeatedRows) -> Iterator[dict[str, pl.Series]]:
    """Repeats are judged on every column, but a fault in one that the study does not use must not refuse the file."""
    every, rows_read = [variable for variable in file.variables if variable], 0
    with suppress(DataError):
        for chunk in file.chunks(every, 0):
            cells = pl.DataFrame(chunk).cast(pl.String)
            repeats.add(cells, np.arange(rows_read, rows_read + cells.height) + 1)
            yield chunk
            if (rows_read := rows_read + cells.height) >= repeats.most_rows(cells.width):
                break
        else:
            return
    yield from file.chunks(used, rows_read)


class _StatFile:
    def __init__(self, path: Path, encoding: str | None) -> None:
        self._path, suffix = path, path.suffix.lower()
        self._kind, self._reader = _FORMATS[suffix]
        self._options = {"encoding": codecs.lookup(encoding).name} if encoding and suffix != ".por" else {}
        size = path.stat().st_size
        self._metadata = self._read(path, self._reader, metadataonly=True)[1]
        # This format does not state its number of rows.
        if suffix == ".xpt" and size % _TRANSPORT_RECORD_BYTES:
            raise self._damaged(path, "it ends in the middle of a record")
        self.variables: list[str] = [name or "" for name in self._metadata.column_names]
        self._label_sets = self._catalog() if suffix == ".sas7bdat" else self._metadata.value_labels

    def labels(self, variable: str) -> dict[float | str, str]:
        return dict(self._label_sets.get(self._metadata.variable_to_label.get(variable), {}))

    def chunks(self, variables: list[str], rows_read: int) -> Iterator[dict[str, pl.Series]]:
        size = max(_CHUNK_CELLS // len(variables), _LEAST_CHUNK_ROWS)
        stated_rows = self._metadata.number_rows
        while not stated_rows or rows_read < stated_rows:
            if self._path.suffix.lower() in _SLOW_TO_SKIP:
                size = max(size, rows_read // 2)
            cells = self._read(self._path, self._reader, usecols=variables, row_offset=rows_read, row_limit=size)[0]
            if height := len(cells.get(variables[0], ())):
                yield {variable: self._series(variable, cells[variable]) for variable in variables}
            rows_read += height
            if height < size:
                break
        if stated_rows and rows_read < stated_rows:
            raise self._damaged(self._path, f"it ends after {rows_read:,} of its {stated_rows:,} rows")

    def _series(self, variable: str, cells: list[Any]) -> pl.Series:
        if not set(map(type, cells)) <= {float, int, type(None)}:
            return pl.Series([None if cell is None else str(cell) for cell in cells], dtype=pl.String)
        numbers = pl.Series(np.array(cells, np.float64), nan_to_null=True)
        if self._metadata.readstat_variable_types[variable] == "float":
            # Stata's default type has single precision. Through text, its 0.1 stays 0.1.
            return numbers.cast(pl.Float32).cast(pl.String).cast(pl.Float64)
        return numbers

    def _catalog(self) -> dict[str, dict[float | str, str]]:
        """SAS keeps value labels in a file of their own."""
        for catalog in (self._path.with_suffix(".sas7bcat"), self._path.with_name("formats.sas7bcat")):
            if catalog.is_file():
                return dict(self._read(catalog, "read_sas7bcat")[1].value_labels)
        return {}

    def _read(self, path: Path, reader: str, **options: object) -> tuple[dict[str, list[Any]], Any]:
        # Slow to import, and most sites never need it.
        import pyreadstat

        try:
            cells, metadata = getattr(pyreadstat, reader)(path, output_format="dict", **self._options, **options)
        except OverflowError:
            raise DataError(f"{path} holds a date or time that is out of range. Correct it.") from None
        except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, ValueError, LookupError) as error:
            if isinstance(error, UnicodeError) or "encoding" in str(error) or "character set" in str(error):
                raise DataError(
                    f"The text in {path} cannot be decoded. Name its encoding with --encoding, such as cp1252."
                ) from None
            raise self._damaged(path, str(error)) from None
        return cells, metadata

    def _damaged(self, path: Path, cause: str) -> DataError:
        return DataError(f"{path} cannot be read as {self._kind} ({cause}). Export it again, or as CSV.")
