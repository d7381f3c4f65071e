"""Tells files and frames apart, and reads each as a stream of tables."""

import filecmp
import itertools
import os
import sys
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from veilfit.data.table import Reading, Table
from veilfit.data.text import text_tables
from veilfit.errors import DataError

Data = Any
"""A path, a pandas, polars or Dask frame, a structured array, a dict of columns, or a list of these."""

_WORKBOOKS = {".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"}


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
    return pl.Series([None if cell is None else str(cell) for cell in series.to_list()], dtype=pl.String)


def tables(source: Data, reading: Reading) -> Iterator[Table]:
    try:
        yield from _file_tables(Path(source), reading) if is_path(source) else _frame_tables(source, reading)
    except (OSError, EOFError, zlib.error, pl.exceptions.PolarsError) as error:
        cause = getattr(error, "strerror", None) or str(error).partition("\n")[0]
        raise DataError(f"Cannot read {reading.source}: {cause}. Check the path, or save it again.") from None


def _file_tables(path: Path, reading: Reading) -> Iterator[Table]:
    if path.exists() and not path.is_file():
        raise DataError(f"{path} is not a regular file. Name the file, or the files, that hold the rows.")
    if path.suffix.lower() in (".parquet", ".pq"):
        # Resolved, so that polars cannot take the name for a URL.
        return _frame_tables(pl.scan_parquet(path.resolve(), glob=False, hive_partitioning=False), reading)
    if path.suffix.lower() in _WORKBOOKS:
        from veilfit.data.excel import excel_tables

        return excel_tables(path, reading)
    return text_tables(path, reading)


def _frame_tables(frame: Data, reading: Reading) -> Iterator[Table]:
    if isinstance(frame, pl.DataFrame | pl.LazyFrame):
        header: Sequence[str] = frame.collect_schema().names()
        chosen = {name: pl.nth(at) for name, at in reading.positions(header).items()}
        frame = frame.select(**chosen)
    else:
        header, column_at = _columns(frame)
        frame = pl.DataFrame({name: _series(column_at(at)) for name, at in reading.positions(header).items()})
    size, start = reading.block_rows(len(frame.collect_schema())), 1
    parts = frame.collect_batches(chunk_size=size) if isinstance(frame, pl.LazyFrame) else frame.iter_slices(size)
    for part in parts:
        if part.height and part.width:
            yield Table(part, np.arange(start, start + part.height))
        start += part.height


def _columns(frame: Data) -> tuple[Sequence[str], Callable[[int], Any]]:
    if "pandas" in sys.modules and isinstance(frame, sys.modules["pandas"].DataFrame):
        return [*map(str, frame.columns)], lambda at: frame.iloc[:, at]
    if isinstance(frame, Mapping):
        return [*map(str, frame)], list(frame.values()).__getitem__
    if isinstance(frame, np.ndarray) and (names := frame.dtype.names):
        return names, lambda at: frame[names[at]]
    raise DataError(
        f"A {type(frame).__name__} has no column names. Pass a path, a pandas or polars frame, "
        "a structured array, or a dict such as {'x': array[:, 0], 'y': array[:, 1]}."
    )


def _series(column: Any) -> pl.Series:
    if isinstance(column, pl.Series):
        return column
    dtype = getattr(column, "dtype", None)
    # NumPy would turn a pandas column's gaps into NaN or NaT, and drop an array's mask.
    absent = np.asarray(column.isna()) if hasattr(column, "isna") else np.ma.getmask(column)
    if hasattr(dtype, "numpy_dtype") and getattr(dtype, "kind", "O") in "biuf":
        column = column.fillna(column.dtype.numpy_dtype.type(0)).to_numpy(column.dtype.numpy_dtype)
    array = np.asarray(column, dtype=object if dtype is None else None)
    if array.ndim != 1:
        raise DataError("Each column must be one list or array of values. Pass one per name.")
    if array.dtype.kind in "biuf":
        series = pl.Series(array.astype(array.dtype.newbyteorder("="), copy=False))
    else:
        cells = (array.astype(str) if array.dtype.kind in "SMm" else array).tolist()
        series = pl.Series([None if cell is None else str(cell) for cell in cells], dtype=pl.String)
    return series.clone().scatter(np.flatnonzero(absent), None) if np.any(absent) else series
