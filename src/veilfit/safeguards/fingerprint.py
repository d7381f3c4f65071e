"""A digest of a site's rows that ignores their order, and can be compared on any shared columns.

It is keyed by the home's secret, so a study cannot be written to make two different cohorts look alike.
"""

import hmac
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from veilfit.names import NUMERAL, level_key
from veilfit.stats.arrays import MOST_BLOCK_ROWS, Floats, Values, row_count
from veilfit.stats.model.cohorts import Cohort
from veilfit.stats.model.columns import Column
from veilfit.stats.model.tokens import quoted_name

Words = NDArray[np.uint64]

# Products of 18-bit digests add up exactly in float64 over a block.
_PAIR_BITS = 18
assert MOST_BLOCK_ROWS << 2 * _PAIR_BITS <= 2**53


@dataclass(frozen=True)
class Keying:
    mask: int
    text_digest: Callable[[bytes], bytes]

    @classmethod
    def of(cls, secret: bytes) -> "Keying":
        mask = int.from_bytes(hmac.digest(secret, b"veilfit/fingerprint/number", "sha256")[:8])
        return cls(mask, lambda text: hmac.digest(secret, b"veilfit/fingerprint/text" + text, "sha256"))

    def level_words(self, column: Column) -> Words:
        """By label and not by position, and a level `1` is the number 1, so that studies can be compared."""
        keys = [level_key(level) for level in column.levels or ()]
        words = [
            np.float64(key).tobytes() if NUMERAL.fullmatch(key) else self.text_digest(key.encode())[:8] for key in keys
        ]
        return np.frombuffer(b"".join(words), np.uint64)

    def hashed(self, column: Column, cells: Floats) -> Words:
        # Adding zero makes -0 into 0.
        words = self.level_words(column)[cells.astype(np.intp)] if column.levels else (cells + 0.0).view(np.uint64)
        words ^= np.uint64(self.mask)
        return _mixed(words)


@dataclass(frozen=True)
class Fingerprint:
    columns: Words
    """The sum of each column's hashed values."""
    pairs: Words
    """The sums of their products, which change when values trade rows."""

    @classmethod
    def of(cls, columns: Sequence[Column], values: Values, keying: Keying) -> "Fingerprint":
        sums = np.zeros(len(columns), np.uint64)
        short = np.empty((len(columns), row_count(values)))
        for i, column in enumerate(columns):
            hashed = keying.hashed(column, values[column.name])
            sums[i] = hashed.sum()
            short[i] = (hashed >> np.uint64(64 - _PAIR_BITS)).view(np.int64)
        return cls(sums, (short @ short.T).astype(np.uint64))

    def __add__(self, other: "Fingerprint") -> "Fingerprint":
        return Fingerprint(self.columns + other.columns, self.pairs + other.pairs)


def fingerprinted(cohort: Cohort) -> list[tuple[str, Column]]:
    """The file's columns behind a cohort, each by name with itself, and again with any bands that it is cut into."""
    columns = [
        column for column in cohort.spec.columns if cohort.role != "described" or column.name != cohort.spec.table_by
    ]
    sources = {source for column in columns for source in column.sources}
    own = [(column.name, column) for column in cohort.file_columns if column.name in sources]
    columns += time_bands(cohort).values()
    return own + [(source, column) for column in columns if column.breaks for source in column.sources]


def time_bands(cohort: Cohort) -> dict[str, Column]:
    """By time. Breaks that differ between two studies could single out those who leave between them."""
    spec = cohort.spec
    return {
        name: Column.model_construct(
            name=f"{name}\nby its breaks", derive=spec.column[name].derive or quoted_name(name), breaks=breaks
        )
        for name, (breaks, _) in spec.time_breaks.items()
        if breaks and name in spec.column
    }


def row_hashes(columns: Sequence[Column], values: Values, secret: bytes) -> Words:
    keying, hashes = Keying.of(secret), np.zeros(row_count(values), np.uint64)
    for column in columns:
        hashes = _mixed(hashes) + keying.hashed(column, values[column.name])
    return hashes


def _mixed(bits: Words) -> Words:
    """SplitMix64's finaliser, in place. Nobody but the owner ever sees what it gives."""
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits ^= bits >> np.uint64(shift)
        bits *= np.uint64(factor)
    return bits
