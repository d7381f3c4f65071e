"""Tidy rows as CSV, at full precision."""

import csv
import io
import math
from collections.abc import Mapping, Sequence

from veilfit.text import spreadsheet_text


def csv_text(rows: Sequence[Mapping[str, object]]) -> str:
    """A cell is empty where a row lacks the column, or where its number is not finite."""
    columns = dict.fromkeys(column for row in rows for column in row)
    output = io.StringIO()
    writer = csv.writer(output, lineterminator="\n")
    writer.writerow(columns)
    writer.writerows([_cell(row.get(column)) for column in columns] for row in rows)
    return output.getvalue()


def _cell(value: object) -> object:
    if isinstance(value, str):
        return spreadsheet_text(value)
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return value
