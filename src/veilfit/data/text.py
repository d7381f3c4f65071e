"""CSV and TSV, in blocks. polars parses a block that is plainly regular, and the csv module any other."""

import csv
import gzip
import io
import itertools
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import IO

import charset_normalizer
import numpy as np
import polars as pl

from veilfit.data.csv_rows import has_empty_row, last_row, regular_rows
from veilfit.data.pipeline import ahead
from veilfit.data.table import HEAD_ROWS, Reading, Table
from veilfit.errors import DataError
from veilfit.names import NUMERAL

MAX_LINE = 1 << 20
HEAD_LINES = 2 * HEAD_ROWS
FIRST_BLOCK, BLOCK = 1 << 18, 5 << 20
_LONG_CELL = 1 << 14
_ENCODING_SAMPLE = 1 << 18
_SEPARATORS = ",;\t|"
_ENCODINGS = ["ascii", "utf_8", "utf_16", "cp1252"]


def text_tables(path: Path, reading: Reading) -> Iterator[Table]:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE))
    with _open(path) as file:
        sample = file.read(_ENCODING_SAMPLE)
    encoding = reading.site.encoding or _encoding(sample, path)
    with _open(path) as file:
        # Most files are already what polars reads, and decoding them would add a tenth to the time.
        is_ready = encoding == "utf_8" and b"\n" in sample and not re.search(b"\r[^\n]", sample)
        try:
            yield from _Text(file if is_ready else _Recoded(file, encoding), reading).tables()
        except (csv.Error, UnicodeError) as error:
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


class _Recoded:
    """Text in any encoding, read as UTF-8."""

    def __init__(self, file: IO[bytes], encoding: str) -> None:
        self._text = io.TextIOWrapper(file, encoding, errors="replace")

    def read(self, size: int) -> bytes:
        return self._text.read(size).encode()

    def readline(self, size: int) -> bytes:
        return self._text.readline(size).encode()


def _decoded(raw: bytes) -> str:
    return raw.decode(errors="replace")


class _Text:
    def __init__(self, stream: IO[bytes] | _Recoded, reading: Reading) -> None:
        self.stream, self.reading = stream, reading
        lines = [_decoded(self._line()) for _ in range(HEAD_LINES)]
        lines[0] = lines[0].removeprefix("\ufeff")
        heads = {each: list(csv.reader(lines, delimiter=each)) for each in _SEPARATORS}
        found = {each: reading.header_row(head[:HEAD_ROWS]) for each, head in heads.items()}
        self.separator = max(found, key=lambda each: found[each][0])
        reading.style.presumes_point = self.separator == ","

        records = csv.reader(lines, delimiter=self.separator)
        self.row = found[self.separator][1] + 1
        header = next(itertools.islice(records, self.row - 1, None))
        self.pending = "".join(lines[records.line_num :]).encode()
        self.positions = reading.positions(header)
        # Some programs end the header, or every other row, with one more separator.
        named = max((i + 1 for i, cell in enumerate(header) if cell.strip()), default=0)
        widths = Counter(len(row) for row in records if len(row) >= named and any(row) and not any(row[len(header) :]))
        self.width = widths.most_common(1)[0][0] if widths else len(header)
        self.last: tuple[list[str], int] = ([], 0)
        self.has_gap_codes = False

    def tables(self) -> Iterator[Table]:
        if not self.positions:
            return
        first = self._block(FIRST_BLOCK)
        rest = ahead(self._regular, iter(lambda: self._block(BLOCK), b""))
        # The first block is read as text, and the decimal mark learnt from it, before any other is begun.
        for raw, frame in itertools.chain([(first, self._regular(first, as_text=True))] if first else [], rest):
            if frame is not None:
                self.row += frame.height
                self.last = next(csv.reader([_decoded(last_row(raw))], delimiter=self.separator)), self.row
                yield Table(frame, np.arange(self.row - frame.height + 1, self.row + 1))
            elif table := self._irregular(raw, (following for following, _ in rest)):
                yield table
        self.reading.check_last_row(*self.last, self.positions)

    def _line(self) -> bytes:
        line = self.stream.readline(MAX_LINE)
        if len(line) >= MAX_LINE:
            raise DataError(f"{self.reading.source} has a line of over {MAX_LINE:,} bytes. Check that it is CSV.")
        return line

    def _block(self, size: int) -> bytes:
        raw, self.pending = b"".join([self.pending, self.stream.read(size), self._line()]), b""
        # bytes.count is several times slower where quotes are many.
        if b'"' in raw and np.count_nonzero(np.frombuffer(raw, np.uint8) == ord('"')) % 2:
            raw += self._rest_of_quoted_cell()
        return raw + b"\n" if raw and not raw.endswith(b"\n") else raw

    def _rest_of_quoted_cell(self) -> bytes:
        """A block that ends between rows can take the fast path. The quote may be a stray one, so this gives up."""
        rest = b""
        while len(rest) < _LONG_CELL and (line := self._line()):
            rest += line
            if line.count(b'"') % 2:
                break
        return rest

    def _regular(self, raw: bytes, as_text: bool = False) -> pl.DataFrame | None:
        """None unless every row is of the right width and not empty."""
        if not (count := regular_rows(raw, self.separator, self.width)):
            return None
        frame = None if as_text else self._numbers(raw)
        if frame is None:
            frame = self._parse(raw, [], [])
        if frame is None or frame.height != count:
            return None
        first = frame.to_series()
        has_gap = first.null_count() or (first.dtype == pl.String and (first.str.strip_chars() == "").any())
        return None if has_gap and has_empty_row(raw, self.separator) else frame

    def _numbers(self, raw: bytes) -> pl.DataFrame | None:
        mark, vocabulary = self.reading.style.mark, self.reading.vocabulary
        # polars would take `1.234` for a decimal under either mark.
        if not vocabulary or (mark != "." and (b"." in raw or (mark is None and b"," in raw))):
            return None
        numeric = [at for name, at in self.positions.items() if not vocabulary.levels[name]]
        # Looking for codes slows polars, so it starts only once a block has needed it.
        if not self.has_gap_codes and (frame := self._parse(raw, numeric, [], mark)) is not None:
            return frame
        self.has_gap_codes = True
        codes = set.intersection(*vocabulary.missing.values())
        spellings = {each for code in codes for each in (code, code.upper()) if code and not NUMERAL.fullmatch(code)}
        return self._parse(raw, numeric, sorted(spellings), mark)

    def _parse(self, raw: bytes, numeric: list[int], nulls: list[str], mark: str | None = None) -> pl.DataFrame | None:
        schema = {str(at): pl.Float64 if at in numeric else pl.String for at in range(self.width)}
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

    def _irregular(self, raw: bytes, following: Iterator[bytes]) -> Table | None:
        lines: list[str] = []

        def all_lines() -> Iterator[str]:
            # A quoted cell may run on past the block's end, and then the next block is read here too.
            for block in itertools.chain([raw], following):
                start = len(lines)
                lines.extend(io.StringIO(_decoded(block), newline=None))
                yield from lines[start:]

        records = csv.reader(all_lines(), delimiter=self.separator)
        kept, rows, ragged, swallowing = [], [], [], []
        while not lines or records.line_num < len(lines):
            cells = next(records)
            self.row += 1
            if not (joined := "".join(cells)).strip():
                continue
            self.last = cells, self.row
            if len(cells) != self.width:
                ragged.append((self.row, self.separator.join(cells)))
            elif "\n" in joined and (spanning := [cell for cell in cells if "\n" in cell and self._holds_rows(cell)]):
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
