"""Points out rows that repeat an earlier one in every cell, unless chance could explain them."""

import math

import numpy as np
import polars as pl
from numpy.typing import NDArray

from veilfit.data.table import Reading, Rows
from veilfit.errors import counted, listing

MOST_ROWS, MOST_CELLS = 250_000, 5_000_000
"""Only so much of a source is compared, which keeps memory flat."""
_SAMPLE_ROWS, _SAMPLE_CELLS = 5000, 500_000
_BEYOND_CHANCE = 100
_VARIED_COLUMN = 20


class RepeatedRows:
    def __init__(self, reading: Reading) -> None:
        self._reading, self._count = reading, 0
        self._hashes: list[NDArray[np.uint64]] = []
        self._rows: list[Rows] = []
        self._sample: list[pl.DataFrame] = []

    @staticmethod
    def most_rows(columns: int) -> int:
        return min(MOST_ROWS, MOST_CELLS // max(columns, 1))

    def add(self, cells: pl.DataFrame, rows: Rows) -> None:
        if (room := self.most_rows(cells.width) - self._count) <= 0:
            return
        if (sample_room := min(_SAMPLE_ROWS, _SAMPLE_CELLS // cells.width) - self._count) > 0:
            self._sample.append(cells.head(sample_room))
        self._hashes.append(cells.head(room).hash_rows().to_numpy())
        self._rows.append(rows[:room])
        self._count += len(self._rows[-1])

    def report(self) -> None:
        if self._count < 2 or pl.Series(hashes := np.concatenate(self._hashes)).n_unique() == self._count:
            return
        _, firsts, groups, sizes = np.unique(hashes, return_index=True, return_inverse=True, return_counts=True)
        if not self._is_beyond_chance(int((sizes * (sizes - 1)).sum())):
            return
        rows, originals = np.concatenate(self._rows), firsts[groups]
        copies = np.flatnonzero(originals != np.arange(self._count))
        places = listing((f"row {rows[at]} repeats row {rows[originals[at]]}" for at in copies), 3)
        is_capped = self._count == self.most_rows(self._sample[0].width)
        self._reading.problems.notice(
            f"{self._reading.source} has {counted(len(copies), 'row')} that an earlier row matches in every cell"
            f"{f', among its first {self._count:,}' if is_capped else ''}: {places}. "
            "Each counts as one more record. If they are copies, remove them."
        )

    def _is_beyond_chance(self, equal_pairs: int) -> bool:
        """Chance is that of independent columns. Related ones match more often, so the margin is wide."""
        sample = pl.concat(self._sample)
        counts = [column.hash().unique_counts().to_numpy().astype(float) for column in sample]
        if max(map(len, counts)) < min(_VARIED_COLUMN, sample.height / 2):
            return False
        pairs = sample.height * (sample.height - 1)
        chance = math.prod(max(float(sizes @ (sizes - 1)), 1) / pairs for sizes in counts)
        return equal_pairs > _BEYOND_CHANCE * chance * self._count * (self._count - 1)
