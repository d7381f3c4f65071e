"""Finds rows that a site's sums would all but give away, in one pass over the data.

A row's leverage within a block is at least its leverage within the site. So each block keeps its
few suspects, and only those are measured against the site's exact Gram matrix.
"""

import numpy as np
from numpy.typing import NDArray

from veilfit.errors import DataError
from veilfit.stats.arrays import Floats

LOWEST_LIMIT = 0.5
"""The tightest limit that a policy may set. Leverages add up to the rank, so suspects stay few."""
_SUSPECT = 0.9 * LOWEST_LIMIT
_CHEAP_CELLS = 20_000


def suspects(columns: Floats) -> NDArray[np.intp]:
    """The rows of a block (one column to a row of the array) whose leverage could pass any limit."""
    gram = columns @ columns.T
    if not np.isfinite(gram).all():
        raise DataError(
            "The study's powers and products of these values would overflow. Ask for a study that rescales them."
        )
    used = gram.diagonal() > 0
    scale = 1 / np.sqrt(gram.diagonal()[used])
    columns = columns if used.all() else columns[used]
    sizes, directions = np.linalg.eigh(gram[np.ix_(used, used)] * np.outer(scale, scale))
    if sizes.min(initial=1) > 1e-9:
        # In a long block, not even a row with every column at its extreme would come near.
        extremes = np.maximum(columns.max(axis=1), -columns.min(axis=1)) * scale
        if (abs(directions.T) @ extremes) ** 2 @ (1 / sizes) < _SUSPECT:
            return np.arange(0)
        return _high((directions.T * scale / np.sqrt(sizes)[:, None]) @ columns)
    # Nearly collinear columns may differ in ways that exact sums keep and float64 does not see.
    if columns.size <= _CHEAP_CELLS:
        return np.arange(columns.shape[1])
    ends = np.concatenate([columns.argmin(axis=1), columns.argmax(axis=1)])
    return np.union1d(_high(np.linalg.qr(columns.T)[0].T), ends)


def _high(whitened: Floats) -> NDArray[np.intp]:
    return np.flatnonzero(np.einsum("ij,ij->j", whitened, whitened) > _SUSPECT)
