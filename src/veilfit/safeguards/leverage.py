"""Finds rows that a site's sums would all but give away, in one pass over the data.

A row's leverage within a block is at least its leverage within the site. So each block keeps its
few suspects, and only those are measured against the site's exact Gram matrix.
"""

import math
from collections.abc import Sequence
from fractions import Fraction

import numpy as np
from flint import fmpq_mat
from numpy.typing import NDArray

from veilfit.errors import DataError
from veilfit.stats.arrays import Floats, Values, row_count
from veilfit.stats.model.design import Monomial, atom_values
from veilfit.stats.statistics.site import Exposure, WeightedRows
from veilfit.stats.sums import algebra
from veilfit.stats.sums.slots import FINEST_DECIMALS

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


def exact_leverages(basis: Sequence[Monomial], gram: fmpq_mat, values: Values, among: Sequence[int]) -> Floats:
    """Of a few rows, on some columns of the basis, which leads the site's Gram matrix."""
    atoms = {atom: atom_values(atom, values).tolist() for monomial in basis for atom, _ in monomial}

    def entry(monomial: Monomial, row: int) -> Fraction:
        return math.prod((Fraction(repr(atoms[atom][row])) ** power for atom, power in monomial), start=Fraction(1))

    if not (rows := [[entry(monomial, row) for monomial in basis] for row in range(row_count(values))]):
        return np.zeros(0)
    gram = algebra.submatrix(gram, range(len(basis)), range(len(basis)))
    # A term that a fit would call aliased is still disclosed, so here only exact collinearity counts.
    return algebra.orthonormalise(gram, among=among, digits=FINEST_DECIMALS).leverages(algebra.matrix(rows))


def _high(whitened: Floats) -> NDArray[np.intp]:
    return np.flatnonzero(np.einsum("ij,ij->j", whitened, whitened) > _SUSPECT)


def is_clear(exposure: Exposure) -> bool:
    """Whether no row could come near any limit, even if this site were the only one."""
    gram, longest = exposure.products.gram, exposure.products.longest
    shares = [1 / np.exp(some - some.max()).sum() for some in exposure.some_log_shares]
    # Rounding moves a weight by less than a factor of √2.
    is_spread = np.isfinite(gram).all() and (2 * longest < _SUSPECT * np.linalg.eigvalsh(gram)).all()
    return bool(is_spread) and all(share < _SUSPECT for share in shares)


def most_exposed(weighted: WeightedRows, pooled_rows: int) -> tuple[float, int]:
    """The most that one row supplies of any pooled sum under a round's weights, and that row.

    The other sites' sums are not known yet. They are taken as last round's, changed as this site's typical row's are.
    """
    worst = [(0.0, 0)]
    others = pooled_rows - len(weighted.weights)
    for log_shares in weighted.log_shares:
        shares = np.exp(log_shares - log_shares.max())
        worst.append((1 / float(shares.sum() + others * np.median(shares)), int(shares.argmax())))

    columns = weighted.columns * np.sqrt(weighted.weights)
    if len(columns) and len(rows := suspects(columns)):
        own_earlier = (weighted.columns * weighted.earlier_weights) @ weighted.columns.T
        sizes, directions = np.linalg.eigh(np.eye(len(columns)) - own_earlier)
        change = np.median(weighted.weights / np.maximum(weighted.earlier_weights, np.finfo(float).tiny))
        pooled = columns @ columns.T + change * (directions * np.maximum(sizes, 0)) @ directions.T
        leverages = np.einsum("ji,ji->i", columns[:, rows], np.linalg.pinv(pooled, hermitian=True) @ columns[:, rows])
        worst.append((float(leverages.max()), int(rows[leverages.argmax()])))
    return max(worst)
