"""Tells files and frames apart, and reads each as a stream of tables."""

import filecmp
import itertools
import os
import zlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import polars as pl

from veilfit.data.frames import frame_tables
from veilfit.data.grid import row_tables
from veilfit.data.stat_files import STAT_SUFFIXES, stat_file_tables
from veilfit.data.table import Reading, Table
from veilfit.errors import DataError

Data = Any
"""A path, a pandas, polars or Dask frame, a structured array, a dict of columns, or a list of these."""

_WORKBOOKS = {".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"}
_TICKS_PER_SECOND = {"ms": 10**3, "us": 10**6, "ns": 10**9}
_CALENDAR_DAYS = (-719_160, 2_932_895)


def is_path(source: Data) -> bool:
    return isinstance(source, str | os.PathLike)


def is_dask(source: Data) -> bool:
    return hasattr(type(source), "to_delayed")


def named_sources(data: Data) -> list[tuple[str, Data]]:
    sources = list(data) if isinstance(data, list | tuple) else [data]
    if not sources:
        raise DataError("No data was given. Pass a file or a data frame.")
    for a, b in itertools.combinations(filter(is_path, sources), 2):
        with suppress(OSError):
            if filecmp.cmp(a, b, shallow=False):
                raise DataError(f"{a} and {b} are the same, so their rows would count twice. Leave one out.")
    frame = "data" if len(sources) == 1 else "data[{}]"
    return [(str(each) if is_path(each) else frame.format(i), each) for i, each in enumerate(sources)]


def as_text(series: pl.Series) -> pl.Series:
    if series.dtype.is_numeric() or series.dtype in (pl.String, pl.Categorical, pl.Enum, pl.Boolean, pl.Null):
        return series.cast(pl.String)
    if series.dtype.is_nested():
        return series.is_null().replace_strict({True: None, False: "several values"}, return_dtype=pl.String)
    is_far = _is_beyond_calendar(series)
    cells = series.to_frame().select(pl.when(~is_far).then(pl.first())).to_series() if is_far.any() else series
    text = pl.Series([None if cell is None else str(cell) for cell in cells.to_list()], dtype=pl.String)
    return text.scatter(is_far.arg_true(), "a time out of range")


def _is_beyond_calendar(series: pl.Series) -> pl.Series:
    """Python holds only the years 1 to 9999, and a time zone may add a day."""
    if not isinstance(series.dtype, pl.Date | pl.Datetime | pl.Duration):
        return pl.repeat(False, len(series), eager=True)
    per_day = 1 if isinstance(series.dtype, pl.Date) else 86_400 * _TICKS_PER_SECOND[series.dtype.time_unit]
    return ~(series.to_physical().cast(pl.Float64) / float(per_day)).is_between(*_CALENDAR_DAYS).fill_null(True)


def tables(source: Data, reading: Reading) -> Iterator[Table]:
    try:
        yield from _file_tables(Path(source), reading) if is_path(source) else frame_tables(source, reading)
    except (OSError, EOFError, zlib.error, pl.exceptions.PolarsError) as error:
        cause = getattr(error, "strerror", None) or str(error).partition("\n")[0]
        raise DataError(f"Cannot read {reading.source}: {cause}. Check the path, or save it again.") from None


def _file_tables(path: Path, reading: Reading) -> Iterator[Table]:
    if path.exists() and not path.is_file():
        raise DataError(f"{path} is not a regular file. Name the file, or the files, that hold the rows.")
    if path.suffix.lower() in (".parquet", ".pq"):
        # Resolved, so that polars cannot take the name for a URL.
        return frame_tables(pl.scan_parquet(path.resolve(), glob=False, hive_partitioning=False), reading)
    if path.suffix.lower() in STAT_SUFFIXES:
        return stat_file_tables(path, reading)
    if path.suffix.lower() in _WORKBOOKS:
        from veilfit.data.excel import workbook_rows

        return row_tables(workbook_rows(path, reading), reading)
    from veilfit.data.text import text_tables

    return text_tables(path, reading)
