"""A site's data as read for one study, and how it stands to the site's ledger."""

import dataclasses
import functools
import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from flint import fmpq_mat

from veilfit import files
from veilfit.data import sources
from veilfit.data.site import Site, Vocabulary
from veilfit.errors import DataError
from veilfit.names import header_key
from veilfit.owner.ledger import Entry, Ledger
from veilfit.owner.scan import CohortScanner, Scan, Scanner
from veilfit.party.home import Home
from veilfit.protocol.study import Study
from veilfit.safeguards.alone import OwnRows
from veilfit.safeguards.fingerprint import fingerprinted
from veilfit.safeguards.guarded_rows import LocalData
from veilfit.safeguards.profile import Profile
from veilfit.safeguards.reuse import Contribution, EarlierStudy, Reuse, bucket_of
from veilfit.safeguards.thin import Crowds, thin_groups
from veilfit.schedule import CohortSchedule, Schedule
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
        return self._scanned(
            [self._scanner(plan, keeps_rows=self.schedule.needs_rows) for plan in self.schedule.cohorts]
        )

    @cached_property
    def profiles(self) -> list[Profile]:
        if not self.scan.has_rows:
            self.scan.require_rows()
        return [cohort.profile for cohort in self.scan.cohorts if cohort.profile]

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

    def gram_over_blocks(self, position: int, gram: Callable[[Values], fmpq_mat]) -> fmpq_mat:
        again = self._scanned([self._scanner(self.schedule.cohorts[position], gram=gram)]).cohorts
        profile = again[0].profile if again else None
        if not profile or not self._contribution(position, profile).has_same_values(self.contributions[position]):
            raise DataError("The data changed while it was being read, so nothing was sent. Run the command again.")
        return again[0].gram

    @cached_property
    def contributions(self) -> list[Contribution]:
        """One for each cohort."""
        return [self._contribution(position, profile) for position, profile in enumerate(self.profiles)]

    def has_values_of(self, position: int, earlier: Contribution) -> bool:
        if earlier.is_keyed:
            return self.contributions[position].has_same_values(earlier)
        profile = self.profiles[position]
        is_comparable = profile.unkeyed is not None and format_1.can_compare(self.schedule.spec)
        return is_comparable and self._contribution(position, profile, is_keyed=False).has_same_values(earlier)

    def reuses(self) -> list[Reuse]:
        """For each cohort, from the ledger as it stands now."""
        entries = self._entries()
        return [self._reuse(position, entries) for position in range(len(self.profiles))]

    def local(self, own_rows: Sequence[OwnRows]) -> list[LocalData]:
        study, spec, scan = self.study, self.schedule.spec, self.scan
        return [
            LocalData(
                plan.cohort,
                own,
                reuse,
                scan.site_moments(position),
                scan.cohorts[position].kept,
                scan.sources,
                functools.partial(self.gram_over_blocks, position),
                self.secret,
                study.outline.digest,
                fewest_owners=study.terms.quorum or len(study.owners),
                shapes_counts=spec.shapes_counts,
            )
            for position, (plan, own, reuse) in enumerate(
                zip(self.schedule.cohorts, own_rows, self.reuses(), strict=True)
            )
        ]

    def _reuse(self, position: int, entries: list[Entry]) -> Reuse:
        study, new = self.study, self.contributions[position]
        earlier, has_screened = dict[tuple[str, int], EarlierStudy](), False
        for entry in entries:
            has_screened |= entry.study == study.id
            for old in entry.contributions if entry.study != study.id else ():
                if not new.is_same_data(old):
                    continue
                # Of a study's two entries the later stands, since it also disclosed sums.
                earlier.pop((entry.study, old.cohort), None)
                earlier[entry.study, old.cohort] = EarlierStudy(
                    entry.study,
                    bucket_of(entry.study, old.cohort, study.id),
                    entry.title,
                    entry.time[:10],
                    old,
                    has_sums=entry.kind == "moments",
                    has_same_values=self.has_values_of(position, old),
                    declined=self._signers(is_leave=False, studies={entry.study}),
                    is_after_this_screen=has_screened,
                )
        has_left = self._signers(is_leave=True, studies={study for study, _ in earlier})
        return Reuse(new, list(earlier.values()), has_left, bool(earlier) and self._has_thin_groups)

    @cached_property
    def _has_thin_groups(self) -> bool:
        return any(thin_groups(profile.groups, Crowds(profile.counts)) for profile in self.profiles)

    def _entries(self) -> list[Entry]:
        return Ledger(self.home).contributions() if self.home.exists else []

    def _signers(self, is_leave: bool, studies: set[str]) -> frozenset[str]:
        signed = (word for word in self.study.terms.declines if word.is_leave == is_leave and word.study in studies)
        return frozenset(filter(None, (departure.signer for departure in signed)))

    def _scanned(self, scanners: list[CohortScanner]) -> Scan:
        return Scanner(self.schedule.spec, self.site, scanners).scan(self.source)

    def _scanner(
        self, plan: CohortSchedule, keeps_rows: bool = False, gram: Callable[[Values], fmpq_mat] | None = None
    ) -> CohortScanner:
        has_old_entries = any(not old.is_keyed for entry in self._entries() for old in entry.contributions)
        monomials, unkeyed = plan.moments.monomials, format_1.UNKEYED if has_old_entries else None
        profile = functools.partial(Profile.of, plan.cohort, plan.groups, monomials, self.secret, unkeyed)
        return CohortScanner(plan.cohort, monomials, keeps_rows, profile, gram)

    def _contribution(self, position: int, profile: Profile, is_keyed: bool = True) -> Contribution:
        headers = Vocabulary(self.schedule.spec.file_columns, (), self.site).headers
        # No header has a line break, so no study can name a column so as to pass for bands.
        marked = [
            (name, "\nin bands" if column.breaks else "")
            for name, column in fingerprinted(self.schedule.cohorts[position].cohort)
        ]
        fingerprint = profile.unkeyed if profile.unkeyed and not is_keyed else profile.fingerprint
        return Contribution(
            dataset=self.dataset,
            sources={},
            rows=profile.rows,
            names=tuple(header_key(name) + mark for name, mark in marked),
            headers=tuple(headers[name] + mark for name, mark in marked),
            column_hashes=fingerprint.columns.tolist(),
            pair_hashes=fingerprint.pairs.tolist(),
            roster=tuple(self.study.owners),
            is_quorum=bool(self.study.guardians),
            is_keyed=is_keyed,
            cohort=position,
        )
