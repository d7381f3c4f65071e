"""What the rules ask about a site's complete rows. Profiles of blocks add up, in any order, to the site's."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from veilfit.safeguards import leverage
from veilfit.safeguards.digits import Digits
from veilfit.safeguards.fingerprint import Fingerprint, Keying, fingerprinted, time_bands
from veilfit.safeguards.groups import Groups, ValueCounts
from veilfit.stats.arrays import Floats, Values
from veilfit.stats.model.cohorts import Cohort
from veilfit.stats.model.design import evaluate
from veilfit.stats.model.monomials import StudyMonomials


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

    def keys(self, sources: Sequence[str]) -> NDArray[np.int64]:
        """The same for a row in every cohort."""
        keys = [rows + (sources.index(source) << 40) for source, rows in self.places]
        return np.concatenate([np.zeros(0, np.int64), *keys])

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
    counts: ValueCounts
    digits: dict[str, Digits]
    """Only a plain study asks."""
    fingerprint: Fingerprint
    unkeyed: Fingerprint | None
    """To compare with a ledger of format 1."""
    suspects: PlacedRows
    """The rows whose leverage could be high."""
    groups: Groups

    @classmethod
    def of(
        cls,
        cohort: Cohort,
        groups: Groups,
        monomials: StudyMonomials,
        secret: bytes,
        unkeyed: Keying | None,
        rows: PlacedRows,
    ) -> "Profile":
        spec, values = groups.spec, rows.values
        columns = [values[column.name] for column in spec.columns]
        bands = {
            band.name: np.searchsorted(band.breaks, values[name]).astype(float)
            for name, band in time_bands(cohort).items()
        }
        hashed, suspects = [column for _, column in fingerprinted(cohort)], np.arange(0)
        with np.errstate(over="ignore", invalid="ignore"):
            if len(rows):
                suspects = leverage.suspects(evaluate(({monomial: 1} for monomial in monomials.basis), values))
        return cls(
            len(rows),
            np.array([column.min(initial=np.inf) for column in columns]),
            np.array([column.max(initial=-np.inf) for column in columns]),
            ValueCounts.of(groups, values),
            {
                name: Digits.of(values[name])
                for name in groups.numbers
                if len(rows) and spec.is_plain and not spec.exact
            },
            Fingerprint.of(hashed, {**values, **bands}, Keying.of(secret)),
            Fingerprint.of(hashed, {**values, **bands}, unkeyed) if unkeyed else None,
            rows.at(suspects),
            groups,
        )

    @property
    def marked_columns(self) -> list[str]:
        return [name for name, digits in self.digits.items() if digits.marks_rows]

    def __add__(self, other: "Profile") -> "Profile":
        if not self.rows or not other.rows:
            return self if self.rows else other
        return Profile(
            self.rows + other.rows,
            np.minimum(self.lowest, other.lowest),
            np.maximum(self.highest, other.highest),
            self.counts.merged(self.groups, other.counts),
            {name: digits + other.digits[name] for name, digits in self.digits.items()},
            self.fingerprint + other.fingerprint,
            self.unkeyed + other.unkeyed if self.unkeyed and other.unkeyed else None,
            self.suspects + other.suspects,
            self.groups,
        )
