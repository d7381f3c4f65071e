"""CSV and TSV. pyarrow splits the cells and reports ragged rows; what a cell means is decided later."""

import atexit
import gzip
import io
import itertools
import re
from collections import defaultdict, deque
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import IO, Any

import charset_normalizer
import numpy as np
import polars as pl
import pyarrow as pa
from pyarrow import csv

from veilfit.cores import over_arrays
from veilfit.data.grid import RowGrid, grid_tables
from veilfit.data.header import Header, find_header
from veilfit.data.repeats import RepeatedRows
from veilfit.data.summaries import HELD_ROWS
from veilfit.data.table import BLOCK_CELLS, HEAD_ROWS, Reading, Rows, Table
from veilfit.errors import DataError
from veilfit.names import header_key

MAX_LINE = 1 << 20
HEAD_LINES = 2 * HEAD_ROWS
CHUNK = 1 << 20
MOST_EMPTY_ROWS = 2_000_000
"""Beyond one for each record. A spreadsheet may export all of its million rows."""
_FEWEST_CHUNK_LINES = 1000
_ENCODING_SAMPLE = 1 << 18
_SEPARATORS = ",;\t|"
_ENCODINGS = ["ascii", "utf_8", "utf_16", "cp1252"]


def text_tables(path: Path, reading: Reading) -> Iterator[Table]:
    with _open(path) as file:
        encoding = reading.site.encoding or _encoding(file.read(_ENCODING_SAMPLE), path)
    try:
        with io.TextIOWrapper(_open(path), encoding, errors="replace") as text:
            start = _first_lines(text, reading)
            heads = {separator: _split(start, separator) for separator in _SEPARATORS}
            separator = max(heads, key=lambda separator: reading.header_row(heads[separator][:HEAD_ROWS])[0])
            reading.style.presumes_point = separator == ","
            header = find_header(heads[separator], reading, _has_quoted_row_numbers(start, separator))
            body = _Body(_Chunks(start, text, header.width, reading), separator, header, reading)
            with closing(body.grids()) as grids:
                yield from grid_tables(grids, header.names, reading)
    except (pa.ArrowInvalid, UnicodeError) as error:
        if "straddl" in str(error):
            raise DataError(f"{path} has a quote that is never closed. Close or remove it.") from None
        raise DataError(f"{path} cannot be read as a table ({error}). Save it again as CSV in UTF-8.") from None


def _open(path: Path) -> IO[bytes]:
    return gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb")  # type: ignore[return-value]


def _encoding(head: bytes, path: Path) -> str:
    # The cut must not split a character.
    while len(head) > _ENCODING_SAMPLE // 2 and max(head[-2:]) >= 0x80:
        head = head[:-2]
    match = charset_normalizer.from_bytes(head, cp_isolation=_ENCODINGS, threshold=1).best()
    if match is None:
        raise DataError(f"{path} is not text in UTF-8, UTF-16 or Windows-1252. Name its encoding with --encoding.")
    return "utf_8" if match.encoding == "ascii" else match.encoding


def _line(text: IO[str], reading: Reading) -> str:
    line = text.readline(MAX_LINE)
    if len(line) >= MAX_LINE:
        raise DataError(f"{reading.source} has a line of over {MAX_LINE:,} characters. Check that it is CSV.")
    return line


def _first_lines(text: IO[str], reading: Reading) -> str:
    start = ""
    for _ in range(HEAD_LINES):
        start += _line(text, reading) if len(start) < 2 * MAX_LINE else ""
    return start.removeprefix("\ufeff")


def _has_quoted_row_numbers(start: str, separator: str) -> bool:
    """R quotes its header and its row numbers, but not its other numbers."""
    after = re.escape(separator)
    numbered = len(re.findall(f'^"[0-9]+"{after}', start, re.MULTILINE))
    return start.startswith('"') and 2 * numbered >= start.count("\n") and bool(re.search(f'{after}[^"\n]', start))


def _options(separator: str, width: int, on_ragged: Callable[[Any], None]) -> dict[str, Any]:
    names = [str(at) for at in range(width)]

    def skip(row: Any) -> str:
        on_ragged(row)
        return "skip"

    return {
        # Only without threads does pyarrow number the ragged rows. A read returns one chunk, however much it asks for.
        "read_options": csv.ReadOptions(column_names=names, use_threads=False, block_size=32 * MAX_LINE),
        "parse_options": csv.ParseOptions(
            delimiter=separator,
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=skip,
        ),
        "convert_options": csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()), check_utf8=False),
    }


def _split(lines: str, separator: str) -> list[list[str]]:
    """Rows of any width. pyarrow reads one width at a time, and names the others."""

    def rows_of(text: str, width: int, on_ragged: Callable[[Any], None]) -> list[list[str]]:
        table = csv.read_csv(pa.py_buffer(text.encode()), **_options(separator, width, on_ragged))
        return [list(row) for row in zip(*(column.to_pylist() for column in table.columns), strict=True)]

    by_width: dict[int, list[Any]] = defaultdict(list)
    rows = rows_of(lines, 1, lambda row: by_width[row.actual_columns].append(row)) if lines else []
    wider = {
        row.number: cells
        for width, alike in by_width.items()
        for row, cells in zip(alike, rows_of("\n".join(row.text for row in alike), width, lambda _: None), strict=False)
    }
    for number in sorted(wider):
        rows.insert(number - 1, wider[number])
    return rows


def _plain_numbers(cells: Any) -> pl.Series | None:
    with suppress(pa.ArrowInvalid):
        # to_numpy would import pandas.
        numbers = np.concatenate([np.from_dlpack(part) for part in cells.cast(pa.float64()).chunks])
        return pl.Series(numbers) if np.isfinite(numbers).all() else None
    return None


class _Chunks(io.RawIOBase):
    """The text as UTF-8, in pieces of whole lines. pyarrow gives an empty line a full row, so lines are limited too."""

    def __init__(self, start: str, text: IO[str], width: int, reading: Reading) -> None:
        self.has_quotes = self.is_stopped = False
        self._pieces = self._cut(start, text, max(BLOCK_CELLS // max(width, 1), _FEWEST_CHUNK_LINES), reading)

    def readable(self) -> bool:
        return True

    def read(self, size: int = -1) -> bytes:
        return b"" if self.is_stopped else next(self._pieces, b"")

    def _cut(self, start: str, text: IO[str], most_lines: int, reading: Reading) -> Iterator[bytes]:
        while chunk := "".join([start, text.read(CHUNK), _line(text, reading)]).encode():
            start, self.has_quotes = "", self.has_quotes or b'"' in chunk
            is_line_end = np.frombuffer(chunk, np.uint8) == ord("\n")
            count = np.count_nonzero(is_line_end) // most_lines + 1
            cuts = (
                [int(ends[-1]) + 1 for ends in np.array_split(np.flatnonzero(is_line_end), count)[:-1]]
                if count > 1
                else []
            )
            yield from (chunk[begin:end] for begin, end in itertools.pairwise([0, *cuts, len(chunk)]))


class _Body:
    """The rows under the header, numbered as a spreadsheet would."""

    def __init__(self, chunks: _Chunks, separator: str, header: Header, reading: Reading) -> None:
        self.chunks, self.separator, self.header, self.reading = chunks, separator, header, reading
        self._skipped: deque[list[int]] = deque()
        """Runs of rows that pyarrow left out: the first one's number, and how many."""
        self._last_row = self._spare_empty_rows = self._records = 0
        vocabulary = reading.vocabulary
        numeric = {key for name, key in vocabulary.headers.items() if vocabulary.is_number(name)} if vocabulary else ()
        self._plain = {str(at) for at, name in enumerate(header.names) if header_key(name) in numeric}
        """The columns of numbers that have so far held nothing else."""

    def grids(self) -> Generator[RowGrid]:
        batches = csv.open_csv(self.chunks, **_options(self.separator, self.header.width, self._on_ragged))

        def stop() -> None:
            self.chunks.is_stopped = True
            with suppress(Exception):
                deque(batches, maxlen=0)

        # pyarrow reads ahead on a thread, which must be done before the file closes. Python would hang on exit.
        atexit.register(stop)
        try:
            for cells in map(self._frame, self._gathered(batches)):
                grid = RowGrid(cells, self._numbers(cells.height))
                records = grid.where(grid.rows > self.header.last_row).without_empty_rows()
                self._spare_empty_rows += len(grid.rows) - 2 * len(records.rows)
                self._records += len(records.rows)
                self._require_records()
                yield self._without_overflow(self._without_stray_quotes(records))
            self._require_records()
        finally:
            stop()
            atexit.unregister(stop)

    def _gathered(self, batches: Iterator[Any]) -> Iterator[Any]:
        waiting, cells, size = [], 0, 0
        for batch in batches:
            waiting.append(batch)
            cells, size = cells + batch.num_rows * batch.num_columns, size + batch.get_total_buffer_size()
            if cells >= self.reading.block_rows(batch.num_columns) * batch.num_columns // 2 or size >= 16 * CHUNK:
                yield pa.Table.from_batches(waiting)
                waiting, cells, size = [], 0, 0
        if waiting:
            yield pa.Table.from_batches(waiting)

    def _frame(self, table: Any) -> pl.DataFrame:
        """Past the rows that are compared as text, plain numbers skip the conversion to polars' slower strings."""
        is_past = self._records >= max(HELD_ROWS, RepeatedRows.most_rows(table.num_columns))
        tried = sorted(self._plain) if is_past and self.reading.style.mark == "." else []
        parsed = over_arrays(_plain_numbers, [table[name] for name in tried], table.num_rows * len(tried))
        numbers = {name: series for name, series in zip(tried, parsed, strict=True) if series is not None}
        if is_past and self.reading.style.mark:
            self._plain = set(numbers)
        return pl.DataFrame(
            [
                numbers[name].alias(name) if name in numbers else pl.Series(name, table[name].combine_chunks())
                for name in table.column_names
            ]
        )

    def _on_ragged(self, row: Any) -> None:
        if self.chunks.is_stopped and self._spare_empty_rows <= MOST_EMPTY_ROWS:
            return
        if self._skipped and sum(self._skipped[-1]) == row.number:
            self._skipped[-1][1] += 1
        else:
            self._skipped.append([row.number, 1])
        if not row.text.replace(self.separator, "").replace('""', "").strip():
            self._spare_empty_rows += 1
            self.chunks.is_stopped |= self._spare_empty_rows > MOST_EMPTY_ROWS
        elif row.number > self.header.last_row:
            self._report_ragged(self.header.width, [(row.number, row.text)])

    def _report_ragged(self, width: int, rows: list[tuple[int, str]]) -> None:
        cause = f"these rows do not have {width} cells. Remove notes, and quote cells that hold a separator."
        self.reading.report(cause, cells=rows)

    def _require_records(self) -> None:
        if self._spare_empty_rows > MOST_EMPTY_ROWS or self.chunks.is_stopped:
            raise DataError(f"{self.reading.source} has over {MOST_EMPTY_ROWS:,} empty rows. Remove them.")

    def _numbers(self, count: int) -> Rows:
        steps = np.ones(count, np.int64)
        left_out = 0
        while self._skipped and (at := self._skipped[0][0] - self._last_row - left_out - 1) < count:
            length = self._skipped.popleft()[1]
            steps[at] += length
            left_out += length
        numbers = self._last_row + np.cumsum(steps)
        self._last_row += count + left_out
        return numbers

    def _without_overflow(self, grid: RowGrid) -> RowGrid:
        spare = grid.cells.columns[self.header.spare_from :]
        if not spare:
            return grid
        overflows = grid.cells.select(pl.any_horizontal(pl.col(spare).str.strip_chars() != "")).to_series().to_numpy()
        if overflows.any():
            wide = grid.where(overflows)
            texts = map(self.separator.join, wide.cells.iter_rows())
            self._report_ragged(self.header.spare_from, list(zip(wide.rows.tolist(), texts, strict=True)))
        return grid.where(~overflows)

    def _without_stray_quotes(self, grid: RowGrid) -> RowGrid:
        """Two stray quotes join the rows between them into one cell, and leave the width as it should be."""
        if not self.chunks.has_quotes:
            return grid
        is_sound = np.ones(len(grid.rows), bool)
        for column in grid.cells.select(pl.col(pl.String)):
            spanning = column.str.contains("\n", literal=True).arg_true()
            separators = column.gather(spanning).str.count_matches(self.separator, literal=True)
            for at in spanning.filter(separators >= self.header.width - 1):
                if self._holds_rows(column[at]):
                    cause = "a stray quote runs on over the next rows. Close or remove it."
                    self.reading.report(cause, cells=[(int(grid.rows[at]), column[at])])
                    is_sound[at] = False
        return grid.where(is_sound)

    def _holds_rows(self, cell: str) -> bool:
        lines = cell.removesuffix("\n").split("\n")[1:]
        parts = (part for line in lines for part in line.split(self.separator))
        return any(part.strip().lstrip("-").replace(".", "", 1).isdigit() for part in parts)
