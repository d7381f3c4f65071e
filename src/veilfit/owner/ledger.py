"""Everything that has left a site, and the rules that keep two totals from being subtracted."""

from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Literal

from pydantic import Field

from veilfit.errors import PrivacyError, listing
from veilfit.party.home import Home, HomeLike
from veilfit.protocol.formats import plain
from veilfit.protocol.study import Decline, Study
from veilfit.protocol.submission import Submission
from veilfit.records import Record
from veilfit.safeguards.policy import Finding, Policy


class Contribution(Record):
    """Which data went to which roster."""

    dataset: str | None = None
    sources: dict[str, str | None]
    """The SHA-256 of each file."""
    rows: int
    names: tuple[str, ...]
    headers: tuple[str, ...]
    column_hashes: tuple[int, ...]
    pair_hashes: tuple[tuple[int, ...], ...]
    roster: tuple[str, ...]
    is_quorum: bool = False

    def shared_columns(self, other: "Contribution") -> list[tuple[int, int]]:
        """Matched by the file's own header first, since a study may call a column anything."""
        pairs = []
        for i, (name, header) in enumerate(zip(self.names, self.headers, strict=True)):
            if header in other.headers:
                pairs.append((i, other.headers.index(header)))
            elif name in other.names:
                pairs.append((i, other.names.index(name)))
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


class Entry(Record):
    time: str
    study: str
    title: str
    researcher: str
    kind: Literal["screen", "moments", "steps", "release", "decline"]
    round: int
    message: Submission | Decline = Field(repr=False)
    """The only bytes that may ever be sent for this round."""
    contribution: Contribution | None = Field(default=None, repr=False)
    waivers: tuple[str, ...] = ()

    @property
    def submission(self) -> Submission:
        if not isinstance(self.message, Submission):
            raise PrivacyError(f"This party declined the study on {self.time[:10]}, for good. Ask for a new study.")
        return self.message

    @classmethod
    def now(cls, study: Study, **fields: object) -> "Entry":
        time = datetime.now(UTC).isoformat(timespec="seconds")
        about = {
            "time": time,
            "study": study.id,
            "title": study.terms.title,
            "researcher": study.terms.researcher.label,
        }
        return cls.model_validate(about | fields)


class Ledger:
    def __init__(self, home: Home) -> None:
        self.home = home

    def entry(self, study: Study, round_number: int) -> Entry | None:
        found = self.home.recall("ledger", f"{study.id}/{round_number}")
        return Entry.model_validate(found) if found else None

    def entries(self) -> list[Entry]:
        return [Entry.model_validate(each) for each in self.home.recall_all("ledger").values()]

    def record(self, entry: Entry) -> Entry:
        """Gives the entry that stands for the round: this one, or the one that was there first.

        Call it inside `home.exclusively()`.
        """
        key = f"{entry.study}/{entry.round}"
        if first := self.home.recall("ledger", key):
            return Entry.model_validate(first)
        self.home.note("ledger", key, plain(entry))
        return entry

    def findings(self, study: Study, new: Contribution, policy: Policy) -> Iterator[Finding]:
        # Of a screened study's two entries the later stands, since it also disclosed sums.
        earlier = {each.study: each for each in self.entries() if each.contribution and each.study != study.id}
        for entry in earlier.values():
            if (old := entry.contribution) and new.is_same_data(old):
                yield from _conflicts(study, new, entry, old, policy)


def _conflicts(study: Study, new: Contribution, entry: Entry, old: Contribution, policy: Policy) -> Iterator[Finding]:
    before = f"This data went to {entry.title!r} on {entry.time[:10]}"
    otherwise = "If these are other rows altogether, name them with --dataset."
    if new.is_quorum or old.is_quorum:
        yield Finding("one-quorum", f"{before}, and data that enters a quorum study may enter no other. {otherwise}")
        return
    declined = {each.signer for each in study.terms.declines if each.study == entry.study}
    if differing := (set(new.roster) - set(old.roster)) | (set(old.roster) - set(new.roster) - declined):
        names = listing(study.owners[each].name if each in study.owners else each for each in sorted(differing))
        yield Finding(
            "same-roster",
            f"{before}, with a roster that differs by {names}. The two totals could be subtracted. Ask for the same "
            f"roster, less only owners who ran `veilfit decline` on that study. {otherwise}",
        )
    # A screen that stopped disclosed counts alone, and its remedy, merging levels, changes the values.
    is_unchanged = new.rows == old.rows if entry.kind == "screen" else new.has_same_values(old)
    if not is_unchanged and abs(new.rows - old.rows) < policy.min_row_difference:
        change = "some values differ" if new.rows == old.rows else f"there were {old.rows} rows, against {new.rows}"
        yield Finding(
            "same-rows",
            f"{before}, and {change}. The difference of the totals would expose those rows. Send the same rows, or "
            f"a count that differs by {policy.min_row_difference} or more. {otherwise}",
        )


def old_copy(evidence: str) -> PrivacyError:
    return PrivacyError(
        f"{evidence}, but the ledger does not. This home is an old copy. Use the current one; nothing was signed."
    )


def history(*, home: HomeLike = None) -> list[Entry]:
    """All that this party has signed for sending, oldest first, whether or not it was mined."""
    return Ledger(Home.of(home)).entries()
