"""One pass over a site's data, which gathers its exact sums and all that the privacy rules ask about."""

import functools
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from fractions import Fraction

import numpy as np
from flint import fmpq_mat

from veilfit import files
from veilfit.cores import one_blas_thread
from veilfit.data import sources
from veilfit.data.pipeline import ahead
from veilfit.data.problems import Problems
from veilfit.data.reader import Block, Reader
from veilfit.data.site import Site
from veilfit.errors import DataError
from veilfit.owner.distribution import Distribution
from veilfit.protocol.study import Study
from veilfit.safeguards import language
from veilfit.safeguards.profile import PlacedRows, Profile
from veilfit.stats.arrays import Mask, Values
from veilfit.stats.model.cohorts import Cohort, cohorts_of
from veilfit.stats.model.conditions import Condition
from veilfit.stats.model.monomials import StudyMonomials
from veilfit.stats.model.spec import Spec
from veilfit.stats.statistics.moments import Moments
from veilfit.stats.statistics.site import SiteMoments
from veilfit.stats.sums import exact
from veilfit.stats.sums.pooled import labelled


@dataclass(frozen=True)
class CohortScan:
    rows: int
    excluded: int
    """For missing values, of the rows that meet its conditions."""
    missing: Counter[str]
    gram: fmpq_mat
    profile: Profile | None
    kept: PlacedRows
    """Every row, where they are needed again."""

    def __add__(self, other: "CohortScan") -> "CohortScan":
        return CohortScan(
            self.rows + other.rows,
            self.excluded + other.excluded,
            self.missing + other.missing,
            self.gram + other.gram,
            self.profile + other.profile if self.profile and other.profile else None,
            self.kept + other.kept,
        )


@dataclass
class Scan:
    problems: Problems = field(default_factory=Problems)
    sources: list[str] = field(default_factory=list)
    rows_read: int = 0
    ineligible: Counter[int] = field(default_factory=Counter)
    """By the condition's place among those of eligibility."""
    meeting: Counter[Condition] = field(default_factory=Counter)
    missing: Counter[str] = field(default_factory=Counter)
    """Like `meeting`, among the eligible rows."""
    levels: Counter[tuple[str, int]] = field(default_factory=Counter)
    distributions: dict[str, Distribution] = field(default_factory=dict)
    """Like `levels`, of the rows that are in any cohort."""
    distinct: Counter[str] = field(default_factory=Counter)
    present: Counter[str] = field(default_factory=Counter)
    """With `distinct`, added up over blocks, for the columns that may identify people."""
    between: Counter[tuple[Condition, Condition]] = field(default_factory=Counter)
    cohorts: list[CohortScan] = field(default_factory=list)

    def add(self, other: "Scan") -> None:
        self.problems.merge(other.problems)
        self.sources = list(dict.fromkeys([*self.sources, *other.sources]))
        self.rows_read += other.rows_read
        for name, counts in vars(other).items():
            if isinstance(counts, Counter):
                getattr(self, name).update(counts)
        for name, distribution in other.distributions.items():
            earlier = self.distributions.get(name)
            self.distributions[name] = earlier + distribution if earlier else distribution
        if self.cohorts and other.cohorts:
            self.cohorts = [own + more for own, more in zip(self.cohorts, other.cohorts, strict=True)]
        self.cohorts = self.cohorts or other.cohorts

    @property
    def has_rows(self) -> bool:
        return any(cohort.rows for cohort in self.cohorts)

    def require_rows(self) -> None:
        self.problems.require_none()
        if not self.has_rows:
            raise DataError("No row is complete. Check the data, and its codes for missing values.")

    def site_moments(self, position: int = 0) -> SiteMoments:
        cohort = self.cohorts[position]
        ineligible = [] if position else [self.ineligible[condition] for condition in sorted(self.ineligible)]
        return SiteMoments(cohort.rows, cohort.gram, cohort.excluded, cohort.missing, ineligible)


@dataclass(frozen=True)
class CohortScanner:
    cohort: Cohort
    monomials: StudyMonomials
    keeps_rows: bool = False
    profile: Callable[[PlacedRows], Profile] | None = None
    gram: Callable[[Values], fmpq_mat] | None = None
    """Stands in for the exact, unweighted Gram matrix of a block."""

    def chosen(self, block: Block) -> Mask:
        return block.within(self.cohort.subset) & block.complete(list(self.cohort.spec.column))

    def scan(self, block: Block) -> CohortScan:
        cohort, within, chosen = self.cohort, block.within(self.cohort.subset), self.chosen(block)
        missing = Counter(
            {name: _count(gaps & within) for name, gaps in block.missing.items() if name in cohort.spec.column}
        )
        names = dict.fromkeys([*cohort.spec.column, *(column.name for column in cohort.file_columns)])
        index = slice(None) if chosen.all() else np.flatnonzero(chosen)
        rows = PlacedRows([(block.source, block.rows[index])], [{name: block.values[name][index] for name in names}])
        gram = fmpq_mat(len(self.monomials.computed), len(self.monomials.computed))
        profile = self.profile(rows) if self.profile else None
        if len(rows):
            gram = self.gram(rows.values) if self.gram else exact.monomial_gram(self.monomials.computed, rows.values)
        kept = rows if self.keeps_rows else PlacedRows([], [])
        return CohortScan(len(rows), _count(within) - len(rows), missing, gram, profile, kept)


@dataclass(frozen=True)
class Scanner:
    spec: Spec
    site: Site
    cohorts: Sequence[CohortScanner]

    def scan(self, data: sources.Data) -> Scan:
        result = Scan()
        for name, source in sources.named_sources(data):
            for part in self._partitions(name, source) if sources.is_dask(source) else [self._source(name, source)]:
                result.add(part)
        return result

    def _partitions(self, name: str, frame: sources.Data) -> list[Scan]:
        import dask

        work = dask.delayed(functools.partial(Scanner._source, self))
        return list(dask.compute(*(work(f"{name}, partition {i}", part) for i, part in enumerate(frame.to_delayed()))))

    def _source(self, name: str, source: sources.Data) -> Scan:
        reader = Reader(self.spec, self.site, language.matched_columns(self.spec))
        result = Scan(reader.problems, [name])
        with one_blas_thread():
            for _, part in ahead(self._block, reader.blocks(name, source)):
                result.add(part)
        return result

    def _block(self, block: Block) -> Scan:
        spec, eligible = self.spec, block.eligible
        part = Scan(rows_read=len(block.rows), cohorts=[scanner.scan(block) for scanner in self.cohorts])
        part.ineligible.update(dict(enumerate(block.ineligible)))
        part.meeting.update({condition: _count(meets & eligible) for condition, meets in block.meets.items()})
        for name, (distinct, present) in block.distinct.items():
            part.distinct[name], part.present[name] = distinct, present
        for first, second in (pair for pairs in language.cuts(spec).values() for pair in pairs):
            differing = _count(block.meets[first] != block.meets[second])
            is_opposed = first.operator[0] != second.operator[0]
            part.between[first, second] = part.present[first.column] - differing if is_opposed else differing

        usable = np.any([scanner.chosen(block) for scanner in self.cohorts], axis=0)
        for column in (
            column
            for column in spec.columns
            if not spec.is_text(column.name) and not spec.is_cluster_label(column.name)
        ):
            name, gaps = column.name, block.missing.get(column.name)
            part.missing[name] = 0 if gaps is None else _count(gaps & eligible)
            known = usable if gaps is None else usable & ~gaps
            values = block.values[name] if known.all() else block.values[name][known]
            if column.levels:
                part.levels.update(
                    {(name, at): rows for at, rows in enumerate(np.bincount(values.astype(np.intp)).tolist())}
                )
            elif len(values):
                part.distributions[name] = Distribution.of(values)
        return part


def _count(rows: Mask) -> int:
    return int(np.count_nonzero(rows))


def site_sums(
    study: Study | files.PathLike, data: sources.Data, *, site: Site | files.PathLike | None = None
) -> dict[str, Fraction]:
    """The exact sums that this data gives for a study's first cohort. Unlike `check`, it applies no privacy rule."""
    study = files.load(Study, study)
    cohort = cohorts_of(study.terms.spec)[0]
    moments = Moments(cohort.spec, len(study.owners))
    scan = Scanner(study.terms.spec, Site.load(site), [CohortScanner(cohort, moments.monomials)]).scan(data)
    scan.problems.require_none()
    if not scan.cohorts:
        raise DataError("The data has no rows. Check the file.")
    return labelled(moments.monomials, moments.sums_of(scan.site_moments()))
