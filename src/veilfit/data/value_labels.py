"""Chooses between a variable's codes and its value labels, by what the study calls its levels."""

from collections.abc import Mapping

import polars as pl

from veilfit.data.table import Reading
from veilfit.names import level_key


class ValueLabels:
    def __init__(self, column: str, labels: Mapping[float | str, str], reading: Reading) -> None:
        self._labels = {level_key(str(code)): label for code, label in labels.items() if label.strip()}
        self._is_draft = reading.vocabulary is None
        self._levels = reading.vocabulary.levels[column] if reading.vocabulary else {}
        self._missing = reading.vocabulary.missing[column] if reading.vocabulary else set()
        self._prefers_codes = False
        if clash := self._clash():
            # Stata's `encode` gives the labels 0 and 1 the codes 1 and 2. The side that fits throughout is meant.
            known = self._levels.keys() | self._missing
            self._prefers_codes = known >= self._labels.keys()
            if self._prefers_codes == (known >= {*map(level_key, self._labels.values())}):
                reading.report(
                    f"the code {clash} is labelled {self._labels[clash][:60]!r}, and the study has both as levels. "
                    "Recode the variable, or remove its value labels.",
                    column,
                )

    def applied(self, codes: pl.Series) -> pl.Series:
        if not self._labels:
            return codes
        keys = {code: level_key(str(code)) for code in codes.drop_nulls().unique().sort()}
        if self._is_draft:
            return self._as_categories(codes, keys)
        gaps = [code for code, key in keys.items() if self._is_gap(key)]
        codes = codes.set(codes.is_in(gaps).fill_null(False), None) if gaps else codes
        if not self._levels or not keys:
            return codes
        return codes.replace_strict({code: self._level(key) for code, key in keys.items()}, return_dtype=pl.String)

    def _clash(self) -> str | None:
        """A code that is one level, while its label is another."""
        for code, label in self._labels.items():
            by_code, by_label = self._levels.get(code), self._levels.get(level_key(label))
            if by_code is not None and by_label is not None and by_code != by_label:
                return code
        return None

    def _is_gap(self, code: str) -> bool:
        label = level_key(self._labels.get(code, code))
        if code in self._missing:
            return label not in self._levels
        return label in self._missing and code not in self._levels

    def _level(self, code: str) -> str:
        label = self._labels.get(code)
        if label is None or self._prefers_codes:
            return code
        if level_key(label) in self._levels:
            return label
        return code if code in self._levels else f"{code} ({label})"

    def _as_categories(self, codes: pl.Series, keys: Mapping[float | str, str]) -> pl.Series:
        """Labels in the order of their codes. With only some values labelled, the variable is a number."""
        labels = {code: self._labels[key] for code, key in keys.items() if key in self._labels}
        if not keys or len({*map(level_key, labels.values())}) < len(keys):
            return codes
        return codes.replace_strict(labels, return_dtype=pl.String).cast(pl.Enum(list(labels.values())))
