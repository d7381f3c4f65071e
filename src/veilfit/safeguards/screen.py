"""The screen: a first round of counts, from which every party learns which groups are crowds."""

import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Protocol, Self, cast

from veilfit.cores import over_arrays
from veilfit.errors import StudyError
from veilfit.safeguards import counters, magnitudes, verdict
from veilfit.safeguards.counters import Count, Group
from veilfit.safeguards.groups import Groups, ValueCounts
from veilfit.safeguards.noise import MOST_COUNT_NOISE
from veilfit.safeguards.policy import MIN_CELL
from veilfit.safeguards.reuse import Reuse
from veilfit.safeguards.verdict import Screened
from veilfit.stats.model.cohorts import Cohort
from veilfit.stats.model.design import Monomial
from veilfit.stats.model.monomials import StudyMonomials
from veilfit.stats.model.spec import Spec
from veilfit.stats.statistics.base import Results, Statistic
from veilfit.stats.statistics.site import SiteRows
from veilfit.stats.sums.ruling import SCREEN
from veilfit.stats.sums.slots import Layout, SiteSums, SumKey, Totals, count_slot

MOST_CELLS = 30_000
# A level this large needs no more than the lightest jitter.
_MOST_LEVEL_ROWS = 10_000


class ScreenedSite(SiteRows, Protocol):
    counts: ValueCounts
    reuse: Reuse
    differences: dict[int, int]

    def shared_blur(self, label: str) -> int: ...


class Screen(Statistic[Screened | None, bool]):
    id = "screen/3"
    stage = "screen"

    def __init__(self, spec: Spec, owners: int) -> None:
        super().__init__(spec, owners)
        self.monomials = StudyMonomials(spec)
        self.repeated: frozenset[SumKey] = frozenset()
        """Counts that other cohorts have too. Some of their noise is shared, so that it cannot be averaged away."""

    @classmethod
    def needed_by(cls, spec: Spec, owners: int) -> list[Self]:
        return [cls(spec, owners)] if spec.has_rounds else []

    def guard(self, cohort: Cohort, groups: Groups) -> None:
        """Takes the groups that the cohort's other statistics can single out."""
        self.cohort, self.groups = cohort, groups

    @property
    def name(self) -> str:
        return SCREEN

    @property
    def sentence(self) -> str:
        counts = "Exact" if self.spec.exact else "Blurred"
        return (
            f"First, the screen. {counts} counts of rows by level, by pair of levels and by size of number; how many "
            "sites have three rows of each; and how many sites' data differ from an earlier study's or another model's."
        )

    @cached_property
    def layout(self) -> Layout:
        groups = self.groups
        if sum(math.prod(counters.code_counts(groups, columns)) for columns in groups.tables) > MOST_CELLS:
            raise StudyError(f"The screen would count more than {MOST_CELLS:,} cells. Merge levels or drop terms.")
        share = self.spec.max_rows // self.owners
        limits: dict[Count, int] = {}

        for columns in groups.tables:
            for group in counters.cell_groups(groups, columns):
                limits[Count("sites", group)], limits[Count("few", group)] = 1, MIN_CELL - 1
                if len(columns) == 1:
                    limits[Count("rows", group)] = _MOST_LEVEL_ROWS
        for name, level in counters.departure_groups(groups):
            group = counters.departure_group(name, level)
            limits |= {Count("sites", group): 1, Count("few", group): MIN_CELL - 1}
        for name in groups.numbers:
            limits |= {Count("sites", counters.many_values(name)): 1, Count("sites", counters.over_two_values(name)): 1}
        for measured in self._magnitudes:
            limits |= measured.limits()
        limits |= dict.fromkeys(verdict.SITE_FLAGS, 1) | dict.fromkeys(verdict.ROW_COUNTS, share)
        limits |= dict.fromkeys(verdict.DIFFERING_FROM, verdict.MOST_DIFFERING_ROWS)
        for other in self.cohort.related:
            limits.update(zip(verdict.cohort_counts(other), (1, verdict.MOST_DIFFERING_ROWS), strict=True))

        noise = {"sites": 0, "few": MOST_COUNT_NOISE, "rows": MOST_COUNT_NOISE}
        signed = {key for measured in self._magnitudes for key in measured.signed}
        return {
            key: count_slot(
                self.owners * (limit + noise[key.counter]), None if key in signed else self.owners * noise[key.counter]
            )
            for key, limit in limits.items()
        }

    @property
    def singles_out(self) -> Sequence[Monomial]:
        return ()

    def start(self, earlier: Results) -> None:
        return None

    def request(self, state: Screened | None) -> bool | None:
        return None if state else True

    def contribute(self, request: bool, site: SiteRows) -> SiteSums:
        site = cast(ScreenedSite, site)
        counts = dict.fromkeys(cast(list[Count], list(self.layout)), 0) | self._own_counts(site)
        blurred = [key for key in counts if key.counter != "sites"]
        for key, noise in zip(blurred, site.blur("screen", len(blurred)), strict=True):
            noise += site.shared_blur(repr(key)) if key in self.repeated else 0
            counts[key] += min(max(noise, -MOST_COUNT_NOISE), MOST_COUNT_NOISE)
        return cast(SiteSums, counts)

    def update(self, state: Screened | None, totals: Totals) -> Screened:
        counts = cast(Mapping[Count, int], totals.units)
        return Screened(self.groups, self.monomials, self.owners, counts, self.cohort)

    @property
    def _magnitudes(self) -> list[magnitudes.Magnitudes]:
        atoms = magnitudes.measured_atoms(self.groups, self.monomials)
        return [magnitudes.Magnitudes(atom, kind) for atom in atoms for kind in magnitudes.KINDS]

    def _own_counts(self, site: ScreenedSite) -> dict[Count, int]:
        groups, counts = self.groups, verdict.study_counts(self.monomials, len(site.weights), site.reuse)
        for other, rows in site.differences.items():
            counts.update(
                zip(verdict.cohort_counts(other), (int(rows > 0), min(rows, verdict.MOST_DIFFERING_ROWS)), strict=True)
            )
        if site.counts.is_empty:
            return counts
        for group, size in counters.group_sizes(groups, site.counts).items():
            counts |= self._three_counters(group, size)
        for name in groups.numbers:
            counts[Count("sites", counters.many_values(name))] = int((name,) not in site.counts)
            counts[Count("sites", counters.over_two_values(name))] = int(site.counts.value_count(name) > 2)
        values = site.values
        for own in over_arrays(lambda measured: dict(measured.counts(values)), self._magnitudes, len(site.weights)):
            counts |= own
        return counts

    def _three_counters(self, group: Group, size: int) -> dict[Count, int]:
        counts = {Count("sites", group): int(size >= MIN_CELL), Count("few", group): size if size < MIN_CELL else 0}
        return counts | (
            {Count("rows", group): min(size, _MOST_LEVEL_ROWS)} if Count("rows", group) in self.layout else {}
        )
