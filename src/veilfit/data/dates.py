"""Dates as sites save them, read as whole days since 1970. A time of day is dropped."""

import datetime
import functools
import math
import re
from collections.abc import Callable, Iterable
from typing import Literal, NamedTuple

import polars as pl

Order = Literal["dmy", "mdy"]

_EPOCH = datetime.date(1970, 1, 1)
_MONTH_NAMES = "january february march april may june july august september october november december"
_MONTHS = {
    spelling: number for number, name in enumerate(_MONTH_NAMES.split(), start=1) for spelling in (name, name[:3])
} | {"sept": 9}
_TIME = r"(?i)(?:,?\s+|[t:])[0-9]{1,2}:[0-9]{2}(?::[0-9]{2}(?:[.,][0-9]+)?)?\s*(?:[ap]m)?\s*(?:z|utc|[+-][0-9:]{2,5})?$"
_YEAR_FIRST = re.compile(r"(\d{4})([-/.])(\d\d?)\2(\d\d?)", re.ASCII)
_COMPACT = re.compile(r"((?:19|20)\d\d)()(\d\d)(\d\d)(?:\.0)?", re.ASCII)
_YEAR_LAST = re.compile(r"(\d\d?)([-/.]) ?(\d\d?)\2 ?(\d{4})", re.ASCII)
_DAY_THEN_NAME = re.compile(r"(?P<day>\d\d?)[-/. ]{0,2}(?P<month>[a-z]+)[-/., ]{0,2}(?P<year>\d{4})", re.ASCII)
_NAME_THEN_DAY = re.compile(r"(?P<month>[a-z]+)[-. ]{1,2}(?P<day>\d\d?)[-, ]{1,2}(?P<year>\d{4})", re.ASCII)

_REMEMBERED_DATES = 50_000


class Readings(NamedTuple):
    """One cell's days since 1970 under each order of day and month. NaN where it is no date."""

    dmy: float
    mdy: float

    @property
    def is_date(self) -> bool:
        return not (math.isnan(self.dmy) and math.isnan(self.mdy))

    @property
    def only_order(self) -> Order | None:
        if math.isnan(self.dmy) == math.isnan(self.mdy):
            return None
        return "dmy" if math.isnan(self.mdy) else "mdy"

    def under(self, order: Order | None) -> float:
        if order is None:
            return self.dmy if self.dmy == self.mdy else math.nan
        return self.dmy if order == "dmy" else self.mdy


class DateOrder:
    """One source's order of day and month: the site file's, or else the first that any of its dates proves."""

    def __init__(self, declared: Order | None, all_dates: Callable[[], Iterable[pl.Series]]) -> None:
        self.declared, self._all_dates = declared, all_dates
        self.readings_of = functools.lru_cache(_REMEMBERED_DATES)(readings_of)
        """Every block holds much the same dates."""

    @functools.cached_property
    def order(self) -> Order | None:
        """The proof may lie in the last row, so this reads the source from its start, for as long as it takes."""
        if self.declared:
            return self.declared
        labels = (label for cells in self._all_dates() for label in without_times(cells).unique(maintain_order=True))
        return next(filter(None, (readings_of(label).only_order for label in labels)), None)


def without_times(cells: pl.Series) -> pl.Series:
    return cells.cast(pl.String).fill_null("").str.strip_chars().str.replace(_TIME, "")


def readings_of(label: str) -> Readings:
    label, days = label.lower(), math.nan
    if parts := _YEAR_LAST.fullmatch(label):
        first, second, year = map(int, parts.group(1, 3, 4))
        return Readings(_days(year, second, first), _days(year, first, second))
    if parts := _YEAR_FIRST.fullmatch(label) or _COMPACT.fullmatch(label):
        days = _days(*map(int, parts.group(1, 3, 4)))
    elif parts := _DAY_THEN_NAME.fullmatch(label) or _NAME_THEN_DAY.fullmatch(label):
        days = _days(int(parts["year"]), _MONTHS.get(parts["month"], 0), int(parts["day"]))
    return Readings(days, days)


def date_text(days: float) -> str:
    return (_EPOCH + datetime.timedelta(round(days))).isoformat()


def _days(year: int, month: int, day: int) -> float:
    try:
        return float((datetime.date(year, month, day) - _EPOCH).days)
    except ValueError:
        return math.nan
