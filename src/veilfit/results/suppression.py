"""Which counts a published table must hide, so that no small one can be read or found by subtraction."""

from collections.abc import Collection

import numpy as np
from numpy.typing import NDArray

from veilfit.stats.arrays import Mask

MIN_CELL = 5
Counts = NDArray[np.int64]


def is_small(counts: Counts, min_cell: int) -> Mask:
    return (counts > 0) & (counts < min_cell)


def hidden_groups(sizes: Counts, min_cell: int, already: Collection[int] = ()) -> list[int]:
    """The small groups, and as many of the next smallest as keep their sizes from being worked out."""
    hidden = sorted({*already, *np.flatnonzero(is_small(sizes, min_cell)).tolist()})
    for group in np.argsort(sizes, stable=True).tolist():
        if hidden and group not in hidden and sizes[group] and (len(hidden) < 2 or sizes[hidden].sum() <= min_cell):
            hidden.append(group)
    return hidden


def hidden_cells(counts: Counts, min_cell: int, groups: Collection[int] = ()) -> Mask:
    """`counts` has a row for each level and a column for each group, whose size is published unless it is in `groups`.

    The result has a further first column, for each level's total. Rows are hidden whole, zeros included, and all
    under one mark, so that a reader cannot tell which of their cells are the small ones.
    """
    merged = hidden_groups(counts.sum(axis=0), min_cell, groups)
    # The hidden groups' sum can be had from the totals, so it is guarded as one more group.
    guarded = np.column_stack([np.delete(counts, merged, axis=1), counts[:, merged].sum(axis=1)])
    small, totals = is_small(guarded, min_cell), counts.sum(axis=1)
    rows, columns = small.any(axis=1) | is_small(totals, min_cell), small.any(axis=0)
    for row in np.argsort(totals, stable=True).tolist():
        if totals[row] and rows.any() and (rows.sum() < 2 or (guarded[rows].sum(axis=0)[columns] < min_cell).any()):
            rows[row] = True

    hidden = np.zeros((len(counts), 1 + counts.shape[1]), bool)
    hidden[rows, 1:] = True
    hidden[:, [1 + group for group in merged]] = True
    # Fréchet's bounds: what the margins of the hidden rows alone say of each of their cells.
    across, down = totals[rows, None], guarded[rows].sum(axis=0)
    leeway = np.minimum(across, down) - np.maximum(across + down - down.sum(), 0)
    hidden[rows, 0] = is_small(totals, min_cell).any() or (leeway[small[rows]] < min_cell - 1).any()
    return hidden
