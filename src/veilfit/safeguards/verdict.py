"""What every party reads from the screen's totals: the crowds, what is withheld, and how heavy the jitter is."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from veilfit.safeguards import counters, jitter, magnitudes
from veilfit.safeguards.counters import Count, Group
from veilfit.safeguards.groups import Columns, Groups, columns_of
from veilfit.safeguards.policy import MIN_ROWS, ROWS_PER_TERM
from veilfit.safeguards.reuse import STUDY_BUCKETS, Reuse
from veilfit.stats.model.cohorts import Cohort
from veilfit.stats.model.design import Atom, Monomial
from veilfit.stats.model.monomials import StudyMonomials
from veilfit.stats.sums.ruling import LIGHT_SPREAD, Ruling, Scale

CROWD_SITES = 2
CROWD_ROWS = 10


ROWS, CAPPED_ROWS, DIFFERING_ROWS = ROW_COUNTS = [
    Count("rows", Group("study", (name,))) for name in ("rows", "capped rows", "differing rows")
]
ENOUGH_ROWS, HALF_ENOUGH_ROWS, DIFFERS, NEWCOMERS, ROSTER_GREW = SITE_FLAGS = [
    Count("sites", Group("study", (name,)))
    for name in ("enough rows", "half enough rows", "differs", "newcomers", "roster grew")
]
DIFFERING_FROM = [Count("rows", Group("study", ("differing rows",), (bucket,))) for bucket in range(STUDY_BUCKETS)]
MOST_DIFFERING_ROWS = 200
"""That a site counts against one earlier study."""


def cohort_counts(other: int) -> tuple[Count, Count]:
    """The sites at which this cohort differs from another of the same study, and the rows by which it does."""
    group = Group("study", ("differs from cohort",), (other,))
    return Count("sites", group), Count("rows", group)


def rows_needed(monomials: StudyMonomials) -> int:
    """Terms are all the columns of the Gram matrix but one outcome."""
    return max(MIN_ROWS, ROWS_PER_TERM * (len(monomials.basis) - 1))


def study_counts(monomials: StudyMonomials, rows: int, reuse: Reuse) -> dict[Count, int]:
    needed = rows_needed(monomials)
    return {
        ROWS: rows,
        CAPPED_ROWS: min(rows, needed),
        ENOUGH_ROWS: int(rows >= needed),
        HALF_ENOUGH_ROWS: int(2 * rows >= needed),
        DIFFERS: int(reuse.differs),
        DIFFERING_ROWS: min(reuse.differing_rows, rows),
        NEWCOMERS: int(reuse.is_newcomer),
        ROSTER_GREW: int(reuse.roster_grew),
    } | {
        DIFFERING_FROM[bucket]: min(count, MOST_DIFFERING_ROWS)
        for bucket, count in reuse.differing_rows_by_bucket.items()
    }


@dataclass(frozen=True)
class Screened:
    groups: Groups
    monomials: StudyMonomials
    owners: int
    totals: Mapping[Count, int]
    cohort: Cohort
    leader: int = 0
    """The first cohort that has the same rows at every site."""
    further_spread: float = 0
    """Zero for a first cohort."""

    @property
    def rows(self) -> int:
        """Blurred."""
        return self.totals[ROWS]

    def scale(self, atom: Atom) -> Scale | None:
        return magnitudes.scale(atom, self.totals)

    def sites(self, group: Group) -> int:
        return self.totals[Count("sites", group)]

    def is_crowd(self, group: Group, sites_lost: int = 0) -> bool:
        """`sites_lost` is 1 where the asking site counted itself, and has since left rows out."""
        return self.sites(group) - sites_lost >= CROWD_SITES or self.totals[Count("few", group)] >= CROWD_ROWS

    def is_occupied(self, group: Group) -> bool:
        return self.sites(group) > 0 or self.is_crowd(group)

    def has_many_values(self, name: str) -> bool:
        return name in self.groups.few and self.sites(counters.many_values(name)) >= CROWD_SITES

    def has_over_two_values(self, name: str) -> bool:
        return name in self.groups.few and self.sites(counters.over_two_values(name)) >= CROWD_SITES

    def has_two_values(self, name: str) -> bool:
        """At no site are there more, and they are a crowd."""
        return not self.sites(counters.over_two_values(name)) and sum(map(self.is_crowd, self.values_of(name))) == 2

    def varies_within_sites(self, name: str, level: int | None = None) -> bool:
        return self.is_crowd(counters.departure_group(name, level))

    def values_of(self, name: str) -> list[Group]:
        return list(counters.cell_groups(self.groups, (name,)))

    @property
    def newcomers(self) -> int:
        return self.totals[NEWCOMERS]

    @property
    def has_enough_rows(self) -> bool:
        """Even without any one site."""
        totals = self.totals
        return (
            totals[ENOUGH_ROWS] >= 2
            or totals[HALF_ENOUGH_ROWS] >= 3
            or totals[CAPPED_ROWS] >= 2 * rows_needed(self.monomials)
        )

    @cached_property
    def ruling(self) -> Ruling:
        spec = self.groups.spec
        thin_levels = frozenset(
            (column.name, group.codes[0])
            for column in spec.columns
            for group in (self.values_of(column.name) if column.levels else ())
            if not self.is_crowd(group)
        )
        if spec.exact:
            return Ruling(is_screened=True, leader=self.leader)
        withheld = frozenset(self.withheld_terms())
        atoms = magnitudes.measured_atoms(self.groups, self.monomials)
        octaves = {atom: magnitudes.Magnitudes(atom, "size").octave(self.totals) or 0 for atom in atoms}
        ruling = Ruling(LIGHT_SPREAD, True, withheld, thin_levels, leader=self.leader, octaves=octaves, rows=self.rows)
        if not self.further_spread:
            return ruling
        level_spreads = {
            (name, group.codes[0]): jitter.level_spread(self.totals[Count("rows", group)])
            for name in spec.column
            for group in (() if self.has_many_values(name) else self.values_of(name))
            if self.is_occupied(group)
        }
        return replace(ruling, spread=self.further_spread, is_further=True, level_spreads=level_spreads)

    def withheld_terms(self) -> Iterator[Monomial]:
        """Rows are never left out for their outcome. Where events are no crowd, the sums that carry them stay home."""
        basis = self.monomials.basis
        for outcome in sorted(self.groups.outcomes):
            if not self._outcome_is_crowd(outcome):
                yield from (monomial for monomial in basis if outcome in columns_of(monomial))
        for columns in self.groups.crossings:
            for outcome in self.groups.outcomes.intersection(columns):
                yield from self._thin_interactions(columns, outcome)

    def _outcome_is_crowd(self, name: str) -> bool:
        if name in self.groups.event_counts:
            return self.is_crowd(counters.cell_group(self.groups, (name,), (1.0,)))
        crowds = sum(map(self.is_crowd, self.values_of(name)))
        return crowds >= 2 or (name in self.groups.few and self.varies_within_sites(name))

    def _thin_interactions(self, columns: Columns, outcome: str) -> Iterator[Monomial]:
        rest = tuple(name for name in columns if name != outcome)
        if any(map(self.has_many_values, rest)) or self.has_over_two_values(outcome):
            return
        at, groups = columns.index(outcome), self.groups
        outcomes: dict[tuple[int, ...], list[Group]] = {}
        for group in counters.cell_groups(groups, columns):
            outcomes.setdefault(group.codes[:at] + group.codes[at + 1 :], []).append(group)

        thin, sound = [], []
        for codes, by_outcome in outcomes.items():
            if outcome in groups.event_counts:
                is_sound = self.is_crowd(by_outcome[counters.code_of(1, len(by_outcome))])
            else:
                is_sound = sum(map(self.is_crowd, by_outcome)) >= 2
            if is_sound:
                sound.append(codes)
            elif any(map(self.is_occupied, by_outcome)) or (
                len(rest) == 1 and self.is_occupied(Group("cell", rest, codes))
            ):
                thin.append(codes)

        interactions = [monomial for monomial in self.monomials.basis if set(columns_of(monomial)) > set(rest)]
        if thin and len(rest) == 1 and rest[0] not in groups.few:
            # A thin reference level shares its slope with the first level that is sound.
            levels = [level for (level,) in itertools.chain(thin, sound[:1] if (0,) in thin else ())]
            atoms = {Atom(rest[0], "level", level) for level in levels}
            yield from (monomial for monomial in interactions if atoms.intersection(atom for atom, _ in monomial))
        elif thin:
            yield from interactions


def settled(screens: Sequence[Screened]) -> list[Screened]:
    """Joins the cohorts that differ at no site, and gives heavy jitter to any that differs from an earlier one."""
    leaders: list[int] = []
    spreads: dict[int, float] = {}
    for position, screen in enumerate(screens):
        totals, related = screen.totals, screen.cohort.related
        leader = next((leaders[other] for other in related if not totals[cohort_counts(other)[0]]), position)
        differing = [totals[DIFFERING_ROWS]] if totals[DIFFERS] else []
        if leader == position:
            differing += [totals[cohort_counts(other)[1]] for other in related]
        spread = jitter.further_spread(screen.rows, min(differing)) if differing else 0
        leaders.append(leader)
        spreads[leader] = max(spread, spreads.get(leader, 0))
    return [
        replace(screen, leader=leader, further_spread=spreads[leader])
        for screen, leader in zip(screens, leaders, strict=True)
    ]
