"""A site's rows as the statistics see them: screened, jittered, and refused where a rule says so."""

import secrets
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, cast

import numpy as np
from flint import fmpq_mat
from numpy.typing import NDArray

from veilfit.errors import listing
from veilfit.safeguards import counters, jitter, leverage, screened_site, site_means
from veilfit.safeguards.alone import OwnRows
from veilfit.safeguards.groups import ValueCounts
from veilfit.safeguards.noise import SecretNoise
from veilfit.safeguards.policy import Finding, Policy
from veilfit.safeguards.profile import PlacedRows
from veilfit.safeguards.reuse import Reuse
from veilfit.safeguards.screened_site import ScreenedCrowds
from veilfit.safeguards.thin import rare_pair_rows
from veilfit.safeguards.verdict import Screened
from veilfit.stats.arrays import Floats, Mask, Values, row_count
from veilfit.stats.model.cohorts import Cohort
from veilfit.stats.model.monomials import StudyMonomials
from veilfit.stats.statistics.site import Exposure, Kept, SiteMoments
from veilfit.stats.sums import algebra
from veilfit.stats.sums.ruling import LIGHT_SPREAD, hides_site_counts


@dataclass(frozen=True)
class LocalData:
    """All that a site knows of one cohort before the rounds."""

    cohort: Cohort
    own: OwnRows
    reuse: Reuse
    unguarded: SiteMoments
    rows: PlacedRows
    """Empty in a study that keeps no row in memory."""
    sources: Sequence[str]
    gram_over_blocks: Callable[[Callable[[Values], fmpq_mat]], fmpq_mat]
    """Reads the data again, and adds up this function of each block."""
    secret: bytes
    study: bytes
    fewest_owners: int
    """In any total."""
    shapes_counts: bool
    """Whether the study's conditions or missing codes decide which rows count as excluded."""


@dataclass(frozen=True)
class Draws:
    noise: SecretNoise
    ranks: NDArray[np.intp]
    weights: Floats


class GuardedRows:
    def __init__(
        self, data: LocalData, screened: Screened | None, policy: Policy, require: Callable[[Iterable[Finding]], None]
    ) -> None:
        self.data, self.reuse, self.screened, self.policy, self.require = data, data.reuse, screened, policy, require
        self.groups, self.spec, self.counts = data.own.groups, data.cohort.spec, data.own.profile.counts
        if self.groups.person:
            self.counts = ValueCounts.of_people(self.groups, data.rows.values, self.counts)
        self._remembered: dict[Hashable, Any] = {}
        self.rows, self.draws = data.rows, cast(Draws | None, None)
        self.differences: dict[int, int] = {}
        """By how many rows each related cohort differs."""
        self.context = ""
        """Ends a refusal in the current round."""
        self._mostly_different: dict[int, int] = {}
        self._noise = SecretNoise(data.secret, data.study + b"%d" % data.cohort.position)
        self._shared_noise = SecretNoise(data.secret, data.study)
        self._crowds = screened and ScreenedCrowds(
            screened, counters.group_sizes(self.groups, self.counts), self.counts
        )

    def compare_with(self, others: Iterable[LocalData]) -> None:
        for other in others:
            own, theirs = (cohort.rows.keys(self.data.sources) for cohort in (self.data, other))
            self.differences[other.cohort.position] = differing = len(np.setxor1d(own, theirs, assume_unique=True))
            if 2 * differing > max(len(own), len(theirs)):
                self._mostly_different[other.cohort.position] = differing

    def thin_rows(self) -> NDArray[np.int64]:
        """The keys of those that must be left out."""
        assert self._crowds
        thin = screened_site.thin_rows(self._crowds, self.values, self.policy.waives)
        return self.rows.keys(self.data.sources)[thin] if thin.any() else np.zeros(0, np.int64)

    def drop(self, keys: NDArray[np.int64]) -> None:
        assert self._crowds
        self.rows = self.rows.at(np.flatnonzero(~np.isin(self.rows.keys(self.data.sources), keys)))
        self._crowds = ScreenedCrowds(
            self._crowds.screened, self._crowds.reported, ValueCounts.of_people(self.groups, self.values)
        )

    @property
    def left_out(self) -> int:
        return len(self.data.rows) - len(self.rows)

    @property
    def values(self) -> Values:
        return self.rows.values

    @cached_property
    def weights(self) -> Floats:
        return self.draws.weights if self.draws and self._is_jittered else np.ones(len(self.rows))

    @cached_property
    def rare_pairs(self) -> Mask:
        if self.spec.exact or not self._crowds or not len(self.rows):
            return np.zeros(len(self.rows), bool)
        return rare_pair_rows(self.groups, self._crowds, self.values)

    def coarse_information(self, log_information: Floats) -> Floats:
        if self.draws and (rare := self.rare_pairs).any():
            offsets = self.draws.noise.uniform("grid offsets", len(rare))[self.draws.ranks[rare]]
            log_information = log_information.copy()
            log_information[rare] = jitter.coarsened(log_information[rare], offsets)
        return np.exp(log_information)

    def blur(self, label: str, count: int) -> list[int]:
        return [0] * count if self.spec.exact else self._noise.blur(label, count, self.data.fewest_owners).tolist()

    def remembered(self, key: Hashable, compute: Callable[[], Kept]) -> Kept:
        if key not in self._remembered:
            self._remembered[key] = compute()
        return cast(Kept, self._remembered[key])

    def shared_blur(self, label: str) -> int:
        """The same in every cohort."""
        return 0 if self.spec.exact else int(self._shared_noise.blur(label, 1, self.data.fewest_owners)[0])

    def count_function_offset(self, label: str) -> float:
        if not hides_site_counts(self.spec, self.data.fewest_owners):
            return 0
        return site_means.COUNT_FUNCTION_SPREAD * float(self._shared_noise.normal(label, 1)[0])

    def moments(self) -> SiteMoments:
        self.require(finding.about(self.data.cohort) for finding in self._findings_after_screen())
        spec, unguarded = self.spec, self.data.unguarded
        rows = unguarded.rows - self.left_out
        gram, centre_noise = self._jittered_gram(rows) if self._is_jittered else (unguarded.gram, None)

        counts = [unguarded.excluded, *(unguarded.missing.get(name, 0) for name in spec.column), *unguarded.ineligible]
        *noise, left_out_noise = self.blur("exclusions", len(counts) + 1)
        excluded, *counts = (
            count + shift * self.data.shapes_counts for count, shift in zip(counts, noise, strict=True)
        )
        missing, ineligible = dict(zip(spec.column, counts, strict=False)), counts[len(spec.columns) :]
        left_out = self.left_out + left_out_noise
        return SiteMoments(rows, gram, excluded, missing, ineligible, left_out, self._is_jittered, centre_noise)

    def require_spread(self, exposure: Exposure) -> None:
        if leverage.is_clear(exposure):
            return
        share, row = leverage.most_exposed(exposure.rows(), exposure.pooled_rows)
        if share > self.policy.max_leverage:
            message = (
                f"Under this round's weights for model {exposure.model!r}, {self.rows.place(row)} has leverage "
                f"{share:.4f}, so the sums could expose it.{self.context}"
            )
            self.require([Finding("leverage", message)])

    def note_unsettled(self, terms: Iterable[str]) -> None:
        moving = listing(terms)
        self.context = f" The data may be separated on {moving}, or a party may be steering the fit." if moving else ""

    @property
    def _is_jittered(self) -> bool:
        return self.spec.may_be_jittered and (not self.spec.is_plain or bool(self.data.own.profile.marked_columns))

    def spreads(self) -> Floats:
        """Of each row's weight."""
        if not self.screened:
            return np.full(len(self.rows), LIGHT_SPREAD)
        ruling, values = self.screened.ruling, self.groups.grouping_values(self.values)
        spreads = np.full(len(self.rows), ruling.spread)
        for name in self.spec.column if ruling.is_further and self._crowds else ():
            for value in self.counts.by_value(name) if not self.screened.has_many_values(name) else ():
                (code,) = counters.cell_group(self.groups, (name,), (value,)).codes
                level_spread = ruling.level_spreads.get((name, code), jitter.level_spread(0))
                np.maximum(spreads, level_spread, out=spreads, where=values[name] == value)
        return spreads

    def _jittered_gram(self, rows: int) -> tuple[fmpq_mat, fmpq_mat]:
        study = self.data.own.monomials
        monomials = study.computed
        centre = site_means.centre_spread(rows) if hides_site_counts(self.spec, self.data.fewest_owners) else 0
        if self.draws:
            gram = jitter.weighted_gram(study, self.values, self.weights, self.draws.noise, centre, self.draws.ranks)
        elif rows:
            gram = self.data.gram_over_blocks(partial(_freshly_jittered, study, centre))
        else:
            gram = fmpq_mat(len(monomials) + 1, len(monomials) + 1)
        columns = range(len(monomials))
        return algebra.submatrix(gram, columns, columns), algebra.submatrix(
            algebra.centred(gram), [len(monomials)], columns
        )

    def _findings_after_screen(self) -> Iterator[Finding]:
        crowds, rows = self._crowds, len(self.rows)
        if not crowds:
            return
        means = list(site_means.means_findings(crowds, rows, self.reuse, self._mostly_different))
        if not rows:
            yield from means
            return
        if self.spec.exact:
            yield from screened_site.exact_findings(crowds)
        yield from screened_site.outcome_findings(crowds)
        yield from screened_site.size_findings(crowds, rows, self.policy)
        yield from screened_site.dominance_findings(crowds, self.rows)
        marks = [*site_means.constant_findings(crowds), *means]
        marks += self.data.own.cluster_findings(self.data.fewest_owners, self.values)
        yield from marks
        if marks and all(map(self.policy.waives, marks)):
            yield from self.data.own.exposure_findings(
                "A site whose means may be worked out must pass the rules alone."
            )


def _freshly_jittered(monomials: StudyMonomials, centre_spread: float, values: Values) -> fmpq_mat:
    """A study of one round is signed once, so its weights need never be drawn again."""
    noise = SecretNoise(secrets.token_bytes(32))
    weights = jitter.draw_weights(noise, np.full(row_count(values), LIGHT_SPREAD))
    return jitter.weighted_gram(monomials, values, weights, noise, centre_spread, slice(None))
