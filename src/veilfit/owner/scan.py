"""One pass over a site's data, which gathers its exact sums and all that the privacy rules ask about."""

import functools
import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from fractions import Fraction

import numpy as np
from flint import fmpq_mat
from threadpoolctl import threadpool_limits

from veilfit.data import sources
from veilfit.data.pipeline import ahead
from veilfit.data.problems import Problems
from veilfit.data.reader import Block, Reader
from veilfit.data.site import Site
from veilfit.data.table import Rows
from veilfit.owner.fingerprint import Fingerprint
from veilfit.stats import algebra, exact, leverage
from veilfit.stats.cells import Cells
from veilfit.stats.design import Floats, Values, atom_values, evaluate
from veilfit.stats.moments import Moments
from veilfit.stats.slots import Sums
from veilfit.stats.spec import Spec


@dataclass(frozen=True)
class Sample:
    """Some complete rows, and where each came from."""

    places: list[tuple[str, Rows]]
    parts: list[Values]

    def __add__(self, other: "Sample") -> "Sample":
        return Sample(self.places + other.places, self.parts + other.parts)

    @functools.cached_property
    def values(self) -> Values:
        return {name: np.concatenate([part[name] for part in self.parts]) for name in self.parts[0]}

    def place(self, index: int) -> str:
        for source, rows in self.places:
            if index < len(rows):
                return f"row {rows[index]} of {source}"
            index -= len(rows)
        raise IndexError(index)


@dataclass(frozen=True)
class Tally:
    """What is known of some complete rows. Tallies add up, in any order, to the same sums."""

    rows: int
    gram: fmpq_mat
    lowest: Floats
    highest: Floats
    totals: Floats
    cells: Cells
    fingerprint: Fingerprint
    suspects: Sample
    frozen: Sample
    """Every row, where the study has several rounds."""

    def merged(self, spec: Spec, other: "Tally") -> "Tally":
        return Tally(
            self.rows + other.rows,
            self.gram + other.gram,
            np.minimum(self.lowest, other.lowest),
            np.maximum(self.highest, other.highest),
            self.totals + other.totals,
            self.cells.merged(spec, other.cells),
            self.fingerprint + other.fingerprint,
            self.suspects + other.suspects,
            self.frozen + other.frozen,
        )


@dataclass
class Scan:
    moments: Moments
    problems: Problems = field(default_factory=Problems)
    rows_read: int = 0
    missing: Counter[str] = field(default_factory=Counter)
    tally: Tally | None = None

    @property
    def rows_used(self) -> int:
        return self.tally.rows if self.tally else 0

    def add(self, rows_read: int, missing: dict[str, int], tally: Tally | None) -> None:
        self.rows_read += rows_read
        self.missing.update(missing)
        self.tally = self.tally.merged(self.moments.spec, tally) if self.tally and tally else self.tally or tally

    def sums(self, tally: Tally) -> Sums:
        return self.moments.site_sums(tally.gram, self.rows_read - tally.rows, self.missing)

    def leverages(self, tally: Tally, among: Sequence[int]) -> list[tuple[float, str]]:
        """Of the rows that could be high, on these columns of the basis, highest first."""
        if not tally.suspects.parts:
            return []
        basis, values = self.moments.basis, tally.suspects.values
        atoms = {atom: atom_values(atom, values).tolist() for monomial in basis for atom, _ in monomial}
        rows = [
            [math.prod((Fraction(repr(atoms[atom][i])) ** k for atom, k in each), start=Fraction(1)) for each in basis]
            for i in range(len(next(iter(values.values()))))
        ]
        gram = algebra.submatrix(tally.gram, range(len(basis)), range(len(basis)))
        found = algebra.orthonormalise(gram, among=among).leverages(algebra.matrix(rows))
        return [(float(found[i]), tally.suspects.place(int(i))) for i in np.argsort(-found, kind="stable")]


def scan(moments: Moments, data: sources.Data, site: Site) -> Scan:
    reader = Reader(moments.spec, site)
    result = Scan(moments, reader.problems)
    for name, source in sources.named_sources(data):
        if not sources.is_dask(source):
            _add_blocks(result, reader.blocks(name, source))
            continue
        from dask import delayed

        parts = (
            delayed(_scan_partition)(moments.spec, site, f"{name}, partition {i}", part)
            for i, part in enumerate(source.to_delayed())
        )
        for part in delayed(list)(list(parts)).compute():
            result.problems.merge(part.problems)
            result.add(part.rows_read, part.missing, part.tally)
    return result


def _scan_partition(spec: Spec, site: Site, name: str, partition: sources.Data) -> Scan:
    reader = Reader(spec, site)
    result = Scan(Moments(spec), reader.problems)
    _add_blocks(result, reader.blocks(name, partition))
    return result


def _add_blocks(result: Scan, blocks: Iterable[Block]) -> None:
    # Blocks are summed side by side, so BLAS's own threads would only spin.
    with threadpool_limits(1, "blas"):
        for block, tally in ahead(functools.partial(_tally, result.moments), blocks):
            result.add(len(block.rows), block.missing, tally)


def _tally(moments: Moments, block: Block) -> Tally | None:
    spec, (rows, values) = moments.spec, block.complete_cases()
    if not len(rows):
        return None
    columns = [values[column.name] for column in spec.columns]
    with np.errstate(over="ignore", invalid="ignore"):
        high = leverage.suspects(evaluate(({monomial: 1} for monomial in moments.basis), values))
    nothing = Sample([], [])
    return Tally(
        len(rows),
        exact.monomial_gram(moments.computed, values),
        np.array([column.min() for column in columns]),
        np.array([column.max() for column in columns]),
        np.array([column.sum() for column in columns]),
        Cells.of(spec, values),
        Fingerprint.of(spec, values),
        Sample([(block.source, rows[high])], [{name: each[high] for name, each in values.items()}])
        if len(high)
        else nothing,
        Sample([(block.source, rows)], [values]) if spec.has_rounds else nothing,
    )
