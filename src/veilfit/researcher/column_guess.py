"""What `draft` makes of one column of a sample. Text that could identify a row is never copied."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from veilfit.data.excel import UNCALCULATED
from veilfit.data.numbers import NumberStyle
from veilfit.data.table import Rows
from veilfit.errors import counted, listing
from veilfit.names import NEGLIGIBLE, level_key, name_key
from veilfit.stats.arrays import Floats
from veilfit.stats.model.spec import ALWAYS_MISSING
from veilfit.stats.sums.exact import has_more_decimals
from veilfit.text import printable
from veilfit.views.numbers import number

MISSING_KEYS = frozenset(map(level_key, ALWAYS_MISSING))

_MOST_LEVELS = 12
_LONGEST_LEVEL = 60
_LEAST_NUMERIC_SHARE = 2 / 3
_ABSENCE = re.compile(
    r"n|f|false|none|never|nein|unchecked|alive|living|survived|survivor|censored|control|placebo|absent|neg(ative)?"
    r"|normal|healthy|benign|(no|not|non|without)\b.*|.*[ -]free"
)
_EVENT = re.compile(r"y|yes|t|true|ja|oui|checked|dead|died|death|deceased|expired|case|event|present|pos(itive)?")
_GRADE = re.compile(r"[0-9]{1,2}[a-d+]")
_HARMLESS_TEXT = re.compile(
    r"[<>≤≥]=? ?[0-9]{1,4}([.,][0-9]{1,3})?|[-–*./]{1,3}|\.[a-z]|#[a-z/0]{3,6}[!?]|-?inf"
    r"|n[./]?[adk]\.?|unk(nown)?|missing|none|refused|pending|not (done|known|measured|recorded|available)"
)


@dataclass(frozen=True)
class ColumnGuess:
    levels: tuple[str, ...] = ()
    remark: str = ""
    left_out: str = ""
    """Why the study does without this column."""


def guess_column(text: pl.Series, rows: Rows, style: NumberStyle, order: Sequence[str] = ()) -> ColumnGuess:
    """`order` holds the categories that the source declares, such as value labels."""
    name = text.name
    if len(name) > 200 or "`" in name or printable(name) != name:
        return ColumnGuess(left_out="a formula cannot hold its name")
    keys = {cell: level_key(cell) for cell in text.drop_nulls().unique().sort()}
    labels = {key: " ".join(cell.split()) for cell, key in keys.items() if key not in MISSING_KEYS}
    if UNCALCULATED in keys:
        return ColumnGuess(left_out="its formulas have no stored values; open the workbook and save it")
    if len(labels) < 2:
        return ColumnGuess(left_out="it does not vary" if labels else "it is empty")
    if order:
        return _category({key: labels[key] for key in map(level_key, order) if key in labels}, is_declared=True)

    parsed = style.parse({name: pl.Series(list(labels.values()))})[name]
    if parsed.ambiguous.any():
        return ColumnGuess(remark="its decimal mark is ambiguous; sites will need --decimal")
    is_number = np.isfinite(parsed.values)
    words = {key: labels[key] for key, is_numeric in zip(labels, is_number, strict=True) if not is_numeric}
    word_rows = rows[text.is_in([cell for cell, key in keys.items() if key in words]).fill_null(False).to_numpy()]
    filled = int(text.is_in([cell for cell, key in keys.items() if key in labels]).sum())
    are_grades = bool(words) and len(labels) <= _MOST_LEVELS and all(map(_GRADE.fullmatch, words))
    if filled - len(word_rows) >= _LEAST_NUMERIC_SHARE * filled and not are_grades:
        guess = _number(name, parsed.values[is_number])
        return replace(guess, remark="; ".join(filter(None, [guess.remark, _stray_text(words, word_rows)])))
    if len(labels) <= min(_MOST_LEVELS, len(text) // 2):
        return _category(dict(sorted(labels.items())), is_declared=False)
    if all(re.fullmatch(r"[-+0-9., ]+%", key) for key in words):
        return ColumnGuess(left_out="it holds percentages; write 55% as the plain number 55")
    return ColumnGuess(left_out="it holds text with too many values for a category")


def _number(name: str, values: Floats) -> ColumnGuess:
    values = np.unique(np.where(abs(values) < NEGLIGIBLE, 0.0, values))
    if len(values) == 1:
        return ColumnGuess(left_out="its numbers do not vary")
    if len(values) == 2:
        return ColumnGuess(tuple(number(value, 15) for value in values))
    if re.fullmatch(r"(.*[ _.])?id|rownames|index|unnamed: 0", name_key(name)):
        return ColumnGuess(left_out="it looks like an identifier")
    places = next((places for places in range(7) if not has_more_decimals(values, places).any()), None)
    decimals = "many decimals" if places is None else counted(places, "decimal")
    remark = f"the sample runs from {number(values[0])} to {number(values[-1])}, with {decimals}"
    if len(values) <= 6 and places == 0:
        remark += "; if these are codes, declare levels"
    return ColumnGuess(remark=remark)


def _stray_text(words: dict[str, str], rows: Rows) -> str:
    if not words:
        return ""
    shown = listing((repr(word) for key, word in words.items() if _HARMLESS_TEXT.fullmatch(key)), 3)
    return (
        f"text in {counted(len(rows), 'cell')} (row {listing(rows, 5)}){f', such as {shown},' if shown else ''} "
        "must be corrected or listed as missing"
    )


def _category(labels: dict[str, str], is_declared: bool) -> ColumnGuess:
    if len(labels) > _MOST_LEVELS:
        return ColumnGuess(left_out="it has too many values for a category")
    if any(len(label) > _LONGEST_LEVEL or printable(label) != label for label in labels.values()):
        return ColumnGuess(left_out="its values are too long for levels, or hold control characters")
    keys = list(labels)
    if len(keys) == 2:
        keys.sort(key=lambda key: (not _is_absence(key, labels), bool(_EVENT.fullmatch(key))))
    elif not is_declared:
        keys.sort(key=lambda key: not _is_absence(key, labels))
    return ColumnGuess(tuple(labels[key] for key in keys))


def _is_absence(key: str, labels: dict[str, str]) -> bool:
    return bool(_ABSENCE.fullmatch(key)) or any(key in ("un" + other, "non" + other) for other in labels)
