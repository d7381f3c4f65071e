"""Finds rows that a site's sums would all but give away, in one pass over the data.

A row's leverage within a block is at least its leverage within the site. So each block keeps its
few suspects, and only those are measured against the site's exact Gram matrix.
"""

import numpy as np
from numpy.typing import NDArray

from veilfit.stats.design import Floats

LOWEST_LIMIT = 0.5
"""The tightest limit that a policy may set. Leverages add up to the rank, so suspects stay few."""
_SUSPECT = 0.9 * LOWEST_LIMIT


def suspects(columns: Floats) -> NDArray[np.intp]:
    """The rows of a block (one column to a row of the array) whose leverage could pass any limit."""
    gram = columns @ columns.T
    if not np.isfinite(gram).all():
        return np.arange(0)
    used = gram.diagonal() > 0
    scale = 1 / np.sqrt(gram.diagonal()[used])
    columns = columns if used.all() else columns[used]
    sizes, directions = np.linalg.eigh(gram[np.ix_(used, used)] * np.outer(scale, scale))
    if sizes.min(initial=1) > 1e-9:
        # In a long block, not even a row with every column at its extreme would come near.
        extremes = np.maximum(columns.max(axis=1), -columns.min(axis=1)) * scale
        if (abs(directions.T) @ extremes) ** 2 @ (1 / sizes) < _SUSPECT:
            return np.arange(0)
        whitened = (directions.T * scale / np.sqrt(sizes)[:, None]) @ columns
    else:
        # Slower, but where columns are collinear it can only overstate a leverage.
        whitened = np.linalg.qr(columns.T)[0].T
    return np.flatnonzero(np.einsum("ij,ij->j", whitened, whitened) > _SUSPECT)
