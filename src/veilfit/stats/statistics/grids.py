"""The bins in which a number is counted for its quantiles."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from veilfit.stats.arrays import Floats
from veilfit.stats.sums.ruling import Scale

BINS = 64
_NARROW_OCTAVES = 5
_ZERO = 1e-300


@dataclass(frozen=True)
class QuantileGrid:
    kind: Literal["range", "positive", "negative", "signed", "cyclic"]
    """A cyclic grid serves a number that lies far from zero, whose mean is not yet known."""
    low: float
    high: float
    """Powers of two, except for a range. A cyclic grid repeats after `high`."""

    @classmethod
    def for_scale(cls, scale: Scale) -> "QuantileGrid":
        if scale.deviation < scale.highest - _NARROW_OCTAVES and scale.highest - scale.lowest <= 2:
            return cls("cyclic", 0, 2.0**scale.deviation * BINS / 4)
        kind: Literal["positive", "negative", "signed"] = "signed"
        if not 0.1 < scale.negative_share < 0.9:
            kind = "positive" if scale.negative_share < 0.5 else "negative"
        return cls(kind, 2.0**scale.lowest, 2.0**scale.highest)

    def counts(self, values: Floats) -> NDArray[np.intp]:
        if self.kind == "cyclic":
            return np.bincount(np.asarray(np.floor(values * (BINS / self.high)) % BINS, np.intp), minlength=BINS)
        # Sorting is several times faster than a search for each row.
        return np.diff(np.searchsorted(np.sort(values), self._edges[1:-1]), prepend=0, append=len(values))

    def unrolled(self, counts: Floats, mean: float) -> tuple[Floats, Floats]:
        """The counts in rising order, and their edges."""
        if self.kind != "cyclic":
            return counts, self._edges
        width = self.high / BINS
        first = math.floor(mean / width) - BINS // 2
        return np.roll(counts, -first), np.arange(first, first + BINS + 1, dtype=np.float64) * width

    @property
    def _edges(self) -> Floats:
        """Zero has a bin of its own, since many rows may share it."""
        if self.kind == "range":
            return np.linspace(self.low, self.high, BINS + 1)
        negatives = {"positive": 0, "signed": BINS // 2 - 2, "negative": BINS - 3}[self.kind]
        below, above = (np.geomspace(self.low, self.high, count) for count in (negatives, BINS - 3 - negatives))
        return np.concatenate([[-np.inf], -below[::-1], [-_ZERO, _ZERO], above, [np.inf]])
