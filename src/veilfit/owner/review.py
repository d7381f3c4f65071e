"""`check`: what would leave a site and what is wrong, worked out offline."""

import itertools
from collections.abc import Iterable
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
from veilfit.stats.model.conditions import parse_condition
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
        """By the first model."""
        return self.scan.cohorts[0].rows if self.scan.cohorts else 0

    @property
    def rows_dropped(self) -> int:
        return self.scan.rows_read - self.rows_used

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
        return [*self.scan.problems.notices, *codes]

    @cached_property
    def pinned(self) -> list[Card]:
        terms = self.study.terms
        return self.home.pinned([terms.researcher, *terms.owners, *terms.guardians]) if self.home.exists else []

    @cached_property
    def own_rows(self) -> list[OwnRows]:
        """For each cohort."""
        return [
            OwnRows(plan.groups, plan.moments.monomials, cohort.gram, profile, self.policy)
            for plan, cohort, profile in zip(self.schedule.cohorts, self.scan.cohorts, self.data.profiles, strict=True)
        ]

    @cached_property
    def findings(self) -> list[Finding]:
        """Every rule that objects before anything is sent, waived or not."""
        spec, scan = self.schedule.spec, self.scan
        findings = [*language.exact_findings(spec)]
        findings += language.identifier_findings(spec, scan.distinct, scan.present, scan.between)
        if self.home.exists:
            findings += pins.pin_findings(self.study, self.home.card, self.pinned, self.policy)
        if scan.has_rows:
            for plan, own in zip(self.schedule.cohorts, self.own_rows, strict=True):
                findings += (finding.about(plan.cohort) for finding in own.findings(bool(self.study.guardians)))
                if len(rows := scan.cohorts[plan.cohort.position].kept):
                    findings += own.cluster_findings(len(self.study.owners), rows.values)
            findings += self.reuse_findings(self.data.reuses(), self.policy)
        return findings

    def reuse_findings(self, reuses: list[Reuse], policy: Policy) -> list[Finding]:
        spec, pinned = self.schedule.spec, self.home.recall_all("pin") if any(reuse.earlier for reuse in reuses) else {}
        names = {address: pin["name"] for address, pin in pinned.items()}
        names |= {address: card.name for address, card in self.study.owners.items()}
        by_cohort = (reuse.findings(spec.has_rounds, spec.exact, policy, names) for reuse in reuses)
        return list(dict.fromkeys(itertools.chain(*by_cohort)))

    @cached_property
    def awaiting_screen(self) -> list[str]:
        """What this site cannot settle alone, and the screen's pooled counts will."""
        if not self.schedule.spec.has_rounds or not self.scan.has_rows:
            return []
        lines: dict[str, str] = {}
        for plan, own in zip(self.schedule.cohorts, self.own_rows, strict=True):
            for line in own.awaiting_screen():
                lines.setdefault(line, plan.cohort.prefix + line)
        return list(lines.values())

    def conditions(self) -> list[dict[str, Any]]:
        """Each in plain words, with how many of this site's rows are left after it, or in a subset, meet it."""
        spec, scan, left, conditions = self.schedule.spec, self.scan, self.scan.rows_read, []
        for position, text in enumerate(spec.eligible):
            among, left = left, left - scan.ineligible[position]
            conditions.append({"model": None, "condition": parse_condition(text).words, "rows": left, "of": among})
        for model in spec.models:
            for condition in map(parse_condition, model.subset):
                rows = scan.meeting[condition]
                conditions.append({"model": model.name, "condition": condition.words, "rows": rows, "of": left})
        return conditions

    def cohorts(self) -> list[dict[str, Any]]:
        return [
            {
                "name": plan.cohort.name,
                "rows": cohort.rows,
                "incomplete": cohort.excluded,
                "missing": dict(+cohort.missing),
            }
            for plan, cohort in zip(self.schedule.cohorts, self.scan.cohorts, strict=False)
        ]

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
        if not self.signed or not self.scan.has_rows:
            return None
        if not (earlier := self.signed.contribution):
            return self.signed.declined
        if all(self.data.has_values_of(sent.cohort, sent) for sent in self.signed.contributions):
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
        """A local summary of the rows that are used. It never leaves the site."""
        spec, scan, summaries = self.schedule.spec, self.scan, []
        for column in (
            column
            for column in spec.columns
            if not spec.is_text(column.name) and not spec.is_cluster_label(column.name)
        ):
            summary: dict[str, Any] = {"name": column.name, "unit": column.unit, "missing": scan.missing[column.name]}
            if column.levels:
                summary["levels"] = {level: scan.levels[column.name, at] for at, level in enumerate(column.levels)}
            elif column.name in scan.distributions:
                summary |= scan.distributions[column.name].summary()
            summaries.append(summary)
        return summaries

    def sums(self) -> dict[str, float]:
        """Each sum that would be padded and encrypted, before any jitter. Later rounds weight the same products."""
        sums: dict[str, float] = {}
        for position, plan in enumerate(self.schedule.cohorts if self.scan.has_rows else ()):
            own = labelled(plan.moments.monomials, plan.moments.sums_of(self.scan.site_moments(position)))
            sums |= {plan.cohort.prefix + name: float(value) for name, value in own.items()}
        return sums

    def to_dict(self) -> dict[str, Any]:
        rules = [
            {"rule": rule.rule, "message": rule.message, "waiver": rule.waiver, "waived": self.policy.waives(rule)}
            for rule in self.findings
        ]
        return {
            "ok": self.ok,
            "conflict": self.conflict,
            "rows": {"read": self.scan.rows_read, "used": self.rows_used, "dropped": self.rows_dropped},
            "conditions": self.conditions(),
            "cohorts": self.cohorts(),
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
        schedule = Schedule(study.terms.spec.sharing_a_cohort(), len(study.owners))
    site_data = SiteData(study, schedule, home, data, Site.load(site), name_key(dataset or "") or None)
    scan, whole = site_data.scan, listing(name for name, _ in sources.named_sources(data))
    if scan.has_rows:
        for name in _unlogged_offsets(study, scan):
            cause = (
                "it is an offset, which is on the log scale, and its values are too large to be logarithms. The "
                f"formula likely lacks its log: ask the researcher for a study with offset(log({name}))."
            )
            scan.problems.add(Problem(whole, name, cause))
        try:
            for position, plan in enumerate(schedule.cohorts):
                to_units(
                    plan.moments.widest_layout, plan.moments.sums_of(scan.site_moments(position)), len(study.owners)
                )
        except DataError as error:
            for cause in str(error).splitlines():
                scan.problems.add(Problem(whole, None, cause))
    elif not scan.problems:
        gaps = listing(f"{name} is missing in {count:,}" for name, count in scan.missing.most_common() if count)
        lack = "complete and meets the study's conditions" if schedule.spec.conditions else "complete"
        detail = gaps or f"there are {counted(scan.rows_read, 'row')}"
        cause = f"no row is {lack} ({detail}). Check the file, or `veilfit decline` the study."
        scan.problems.add(Problem(whole, None, cause))
    return Review(site_data, policy)


def _unlogged_offsets(study: Study, scan: Scan) -> list[str]:
    names = dict.fromkeys(offset.column for model in study.terms.spec.models for offset in model.bare_offsets)
    return [
        name
        for name in names
        if name in scan.distributions and scan.distributions[name].highest.value > _LARGEST_OFFSET
    ]


def load_policy(source: Policy | files.PathLike | None, home: Home, waive: Iterable[str]) -> Policy:
    """With no source, policy.toml in the home applies if it exists."""
    if source is None and (home.path / "policy.toml").exists():
        source = home.path / "policy.toml"
    if source is not None and not isinstance(source, Policy):
        source = files.validated(Policy, files.read_toml(source), source)
    return (source or Policy()).waiving([waive] if isinstance(waive, str) else waive)
