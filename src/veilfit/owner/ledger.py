"""Everything that has left a site."""

from datetime import UTC, datetime
from typing import Literal

from pydantic import Field

from veilfit.errors import PrivacyError
from veilfit.party.home import Home, HomeLike
from veilfit.protocol.formats import plain
from veilfit.protocol.study import Decline, Study
from veilfit.protocol.submission import Submission
from veilfit.records import Record
from veilfit.safeguards.reuse import Contribution

LEAVE_ROUND = 0
"""Where a study's entries keep a leave, which answers none of its rounds."""


class Entry(Record):
    time: str
    study: str
    title: str
    researcher: str
    kind: Literal["screen", "moments", "steps", "release", "decline", "leave"]
    round: int
    message: Submission | Decline = Field(repr=False)
    """The only bytes that may ever be sent for this round."""
    contribution: Contribution | None = Field(default=None, repr=False)
    waivers: tuple[str, ...] = ()
    other_cohorts: tuple[Contribution, ...] = Field(default=(), repr=False)

    @property
    def contributions(self) -> list[Contribution]:
        return [self.contribution, *self.other_cohorts] if self.contribution else []

    @property
    def submission(self) -> Submission:
        if not isinstance(self.message, Submission):
            raise PrivacyError(self.declined)
        return self.message

    @property
    def declined(self) -> str:
        return f"This party declined the study on {self.time[:10]}, and that is final. Ask for a new study."

    @classmethod
    def now(cls, study: Study, **fields: object) -> "Entry":
        about = {
            "time": datetime.now(UTC).isoformat(timespec="seconds"),
            "study": study.id,
            "title": study.terms.title,
            "researcher": study.terms.researcher.label,
        }
        return cls.model_validate(about | fields)


class Ledger:
    def __init__(self, home: Home) -> None:
        self.home = home

    def entry(self, study: Study, round_number: int) -> Entry | None:
        fields = self.home.recall("ledger", f"{study.id}/{round_number}")
        return Entry.model_validate(fields) if fields else None

    def entries(self) -> list[Entry]:
        return [Entry.model_validate(fields) for fields in self.home.recall_all("ledger").values()]

    def contributions(self) -> list[Entry]:
        """The screens and the first rounds of sums, oldest first."""
        notes = self.home.recall_all("ledger").values()
        return [Entry.model_validate(fields) for fields in notes if "contribution" in fields]

    def record(self, entry: Entry) -> Entry:
        """Gives the entry that stands for the round: this one, or the one that was there first.

        Call it inside `home.exclusively()`.
        """
        key = f"{entry.study}/{entry.round}"
        if first := self.home.recall("ledger", key):
            return Entry.model_validate(first)
        self.home.note("ledger", key, plain(entry))
        return entry


def old_copy(evidence: str) -> PrivacyError:
    return PrivacyError(
        f"{evidence}, but the ledger does not. This home is an old copy. Use the current one; nothing was signed."
    )


def history(*, home: HomeLike = None) -> list[Entry]:
    """All that this party has signed for sending, oldest first, whether or not it was mined."""
    return Ledger(Home.of(home)).entries()
