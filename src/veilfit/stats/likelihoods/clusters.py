"""A site's rows by cluster. No cluster spans two sites."""

import numpy as np

from veilfit.stats.arrays import Floats
from veilfit.stats.model.terms import SITE
from veilfit.stats.statistics.site import SiteRows


class Clusters:
    def __init__(self, name: str, site: SiteRows) -> None:
        self.of_row, self.count = np.zeros(len(site.weights), np.intp), 1
        if name != SITE:
            labels, self.of_row = np.unique(site.values[name], return_inverse=True)
            self.count = len(labels)

    @classmethod
    def of(cls, name: str, site: SiteRows) -> "Clusters":
        return site.remembered(("clusters", name), lambda: cls(name, site))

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
