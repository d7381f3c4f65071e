"""Who is in and who is awaited. Needs no key."""

from dataclasses import dataclass, field
from datetime import UTC, datetime

from veilfit import files
from veilfit.chain.node import Node
from veilfit.chain.study_contract import DECLINED, StudyContract, is_digest
from veilfit.errors import listing
from veilfit.protocol.identity import Card
from veilfit.protocol.study import RELEASE_ROUND, Study


@dataclass(frozen=True)
class Status:
    study: Study = field(repr=False)
    round: int
    submitted: list[Card]
    pending: list[Card]
    declined: list[Card]
    released: list[Card]
    is_closed: bool = False
    is_past_deadline: bool = False

    @property
    def is_due(self) -> bool:
        """Whether a quorum study can be closed."""
        return (self.is_past_deadline or not self.pending) and len(self.submitted) >= self.study.terms.quorum

    @property
    def is_complete(self) -> bool:
        """Whether this round's total can be decrypted."""
        if self.study.guardians:
            return len(self.released) == len(self.study.guardians)
        return not self.pending and not self.declined

    @property
    def next_step(self) -> str:
        terms = self.study.terms
        if self.is_complete and self.round < self.study.outline.schedule.rounds:
            return f"Round {self.round} is complete. `veilfit analyze` gives the fit, or says that more rounds follow."
        if self.is_complete:
            return "All are in. The researcher can run `veilfit analyze`."
        waiting = f"Round {self.round} awaits {listing(card.name for card in self.pending)}"
        if not terms.guardians:
            if self.declined:
                names = listing(card.name for card in self.declined)
                return f"{names} declined, so this study cannot finish. The researcher can open it again without them."
            return waiting + "."
        if self.is_closed or self.is_due:
            names = listing(card.name for card in terms.guardians if card not in self.released)
            return f"The round is {'closed' if self.is_closed else 'due'}. It awaits `veilfit release` from {names}."
        if self.is_past_deadline or len(self.submitted) + len(self.pending) < terms.quorum:
            return f"The study failed: {len(self.submitted)} of a quorum of {terms.quorum}. Nothing can be decrypted."
        return f"{waiting}, until {datetime.fromtimestamp(terms.deadline, UTC):%Y-%m-%d %H:%M:%S} UTC."

    def to_dict(self) -> dict[str, object]:
        groups = {name: getattr(self, name) for name in ("submitted", "pending", "declined", "released")}
        parties = {
            key: [{"name": each.name, "address": each.address} for each in cards] for key, cards in groups.items()
        }
        return {"study": self.study.id, "round": self.round, "complete": self.is_complete, **parties}

    def __str__(self) -> str:
        groups = {
            "in": self.submitted,
            "pending": self.pending,
            "declined": self.declined,
            "released": self.released,
        }
        parties = [f"  {state:<9} {card.label}" for state, cards in groups.items() for card in cards]
        count = f"Round {self.round}: {len(self.submitted)} of {len(self.study.owners)} owners are in"
        return "\n".join([self.study.terms.title, f"Study {self.study.id}", count, *parties, self.next_step])


def status(study: Study | files.PathLike, *, rpc: str | None = None) -> Status:
    study = files.load(Study, study)
    return status_on(StudyContract(Node(rpc), study))


def status_on(on_chain: StudyContract) -> Status:
    study, number = on_chain.study, 1
    on_chain.require_published()
    # Read first: once the deadline has passed, the receipts can no longer change.
    is_past_deadline = on_chain.is_past_deadline()
    receipts = on_chain.receipts(number)
    while number < study.outline.schedule.rounds and all(map(is_digest, receipts.values())):
        following = on_chain.receipts(number + 1)
        if not any(map(is_digest, following.values())):
            break
        number, receipts = number + 1, following
    releases = on_chain.receipts(RELEASE_ROUND) if study.guardians else {}
    return Status(
        study,
        number,
        submitted=[study.owners[each] for each, receipt in receipts.items() if is_digest(receipt)],
        pending=[study.owners[each] for each, receipt in receipts.items() if receipt < DECLINED],
        declined=[study.owners[each] for each, receipt in receipts.items() if receipt == DECLINED],
        released=[study.guardians[each] for each, receipt in releases.items() if is_digest(receipt)],
        is_closed=bool(study.guardians and on_chain.closed_set()),
        is_past_deadline=is_past_deadline,
    )
