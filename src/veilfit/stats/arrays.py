"""The array types that the package shares."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

MOST_BLOCK_ROWS = 2**17

Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]
Values = Mapping[str, Floats]
"""Rows by column. A category holds the position of each row's level."""


def row_count(values: Values) -> int:
    return len(next(iter(values.values())))
