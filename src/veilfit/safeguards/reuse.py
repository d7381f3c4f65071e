"""The rules on data that has entered earlier studies, whose totals could be subtracted from this one's."""

import hashlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from veilfit.errors import listing
from veilfit.names import loose_header_key
from veilfit.records import Record
from veilfit.safeguards.policy import MIN_ROW_DIFFERENCE, Finding, Policy

if TYPE_CHECKING:
    from veilfit.safeguards.verdict import Screened

MOST_STUDIES = 10
SAFE_JOINERS = 3
STUDY_BUCKETS = 16
_OTHERWISE = "If these are other rows altogether, name them with --dataset."


def _place(key: str, keys: Sequence[str]) -> int | None:
    for spelling in (str, loose_header_key):
        if spelling(key) in (spelled := [*map(spelling, keys)]):
            return spelled.index(spelling(key))
    return None


class Contribution(Record):
    """Which data went to which roster."""

    dataset: str | None = None
    sources: dict[str, str | None]
    """The SHA-256 of each file."""
    rows: int
    """Complete ones, before any were left out."""
    names: tuple[str, ...]
    headers: tuple[str, ...]
    column_hashes: tuple[int, ...]
    pair_hashes: tuple[tuple[int, ...], ...]
    roster: tuple[str, ...]
    is_quorum: bool = False
    is_keyed: bool = False
    """Whether the hashes are under the home's secret, as they are from format 2 on."""
    left_out: int = 0
    passes_alone: bool = True
    cohort: int = 0
    is_further: bool = False
    """Whether its totals were under heavy jitter."""

    def shared_columns(self, other: "Contribution") -> list[tuple[int, int]]:
        """Matched by the file's own header first, since a study may call a column anything."""
        pairs = []
        for i, (name, header) in enumerate(zip(self.names, self.headers, strict=True)):
            places = (_place(header, other.headers), _place(name, other.names))
            pairs += [(i, place) for place in places if place is not None][:1]
        return pairs

    def is_same_data(self, earlier: "Contribution") -> bool:
        return self.dataset == earlier.dataset if self.dataset else bool(self.shared_columns(earlier))

    def has_same_values(self, other: "Contribution") -> bool:
        shared = self.shared_columns(other)
        return (
            self.rows == other.rows
            and all(self.column_hashes[i] == other.column_hashes[j] for i, j in shared)
            and all(self.pair_hashes[i][k] == other.pair_hashes[j][m] for i, j in shared for k, m in shared)
        )


@dataclass(frozen=True)
class EarlierStudy:
    """A cohort of a study that the same data entered."""

    id: str
    bucket: int
    """Sites need not have the same earlier studies, so the screen tells them apart by a short code."""
    title: str
    day: str
    contribution: Contribution
    has_sums: bool
    """A study that never got past its screen binds nobody."""
    has_same_values: bool
    declined: frozenset[str]
    """Owners who signed that they sent it no sums."""
    is_after_this_screen: bool = False

    @property
    def sentence(self) -> str:
        return f"This data went to {self.title!r} on {self.day}"


@dataclass(frozen=True)
class Reuse:
    """How a site's data and roster stand to its earlier studies."""

    new: Contribution
    earlier: Sequence[EarlierStudy] = ()
    """Oldest first."""
    has_left: frozenset[str] = frozenset()
    """Owners who signed that their means may be worked out."""
    has_thin_groups: bool = False

    @property
    def binding(self) -> list[EarlierStudy]:
        return [study for study in self.earlier if study.has_sums]

    @property
    def exposed(self) -> list[EarlierStudy]:
        """Those that a difference could be read against. Heavy jitter on either side hides it."""
        return [study for study in self.binding if not study.contribution.is_further] or self.binding

    @property
    def is_newcomer(self) -> bool:
        return not self.binding

    @property
    def roster_grew(self) -> bool:
        return any(map(self._joiners, self.binding))

    @property
    def differs(self) -> bool:
        # A site that stopped after its last screen may have had rows to leave out, and will have them again.
        will_leave_rows_out = self.has_thin_groups and bool(self.binding) and not self.earlier[-1].has_sums
        return will_leave_rows_out or any(map(self._differs_from, self.exposed))

    @property
    def differing_rows(self) -> int:
        """At least this many, from every earlier cohort. Fingerprints cannot tell which rows were swapped."""
        return min(map(self._differing_rows_from, self.exposed), default=self.new.rows)

    @property
    def differing_rows_by_bucket(self) -> dict[int, int]:
        least: dict[int, int] = {}
        for study in self.binding:
            rows = self._differing_rows_from(study)
            least[study.bucket] = min(rows, least.get(study.bucket, rows))
        return least

    @property
    def mostly_different(self) -> list[EarlierStudy]:
        """The studies that had over twice as many of this site's rows, or under half."""
        rows = self.new.rows
        return [study for study in self.binding if not rows / 2 <= study.contribution.rows <= 2 * rows]

    def findings(
        self, is_screened: bool, is_exact: bool, policy: Policy, names: Mapping[str, str]
    ) -> Iterator[Finding]:
        """Before anything is sent. `names` gives the parties' names by address."""
        if (count := len({study.id for study in self.earlier})) >= MOST_STUDIES:
            message = f"This data has entered {count} studies, and with more their noise would average away."
            yield Finding("repeats", f"{message} {_OTHERWISE}")
        remedy = "`exact = false`" if is_screened else "`screen = true`"
        can_blur = is_screened and not is_exact
        for study in self.binding:
            if self.new.is_quorum or study.contribution.is_quorum:
                message = f"{study.sentence}, and data that enters a quorum study may enter no other. {_OTHERWISE}"
                yield Finding("one-quorum", message)
                continue
            yield from self._roster_findings(
                study, None if can_blur else remedy, lambda address: names.get(address, address)
            )
            old = study.contribution
            if study not in self.exposed or not self._rows_differ_from(study):
                continue
            change = (
                "some values differ"
                if self.new.rows == old.rows
                else f"there were {old.rows} rows, against {self.new.rows}"
            )
            cause = f"{study.sentence}, and {'some rows were left out' if study.has_same_values else change}."
            if not can_blur:
                advice = f"Send the same rows, or ask for a study with {remedy}, which blurs that difference."
                yield Finding(
                    "same-rows", f"{cause} Subtracting the totals would expose those rows. {advice} {_OTHERWISE}"
                )
            elif abs(self.new.rows - old.rows) < policy.min_row_difference > MIN_ROW_DIFFERENCE:
                yield Finding(
                    "same-rows",
                    f"{cause} This site's policy asks for a difference of {policy.min_row_difference} rows.",
                )

    def findings_after_screen(self, screened: "Screened", left_out: int) -> Iterator[Finding]:
        again = "Decline this study and ask the researcher to open it again, and the new one will blur the difference."
        for study in () if screened.ruling.is_further else self.exposed:
            if study.is_after_this_screen and self._differs_from(study):
                yield Finding(
                    "same-rows", f"{study.sentence}, after this study's screen, with other rows or owners. {again}"
                )
            elif left_out:
                yield Finding("same-rows", f"{study.sentence}, with rows that this study must leave out. {again}")
        # A site that joined with two others, who have since left, does not know that it now stands alone.
        anyone_left = any(self._leavers(study) for study in self.binding)
        is_new_roster = all(set(study.contribution.roster) != set(self.new.roster) for study in self.binding)
        for study in self.binding if anyone_left and is_new_roster else ():
            if screened.newcomers < len(self._joiners(study)) < SAFE_JOINERS:
                message = f"{study.sentence}. So few sites have joined since that their own means could be worked out."
                yield Finding("same-roster", f"{message} The researcher can add sites, or leave those out.")

    def _differing_rows_from(self, study: EarlierStudy) -> int:
        return max(abs(self.new.rows - study.contribution.rows) - study.contribution.left_out, 0)

    def _joiners(self, study: EarlierStudy) -> set[str]:
        return set(self.new.roster) - set(study.contribution.roster)

    def _leavers(self, study: EarlierStudy) -> set[str]:
        return set(study.contribution.roster) - set(self.new.roster) - study.declined

    def _rows_differ_from(self, study: EarlierStudy) -> bool:
        return not study.has_same_values or study.contribution.left_out > 0

    def _differs_from(self, study: EarlierStudy) -> bool:
        return self._rows_differ_from(study) or bool(self._joiners(study) or self._leavers(study))

    def _roster_findings(
        self, study: EarlierStudy, remedy: str | None, name_of: Callable[[str], str]
    ) -> Iterator[Finding]:
        if silent := self._leavers(study) - self.has_left:
            yield Finding(
                "same-roster",
                f"{study.sentence}, together with {listing(sorted(map(name_of, silent)))}, whose means could be worked "
                "out from a total without them. Ask for the same roster, or for a study that lists their signed "
                f"`veilfit leave` or `veilfit decline` under `departures`. {_OTHERWISE}",
            )
        elif remedy and (changed := self._joiners(study) | self._leavers(study)):
            yield Finding(
                "same-roster",
                f"{study.sentence}, with a roster that differs by {listing(sorted(map(name_of, changed)))}. The two "
                f"totals could be subtracted. Ask for the same roster, or for a study with {remedy}. {_OTHERWISE}",
            )


def bucket_of(earlier_study: str, cohort: int, new_study: str) -> int:
    """Two that share a bucket can cause a needless refusal, which a study that is opened again will escape."""
    return hashlib.sha256(f"{earlier_study} {cohort} {new_study}".encode()).digest()[0] % STUDY_BUCKETS


def leaving_findings(sent: Sequence[Contribution]) -> Iterator[Finding]:
    if not all(contribution.passes_alone for contribution in sent):
        yield Finding(
            "min-rows",
            "This site's rows passed the rules only together with the others', so its own sums could expose them. "
            "Ask the researcher to keep it on the roster.",
        )
