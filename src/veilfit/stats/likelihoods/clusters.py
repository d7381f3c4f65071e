"""A site's rows by cluster. No cluster spans two sites."""

import itertools
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from veilfit.cores import BLOCK_ROWS
from veilfit.stats.arrays import Floats
from veilfit.stats.model.terms import SITE
from veilfit.stats.statistics.site import SiteRows
from veilfit.stats.survival.risk_sets import Positions


@dataclass(frozen=True)
class Clusters:
    of_row: Positions
    count: int

    @classmethod
    def of(cls, name: str, site: SiteRows) -> "Clusters":
        def numbered() -> Clusters:
            if name == SITE:
                return cls(np.zeros(len(site.weights), np.intp), 1)
            labels, of_row = np.unique(site.values[name], return_inverse=True)
            return cls(of_row, len(labels))

        return site.remembered(("clusters", name), numbered)

    @cached_property
    def blocks(self) -> list[tuple[Positions | slice, "Clusters"]]:
        """Whole clusters, with their rows, in lots that stay in a core's cache."""
        if self.count == 1 or len(self.of_row) <= BLOCK_ROWS:
            return [(slice(None), self)]
        order = np.argsort(self.of_row)
        ordered = self.of_row[order]
        starts = np.unique(np.searchsorted(ordered, ordered[::BLOCK_ROWS])).tolist()
        return [
            (
                order[start:end],
                Clusters(ordered[start:end] - ordered[start], int(ordered[end - 1] - ordered[start]) + 1),
            )
            for start, end in itertools.pairwise([*starts, len(order)])
        ]

    def totals(self, amounts: Floats) -> Floats:
        return (
            np.array([amounts.sum()])
            if self.count == 1
            else np.bincount(self.of_row, amounts, self.count).astype(float)
        )

    def column_totals(self, columns: Floats, amounts: Floats) -> Floats:
        if self.count == 1:
            return (columns @ amounts)[:, None]
        from scipy import sparse

        members = sparse.csc_array((amounts, self.of_row, np.arange(len(amounts) + 1)), (self.count, len(amounts)))
        return np.asarray(members @ columns.T).T
