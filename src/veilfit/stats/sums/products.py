"""Weighted sums of products in float64, a block of rows at a time."""

from dataclasses import dataclass

import numpy as np

from veilfit.cores import by_blocks
from veilfit.stats.arrays import Floats

_PRODUCT_ROWS = 8192


@dataclass(frozen=True)
class Products:
    gram: Floats
    longest: float
    """The most that one row adds to the diagonal's total."""

    def __add__(self, other: "Products") -> "Products":
        return Products(self.gram + other.gram, max(self.longest, other.longest))


@dataclass(frozen=True)
class Turned:
    """Columns along other axes and about a centre. For many rows, a copy would cost more than the sums."""

    columns: Floats
    """One to a row of the array."""
    axes: Floats | None = None
    centre: Floats | None = None

    def _part(self, rows: slice) -> Floats:
        part = self.columns[:, rows] if self.axes is None else self.axes.T @ self.columns[:, rows]
        return part if self.centre is None else part - self.centre[:, None]

    def whole(self) -> Floats:
        size, rows = len(self.columns if self.axes is None else self.axes.T), self.columns.shape[1]
        whole = np.empty((size, rows))
        by_blocks(lambda block: np.copyto(whole[:, block], self._part(block)), rows)
        return whole

    def centred(self, weights: Floats) -> "Turned":
        return Turned(self.columns, self.axes, Turned(self.columns, self.axes).totals(weights) / weights.sum())

    def totals(self, amounts: Floats) -> Floats:
        """`amounts` may be several, one to a row of the array."""
        totals = self.columns @ amounts.T if self.axes is None else self.axes.T @ (self.columns @ amounts.T)
        return totals if self.centre is None else totals - np.multiply.outer(self.centre, amounts.sum(axis=-1))

    def products(self, weights: Floats) -> Products:
        def of(block: slice) -> Products:
            part = self._part(block)
            weighted = part * weights[block]
            return Products(weighted @ part.T, float(np.einsum("jn,jn->n", weighted, part).max(initial=0)))

        first, *rest = by_blocks(of, len(weights), _PRODUCT_ROWS)
        return sum(rest, first)
