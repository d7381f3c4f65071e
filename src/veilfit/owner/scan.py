"""One pass over a site's data, which gathers its exact sums and all that the privacy rules ask about."""

import functools
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from fractions import Fraction

from flint import fmpq_mat
from threadpoolctl import threadpool_limits

from veilfit import files
from veilfit.data import sources
from veilfit.data.pipeline import ahead
from veilfit.data.problems import Problems
from veilfit.data.reader import Block, Reader
from veilfit.data.site import Site
from veilfit.errors import DataError
from veilfit.owner.distribution import Distribution
from veilfit.protocol.study import Study
from veilfit.safeguards.profile import PlacedRows, Profile
from veilfit.stats.arrays import Values
from veilfit.stats.model.monomials import StudyMonomials
from veilfit.stats.statistics.moments import Moments
from veilfit.stats.statistics.site import SiteMoments
from veilfit.stats.sums import exact
from veilfit.stats.sums.pooled import labelled


@dataclass
class Scan:
    monomials: StudyMonomials
    problems: Problems = field(default_factory=Problems)
    rows_read: int = 0
    rows_used: int = 0
    missing: Counter[str] = field(default_factory=Counter)
    distinct: Counter[str] = field(default_factory=Counter)
    present: Counter[str] = field(default_factory=Counter)
    """With `distinct`, added up over blocks, for the columns that may identify people."""
    distributions: dict[str, Distribution] = field(default_factory=dict)
    gram: fmpq_mat | None = None
    profile: Profile | None = None
    kept: PlacedRows = field(default_factory=lambda: PlacedRows([], []))
    """Every complete row, where they are needed again."""

    def add(self, other: "Scan") -> None:
        self.problems.merge(other.problems)
        self.rows_read += other.rows_read
        self.rows_used += other.rows_used
        self.missing.update(other.missing)
        self.distinct.update(other.distinct)
        self.present.update(other.present)
        self.kept += other.kept
        for name, distribution in other.distributions.items():
            self.distributions[name] = (
                self.distributions[name] + distribution if name in self.distributions else distribution
            )
        if other.gram is not None:
            self.gram = other.gram if self.gram is None else self.gram + other.gram
        if other.profile:
            self.profile = self.profile + other.profile if self.profile else other.profile

    def require_rows(self) -> None:
        self.problems.require_none()
        if not self.rows_used:
            raise DataError("No row is complete. Check the data, and its codes for missing values.")

    def site_moments(self) -> SiteMoments:
        size = len(self.monomials.computed)
        gram = fmpq_mat(size, size) if self.gram is None else self.gram
        return SiteMoments(self.rows_used, gram, self.rows_read - self.rows_used, self.missing)


@dataclass(frozen=True)
class Scanner:
    monomials: StudyMonomials
    site: Site
    keeps_rows: bool = False
    profile: Callable[[PlacedRows], Profile] | None = None
    gram: Callable[[Values], fmpq_mat] | None = None
    """Stands in for the exact, unweighted Gram matrix of a block."""
    counted: Sequence[str] = ()

    def scan(self, data: sources.Data) -> Scan:
        result = Scan(self.monomials)
        for name, source in sources.named_sources(data):
            for part in self._partitions(name, source) if sources.is_dask(source) else [self._source(name, source)]:
                result.add(part)
        return result

    def _partitions(self, name: str, frame: sources.Data) -> list[Scan]:
        import dask

        work = dask.delayed(functools.partial(Scanner._source, self))
        return list(dask.compute(*(work(f"{name}, partition {i}", part) for i, part in enumerate(frame.to_delayed()))))

    def _source(self, name: str, source: sources.Data) -> Scan:
        reader = Reader(self.monomials.spec, self.site, counted=self.counted)
        result = Scan(self.monomials, reader.problems)
        # With a block on every core, BLAS's own threads would only spin.
        with threadpool_limits(1, "blas"):
            for _, part in ahead(self._block, reader.blocks(name, source)):
                result.add(part)
        return result

    def _block(self, block: Block) -> Scan:
        numbers, values = block.complete_cases()
        part = Scan(self.monomials, rows_read=len(block.rows), rows_used=len(numbers), missing=Counter(block.missing))
        for name, (distinct, present) in block.distinct.items():
            part.distinct[name], part.present[name] = distinct, present
        if part.rows_used:
            rows = PlacedRows([(block.source, numbers)], [values])
            part.profile = self.profile(rows) if self.profile else None
            part.gram = self.gram(values) if self.gram else exact.monomial_gram(self.monomials.computed, values)
            numbers_only = [column.name for column in self.monomials.spec.columns if not column.levels]
            part.distributions = {name: Distribution.of(values[name]) for name in numbers_only}
            part.kept = rows if self.keeps_rows else part.kept
        return part


def site_sums(
    study: Study | files.PathLike, data: sources.Data, *, site: Site | files.PathLike | None = None
) -> dict[str, Fraction]:
    """The exact sums that this data gives for a study. Unlike `check`, it applies no privacy rule."""
    study = files.load(Study, study)
    moments = Moments(study.terms.spec, len(study.owners))
    scan = Scanner(moments.monomials, Site.load(site)).scan(data)
    scan.problems.require_none()
    return labelled(moments.monomials, moments.sums_of(scan.site_moments()))
