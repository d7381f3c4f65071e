"""Who is in and who is awaited. It needs no key, but with one it can tell whether another round follows."""

from dataclasses import dataclass, field, replace
from datetime import UTC, datetime

from veilfit import files
from veilfit.chain.node import Node
from veilfit.chain.study_contract import DECLINED, StudyContract, is_digest
from veilfit.errors import listing
from veilfit.party.ending import ends_with
from veilfit.party.home import Home, HomeLike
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
    is_over: bool | None = False
    """Whether the fit is ready. None after a complete round, when the study's key is not at hand to tell."""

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
    def has_failed(self) -> bool:
        if not self.study.guardians:
            return bool(self.declined)
        may_come = 0 if self.is_past_deadline else len(self.pending)
        return len(self.submitted) + may_come < self.study.terms.quorum

    @property
    def must_act(self) -> list[Card]:
        terms = self.study.terms
        if self.is_complete:
            return list(terms.owners) if self.is_over is False else [terms.researcher]
        if self.has_failed:
            return [terms.researcher]
        if terms.guardians and (self.is_closed or self.is_due):
            return [card for card in terms.guardians if card not in self.released]
        return self.pending

    @property
    def next_step(self) -> str:
        terms, names = self.study.terms, listing(card.name for card in self.must_act)
        if self.is_over:
            return f"All are in, and the study is over. The researcher, {names}, can run `veilfit analyze`."
        if self.is_complete and self.is_over is None:
            return (
                f"Round {self.round} is complete. The researcher, {names}, runs `veilfit analyze`, which gives the "
                "fit, or says that more rounds follow."
            )
        if self.is_complete:
            return f"Round {self.round} is complete, and another follows. {self._owners_step(self.round + 1)}"
        if self.has_failed and terms.guardians:
            return (
                f"The study failed: {len(self.submitted)} of a quorum of {terms.quorum}. Nothing can be decrypted. "
                f"The researcher, {names}, can open a new study."
            )
        if self.has_failed:
            return (
                f"{listing(card.name for card in self.declined)} declined, so this study cannot finish. The "
                f"researcher, {names}, can open it again without them."
            )
        if not terms.guardians:
            return f"Round {self.round} awaits {names}. {self._owners_step(self.round)}"
        if self.is_closed or self.is_due:
            return f"The round is {'closed' if self.is_closed else 'due'}. It awaits `veilfit release` from {names}."
        return (
            f"Round 1 awaits {names}, until {datetime.fromtimestamp(terms.deadline, UTC):%Y-%m-%d %H:%M:%S} UTC. "
            f"{self._owners_step(1)} With {terms.quorum} or more in, the guardians then run `veilfit release`."
        )

    @staticmethod
    def _owners_step(round_number: int) -> str:
        if round_number == 1:
            return "Each owner runs `veilfit submit`, or has its reply relayed."
        return (
            "Each owner keeps `veilfit submit` running, or starts it again. One that is offline needs the file of "
            f"round {round_number - 1}, from `veilfit relay -o`."
        )

    def to_dict(self) -> dict[str, object]:
        groups = {name: getattr(self, name) for name in ("submitted", "pending", "declined", "released")}
        parties = {
            key: [{"name": card.name, "address": card.address} for card in cards] for key, cards in groups.items()
        }
        waiting_for = [{"name": card.name, "address": card.address} for card in self.must_act]
        outlook = {"over": self.is_over, "failed": self.has_failed, "must_act": waiting_for, "next": self.next_step}
        return {"study": self.study.id, "round": self.round, "complete": self.is_complete, **parties, **outlook}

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


def status(study: Study | files.PathLike, *, home: HomeLike = None, rpc: str | None = None) -> Status:
    study = files.load(Study, study)
    return status_on(StudyContract(Node(rpc), study), Home.of(home))


def status_on(on_chain: StudyContract, home: Home | None = None) -> Status:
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
    current = Status(
        study,
        number,
        submitted=[study.owners[address] for address, receipt in receipts.items() if is_digest(receipt)],
        pending=[study.owners[address] for address, receipt in receipts.items() if receipt < DECLINED],
        declined=[study.owners[address] for address, receipt in receipts.items() if receipt == DECLINED],
        released=[study.guardians[address] for address, receipt in releases.items() if is_digest(receipt)],
        is_closed=bool(study.guardians and on_chain.closed_set()),
        is_past_deadline=is_past_deadline,
    )
    if not current.is_complete:
        return current
    if number == study.outline.schedule.rounds:
        return replace(current, is_over=True)
    return replace(current, is_over=ends_with(on_chain, number, home) if home else None)
