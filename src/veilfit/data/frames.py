"""pandas and polars frames, arrays and dicts of columns, as a stream of tables."""

import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl

from veilfit.data.repeats import RepeatedRows
from veilfit.data.summaries import LABEL_COLUMNS, SummaryRows
from veilfit.data.table import Reading, Table
from veilfit.errors import DataError

_TEXT = (pl.String, pl.Categorical, pl.Enum)


def frame_tables(frame: Any, reading: Reading) -> Iterator[Table]:
    is_polars = isinstance(frame, pl.DataFrame | pl.LazyFrame)
    header, column_at = (frame.collect_schema().names(), pl.nth) if is_polars else _columns(frame)
    if not (positions := reading.positions(header)):
        return
    unused = reading.unused(len(header), positions)
    if is_polars:
        dtypes = frame.collect_schema().dtypes()
        labels = [pl.nth(at).cast(pl.String) for at in unused[:LABEL_COLUMNS] if _can_label(dtypes[at])]
        needed = frame.select(**_numbered([*map(pl.nth, positions.values()), *labels]))
        first_rows = frame.head(RepeatedRows.most_rows(len(header))).select(pl.exclude(pl.Object)).lazy().collect()
    else:
        needed, first_rows = _converted(frame, len(header), column_at, [*positions.values()], unused)
    summaries, repeats = SummaryRows(reading), RepeatedRows(reading)
    size, start = reading.block_rows(len(positions)), 1
    parts = needed.collect_batches(chunk_size=size) if isinstance(needed, pl.LazyFrame) else needed.iter_slices(size)
    for part in parts:
        if part.height:
            columns = part.get_columns()
            table = Table(pl.DataFrame(dict(zip(positions, columns, strict=False))), start + np.arange(part.height))
            summaries.add(table, columns[len(positions) :])
            yield table
        start += part.height
    summaries.report()
    if first_rows.width:
        is_filled = first_rows.select(pl.any_horizontal(pl.all().is_not_null())).to_series()
        repeats.add(first_rows.filter(is_filled), np.flatnonzero(is_filled.to_numpy()) + 1)
        repeats.report()


def _can_label(dtype: pl.DataType) -> bool:
    """A summary may also show as a gap among numbered rows."""
    return dtype in _TEXT or dtype.is_numeric()


def _numbered(columns: Sequence[Any]) -> dict[str, Any]:
    return {str(at): column for at, column in enumerate(columns)}


def _converted(
    frame: Any, width: int, column_at: Callable[[int], Any], used: list[int], unused: list[int]
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The used columns followed by those that may hold labels, and the first rows of every column."""
    columns = [_series(column_at(at)) for at in used]
    others = [column_at(at) for at in unused if _has_length(column_at(at), len(columns[0]))]
    # pandas keeps labels such as "Total", and often the identifier, in the index.
    if hasattr(frame, "iloc") and (any((index := frame.index).names) or index.dtype.kind == "O"):
        others = [*map(index.get_level_values, range(index.nlevels)), *others]
    labels = [_series(column).cast(pl.String) for column in others[:LABEL_COLUMNS]]
    most = RepeatedRows.most_rows(width)
    first_rows = [column.head(most) for column in columns]
    first_rows += [_series(getattr(column, "iloc", column)[:most]) for column in others]
    return pl.DataFrame(_numbered([*columns, *labels])), pl.DataFrame(_numbered(first_rows))


def _has_length(column: Any, length: int) -> bool:
    """A dict may hold anything under the names that the study does not use."""
    if isinstance(column, list | tuple):
        return len(column) == length and np.asarray(column[:100], dtype=object).ndim == 1
    return getattr(column, "shape", None) == (length,)


def _columns(frame: Any) -> tuple[Sequence[str], Callable[[int], Any]]:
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
