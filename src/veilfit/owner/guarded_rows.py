"""A site's rows as the statistics see them, with the rules that apply after consent."""

from collections.abc import Callable, Iterable

import numpy as np

from veilfit.errors import listing
from veilfit.owner.review import Review
from veilfit.safeguards import leverage, rules
from veilfit.safeguards.policy import Finding, Policy
from veilfit.safeguards.screen import Screen
from veilfit.schedule import RoundState
from veilfit.stats.statistics.site import SiteMoments, WeightedRows


class GuardedRows:
    def __init__(
        self, review: Review, state: RoundState, policy: Policy, require: Callable[[Iterable[Finding]], None]
    ) -> None:
        self.review, self.state, self.policy, self.require = review, state, policy, require
        self.profile, self.rows = review.require_readable(), review.scan.kept
        self.values = self.rows.values if self.rows else {}
        self.weights = np.ones(len(self.rows))

    def moments(self) -> SiteMoments:
        if screened := self.state.results.get(Screen.id):
            pooled = {cell: screened.counts.get(cell) for cell in rules.rare_cells(self.profile, self.policy)}
            thin = {cell: count for cell, count in pooled.items() if count and count < self.policy.min_cell}
            self.require(rules.rare_findings(screened.spec, thin, "over all sites"))
        return self.review.scan.site_moments()

    def require_spread(self, weighted: WeightedRows) -> None:
        share, row = leverage.exposure(weighted)
        if share > self.policy.max_leverage:
            moving = listing(self.state.unsettled)
            cause = f" The data may be separated on {moving}, or a party may be steering the fit." if moving else ""
            message = (
                f"Under the weights of round {self.state.round} of model {weighted.model!r}, "
                f"{self.rows.place(row)} has leverage {share:.4f}, so the sums could expose it.{cause}"
            )
            self.require([Finding("leverage", message)])
