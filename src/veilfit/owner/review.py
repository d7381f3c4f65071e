"""`check`: what would leave a site and what is wrong, worked out offline."""

import functools
import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from veilfit import files
from veilfit.data import sources
from veilfit.data.problems import Problem
from veilfit.data.site import Site, Vocabulary
from veilfit.errors import DataError, PrivacyError, StudyError, listing
from veilfit.names import header_key, name_key
from veilfit.owner.ledger import Contribution, Entry, Ledger
from veilfit.owner.scan import Scan, Scanner
from veilfit.party.home import Home, HomeLike
from veilfit.protocol.identity import Card
from veilfit.protocol.study import Study
from veilfit.protocol.submission import FORMAT_1_IS_CLOSED
from veilfit.safeguards import pins, rules
from veilfit.safeguards.policy import Finding, Policy
from veilfit.safeguards.profile import Profile
from veilfit.schedule import Schedule
from veilfit.stats.sums.pooled import labelled
from veilfit.stats.sums.slots import to_units
from veilfit.views.review import refusal_lines, review_text


def require_waived(findings: Iterable[Finding], policy: Policy) -> None:
    if refusing := [each for each in findings if not policy.waives(each)]:
        raise PrivacyError("\n".join(["Privacy rules refuse, so this was not sent.", *refusal_lines(refusing)]))


@dataclass(frozen=True)
class Review:
    study: Study
    schedule: Schedule
    home: Home
    policy: Policy
    scan: Scan
    data: sources.Data
    site: Site
    dataset: str | None

    @property
    def rows_used(self) -> int:
        return self.scan.rows_used

    @property
    def rows_dropped(self) -> int:
        return self.scan.rows_read - self.scan.rows_used

    @property
    def problems(self) -> list[Problem]:
        return self.scan.problems.found

    @cached_property
    def pinned(self) -> list[Card]:
        terms = self.study.terms
        return self.home.pinned([terms.researcher, *terms.owners, *terms.guardians]) if self.home.exists else []

    @cached_property
    def findings(self) -> list[Finding]:
        """Every rule that objects, waived or not."""
        found: list[Finding] = []
        if self.home.exists:
            found += pins.pin_findings(self.study, self.home.card, self.pinned, self.policy)
        if profile := self.scan.profile:
            found += rules.site_findings(self.scan.monomials, self.scan.gram, profile, self.policy)
            if self.home.exists:
                found += Ledger(self.home).findings(self.study, self.contribution(), self.policy)
        return found

    @property
    def refusals(self) -> list[Finding]:
        return [each for each in self.findings if not self.policy.waives(each)]

    @property
    def ok(self) -> bool:
        return not self.scan.problems and not self.refusals and not self.conflict

    @cached_property
    def signed(self) -> Entry | None:
        """This party's answer to the study, if it has given one."""
        return Ledger(self.home).entry(self.study, 1) if self.home.exists else None

    @cached_property
    def conflict(self) -> str | None:
        """Why that answer rules this data out. No waiver lifts it."""
        if self.study.version == 1 and (not self.signed or self.study.terms.spec.has_rounds):
            return FORMAT_1_IS_CLOSED
        if not self.signed or not self.scan.profile:
            return None
        earlier, day = self.signed.contribution, self.signed.time[:10]
        if not earlier:
            return f"This party declined the study on {day}, for good. Ask for a new study."
        if self.contribution().has_same_values(earlier):
            return None
        return (
            f"Other rows ({listing(earlier.sources)}) were signed for this study on {day}, and a second set under the "
            "same pads would expose the difference. Run it again with those rows, or ask for a new study."
        )

    def require_readable(self) -> Profile:
        self.scan.require_rows()
        assert self.scan.profile
        return self.scan.profile

    @cached_property
    def file_hashes(self) -> dict[str, str | None]:
        def digest(path: files.PathLike) -> str:
            with Path(path).open("rb") as file:
                return hashlib.file_digest(file, "sha256").hexdigest()

        return {
            name: digest(each) if sources.is_path(each) else None for name, each in sources.named_sources(self.data)
        }

    def contribution(self, with_hashes: bool = False) -> Contribution:
        terms, profile = self.study.terms, self.scan.profile or self.require_readable()
        headers = Vocabulary(terms.spec.columns, (), self.site).headers
        return Contribution(
            dataset=self.dataset,
            sources=self.file_hashes if with_hashes else {},
            rows=profile.rows,
            names=tuple(map(header_key, headers)),
            headers=tuple(headers.values()),
            column_hashes=profile.fingerprint.columns.tolist(),
            pair_hashes=profile.fingerprint.pairs.tolist(),
            roster=tuple(self.study.owners),
            is_quorum=bool(terms.guardians),
        )

    def columns(self) -> list[dict[str, Any]]:
        """A local summary of the complete rows. It never leaves the site."""
        found, profile = [], self.scan.profile
        for i, column in enumerate(self.study.terms.spec.columns):
            summary: dict[str, Any] = {"name": column.name, "unit": column.unit}
            summary["missing"] = int(self.scan.missing[column.name])
            if profile and column.levels:
                counts = profile.counts.over((column.name,))
                summary["levels"] = {level: counts[(float(k),)] for k, level in enumerate(column.levels)}
            elif profile:
                mean = profile.totals[i] / profile.rows
                summary |= {
                    "min": float(profile.lowest[i]),
                    "mean": float(mean),
                    "max": float(profile.highest[i]),
                }
            found.append(summary)
        return found

    def sums(self) -> dict[str, float]:
        """Each sum that would be padded and encrypted. Later rounds send the same products, weighted."""
        sums = (
            labelled(self.scan.monomials, self.schedule.moments.sums_of(self.scan.site_moments()))
            if self.scan.profile
            else {}
        )
        return {name: float(value) for name, value in sums.items()}

    def to_dict(self) -> dict[str, Any]:
        return {
            "ok": self.ok,
            "conflict": self.conflict,
            "rows": {"read": self.scan.rows_read, "used": self.rows_used, "dropped": self.rows_dropped},
            "columns": self.columns(),
            "problems": [each._asdict() for each in self.problems],
            "rules": [
                {
                    "rule": each.rule,
                    "message": each.message,
                    "waiver": each.waiver,
                    "waived": self.policy.waives(each),
                }
                for each in self.findings
            ],
            "sums": {} if self.scan.problems else self.sums(),
        }

    def __repr__(self) -> str:
        return str(self)

    def __str__(self) -> str:
        return review_text(self, what_leaves(self.study))


def what_leaves(study: Study) -> str:
    schedule, size = study.outline.schedule, study.outline.packings["moments"].size
    later = f" Up to {schedule.rounds - 1} further rounds send counts or weighted sums." if schedule.rounds > 1 else ""
    return (
        f"{len(schedule.layouts['moments']):,} sums and no row, padded and encrypted in "
        f"{size * study.outline.key.width:,} bytes.{later}"
    )


def _policy(source: Policy | files.PathLike | None, home: Home) -> Policy:
    """With no source, policy.toml in the home applies if it exists."""
    if source is None and (home.path / "policy.toml").exists():
        source = home.path / "policy.toml"
    if source is None or isinstance(source, Policy):
        return source or Policy()
    return files.validated(Policy, files.read_toml(source), source)


def require_owner(study: Study, home: Home) -> None:
    listed = study.owners.get(home.card.address)
    if not listed or listed.key != home.card.key:
        raise StudyError(
            f"{home.card.label} is not on the study's roster. Check --home, or send the researcher your card."
        )


def check(
    study: Study | files.PathLike,
    data: sources.Data,
    *,
    home: HomeLike = None,
    site: Site | files.PathLike | None = None,
    policy: Policy | files.PathLike | None = None,
    waive: Iterable[str] = (),
    dataset: str | None = None,
) -> Review:
    """Reads the data and applies every rule. Sends nothing, records nothing and needs no key."""
    study, home, site = files.load(Study, study), Home.of(home), Site.load(site)
    policy = _policy(policy, home).waiving([waive] if isinstance(waive, str) else waive)
    if home.exists:
        require_owner(study, home)
    schedule = Schedule(study.terms.spec, len(study.owners))
    monomials = schedule.moments.monomials
    result = Scanner(monomials, site, schedule.needs_rows, functools.partial(Profile.of, monomials)).scan(data)
    whole = listing(name for name, _ in sources.named_sources(data))
    if result.profile:
        try:
            to_units(schedule.moments.layout, schedule.moments.sums_of(result.site_moments()), len(study.owners))
        except DataError as error:
            for cause in str(error).splitlines():
                result.problems.add(Problem(whole, None, cause))
    elif not result.problems:
        gaps = listing(f"{name} is missing in {count:,}" for name, count in result.missing.most_common() if count)
        cause = f"no row is complete ({gaps or 'there are no rows'}). Check the file, or `veilfit decline` the study."
        result.problems.add(Problem(whole, None, cause))
    return Review(study, schedule, home, policy, result, data, site, name_key(dataset or "") or None)
