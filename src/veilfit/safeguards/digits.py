"""Finds columns in which some rows have more decimals than the rest. An exact sum would show those rows' digits."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from veilfit.stats.arrays import Floats

_ENDLESS = 16
"""More than float64 holds exactly."""
_LONG = 7
_NEARLY_ALL = 0.9
_SAMPLE_ROWS = 256


@dataclass(frozen=True)
class Digits:
    most_decimals: tuple[int, ...]
    """Of the three rows with the most, descending."""
    rows: int
    measured_rows: int
    """In blocks whose values are nearly all long and distinct, and so cannot be guessed."""

    @classmethod
    def of(cls, column: Floats) -> "Digits":
        sample = column[:: max(len(column) // _SAMPLE_ROWS, 1)]
        sampled = np.sort(_decimals(sample))[::-1]
        is_measured = min((sampled >= _LONG - 1).mean(), len(np.unique(sample)) / len(sample)) >= _NEARLY_ALL
        usual = int(sampled[:3][-1])
        longer = np.zeros(0, np.int64)
        if usual < _ENDLESS:
            rounded = column * 10.0**usual
            np.rint(rounded, out=rounded)
            rounded /= 10.0**usual
            longer = _decimals(column[rounded != column])
        most = [*np.sort(longer[longer > usual])[::-1][:3].tolist(), usual, usual, usual]
        return cls(tuple(most[: min(len(column), 3)]), len(column), len(column) if is_measured else 0)

    def __add__(self, other: "Digits") -> "Digits":
        most = sorted(self.most_decimals + other.most_decimals, reverse=True)[:3]
        return Digits(tuple(most), self.rows + other.rows, self.measured_rows + other.measured_rows)

    @property
    def marks_rows(self) -> bool:
        first, third = self.most_decimals[0], self.most_decimals[-1]
        if self.measured_rows >= _NEARLY_ALL * self.rows:
            # Saved to a fixed number of significant digits, the smallest values have a few more decimals.
            return first >= third + 4
        return first >= third + 2 or first >= _LONG


def _decimals(values: Floats) -> NDArray[np.int64]:
    decimals = np.full(len(values), _ENDLESS)
    unsettled = np.arange(len(values))
    for places in range(_ENDLESS):
        scaled = values[unsettled] * 10.0**places
        fits = (np.rint(scaled) / 10.0**places == values[unsettled]) & ((abs(scaled) < 1e15) | (places == 0))
        decimals[unsettled[fits]] = places
        if not len(unsettled := unsettled[~fits]):
            break
    return decimals
