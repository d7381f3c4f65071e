"""Whether a block of CSV is regular. polars pads short rows in silence, and a shifted cell is a misread."""

import re

import numpy as np
from numpy.typing import NDArray

Positions = NDArray[np.intp]


def regular_rows(raw: bytes, separator: str, width: int) -> int:
    """The number of lines if each is one row of `width` cells, and otherwise zero."""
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
        if is_inside.any():
            return 0
        quoted = separators_before(quotes[1::2]) - separators_before(quotes[::2])
        counts -= np.concatenate([[0], np.cumsum(quoted)])[pairs]
    return len(ends) if (np.diff(counts, prepend=0) == width - 1).all() else 0


def has_empty_row(raw: bytes, separator: str) -> bool:
    blank = b'[ "\t\r' + re.escape(separator.encode()) + b"]*\n"
    return bool(re.match(blank, raw) or re.search(b"\n" + blank, raw))
