"""Each number's distribution at a site, for its steward's eyes. It never leaves."""

import re
from dataclasses import dataclass

import numpy as np

from veilfit.stats.arrays import Floats

BINS = 12
_SAMPLE_ROWS = 4096
_SPREAD_OUT = np.arange(_SAMPLE_ROWS) * 0.6180339887498949 % 1
_LEAST_DISTINCT = 10
_USUAL_CODE = re.compile(r"0|-[1-9]|-?(9{2,}|8{3,}|7{3,})")


@dataclass(frozen=True)
class Extreme:
    value: float
    rows: int


@dataclass(frozen=True)
class Distribution:
    """The count, mean and extremes are exact. Past 4,096 rows the rest comes from a sample."""

    rows: int
    total: float
    lowest: Extreme
    highest: Extreme
    sample: Floats

    @classmethod
    def of(cls, values: Floats) -> "Distribution":
        ends = [Extreme(float(end), int(np.count_nonzero(values == end))) for end in (values.min(), values.max())]
        return cls(len(values), float(values.sum()), ends[0], ends[1], _thinned(values, _SAMPLE_ROWS))

    def __add__(self, other: "Distribution") -> "Distribution":
        rows = self.rows + other.rows
        samples = [_thinned(part.sample, -(-_SAMPLE_ROWS * part.rows // rows)) for part in (self, other)]
        lows, highs = (self.lowest, other.lowest), (self.highest, other.highest)
        return Distribution(
            rows,
            self.total + other.total,
            _at(min(end.value for end in lows), lows),
            _at(max(end.value for end in highs), highs),
            np.concatenate(samples),
        )

    def summary(self) -> dict[str, object]:
        lower, median, upper = np.percentile(self.sample, [25, 50, 75]).tolist()
        width = (self.highest.value - self.lowest.value) or 1
        positions = np.minimum((self.sample - self.lowest.value) / width * BINS, BINS - 1).astype(int)
        histogram = np.bincount(positions, minlength=BINS) * self.rows / len(self.sample)
        return {
            "min": self.lowest.value,
            "q1": lower,
            "median": median,
            "mean": self.total / self.rows,
            "q3": upper,
            "max": self.highest.value,
            "histogram": np.rint(histogram).astype(int).tolist(),
        }

    def likely_codes(self) -> list[Extreme]:
        """Extremes that stand far apart from the rest, and either repeat or look like a code for missing."""
        rest = self.sample[(self.sample > self.lowest.value) & (self.sample < self.highest.value)]
        if len(np.unique(rest)) < _LEAST_DISTINCT:
            return []
        lower, upper = np.percentile(rest, [25, 75])
        gaps = {self.lowest: rest.min() - self.lowest.value, self.highest: self.highest.value - rest.max()}
        return [
            end
            for end, gap in gaps.items()
            if gap > upper - lower and (end.rows >= 3 or _USUAL_CODE.fullmatch(f"{end.value:.15g}"))
        ]


def _at(value: float, ends: tuple[Extreme, ...]) -> Extreme:
    return Extreme(value, sum(end.rows for end in ends if end.value == value))


def _thinned(values: Floats, size: int) -> Floats:
    """Steps of the golden ratio cannot fall into step with a file's own pattern."""
    if len(values) <= size:
        return values.copy()
    return values[(_SPREAD_OUT[:size] * len(values)).astype(np.intp)]
