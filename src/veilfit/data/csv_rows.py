"""Whether a block of CSV is regular. polars pads short rows in silence, and a shifted cell is a misread."""

import re

import numpy as np
from numpy.typing import NDArray

Positions = NDArray[np.intp]


def regular_rows(raw: bytes, separator: str, width: int) -> int:
    """The number of rows if each plainly has `width` cells, and otherwise zero."""
    codes = np.frombuffer(raw, np.uint8)
    ends = np.flatnonzero(codes == ord("\n"))
    if b"\r" in raw and np.count_nonzero(codes == ord("\r")) != np.count_nonzero(codes[ends - 1] == ord("\r")):
        return 0
    packed = np.packbits(codes == ord(separator), bitorder="little")
    words = np.pad(packed, (0, -len(packed) % 8)).view("<u8")
    totals = np.cumsum(np.bitwise_count(words), dtype=np.intp)

    def separators_before(places: Positions) -> Positions:
        found: Positions = totals[places >> 6] - np.bitwise_count(words[places >> 6] >> (places & 63).astype(np.uint64))
        return found

    counts = separators_before(ends)
    if b'"' in raw:
        quotes = np.flatnonzero(codes == ord('"'))
        pairs, is_inside = np.divmod(np.searchsorted(quotes, ends), 2)
        if is_inside[-1]:
            return 0
        last_lines = np.flatnonzero(is_inside == 0)
        in_pairs = separators_before(quotes[1::2]) - separators_before(quotes[::2])
        quoted = np.concatenate([[0], np.cumsum(in_pairs)])[pairs[last_lines]]
        counts = counts[last_lines] - quoted
        if len(last_lines) < len(ends):
            # Stray quotes could join rows. They open in the middle of a cell, or enclose a row's worth of separators.
            at_cell_starts = np.isin(codes[quotes[::2] - 1], list(b'\n"' + separator.encode())).all()
            has_breaks = np.diff(last_lines, prepend=-1) > 1
            if not at_cell_starts or np.diff(quoted, prepend=0)[has_breaks].max() >= width - 1:
                return 0
    return len(counts) if (np.diff(counts, prepend=0) == width - 1).all() else 0


def last_row(raw: bytes) -> bytes:
    """The last row of a regular block, with any line breaks in its cells."""
    start, quotes = len(raw), 0
    while start == len(raw) or quotes % 2:
        end, start = start, raw.rfind(b"\n", 0, start - 1) + 1
        quotes += raw.count(b'"', start, end)
    return raw[start:]


def has_empty_row(raw: bytes, separator: str) -> bool:
    blank = b'[ "\t\r' + re.escape(separator.encode()) + b"]*\n"
    return bool(re.match(blank, raw) or re.search(b"\n" + blank, raw))
