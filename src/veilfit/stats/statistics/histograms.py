"""What all blurred histograms share. Counts travel in units of a thousandth of the rows, which keeps slots narrow."""

import numpy as np
from numpy.typing import NDArray

from veilfit.stats.sums.slots import Slot

LEAST_ROWS_BESIDE = 10
"""On each side of any point that is reported."""
_UNITS = 1000
_MOST_NOISE = 13
"""That one site adds to a count, with its rounding."""


def unit_for(rows: int) -> int:
    return max(-(-rows // _UNITS), 1)


def histogram_slot(owners: int, is_signed: bool = False) -> Slot:
    """The unit may come from a blurred count of rows, so there is room for noise twice."""
    noise = owners * _MOST_NOISE
    return Slot((), 0, _UNITS + 2 * noise, depth=None if is_signed else noise, bounds_the_total=True)


def in_units(counts: NDArray[np.intp], unit: int) -> list[int]:
    """Each bin's rounding is carried into the next, so that thin bins are not lost."""
    return [int(count) for count in np.diff(np.rint(np.cumsum(counts) / unit), prepend=0)]
