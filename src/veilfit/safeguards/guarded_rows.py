"""A site's rows as the statistics see them: screened, jittered, and refused where a rule says so."""

import secrets
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from flint import fmpq_mat

from veilfit.errors import listing
from veilfit.safeguards import counters, fingerprint, jitter, leverage, screened_site, site_means
from veilfit.safeguards.alone import OwnRows
from veilfit.safeguards.noise import SecretNoise
from veilfit.safeguards.policy import Finding, Policy
from veilfit.safeguards.profile import PlacedRows
from veilfit.safeguards.reuse import Reuse
from veilfit.safeguards.screened_site import ScreenedCrowds
from veilfit.safeguards.thin import rare_pair_rows
from veilfit.safeguards.verdict import Screened
from veilfit.stats.arrays import Floats, Mask, Values, row_count
from veilfit.stats.model.design import Monomial
from veilfit.stats.statistics.site import SiteMoments, WeightedRows
from veilfit.stats.sums import algebra
from veilfit.stats.sums.ruling import LIGHT_SPREAD, hides_site_counts


@dataclass(frozen=True)
class LocalData:
    """All that a site knows before the rounds."""

    own: OwnRows
    unguarded: SiteMoments
    rows: PlacedRows
    """Empty in a study of one round, which keeps no row in memory."""
    gram_over_blocks: Callable[[Callable[[Values], fmpq_mat]], fmpq_mat]
    """Reads the data again, and adds up this function of each block."""
    secret: bytes
    study: bytes
    fewest_owners: int
    """In any total."""


class GuardedRows:
    def __init__(
        self,
        data: LocalData,
        reuse: Reuse,
        screened: Screened | None,
        policy: Policy,
        require: Callable[[Iterable[Finding]], None],
    ) -> None:
        """`screened` is None during the screen, and in a study without one."""
        self.data, self.reuse, self.screened, self.policy, self.require = data, reuse, screened, policy, require
        self.groups, self.spec, self.counts = data.own.groups, data.own.groups.spec, data.own.profile.counts
        self.context = ""
        """Ends a refusal in the current round."""
        self._noise = SecretNoise(data.secret, data.study)
        self._rows, self._crowds = data.rows, None
        if screened:
            self._crowds = ScreenedCrowds(screened, counters.group_sizes(self.groups, self.counts), self.counts)
            if not self.spec.exact:
                self._rows, self._crowds = screened_site.without_thin_groups(self._crowds, data.rows, policy.waives)
        self.left_out = len(data.rows) - len(self._rows)

    @property
    def values(self) -> Values:
        return self._rows.values

    @cached_property
    def weights(self) -> Floats:
        if not self._is_jittered or not len(self._rows) or (self.spec.has_rounds and not self.screened):
            return np.ones(len(self._rows))
        spreads = np.empty(len(self._rows))
        spreads[self._ranks] = self._spreads()
        return jitter.draw_weights(self._noise, spreads)[self._ranks]

    @cached_property
    def rare_pairs(self) -> Mask:
        if self.spec.exact or not self._crowds or not len(self._rows):
            return np.zeros(len(self._rows), bool)
        return rare_pair_rows(self.groups, self._crowds, self.values)

    def coarse_information(self, log_information: Floats) -> Floats:
        if (rare := self.rare_pairs).any():
            offsets = self._noise.uniform("grid offsets", len(rare))[self._ranks[rare]]
            log_information = log_information.copy()
            log_information[rare] = jitter.coarsened(log_information[rare], offsets)
        return np.exp(log_information)

    def blur(self, label: str, count: int) -> list[int]:
        return [0] * count if self.spec.exact else self._noise.blur(label, count, self.data.fewest_owners).tolist()

    def count_function_offset(self, label: str) -> float:
        if not hides_site_counts(self.spec, self.data.fewest_owners):
            return 0
        return site_means.COUNT_FUNCTION_SPREAD * float(self._noise.normal(label, 1)[0])

    def moments(self) -> SiteMoments:
        self.require(self._findings_after_screen())
        spec, unguarded = self.spec, self.data.unguarded
        rows = unguarded.rows - self.left_out
        gram, centre_noise = self._jittered_gram(rows) if self._is_jittered else (unguarded.gram, None)

        # A study can shape these counts through its own missing codes.
        is_shaped = [bool(spec.missing or column.missing) for column in spec.columns]
        excluded_noise, left_out_noise, *missing_noise = self.blur("exclusions", len(is_shaped) + 2)
        missing = {
            name: unguarded.missing.get(name, 0) + (noise if shaped else 0)
            for name, noise, shaped in zip(spec.column, missing_noise, is_shaped, strict=True)
        }
        excluded = unguarded.excluded + (excluded_noise if any(is_shaped) else 0)
        return SiteMoments(
            rows, gram, excluded, missing, self.left_out + left_out_noise, self._is_jittered, centre_noise
        )

    def require_spread(self, weighted: WeightedRows) -> None:
        share, row = leverage.exposure(weighted)
        if share > self.policy.max_leverage:
            message = (
                f"Under this round's weights for model {weighted.model!r}, {self._rows.place(row)} has leverage "
                f"{share:.4f}, so the sums could expose it.{self.context}"
            )
            self.require([Finding("leverage", message)])

    def note_unsettled(self, terms: Iterable[str]) -> None:
        moving = listing(terms)
        self.context = f" The data may be separated on {moving}, or a party may be steering the fit." if moving else ""

    @property
    def _is_jittered(self) -> bool:
        return self.spec.may_be_jittered and (not self.spec.is_plain or bool(self.data.own.profile.marked_columns))

    @cached_property
    def _ranks(self) -> np.ndarray[tuple[int], np.dtype[np.intp]]:
        """Each row's place in an order that does not depend on the file's, so that it keeps its draws."""
        order = np.argsort(fingerprint.row_hashes(self.spec, self.values, self.data.secret))
        ranks = np.empty(len(order), np.intp)
        ranks[order] = np.arange(len(order))
        return ranks

    def _spreads(self) -> Floats:
        if not self.screened:
            return np.full(len(self._rows), LIGHT_SPREAD)
        ruling, values = self.screened.ruling, self.groups.grouping_values(self.values)
        spreads = np.full(len(self._rows), ruling.spread)
        for name in self.spec.column if ruling.is_further and self._crowds else ():
            for value in self.counts.by_value(name) if not self.screened.has_many_values(name) else ():
                (code,) = counters.cell_group(self.groups, (name,), (value,)).codes
                level_spread = ruling.level_spreads.get((name, code), jitter.level_spread(0))
                np.maximum(spreads, level_spread, out=spreads, where=values[name] == value)
        return spreads

    def _jittered_gram(self, rows: int) -> tuple[fmpq_mat, fmpq_mat]:
        monomials = self.data.own.monomials.computed
        centre = site_means.centre_spread(rows) if hides_site_counts(self.spec, self.data.fewest_owners) else 0
        if len(self._rows):
            gram = jitter.weighted_gram(monomials, self.values, self.weights, self._noise, centre)
        elif rows:
            gram = self.data.gram_over_blocks(partial(_freshly_jittered, monomials, centre))
        else:
            gram = fmpq_mat(len(monomials) + 1, len(monomials) + 1)
        columns = range(len(monomials))
        return algebra.submatrix(gram, columns, columns), algebra.submatrix(
            algebra.centred(gram), [len(monomials)], columns
        )

    def _findings_after_screen(self) -> Iterator[Finding]:
        crowds, rows = self._crowds, len(self._rows)
        if not crowds or not rows:
            return
        if self.spec.exact:
            yield from screened_site.exact_findings(crowds)
        yield from screened_site.size_findings(crowds, rows, self.policy)
        yield from screened_site.dominance_findings(crowds, self._rows)
        marks = [*site_means.constant_findings(crowds), *site_means.means_findings(crowds, rows, self.reuse)]
        yield from marks
        if marks and all(map(self.policy.waives, marks)):
            yield from self.data.own.exposure_findings(
                "A site whose means may be worked out must pass the rules alone."
            )


def _freshly_jittered(monomials: list[Monomial], centre_spread: float, values: Values) -> fmpq_mat:
    """A study of one round is signed once, so its weights need never be drawn again."""
    noise = SecretNoise(secrets.token_bytes(32))
    weights = jitter.draw_weights(noise, np.full(row_count(values), LIGHT_SPREAD))
    return jitter.weighted_gram(monomials, values, weights, noise, centre_spread)
