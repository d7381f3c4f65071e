"""What all blurred histograms share. Counts travel in units of a thousandth of the rows, which keeps slots narrow."""

import numpy as np

from veilfit.stats.arrays import Floats
from veilfit.stats.sums.slots import Slot, count_slot

LEAST_ROWS_BESIDE = 10
"""On each side of any point that is reported."""
_UNITS = 1000
_ROOM_FOR_NOISE = 200


def unit_for(rows: int) -> int:
    return max(-(-rows // _UNITS), 1)


def histogram_slot(owners: int) -> Slot:
    return count_slot(owners * (_UNITS + _ROOM_FOR_NOISE))


def in_units(counts: Floats, unit: int) -> list[int]:
    """Each bin's rounding is carried into the next, so that thin bins are not lost."""
    return [int(count) for count in np.diff(np.rint(np.cumsum(counts) / unit), prepend=0)]
