"""Where a site's own means could be worked out from the totals, and the blur that site effects need."""

import math
from collections.abc import Iterator, Mapping

from veilfit.errors import listing
from veilfit.safeguards import counters, jitter, verdict
from veilfit.safeguards.counters import Count
from veilfit.safeguards.policy import Finding
from veilfit.safeguards.reuse import SAFE_JOINERS, Reuse
from veilfit.safeguards.screened_site import ScreenedCrowds
from veilfit.safeguards.thin import acts_as_levels
from veilfit.stats.sums.ruling import MANY_OWNERS

COUNT_FUNCTION_SPREAD = 0.5
"""Of what each site adds to a sum, such as a deviance, that is nearly a function of its counts alone."""
# A site then moves a slope by about this many standard errors, times the root of its share of the rows.
_CENTRE_COST = 0.015


def centre_spread(rows: int) -> float:
    """How far a site's centre is blurred, in standard errors of its means."""
    return math.sqrt(min(_CENTRE_COST * math.sqrt(rows), 1))


def means_findings(
    crowds: ScreenedCrowds, rows: int, reuse: Reuse, mostly_different: Mapping[int, int]
) -> Iterator[Finding]:
    """`mostly_different` gives the rows by which other cohorts of the study differ here, if those are most."""
    totals, causes = crowds.screened.totals, list[str]()
    if rows and (own := _own_levels(crowds, rows)):
        causes.append(f"most of its rows have levels of {listing(map(repr, own))} that no other site holds")
    if rows and reuse.is_newcomer and totals[verdict.ROSTER_GREW] and totals[verdict.NEWCOMERS] < SAFE_JOINERS:
        causes.append("it joins a roster whose totals are known without it (three sites that join together are safe)")
    if any(
        _few_differ_elsewhere(totals[verdict.cohort_counts(other)[1]], own, own)
        for other, own in mostly_different.items()
    ):
        causes.append(
            "most of its rows are in one model and not in another, and few of the other sites' are (the researcher can "
            "drop the column that this site mostly lacks)"
        )
    counted = reuse.differing_rows_by_bucket
    if any(
        _few_differ_elsewhere(
            totals[verdict.DIFFERING_FROM[study.bucket]], counted[study.bucket], abs(rows - study.contribution.rows)
        )
        for study in reuse.mostly_different
    ):
        causes.append("most of its rows differ from an earlier study's, and few of the other sites' do")
    if causes:
        yield Finding("site-means", f"This site's own means could be worked out: {'; '.join(causes)}.")


def constant_findings(crowds: ScreenedCrowds) -> Iterator[Finding]:
    """A number with one value here marks out this site's sums, unless other sites blur that."""
    screened, groups = crowds.screened, crowds.groups
    # Centring leaves nothing of such a number.
    for name in () if groups.spec.site_effects else groups.numbers:
        if name in groups.outcomes or crowds.counts.value_count(name) != 1:
            continue
        (value,) = crowds.counts.by_value(name)
        own = counters.cell_group(groups, (name,), (value,))
        # Large values can share a code by chance.
        is_shared = value in range(-1, 6) and _is_held_elsewhere(crowds, own)
        other_values = sum(screened.is_occupied(group) for group in screened.values_of(name) if group != own)
        if not (
            screened.varies_within_sites(name) or is_shared or (screened.owners > MANY_OWNERS and other_values > 1)
        ):
            message = (
                f"Every row here has {groups.label((name,), (value,))}, and the other sites neither share that nor "
                "vary, so it marks out this site's sums. If it is a code for missing, list it in a --site file. "
                "Otherwise the researcher can drop the column, or use site effects."
            )
            yield Finding("constant", message, (name,))


def _few_differ_elsewhere(pooled: int, counted: int, own: int) -> bool:
    """The heaviest jitter hides the means of a few rows."""
    few, most = jitter.FEW_DIFFERING_ROWS, verdict.MOST_DIFFERING_ROWS
    return own >= few and pooled - min(counted, most) < max(few, min(own / 10, most / 2))


def _own_levels(crowds: ScreenedCrowds, rows: int) -> list[str]:
    groups, names = crowds.groups, []
    for name in groups.spec.column:
        by_value = crowds.counts.by_value(name)
        is_constant_number = name in groups.few and len(by_value) == 1
        if name in groups.outcomes or is_constant_number or not acts_as_levels(groups, crowds, name):
            continue
        held = {value: counters.cell_group(groups, (name,), (value,)) for value in by_value}
        if 2 * sum(by_value[value] for value, group in held.items() if not _is_held_elsewhere(crowds, group)) > rows:
            names.append(name)
    return names


def _is_held_elsewhere(crowds: ScreenedCrowds, group: counters.Group) -> bool:
    return crowds.other_sites(group) > 0 or crowds.screened.totals[Count("few", group)] >= verdict.CROWD_ROWS
