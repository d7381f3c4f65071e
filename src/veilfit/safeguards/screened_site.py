"""One site's reading of the screen: which of its rows stay out, and which rules still refuse."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator

import numpy as np

from veilfit.errors import listing
from veilfit.safeguards import counters, magnitudes, verdict
from veilfit.safeguards.counters import Count, Group
from veilfit.safeguards.groups import Cell, Columns, ValueCounts, columns_of
from veilfit.safeguards.policy import MIN_CELL, Finding, Policy
from veilfit.safeguards.profile import PlacedRows
from veilfit.safeguards.thin import Crowds, ThinGroup, acts_as_levels, rare_findings, thin_groups
from veilfit.safeguards.verdict import Screened
from veilfit.stats.arrays import Mask, Values, row_count
from veilfit.stats.model.design import monomial_label

_MERGE = "The researcher can merge levels (`merge` under [columns]) or drop the term."


class ScreenedCrowds(Crowds):
    def __init__(self, screened: Screened, reported: Counter[Group], counts: ValueCounts) -> None:
        """`reported` holds the sizes that this site counted in the screen, and `counts` the rows that it still has."""
        super().__init__(counts)
        self.screened, self.groups, self.reported = screened, screened.groups, reported
        self._sizes = counters.group_sizes(self.groups, counts)
        self._common = {
            counters.cell_group(self.groups, columns, cell)
            for columns, table in counts.tables.items()
            for cell, count in table.items()
            if count >= MIN_CELL
        }

    def has_many_values(self, name: str) -> bool:
        return self.screened.has_many_values(name)

    def has_over_two_values(self, name: str) -> bool:
        return self.screened.has_over_two_values(name)

    def possible_values(self, pair: Columns, name: str) -> Iterable[float]:
        if levels := self.groups.spec.column[name].levels:
            return map(float, range(len(levels)))
        own, size = list(self.counts.by_value(name)), counters.code_counts(self.groups, pair)[pair.index(name)]
        taken = {counters.code_of(value, size) for value in own}
        # The rest stand in for values that only other sites have.
        return own + [counters.value_with(code) for code in range(size) if code not in taken]

    def is_crowd(self, columns: Columns, cell: Cell) -> bool:
        group = counters.cell_group(self.groups, columns, cell)
        # A rare value that shares its code with a common one cannot be vouched for.
        is_hidden = 0 < self.counts.tables[columns][cell] < MIN_CELL and group in self._common
        return not is_hidden and self._is_crowd(group)

    def is_occupied(self, columns: Columns, cell: Cell) -> bool:
        return self.screened.is_occupied(counters.cell_group(self.groups, columns, cell))

    def departures_are_crowd(self, name: str, level: int | None) -> bool:
        return self._is_crowd(counters.departure_group(name, level))

    def other_sites(self, group: Group) -> int:
        return self.screened.sites(group) - (self.reported[group] >= MIN_CELL)

    def _is_crowd(self, group: Group) -> bool:
        return self.screened.is_crowd(group, sites_lost=self._sizes[group] < MIN_CELL <= self.reported[group])


def thin_rows(crowds: ScreenedCrowds, values: Values, is_waived: Callable[[Finding], bool]) -> Mask:
    grouping, leaving = crowds.groups.grouping_values(values), np.zeros(row_count(values), bool)
    for group in _movable(crowds):
        if not is_waived(Finding("rare", "", group.columns)):
            leaving |= group.members(grouping)
    return leaving


def outcome_findings(crowds: ScreenedCrowds) -> Iterator[Finding]:
    """The thin groups of an outcome that no withholding covers. Its rows cannot be left out, so a rule refuses."""
    groups, basis = crowds.groups, set(crowds.screened.monomials.basis) - crowds.screened.ruling.withheld
    summed = {name for monomial in basis for name in columns_of(monomial)} - groups.event_counts
    thin = [
        group
        for group in thin_groups(groups, crowds)
        if summed >= set(group.columns) and not groups.outcomes.isdisjoint(group.columns)
        if group.is_mismatch or len(group.columns) == 1
    ]
    yield from rare_findings(groups, thin, "over all sites", _MERGE)


def exact_findings(crowds: ScreenedCrowds) -> Iterator[Finding]:
    """An exact study leaves nothing out and withholds nothing, so a rule refuses in its place."""
    groups = crowds.groups
    advice = f"{_MERGE} Without `exact`, these rows would be left out."
    yield from rare_findings(groups, _movable(crowds), "over all sites", advice)
    if withheld := listing(
        monomial_label(groups.spec, term) for term in dict.fromkeys(crowds.screened.withheld_terms())
    ):
        message = (
            f"Events are too few over all sites for the sums of {withheld}. Without `exact`, they would be withheld."
        )
        yield Finding("rare", message, tuple(sorted(groups.outcomes)))


def size_findings(crowds: ScreenedCrowds, rows: int, policy: Policy) -> Iterator[Finding]:
    screened, groups = crowds.screened, crowds.groups
    terms, pooled_rows = len(screened.monomials.basis) - 1, screened.totals[verdict.ROWS]
    advice = "The researcher can add sites, or ask for fewer terms."
    for rule, needed in (("min-rows", policy.min_rows), ("terms", policy.rows_per_term * terms)):
        is_tightened = needed > verdict.rows_needed(screened.monomials)
        if rows < needed and (not screened.has_enough_rows or (is_tightened and pooled_rows < needed)):
            message = f"This site has {rows} of the {needed} rows that the study needs, and the others add too few."
            yield Finding(rule, f"{message} {advice}")

    thin = []
    for name in (name for name in groups.spec.column if acts_as_levels(groups, crowds, name)):
        for cell, count in crowds.counts.tables[name,].items():
            pooled = screened.totals[Count("rows", counters.cell_group(groups, (name,), cell))]
            if policy.min_cell > max(MIN_CELL, count, pooled):
                thin.append(ThinGroup((name,), (cell,), pooled))
    yield from rare_findings(groups, thin, "over all sites, for this site's policy,", _MERGE)


def dominance_findings(crowds: ScreenedCrowds, rows: PlacedRows) -> Iterator[Finding]:
    screened, groups = crowds.screened, crowds.groups

    def is_common_value(name: str, value: float) -> bool:
        is_small_code = value in range(-1, 6) and name not in groups.event_counts
        return is_small_code and acts_as_levels(groups, crowds, name) and crowds.is_crowd((name,), (value,))

    dominant = magnitudes.dominant_rows(groups, screened.monomials, rows.values, screened.totals, is_common_value)
    sent = ((term, row) for term, row in dominant if term not in screened.ruling.withheld)
    if places := listing(
        dict.fromkeys(f"{rows.place(row)} ({monomial_label(groups.spec, term)})" for term, row in sent)
    ):
        yield Finding(
            "leverage",
            f"Over {magnitudes.MOST_SHARE:.0%} of a pooled sum of squares may come from {places}, which would expose "
            "it. Check the value. If it is right, the researcher can take the column's logarithm.",
        )


def _movable(crowds: ScreenedCrowds) -> list[ThinGroup]:
    """Rows are never left out for their outcome."""
    return [group for group in thin_groups(crowds.groups, crowds) if crowds.groups.outcomes.isdisjoint(group.columns)]
