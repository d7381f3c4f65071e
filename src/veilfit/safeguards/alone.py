"""The rules by which a site judges its own rows, when no screen tells it of the others'."""

from collections.abc import Iterator

import numpy as np
from flint import fmpq_mat

from veilfit.errors import counted, listing
from veilfit.safeguards import leverage
from veilfit.safeguards.groups import Groups
from veilfit.safeguards.policy import MIN_ROWS, ROWS_PER_TERM, Finding, Policy
from veilfit.safeguards.profile import Profile
from veilfit.safeguards.thin import Crowds, describe, rare_findings, thin_groups
from veilfit.stats.arrays import Values
from veilfit.stats.model.monomials import StudyMonomials
from veilfit.stats.model.terms import SITE
from veilfit.stats.riders.heterogeneity import LEAST_SITES

# Below this many spare rows, a high leverage within one site says little about the pooled one.
_SPARE_ROWS_FOR_LEVERAGE, _SPARE_ROWS_FOR_A_RELATION = 50, 10
_EXACT_RELATION = 1 - 1e-9


class OwnRows:
    def __init__(
        self, groups: Groups, monomials: StudyMonomials, gram: fmpq_mat, profile: Profile, policy: Policy
    ) -> None:
        self.groups, self.monomials, self.gram, self.profile, self.policy = groups, monomials, gram, profile, policy
        # All the columns of the Gram matrix but one outcome.
        self.terms = len(monomials.basis) - 1

    def findings(self, is_quorum: bool) -> Iterator[Finding]:
        """Those that refuse before anything is sent."""
        spec = self.groups.spec
        if spec.has_rounds:
            yield from self._relation_findings()
            return
        advice = "With `screen = true` the study would judge this over all sites, and could let this site in."
        if is_quorum:
            advice = "The researcher can merge levels or drop terms; a study with a quorum cannot have a screen."
        yield from self.exposure_findings(advice)
        yield from self.marking_findings(advice) if self.profile.rows else ()
        for name in () if spec.may_be_jittered else self.profile.marked_columns:
            message = (
                f"A few values of {name!r} have more decimals than the rest, as an imputed mean would, and exact sums "
                "would show their rows. Round them like the rest, or ask for a study that does not declare `decimals`."
            )
            yield Finding("digits", message, (name,))

    def exposure_findings(self, advice: str) -> Iterator[Finding]:
        """Whether this site's sums would be safe if they were read on their own."""
        rows, policy = self.profile.rows, self.policy
        if rows < policy.min_rows:
            message = f"This site has {counted(rows, 'complete row')}, and the least is {policy.min_rows}."
            yield Finding("min-rows", f"{message} {advice}")
        if rows < (needed := self.terms * policy.rows_per_term):
            yield Finding(
                "terms", f"The study's {self.terms} terms need {needed} rows, and this site has {rows}. {advice}"
            )
        if not rows:
            return
        thin = thin_groups(self.groups, Crowds(self.profile.counts), policy.min_cell)
        yield from rare_findings(self.groups, thin, "here", advice)
        yield from self._leverage_findings(list(range(len(self.monomials.basis))), policy.max_leverage, advice)

    def marking_findings(self, advice: str) -> Iterator[Finding]:
        """Whether a column could tell this site's sums from the others'."""
        profile = self.profile
        for column, lowest, highest in zip(self.groups.spec.columns, profile.lowest, profile.highest, strict=True):
            held = profile.counts.value_count(column.name)
            if lowest == highest:
                same = self.groups.label((column.name,), (float(lowest),))
                doubt = "" if column.levels else " If it is a code for missing, list it in a --site file."
                message = f"Every row has {same}, which could single out this site's sums.{doubt} {advice}"
                yield Finding("constant", message, (column.name,))
            elif column.levels and 2 * held <= len(column.levels):
                # Of two sites that share no level, at least one has no more than half.
                message = (
                    f"This site has only {held} of the {len(column.levels)} levels of {column.name!r}. If no other "
                    f"site has them, its own means could be worked out. {advice}"
                )
                yield Finding("site-means", message)

    def cluster_findings(self, owners: int, values: Values) -> Iterator[Finding]:
        """Sums over few clusters give away each one's means."""
        for design in self.monomials.designs.values():
            model, needed = design.model, 2 * len(design.columns) + 1
            for name in filter(None, (model.random, model.cluster)):
                clusters = 1 if name == SITE else len(np.unique(values[name]))
                # A small site has few clusters, whatever the others have.
                if clusters * owners < needed and (name == SITE or self.profile.rows >= MIN_ROWS * clusters):
                    yield Finding(
                        "site-means",
                        f"With {counted(len(design.columns), 'column')}, the model {model.name!r} needs {needed} or "
                        f"more of {name!r} over all sites, or their own means could be worked out. The researcher "
                        "can use `site_effects` and `heterogeneity`, or fewer terms.",
                    )
            if model.heterogeneity and owners < LEAST_SITES:
                message = f"`heterogeneity` needs {LEAST_SITES} owners, or each one's own effect could be worked out."
                yield Finding("site-means", f"{message} The researcher can add sites, or drop it.")

    def _relation_findings(self) -> Iterator[Finding]:
        """A screen counts columns one or two at a time, so it cannot vouch for a row that is odd only in several."""
        spare_rows = self.profile.rows - ROWS_PER_TERM * self.terms
        if spare_rows >= _SPARE_ROWS_FOR_A_RELATION:
            plain_numbers = [
                position
                for position, monomial in enumerate(self.monomials.basis)
                if not monomial[1:]
                and all(
                    power == 1 and not atom.knots and (atom.column,) not in self.profile.counts
                    for atom, power in monomial
                )
            ]
            limit = self.policy.max_leverage if spare_rows >= _SPARE_ROWS_FOR_LEVERAGE else _EXACT_RELATION
            yield from self._leverage_findings(plain_numbers, limit, "Check its values.")

    def awaiting_screen(self) -> list[str]:
        """What the screen's pooled counts will decide."""
        groups, profile, lines = self.groups, self.profile, []
        if profile.rows < (needed := max(self.policy.min_rows, self.terms * self.policy.rows_per_term)):
            lines.append(
                f"This site has {profile.rows} of the {needed} rows that the study needs. The others must add the rest."
            )
        if not profile.rows:
            return lines
        thin = thin_groups(groups, Crowds(profile.counts))
        if movable := [group for group in thin if groups.outcomes.isdisjoint(group.columns)]:
            described = listing((describe(groups, group) for group in movable), 12)
            lines.append(f"These rows are left out unless other sites have rows like them: {described}.")
        if events := [group for group in thin if group not in movable]:
            described = listing((describe(groups, group) for group in events), 12)
            lines.append(f"A model or an interaction is withheld unless other sites have more like these: {described}.")
        return lines + [
            finding.message.strip() for finding in self.marking_findings("Other sites must be alike, or vary.")
        ]

    def _leverage_findings(self, among: list[int], limit: float, advice: str) -> Iterator[Finding]:
        suspects = self.profile.suspects
        leverages = leverage.exact_leverages(self.monomials.basis, self.gram, suspects.values, among)
        high = sorted(((value, row) for row, value in enumerate(leverages) if value > limit), key=lambda pair: -pair[0])
        if high:
            places = listing((f"{suspects.place(row)} ({value:.4f})" for value, row in high), 5)
            message = f"Leverage is above {self.policy.max_leverage} in {places}, and sums could expose such a row."
            yield Finding("leverage", f"{message} {advice}")
