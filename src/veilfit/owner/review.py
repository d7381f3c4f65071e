"""`check`: what would leave a site and what is wrong, worked out offline."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from veilfit import files
from veilfit.data import sources
from veilfit.data.problems import Problem
from veilfit.data.site import Site
from veilfit.errors import DataError, PrivacyError, StudyError, counted, listing
from veilfit.names import name_key
from veilfit.owner.ledger import Entry, Ledger
from veilfit.owner.scan import Scan
from veilfit.owner.site_data import SiteData
from veilfit.party.home import Home, HomeLike
from veilfit.protocol.identity import Card
from veilfit.protocol.study import Study
from veilfit.protocol.submission import FORMAT_1_IS_CLOSED
from veilfit.safeguards import language, pins
from veilfit.safeguards.alone import OwnRows
from veilfit.safeguards.policy import Finding, Policy
from veilfit.safeguards.reuse import Reuse
from veilfit.schedule import Schedule
from veilfit.stats.sums.pooled import labelled
from veilfit.stats.sums.slots import to_units
from veilfit.views.review import refusal_lines, review_text

_LARGEST_OFFSET = 50


def require_waived(findings: Iterable[Finding], policy: Policy) -> None:
    if refusing := [finding for finding in findings if not policy.waives(finding)]:
        raise PrivacyError("\n".join(["Privacy rules refuse, so this was not sent.", *refusal_lines(refusing)]))


@dataclass(frozen=True)
class Review:
    data: SiteData
    policy: Policy

    @property
    def study(self) -> Study:
        return self.data.study

    @property
    def schedule(self) -> Schedule:
        return self.data.schedule

    @property
    def home(self) -> Home:
        return self.data.home

    @property
    def scan(self) -> Scan:
        return self.data.scan

    @property
    def rows_used(self) -> int:
        return self.scan.rows_used

    @property
    def rows_dropped(self) -> int:
        return self.scan.rows_read - self.scan.rows_used

    @property
    def problems(self) -> list[Problem]:
        return self.scan.problems.found

    @property
    def notices(self) -> list[str]:
        """What refuses nothing, but would bias the fit if it is a mistake."""
        codes = [
            f"{name} is {end.value:.15g} in {end.rows:,} of {counted(distribution.rows, 'row')}, far from its other "
            "values. If that is a code for missing, list it under [missing] in a --site file."
            for name, distribution in self.scan.distributions.items()
            for end in distribution.likely_codes()
        ]
        return [*getattr(self.scan.problems, "notices", []), *codes]

    @cached_property
    def pinned(self) -> list[Card]:
        terms = self.study.terms
        return self.home.pinned([terms.researcher, *terms.owners, *terms.guardians]) if self.home.exists else []

    @cached_property
    def own_rows(self) -> OwnRows:
        gram = self.scan.site_moments().gram
        return OwnRows(self.schedule.groups, self.scan.monomials, gram, self.data.profile, self.policy)

    @cached_property
    def findings(self) -> list[Finding]:
        """Every rule that objects before anything is sent, waived or not."""
        spec, scan = self.schedule.spec, self.scan
        findings = [*language.exact_findings(spec), *language.identifier_findings(spec, scan.distinct, scan.present)]
        if self.home.exists:
            findings += pins.pin_findings(self.study, self.home.card, self.pinned, self.policy)
        if scan.profile:
            findings += self.own_rows.findings(is_quorum=bool(self.study.guardians))
            findings += self.reuse_findings(self.data.reuse(), self.policy)
        return findings

    def reuse_findings(self, reuse: Reuse, policy: Policy) -> Iterator[Finding]:
        names = {address: pin["name"] for address, pin in self.home.recall_all("pin").items()} if reuse.earlier else {}
        names |= {address: card.name for address, card in self.study.owners.items()}
        return reuse.findings(self.schedule.spec.has_rounds, self.schedule.spec.exact, policy, names)

    @cached_property
    def awaiting_screen(self) -> list[str]:
        """What this site cannot settle alone, and the screen's pooled counts will."""
        return self.own_rows.awaiting_screen() if self.schedule.spec.has_rounds and self.scan.profile else []

    @property
    def refusals(self) -> list[Finding]:
        return [finding for finding in self.findings if not self.policy.waives(finding)]

    @property
    def ok(self) -> bool:
        return not self.scan.problems and not self.refusals and not self.conflict

    @cached_property
    def signed(self) -> Entry | None:
        """This party's answer to the study, if it has given one."""
        return Ledger(self.home).entry(self.study, 1) if self.home.exists else None

    @cached_property
    def conflict(self) -> str | None:
        """Why this data cannot be sent at all. No waiver lifts it."""
        if self.study.version == 1 and (not self.signed or self.study.terms.spec.has_rounds):
            return FORMAT_1_IS_CLOSED
        if not self.signed or not self.scan.profile:
            return None
        if not (earlier := self.signed.contribution):
            return self.signed.declined
        if self.data.has_values_of(earlier):
            return None
        return (
            f"Other rows ({listing(earlier.sources)}) were signed for this study on {self.signed.time[:10]}, and a "
            "second set under the same pads would expose the difference. Run it again with those rows, or ask for a "
            "new study."
        )

    @property
    def what_leaves(self) -> str:
        schedule, outline = self.study.outline.schedule, self.study.outline
        size = outline.packings["moments"].size * outline.key.width
        text = f"{len(schedule.layouts['moments']):,} sums and no row, padded and encrypted in {size:,} bytes."
        if schedule.rounds > 1:
            text += " A screen of counts comes first."
        if schedule.rounds > 2:
            text += f" Up to {schedule.rounds - 2} further rounds send weighted sums."
        return text

    def columns(self) -> list[dict[str, Any]]:
        """A local summary of the complete rows. It never leaves the site."""
        summaries, profile = [], self.scan.profile
        for column in self.schedule.spec.columns:
            summary: dict[str, Any] = {"name": column.name, "unit": column.unit}
            summary["missing"] = int(self.scan.missing[column.name])
            if profile and column.levels:
                counts = profile.counts.by_value(column.name)
                summary["levels"] = {level: counts.get(k, 0) for k, level in enumerate(column.levels)}
            elif profile:
                summary |= self.scan.distributions[column.name].summary()
            summaries.append(summary)
        return summaries

    def sums(self) -> dict[str, float]:
        """Each sum that would be padded and encrypted, before any jitter. Later rounds weight the same products."""
        sums = self.schedule.moments.sums_of(self.scan.site_moments()) if self.scan.profile else {}
        return {name: float(value) for name, value in labelled(self.scan.monomials, sums).items()}

    def to_dict(self) -> dict[str, Any]:
        rules = [
            {"rule": rule.rule, "message": rule.message, "waiver": rule.waiver, "waived": self.policy.waives(rule)}
            for rule in self.findings
        ]
        return {
            "ok": self.ok,
            "conflict": self.conflict,
            "rows": {"read": self.scan.rows_read, "used": self.rows_used, "dropped": self.rows_dropped},
            "columns": self.columns(),
            "problems": [problem._asdict() for problem in self.problems],
            "notices": self.notices,
            "rules": rules,
            "awaiting_screen": self.awaiting_screen,
            "sums": {} if self.scan.problems else self.sums(),
        }

    def __repr__(self) -> str:
        return str(self)

    def __str__(self) -> str:
        return review_text(self)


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
    """Reads the data and applies every rule that needs no screen. Sends nothing, and needs no key."""
    study, home = files.load(Study, study), Home.of(home)
    policy = load_policy(policy, home, waive)
    if home.exists:
        require_owner(study, home)
    schedule = study.outline.schedule
    if not isinstance(schedule, Schedule):
        schedule = Schedule(study.terms.spec, len(study.owners))
    site_data = SiteData(study, schedule, home, data, Site.load(site), name_key(dataset or "") or None)
    scan, whole = site_data.scan, listing(name for name, _ in sources.named_sources(data))
    if scan.profile:
        for name in _unlogged_offsets(study, scan):
            cause = (
                "it is an offset, which is on the log scale, and its values are too large to be logarithms. The "
                f"formula likely lacks its log: ask the researcher for a study with offset(log({name}))."
            )
            scan.problems.add(Problem(whole, name, cause))
        try:
            to_units(schedule.moments.layout, schedule.moments.sums_of(scan.site_moments()), len(study.owners))
        except DataError as error:
            for cause in str(error).splitlines():
                scan.problems.add(Problem(whole, None, cause))
    elif not scan.problems:
        gaps = listing(f"{name} is missing in {count:,}" for name, count in scan.missing.most_common() if count)
        cause = f"no row is complete ({gaps or 'there are no rows'}). Check the file, or `veilfit decline` the study."
        scan.problems.add(Problem(whole, None, cause))
    return Review(site_data, policy)


def _unlogged_offsets(study: Study, scan: Scan) -> list[str]:
    names = dict.fromkeys(offset.column for model in study.terms.spec.models for offset in model.bare_offsets)
    return [name for name in names if scan.distributions[name].highest.value > _LARGEST_OFFSET]


def load_policy(source: Policy | files.PathLike | None, home: Home, waive: Iterable[str]) -> Policy:
    """With no source, policy.toml in the home applies if it exists."""
    if source is None and (home.path / "policy.toml").exists():
        source = home.path / "policy.toml"
    if source is not None and not isinstance(source, Policy):
        source = files.validated(Policy, files.read_toml(source), source)
    return (source or Policy()).waiving([waive] if isinstance(waive, str) else waive)
