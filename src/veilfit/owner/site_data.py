"""A site's data as read for one study, and how it stands to the site's ledger."""

import dataclasses
import functools
import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from flint import fmpq_mat

from veilfit import files
from veilfit.data import sources
from veilfit.data.site import Site, Vocabulary
from veilfit.errors import DataError
from veilfit.names import header_key
from veilfit.owner.ledger import Ledger
from veilfit.owner.scan import Scan, Scanner
from veilfit.party.home import Home
from veilfit.protocol.study import Study
from veilfit.safeguards import language
from veilfit.safeguards.profile import Profile
from veilfit.safeguards.reuse import Contribution, EarlierStudy, Reuse, bucket_of
from veilfit.safeguards.thin import Crowds, thin_groups
from veilfit.schedule import Schedule
from veilfit.stats.arrays import Values
from veilfit.v1 import ledger as format_1


@dataclass(frozen=True)
class SiteData:
    study: Study
    schedule: Schedule
    home: Home
    source: sources.Data
    site: Site
    dataset: str | None

    @cached_property
    def scan(self) -> Scan:
        return self._scanner(keeps_rows=self.schedule.needs_rows).scan(self.source)

    @property
    def profile(self) -> Profile:
        if not self.scan.profile:
            self.scan.require_rows()
        assert self.scan.profile
        return self.scan.profile

    @cached_property
    def secret(self) -> bytes:
        """With no home there is no ledger to compare with, and nothing can be sent."""
        return self.home.secret() if self.home.exists else b""

    @cached_property
    def file_hashes(self) -> dict[str, str | None]:
        def digest(path: files.PathLike) -> str:
            with Path(path).open("rb") as file:
                return hashlib.file_digest(file, "sha256").hexdigest()

        named = sources.named_sources(self.source)
        return {name: digest(source) if sources.is_path(source) else None for name, source in named}

    def named(self, dataset: str | None) -> "SiteData":
        renamed = dataclasses.replace(self, dataset=dataset)
        vars(renamed)["scan"] = self.scan
        return renamed

    def gram_over_blocks(self, gram: Callable[[Values], fmpq_mat]) -> fmpq_mat:
        again = self._scanner(gram=gram).scan(self.source)
        if (
            again.gram is None
            or not again.profile
            or not self._contribution(again.profile).has_same_values(self.contribution)
        ):
            raise DataError("The data changed while it was being read, so nothing was sent. Run the command again.")
        return again.gram

    @cached_property
    def contribution(self) -> Contribution:
        return self._contribution(self.profile)

    def has_values_of(self, earlier: Contribution) -> bool:
        if earlier.is_keyed:
            return self.contribution.has_same_values(earlier)
        is_comparable = self.profile.unkeyed is not None and format_1.can_compare(self.schedule.spec)
        return is_comparable and self._contribution(self.profile, is_keyed=False).has_same_values(earlier)

    def reuse(self) -> Reuse:
        """From the ledger as it stands now."""
        study, earlier, has_screened = self.study, dict[str, EarlierStudy](), False
        for entry in Ledger(self.home).contributions() if self.home.exists else ():
            old = entry.contribution
            has_screened |= entry.study == study.id
            if old and entry.study != study.id and self.contribution.is_same_data(old):
                # Of a study's two entries the later stands, since it also disclosed sums.
                earlier.pop(entry.study, None)
                earlier[entry.study] = EarlierStudy(
                    bucket_of(entry.study, study.id),
                    entry.title,
                    entry.time[:10],
                    old,
                    has_sums=entry.kind == "moments",
                    has_same_values=self.has_values_of(old),
                    declined=self._signers(is_leave=False, studies={entry.study}),
                    is_after_this_screen=has_screened,
                )
        has_thin_groups = bool(earlier and thin_groups(self.schedule.groups, Crowds(self.profile.counts)))
        return Reuse(self.contribution, list(earlier.values()), self._signers(True, set(earlier)), has_thin_groups)

    def _signers(self, is_leave: bool, studies: set[str]) -> frozenset[str]:
        signed = (word for word in self.study.terms.declines if word.is_leave == is_leave and word.study in studies)
        return frozenset(filter(None, (departure.signer for departure in signed)))

    def _scanner(self, keeps_rows: bool = False, gram: Callable[[Values], fmpq_mat] | None = None) -> Scanner:
        schedule, entries = self.schedule, Ledger(self.home).contributions() if self.home.exists else []
        has_old_entries = any(entry.contribution and not entry.contribution.is_keyed for entry in entries)
        monomials, unkeyed = schedule.moments.monomials, format_1.UNKEYED if has_old_entries else None
        profile = functools.partial(Profile.of, schedule.groups, monomials, self.secret, unkeyed)
        return Scanner(monomials, self.site, keeps_rows, profile, gram, language.matched_columns(schedule.spec))

    def _contribution(self, profile: Profile, is_keyed: bool = True) -> Contribution:
        headers = Vocabulary(self.schedule.spec.columns, (), self.site).headers
        fingerprint = profile.unkeyed if profile.unkeyed and not is_keyed else profile.fingerprint
        return Contribution(
            dataset=self.dataset,
            sources={},
            rows=profile.rows,
            names=tuple(map(header_key, headers)),
            headers=tuple(headers.values()),
            column_hashes=fingerprint.columns.tolist(),
            pair_hashes=fingerprint.pairs.tolist(),
            roster=tuple(self.study.owners),
            is_quorum=bool(self.study.guardians),
            is_keyed=is_keyed,
        )
