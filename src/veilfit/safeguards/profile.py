"""What the rules ask about a site's complete rows. Profiles of blocks add up, in any order, to the site's."""

import functools
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from veilfit.safeguards import leverage
from veilfit.safeguards.category_counts import CategoryCounts
from veilfit.safeguards.fingerprint import Fingerprint
from veilfit.stats.arrays import Floats, Values
from veilfit.stats.model.design import evaluate
from veilfit.stats.model.monomials import StudyMonomials
from veilfit.stats.model.spec import Spec


@dataclass(frozen=True)
class PlacedRows:
    """Some complete rows, and where each came from."""

    places: list[tuple[str, NDArray[np.int64]]]
    parts: list[Values]

    def __add__(self, other: "PlacedRows") -> "PlacedRows":
        return PlacedRows(self.places + other.places, self.parts + other.parts)

    def __len__(self) -> int:
        return sum(len(rows) for _, rows in self.places)

    @functools.cached_property
    def values(self) -> Values:
        if len(self.parts) == 1:
            return self.parts[0]
        return {name: np.concatenate([part[name] for part in self.parts]) for name in self.parts[0]}

    def at(self, positions: NDArray[np.intp]) -> "PlacedRows":
        """`positions` must ascend."""
        places, start = [], 0
        for source, rows in self.places:
            first, last = np.searchsorted(positions, [start, start + len(rows)])
            places.append((source, rows[positions[first:last] - start]))
            start += len(rows)
        return PlacedRows(places, [{name: column[positions] for name, column in self.values.items()}])

    def place(self, position: int) -> str:
        for source, rows in self.places:
            if position < len(rows):
                return f"row {rows[position]} of {source}"
            position -= len(rows)
        raise IndexError(position)


@dataclass(frozen=True)
class Profile:
    rows: int
    lowest: Floats
    highest: Floats
    totals: Floats
    counts: CategoryCounts
    fingerprint: Fingerprint
    suspects: PlacedRows
    """The rows whose leverage could be high."""

    @classmethod
    def of(cls, monomials: StudyMonomials, rows: PlacedRows) -> "Profile":
        spec, values = monomials.spec, rows.values
        columns = [values[column.name] for column in spec.columns]
        with np.errstate(over="ignore", invalid="ignore"):
            suspects = leverage.suspects(evaluate(({monomial: 1} for monomial in monomials.basis), values))
        return cls(
            len(rows),
            np.array([column.min() for column in columns]),
            np.array([column.max() for column in columns]),
            np.array([column.sum() for column in columns]),
            CategoryCounts.of(spec, values),
            Fingerprint.of(spec, values),
            rows.at(suspects),
        )

    def merged(self, spec: Spec, other: "Profile") -> "Profile":
        return Profile(
            self.rows + other.rows,
            np.minimum(self.lowest, other.lowest),
            np.maximum(self.highest, other.highest),
            self.totals + other.totals,
            self.counts.merged(spec, other.counts),
            self.fingerprint + other.fingerprint,
            self.suspects + other.suspects,
        )
