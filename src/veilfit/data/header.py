"""Finds the header among a source's first rows, and which cell of a row each name belongs to."""

import itertools
import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from veilfit.data.table import HEAD_ROWS, Reading, is_heading, is_number
from veilfit.errors import DataError
from veilfit.names import FLAGS, header_key, level_key, name_key
from veilfit.stats.model.spec import ALWAYS_MISSING

Head = Sequence[Sequence[str]]

_QUALTRICS_CELL = '{"ImportId":'
_IDENTIFIER = re.compile(r"(.*[ _.])?(id|no|nr|number|key)\.?|(pat|patient|record|subject|study|case|row)(id)?|#|index")
_YEAR = re.compile(r"(19|20)[0-9]{2}")


class Header(NamedTuple):
    names: list[str]
    last_row: int
    """The records start below this row, counted from 1."""
    width: int
    """How many cells a record has in a text file."""
    spare_from: int
    """The cells from here on only follow a separator that ends the row, and must be empty."""


def find_header(head: Head, reading: Reading, has_quoted_row_numbers: bool = False) -> Header:
    if not head:
        return Header([], 0, 0, 0)
    names, end = _names(head, reading.header_row(head[:HEAD_ROWS])[1], reading)
    if reading.vocabulary is None:
        _require_names(names, reading)
    named = max((at + 1 for at, name in enumerate(names) if name.strip()), default=0)
    records = [row for row in head[end:] if "".join(row).strip()]
    widths = Counter(len(row) for row in records if len(row) >= named)
    # Most rows decide, so that it is the odd ones that are reported.
    width = widths.most_common(1)[0][0] if widths else len(names)
    if _starts_with_row_names(names, named, width, records, reading, has_quoted_row_numbers):
        names = ["", *names]
    return Header(names, end, width, width if reading.site.row_names is False else min(len(names), width))


def _names(head: Head, at: int, reading: Reading) -> tuple[list[str], int]:
    """The names, and how many rows come before the first record."""
    for below in (at + 2, at + 1):
        if below < len(head) and any(cell.startswith(_QUALTRICS_CELL) for cell in head[below]):
            return list(head[at]), below + 1
    wanted = set(reading.vocabulary.headers.values()) if reading.vocabulary else set()

    def matches(names: Sequence[str]) -> int:
        keys = Counter(map(header_key, names))
        return sum(keys[key] == 1 for key in wanted)

    if at + 1 < len(head) and is_heading(head[at + 1]):
        joined = _joined(head[at], head[at + 1], wanted)
        if matches(joined) > matches(head[at]) or _describes_columns(head[at], head[at + 1], head[at + 2 :], reading):
            reading.problems.notice(f"{reading.source}: rows {at + 1} and {at + 2} are read as the header.")
            return joined, at + 2
    if at and is_heading(head[at - 1]):
        joined = _joined(head[at - 1], head[at], wanted)
        if matches(joined) > matches(head[at]) or (not wanted and sum(map(_is_filled, head[at - 1])) > 1):
            is_needed = wanted or sum(map(_is_filled, joined)) > sum(map(_is_filled, head[at]))
            return joined if is_needed else list(head[at]), at + 1
    return list(head[at]), at + 1


def _is_filled(cell: str) -> bool:
    return bool(cell.strip())


def _joined(upper: Sequence[str], lower: Sequence[str], wanted: set[str]) -> list[str]:
    """One name for each column. An upper cell that spans several columns names none of them alone."""
    pairs = [(top.strip(), bottom.strip()) for top, bottom in itertools.zip_longest(upper, lower, fillvalue="")]
    groups = list(itertools.accumulate(pairs, lambda left, pair: (pair[0] or (pair[1] and left[0]), pair[1])))
    spans, bottoms = Counter(group for group, _ in groups), Counter(bottom for _, bottom in groups)
    names, spellings = [], []
    for group, bottom in groups:
        both = f"{group} {bottom}".strip()
        if group and (spans[group] == 1 or not bottom):
            names.append(group)
        else:
            names.append(bottom if bottoms[bottom] == 1 else both)
        spellings.append((both, bottom))
    absent = wanted - set(map(header_key, names))
    return [
        name if header_key(name) in wanted else next((other for other in others if header_key(other) in absent), name)
        for name, others in zip(names, spellings, strict=True)
    ]


def _describes_columns(upper: Sequence[str], lower: Sequence[str], records: Head, reading: Reading) -> bool:
    """Whether a row without numbers has units or names above columns of numbers, where a record would have gaps."""
    values = {*map(level_key, ALWAYS_MISSING), *FLAGS}
    if vocabulary := reading.vocabulary:
        values = values.union(*vocabulary.missing.values())
        levels = {vocabulary.headers[name]: known for name, known in vocabulary.levels.items()}
        if any(
            _is_filled(cell) and level_key(cell) in levels.get(header_key(top), ())
            for top, cell in zip(upper, lower, strict=False)
        ):
            return False
    words = [
        level_key(cell)
        for at, cell in enumerate(lower[1:], start=1)
        if level_key(cell) not in values
        and 2 * sum(is_number("".join(row[at : at + 1])) for row in records) > len(records)
    ]
    # The first cell may be an identifier, and one word again and again, such as "refused", is a record's.
    return len(set(words)) > 1


def _require_names(names: Sequence[str], reading: Reading) -> None:
    """A record taken for the header would be copied into a study."""
    numbers = sum(is_number(name) and not _YEAR.fullmatch(name.strip()) for name in names)
    if numbers and 2 * numbers >= sum(map(_is_filled, names)):
        raise DataError(f"{reading.source} seems to have no header. Add a first row that names the columns.")


def _starts_with_row_names(
    names: Sequence[str], named: int, width: int, records: Head, reading: Reading, has_quoted_row_numbers: bool
) -> bool:
    """A header one cell short lacks either its first name, as R writes it, or its last. That is never guessed."""
    rows = [row for row in records if len(row) > named]
    if not named or not _is_filled(names[0]) or 2 * len(rows) <= len(records):
        return False
    if reading.site.row_names is not None:
        return reading.site.row_names
    firsts, overflowing = [row[0].strip() for row in rows], sum(_is_filled(row[named]) for row in rows)
    is_short = width > len(names)
    if is_short and has_quoted_row_numbers:
        is_doubtful = not overflowing or width > len(names) + 1
        if not is_doubtful:
            return True
    elif is_short and overflowing:
        is_doubtful = 2 * overflowing > len(rows) or _could_be_row_names(firsts)
    else:
        # A spreadsheet pads a short header, and a last column may be empty throughout.
        is_suspect = is_short or (2 * overflowing > len(rows) and _ascends(firsts))
        is_own_identifier = _IDENTIFIER.fullmatch(name_key(names[0])) and not _could_identify([row[1] for row in rows])
        is_doubtful = is_suspect and _could_be_row_names(firsts) and not is_own_identifier
    if is_doubtful and (
        not reading.vocabulary or set(reading.vocabulary.headers.values()) & set(map(header_key, names))
    ):
        raise DataError(
            f"The header of {reading.source} names {named} columns, but its rows have more cells, so the columns could "
            "be shifted. Complete the header, or say in a --site file whether each row starts with a name or number "
            "that has no header, as R writes it: row_names = true or row_names = false."
        )
    return False


def _could_be_row_names(cells: Sequence[str]) -> bool:
    is_measured = all(map(is_number, cells)) and 2 * sum(not cell.strip().isdecimal() for cell in cells) > len(cells)
    return all(cells) and len(set(cells)) == len(cells) and not is_measured


def _could_identify(cells: Sequence[str]) -> bool:
    return _could_be_row_names(cells) or _ascends(cells)


def _ascends(cells: Sequence[str]) -> bool:
    keys = [(len(cell), cell) for cell in cells]
    return all(map(str.isdecimal, cells)) and keys == sorted(keys)
