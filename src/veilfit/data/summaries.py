"""Finds totals, means and the like among the records, by their labels and by their values.

A label alone proves little: a hip replacement can be "total", a response "SD" and a patient "Max".
"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from veilfit.data.table import Reading, Table, is_number
from veilfit.errors import listing
from veilfit.names import name_key
from veilfit.stats.arrays import Floats, Mask

LABEL_COLUMNS = 6
"""How many of the unused columns are searched for labels."""
HELD_ROWS, _HELD_CELLS = 50_000, 500_000
"""Values are compared within this much of a source. Further down, the label decides."""
_MOST_LABELS, _MOST_ROWS_PER_LABEL = 200, 50
_USUAL_SHARE, _USUAL_COUNT = 0.002, 3
_FOOTER_ROWS = 5

Statistics = Callable[[Floats], Sequence[float | np.floating]]

_TOTAL = r"(?:grand |sub[ -]?)?totals?|sums?|(?:zwischen)?summe|gesamt|insgesamt|somme|totale|totaal|suma|razem"
_MEAN = r"means?|averages?|avg|mittelwert|durchschnitt|moyenne|promedio|gemiddelde|średnia"
_MEDIAN = r"medians?|médiane|mediana"
_SPREAD = r"standard (?:deviation|error)|std?\.? ?(?:dev|deviation|err|error)|standardabweichung|[ée]cart[ -]type"
_STATISTICS: dict[str, Statistics] = {
    f"{_TOTAL}|overall|all": lambda values: [values.sum(), values.mean(), len(values)],
    f"{_MEAN}|media|mw": lambda values: [values.mean()],
    _MEDIAN: lambda values: [np.median(values)],
    rf"{_SPREAD}|s\.?d|std|s\.?e|sem": lambda values: [
        values.std(),
        values.std(ddof=1),
        values.std(ddof=1) / len(values) ** 0.5,
    ],
    "variance|var": lambda values: [values.var(), values.var(ddof=1)],
    "n|count|anzahl": lambda values: [len(values)],
    "min|minimum|max|maximum|range": lambda values: [values.min(), values.max(), np.ptp(values)],
    "q[13]|iqr|quartile|(?:25|50|75)%": lambda values: [
        *np.percentile(values, [25, 50, 75]),
        np.ptp(np.percentile(values, [25, 75])),
    ],
}
_WORDS = "|".join(_STATISTICS)
# Python's and polars' expressions both read this. The word starts or ends a short label, as in "Ward A total".
_LABEL = rf"^\s*(?:(?:{_WORDS})(?:[\s.:(=/±].{{0,30}})?|.{{1,30}}[\s(](?:{_TOTAL}|{_MEAN}|{_MEDIAN}|sd)[.:)]?)\s*$"
_PLAIN_LABEL = re.compile(rf"(?:overall )?(?:{_TOTAL}|{_MEAN}|{_MEDIAN}|{_SPREAD})\.?(?: ?\(.*\)| ?[±/].*)? ?:?")


class SummaryRows:
    def __init__(self, reading: Reading) -> None:
        self._reading, self._count = reading, 0
        self._settled = {name_key(label) for label in reading.site.record_labels}
        self._held: list[tuple[Table, Sequence[pl.Series]]] = []
        self._labelled: dict[tuple[int, str], list[tuple[int, int, str]]] = defaultdict(list)
        """By column and label: the place among the records, the row's number and the cell, for the first few."""
        self._uses: Counter[tuple[int, str]] = Counter()

    def add(self, table: Table, labels: Sequence[pl.Series]) -> None:
        """`labels` are the same columns of text each time."""
        if (room := min(HELD_ROWS, _HELD_CELLS // table.frame.width) - self._count) > 0:
            self._held.append((Table(table.frame.head(room), table.rows[:room]), [text.head(room) for text in labels]))
        for column, text in enumerate(labels):
            places = text.str.contains(f"(?i){_LABEL}").arg_true()
            hits = pl.DataFrame({"at": places, "cell": text.gather(places)}).group_by("cell", maintain_order=True)
            for cell, uses, firsts in hits.agg(pl.len(), pl.col("at").head(_MOST_ROWS_PER_LABEL)).iter_rows():
                key = column, name_key(cell)
                is_noted = key in self._uses or len(self._uses) < _MOST_LABELS or _PLAIN_LABEL.fullmatch(key[1])
                if is_noted and key[1] not in self._settled and len(self._uses) < 10 * _MOST_LABELS:
                    self._uses[key] += uses
                    kept = self._labelled[key]
                    kept += [(self._count + at, int(table.rows[at]), cell) for at in firsts]
                    del kept[_MOST_ROWS_PER_LABEL:]
        self._count += len(table.rows)

    def report(self) -> None:
        held = sum(len(table.rows) for table, _ in self._held)
        if not held or (held < self._count and not self._uses):
            return
        records = _Records(self._held, self._reading, is_whole=held == self._count)
        refused: dict[int, str] = {}
        doubtful: dict[int, str] = {}
        for (column, label), rows in self._labelled.items():
            is_usual = self._uses[column, label] >= max(_USUAL_COUNT, _USUAL_SHARE * self._count)
            matching = [at for at, _, _ in rows if records.is_summary(at, column, label)]
            judged = sum(at < held for at, _, _ in rows)
            is_unchecked = not records.is_whole and not is_usual and bool(_PLAIN_LABEL.fullmatch(label))
            if label.endswith("%") and records.holds_percentages(column):
                continue
            if 2 * len(matching) > judged or is_unchecked or records.is_out_of_place(column, label, is_usual):
                refused |= {row: cell for _, row, cell in rows}
            elif not is_usual and not records.is_category(column, label):
                doubtful |= {row: cell for _, row, cell in rows}
        refused = {row: cell for row, cell in records.footer() if name_key(cell) not in self._settled} | refused
        if refused:
            self._reading.report(
                "these rows look like totals or other summaries, not records. Remove them. If they are records, "
                'list their labels in a --site file, as in record_labels = ["average"].',
                cells=sorted(refused.items()),
            )
        if places := [f"row {row} ({cell.strip()!r})" for row, cell in sorted(doubtful.items()) if row not in refused]:
            self._reading.problems.notice(
                f"{self._reading.source}: read as a record, though labelled like a summary: {listing(places, 5)}. "
                "Remove any summary. To confirm a record, list its label under record_labels in a --site file."
            )


class _Records:
    """The first rows of a source as numbers, with their labels."""

    def __init__(self, held: Sequence[tuple[Table, Sequence[pl.Series]]], reading: Reading, is_whole: bool) -> None:
        self.is_whole, self.rows = is_whole, np.concatenate([table.rows for table, _ in held])
        self.labels = [pl.concat(parts).fill_null("") for parts in zip(*(labels for _, labels in held), strict=True)]
        self._marks = [text.str.contains(f"(?i){_LABEL}").to_numpy() for text in self.labels]
        style = replace(reading.style, grouped=set(reading.style.grouped))
        columns, texts = [], {}
        for name in held[0][0].frame.columns:
            parts = [table.frame[name] for table, _ in held]
            if all(part.dtype.is_numeric() for part in parts):
                columns.append(pl.concat(part.cast(pl.Float64) for part in parts).to_numpy())
            elif all(part.dtype == pl.String for part in parts):
                texts[name] = pl.concat(parts)
        columns += [parsed.values for parsed in style.parse(texts).values()]
        columns = [np.where(abs(values) < 1e100, values, np.nan) for values in columns]
        # A column of two or three values equals its own median or maximum too often to be evidence.
        varied = [values for values in columns if len(np.unique(values[:1000])) > 3]
        self.columns = varied or columns

    def holds_percentages(self, column: int) -> bool:
        """Then "25%" is a value, and no quartile."""
        return 2 * int(self.labels[column].str.ends_with("%").sum()) > len(self.rows)

    def is_summary(self, at: int, column: int, label: str) -> bool:
        """Whether the row sums up all the records, or those between it and the next summary on either side."""
        if at >= len(self.rows):
            return False
        is_record = ~self._marks[column]
        statistics = [work for words, work in _STATISTICS.items() if re.search(rf"(?<!\w)(?:{words})(?!\w)", label)]
        scopes = [_run(is_record, at, -1), _run(is_record, at, 1)]
        if self.is_whole and (self.labels[column] == self.labels[column][at]).sum() < _USUAL_COUNT:
            scopes.append(np.flatnonzero(is_record))
        if any(_is_most([*self._matches(at, scope, statistics)]) for scope in scopes):
            return True
        # A total that is out of date still towers over the records.
        return bool(re.search(_TOTAL, label)) and _is_most([*self._towers(at, np.flatnonzero(is_record))])

    def is_out_of_place(self, column: int, label: str, is_usual: bool) -> bool:
        """Whether the label stands where the other rows have a number, an identifier or nothing."""
        others = self.labels[column].filter(~self._marks[column]).head(1000)
        filled = others.filter(others.str.strip_chars() != "")
        are_numbers = 2 * sum(map(is_number, filled)) > len(filled)
        are_distinct = len(filled) > 1 and filled.n_unique() > 0.9 * len(others)
        if _PLAIN_LABEL.fullmatch(label):
            return are_numbers or are_distinct or (filled.is_empty() and not is_usual)
        return are_numbers and are_distinct

    def is_category(self, column: int, label: str) -> bool:
        """Whether the label is one more value of a column of categories. A plain "Total" is not taken for one."""
        text = self.labels[column].head(1000)
        return not _PLAIN_LABEL.fullmatch(label) and len(label) <= 2 and text.n_unique() < len(text) / 2

    def footer(self) -> Iterator[tuple[int, str]]:
        """The last rows that are the sum or the mean of those above, under any label or none."""
        if not self.is_whole:
            return
        for at in range(max(len(self.rows) - _FOOTER_ROWS, _FOOTER_ROWS), len(self.rows)):
            above, cells = np.arange(at), [text[at] for text in self.labels]
            is_odd = any(
                not is_number(text[at]) and all(map(is_number, text[max(at - 20, 0) : at])) for text in self.labels[:2]
            )
            sums, means = (self._all_matching(at, above, statistic) for statistic in (np.sum, np.mean))
            is_sum = sums and any(self._towers(at, above)) and (is_odd or sums > 1)
            if is_sum or (is_odd and means > 1):
                yield int(self.rows[at]), next((cell for cell in cells if cell.strip() and not is_number(cell)), "")

    def _all_matching(self, at: int, scope: np.ndarray, statistic: Callable[[Floats], np.floating]) -> int:
        """How many columns can be compared, if the row is this statistic in all of them."""
        count = 0
        for is_match in self._matches(at, scope, [lambda values: [statistic(values)]]):
            if not is_match:
                return 0
            count += 1
        return count

    def _compared(self, at: int, scope: np.ndarray) -> Iterator[tuple[float, Floats]]:
        for values in self.columns:
            others = values[scope]
            if not np.isnan(values[at]) and len(others := others[~np.isnan(others)]) > 1:
                yield float(values[at]), others

    def _matches(self, at: int, scope: np.ndarray, statistics: Sequence[Statistics]) -> Iterator[bool]:
        for value, others in self._compared(at, scope):
            decimals = next((places for places in range(9) if round(value, places) == value), 9)
            rounding = 0.5001 * 10**-decimals + 1e-9 * abs(value)
            yield any(abs(value - result) <= rounding for work in statistics for result in work(others))

    def _towers(self, at: int, scope: np.ndarray) -> Iterator[bool]:
        return (abs(value) > 2 * abs(others).max() for value, others in self._compared(at, scope))


def _is_most(answers: Sequence[bool]) -> bool:
    return 2 * sum(answers) > len(answers)


def _run(is_record: Mask, at: int, step: int) -> np.ndarray:
    """The nearest unbroken run of records above or below a row."""
    beyond = is_record[at::step]
    first = int(beyond.argmax())
    length = len(beyond) - first if beyond[first:].all() else int(beyond[first:].argmin())
    return at + step * np.arange(first, first + length)
