"""CSV and TSV, in blocks. polars parses a block that is plainly regular, and the csv module any other."""

import csv
import gzip
import io
import itertools
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import IO, TextIO

import charset_normalizer
import numpy as np
import polars as pl

from veilfit.data.table import HEAD_ROWS, Reading, Table
from veilfit.errors import DataError
from veilfit.stats.spec import ALWAYS_MISSING, level_key

MAX_LINE = 1 << 20
HEAD_LINES = 2 * HEAD_ROWS
FIRST_BLOCK, BLOCK = 1 << 18, 1 << 22
_ENCODING_SAMPLE = 1 << 18
_SEPARATORS = ",;\t|"
_ENCODINGS = ["ascii", "utf_8", "utf_16", "cp1252"]
_QUOTED = re.compile(rb'"[^"\n]*"')


def text_tables(path: Path, reading: Reading) -> Iterator[Table]:
    with io.TextIOWrapper(_open(path), reading.site.encoding or _encoding(path), errors="replace") as stream:
        try:
            yield from _Text(stream, reading).tables()
        except csv.Error as error:
            raise DataError(f"{path} cannot be read as a table ({error}). Save it again as CSV.") from None


def _open(path: Path) -> IO[bytes]:
    return gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb")  # type: ignore[return-value]


def _encoding(path: Path) -> str:
    with _open(path) as file:
        head = file.read(_ENCODING_SAMPLE)
    # The cut must not split a character.
    while len(head) > _ENCODING_SAMPLE // 2 and max(head[-2:]) >= 0x80:
        head = head[:-2]
    match = charset_normalizer.from_bytes(head, cp_isolation=_ENCODINGS, threshold=1).best()
    if match is None:
        raise DataError(f"{path} is not text in UTF-8, UTF-16 or Windows-1252. Name its encoding with --encoding.")
    return "utf_8" if match.encoding == "ascii" else match.encoding


class _Text:
    def __init__(self, stream: TextIO, reading: Reading) -> None:
        self.stream, self.reading = stream, reading
        lines = [self._line() for _ in range(HEAD_LINES)]
        lines[0] = lines[0].removeprefix("\ufeff")
        heads = {each: list(csv.reader(lines, delimiter=each)) for each in _SEPARATORS}
        found = {each: reading.header_row(head[:HEAD_ROWS]) for each, head in heads.items()}
        self.separator = max(found, key=lambda each: found[each][0])
        reading.style.presumes_point = self.separator == ","

        records = csv.reader(lines, delimiter=self.separator)
        self.row = found[self.separator][1] + 1
        header = next(itertools.islice(records, self.row - 1, None))
        self.pending = "".join(lines[records.line_num :])
        self.positions = reading.positions(header)
        # Some programs end the header, or every other row, with one more separator.
        named = max((i + 1 for i, cell in enumerate(header) if cell.strip()), default=0)
        widths = Counter(len(row) for row in records if len(row) >= named and any(row) and not any(row[len(header) :]))
        self.width = widths.most_common(1)[0][0] if widths else len(header)
        self.last: tuple[list[str], int] = ([], 0)

    def tables(self) -> Iterator[Table]:
        # The first block is read as text, to learn the decimal mark from it.
        size = FIRST_BLOCK
        while self.positions and (text := self._block(size)):
            table = self._regular(text, is_first=size == FIRST_BLOCK) or self._irregular(text)
            size = BLOCK
            if table:
                yield table
        self.reading.check_last_row(*self.last, self.positions)

    def _line(self) -> str:
        line = self.stream.readline(MAX_LINE)
        if len(line) == MAX_LINE:
            raise DataError(f"{self.reading.source} has a line of over {MAX_LINE:,} characters. Check that it is CSV.")
        return line

    def _block(self, size: int) -> str:
        text, self.pending = "".join([self.pending, self.stream.read(size), self._line()]), ""
        return text + "\n" if text and not text.endswith("\n") else text

    def _regular(self, text: str, is_first: bool) -> Table | None:
        """None unless every line is one row, of the right width and not empty."""
        raw, separator = text.encode(), self.separator.encode()
        marks = raw.translate(None, bytes(set(range(256)) - set(separator + b'"\n')))
        if b'"' in marks:
            marks = _QUOTED.sub(b"", marks.replace(b'""', b""))
        line = separator * (self.width - 1) + b"\n"
        count = len(marks) // len(line)
        if marks != line * count:
            return None
        frame = None if is_first else self._parse(raw, as_numbers=True)
        if frame is None:
            frame = self._parse(raw, as_numbers=False)
        if frame is None or frame.height != count or _has_empty_row(frame, raw, separator):
            return None
        self.row += count
        self.last = (
            next(csv.reader([text[text.rfind("\n", 0, -1) + 1 :]], delimiter=self.separator)),
            self.row,
        )
        return Table(frame, np.arange(self.row - count + 1, self.row + 1))

    def _parse(self, raw: bytes, as_numbers: bool) -> pl.DataFrame | None:
        mark, vocabulary = self.reading.style.mark, self.reading.vocabulary
        schema: dict[str, type[pl.DataType]] = {str(i): pl.String for i in range(self.width)}
        nulls = None
        # polars would take `1.234` for a decimal under either mark.
        is_safe = mark == "." or (b"." not in raw and (mark == "," or b"," not in raw))
        if as_numbers and vocabulary and is_safe:
            levels = {key for each in vocabulary.levels.values() for key in each}
            nulls = [code for code in ALWAYS_MISSING if code and level_key(code) not in levels and code.encode() in raw]
            schema |= {str(at): pl.Float64 for name, at in self.positions.items() if not vocabulary.levels[name]}
        try:
            frame = pl.read_csv(
                raw,
                has_header=False,
                separator=self.separator,
                schema=schema,
                columns=sorted(self.positions.values()),
                null_values=nulls or None,
                decimal_comma=mark == ",",
            )
        except pl.exceptions.PolarsError:
            return None
        return pl.DataFrame({name: frame[str(at)] for name, at in self.positions.items()})

    def _irregular(self, text: str) -> Table | None:
        lines = io.StringIO(text).readlines()
        # A quoted cell may run on past the block's end.
        records = csv.reader(itertools.chain(lines, iter(self._line, "")), delimiter=self.separator)
        kept, rows, ragged, swallowing = [], [], [], []
        while records.line_num < len(lines):
            cells = next(records)
            self.row += 1
            if not "".join(cells).strip():
                continue
            self.last = cells, self.row
            if len(cells) != self.width:
                ragged.append((self.row, self.separator.join(cells)))
            elif spanning := [cell for cell in cells if "\n" in cell and self._holds_rows(cell)]:
                swallowing.append((self.row, spanning[0]))
            else:
                kept.append(cells)
                rows.append(self.row)
        if ragged:
            cause = f"these rows do not have {self.width} cells. Remove notes, and quote cells that hold a separator."
            self.reading.report(cause, cells=ragged)
        if swallowing:
            self.reading.report("a stray quote runs on over the next rows. Close or remove it.", cells=swallowing)
        columns = {
            name: pl.Series([cells[at] for cells in kept], dtype=pl.String) for name, at in self.positions.items()
        }
        return Table(pl.DataFrame(columns), np.array(rows)) if kept else None

    def _holds_rows(self, cell: str) -> bool:
        """Whether a cell's further lines are, but for a quote, rows that read as this table's."""
        lines = cell.removesuffix("\n").split("\n")[1:]
        return cell.count(self.separator) >= self.width - 1 and any(
            part.strip().lstrip("-").replace(".", "", 1).isdigit()
            for line in lines
            for part in line.split(self.separator)
        )


def _has_empty_row(frame: pl.DataFrame, raw: bytes, separator: bytes) -> bool:
    first = frame.to_series()
    could_be = first.null_count() or (first.dtype == pl.String and (first.str.strip_chars() == "").any())
    blank = b'[ "\t' + re.escape(separator) + b"]*\n"
    return bool(could_be and (re.match(blank, raw) or re.search(b"\n" + blank, raw)))
