"""One pass over a site's data, which gathers its exact sums and all that the privacy rules ask about."""

import functools
import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from typing import TypeVar

import numpy as np
from flint import fmpq_mat
from threadpoolctl import threadpool_limits

from veilfit import files
from veilfit.data import sources
from veilfit.data.pipeline import ahead
from veilfit.data.problems import Problems
from veilfit.data.reader import Block, Reader
from veilfit.data.site import Site
from veilfit.data.table import Rows
from veilfit.errors import DataError
from veilfit.owner.fingerprint import Fingerprint
from veilfit.protocol.study import Study
from veilfit.stats import leverage
from veilfit.stats.arrays import Floats, Values
from veilfit.stats.cells import Cells
from veilfit.stats.model.design import atom_values, evaluate
from veilfit.stats.model.spec import Spec
from veilfit.stats.statistics.moments import Moments
from veilfit.stats.sums import algebra, exact
from veilfit.stats.sums.slots import FINEST_DECIMALS, Sums

T = TypeVar("T")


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
    """Every row, where they are needed again."""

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

    def require_tally(self) -> Tally:
        self.problems.require_none()
        if not self.tally:
            raise DataError("No row is complete. Check the data, and its codes for missing values.")
        return self.tally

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
        # A term that a fit would call aliased is still disclosed, so here only exact collinearity counts.
        found = algebra.orthonormalise(gram, among=among, digits=FINEST_DECIMALS).leverages(algebra.matrix(rows))
        return [(float(found[i]), tally.suspects.place(int(i))) for i in np.argsort(-found, kind="stable")]


def scan(moments: Moments, data: sources.Data, site: Site, keep_rows: bool = False) -> Scan:
    result = Scan(moments)
    for name, source in sources.named_sources(data):
        for part in _scan_parts(moments, site, keep_rows, name, source):
            result.problems.merge(part.problems)
            result.add(part.rows_read, part.missing, part.tally)
    return result


def site_sums(
    study: Study | files.PathLike, data: sources.Data, *, site: Site | files.PathLike | None = None
) -> dict[str, Fraction]:
    """The exact sums that this data gives for a study. Unlike `check`, it applies no privacy rule."""
    moments = files.load(Study, study).outline.plan.moments
    reader, size = Reader(moments.spec, Site.load(site)), len(moments.computed)
    total, rows, missing = fmpq_mat(size, size), 0, Counter[str]()

    def gram(block: Block) -> fmpq_mat:
        return exact.monomial_gram(moments.computed, block.complete_cases()[1]) if block.complete.any() else 0 * total

    for source in sources.named_sources(data):
        for block, part in _side_by_side(gram, reader.blocks(*source)):
            total, rows = total + part, rows + len(block.rows)
            missing.update(block.missing)
    reader.problems.require_none()
    return moments.labelled(moments.site_sums(total, rows - int(total[0, 0]), missing))


def _scan_parts(moments: Moments, site: Site, keep_rows: bool, name: str, source: sources.Data) -> list[Scan]:
    if not sources.is_dask(source):
        return [_scan_source(moments, site, keep_rows, name, source)]
    import dask

    work = dask.delayed(functools.partial(_scan_source, moments, site, keep_rows))
    return list(dask.compute(*(work(f"{name}, partition {i}", part) for i, part in enumerate(source.to_delayed()))))


def _scan_source(moments: Moments, site: Site, keep_rows: bool, name: str, source: sources.Data) -> Scan:
    reader = Reader(moments.spec, site)
    result = Scan(moments, reader.problems)
    for block, tally in _side_by_side(functools.partial(_tally, moments, keep_rows), reader.blocks(name, source)):
        result.add(len(block.rows), block.missing, tally)
    return result


def _side_by_side(work: Callable[[Block], T], blocks: Iterable[Block]) -> Iterator[tuple[Block, T]]:
    # With a block on every core, BLAS's own threads would only spin.
    with threadpool_limits(1, "blas"):
        yield from ahead(work, blocks)


def _tally(moments: Moments, keep_rows: bool, block: Block) -> Tally | None:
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
        Sample([(block.source, rows)], [values]) if keep_rows else nothing,
    )
