"""One owner's part in one study, as a state machine with no network and no waiting.

The CLI, offline files, rehearsals and tests all drive it, through `advance`.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

from veilfit.errors import DataError, FitError, PrivacyError, VeilfitError
from veilfit.owner.guarded_rows import GuardedRows
from veilfit.owner.ledger import Entry, Ledger
from veilfit.owner.review import Review, require_waived
from veilfit.protocol.paillier import PrivateKey
from veilfit.protocol.provenance import Posted
from veilfit.protocol.study import NO_INPUT
from veilfit.protocol.submission import Submission, make_submission
from veilfit.protocol.transcript import Transcript
from veilfit.safeguards.policy import Finding, Policy
from veilfit.schedule import RoundState

Enforcement = Callable[[Iterable[Finding], Policy], None]


@dataclass(frozen=True)
class NeedsConsent:
    """Show the consent page, then call `consent`."""


@dataclass(frozen=True)
class Send:
    """Call `message`, deliver it, then call `mark_sent`."""

    round: int


@dataclass(frozen=True)
class Wait:
    """Call `receive` with the whole round, once there is one."""

    round: int


@dataclass(frozen=True)
class Refused:
    error: VeilfitError


@dataclass(frozen=True)
class Done:
    round: int
    """The last."""


Step = NeedsConsent | Send | Wait | Refused | Done


class Session:
    def __init__(self, review: Review, enforce: Enforcement = require_waived) -> None:
        """A rehearsal passes its own `enforce`, since its files are all local."""
        self.review, self.study, self.home = review, review.study, review.home
        self.ledger, self.policy = Ledger(self.home), review.policy
        self._enforce, self._dataset = enforce, review.dataset
        self._has_consented = review.signed is not None
        self._last_sent = 0
        self._refusal: VeilfitError | None = None
        try:
            self._admit()
        except (DataError, PrivacyError) as error:
            self._refusal = error

    @property
    def step(self) -> Step:
        if self._refusal:
            return Refused(self._refusal)
        if not self._has_consented:
            return NeedsConsent()
        state = self.state
        if state.stop_reason:
            return Refused(FitError(state.stop_reason))
        if state.is_over or self._last_sent == state.schedule.rounds:
            return Done(state.round)
        return Wait(state.round) if self._last_sent == state.round else Send(state.round)

    @cached_property
    def transcript(self) -> Transcript:
        """Only a study of several rounds gives owners its key."""
        sealed = self.study.terms.sealed_keys[list(self.study.owners).index(self.home.card.address)]
        return Transcript(self.study, PrivateKey(self.study.outline.key, self.home.identity.unseal(sealed)))

    @cached_property
    def state(self) -> RoundState:
        state = self.transcript.state if self.study.terms.spec.has_rounds else self.review.schedule.begin()
        assert isinstance(state, RoundState), "a review refuses the rounds of format 1"
        return state

    def consent(self) -> None:
        self._has_consented = True

    def message(self) -> Submission:
        """The current round's submission. It is in the ledger before any caller sees it, and never made twice."""
        if self._refusal or not self._has_consented:
            raise self._refusal or PrivacyError("Consent was not given, so nothing was sent.")
        if entry := self.ledger.entry(self.study, self.state.round):
            return entry.submission
        try:
            return self._sign()
        except PrivacyError as error:
            self._refusal = error
            raise

    def mark_sent(self) -> None:
        self._last_sent = self.state.round

    def receive(self, posted: Sequence[Posted]) -> None:
        """Checks a whole round, and derives the next from its total."""
        number = self.state.round
        self.transcript.advance([post.submission for post in posted])
        self.home.archive(self.study, number, posted)

    def _admit(self) -> None:
        review = self.review
        review.require_readable()
        if review.conflict:
            raise PrivacyError(review.conflict)
        if review.signed and review.signed.contribution:
            self._dataset = review.signed.contribution.dataset
            self.policy = self.policy.waiving(review.signed.waivers)
        else:
            self._require(review.findings)

    @cached_property
    def _rows(self) -> GuardedRows:
        return GuardedRows(self.review, self.state, self.policy, self._require)

    def _sign(self) -> Submission:
        state, study = self.state, self.study
        round_input = NO_INPUT if state.round == 1 else self.transcript.input
        message = make_submission(study, self.home.identity, state.round, round_input, state.contribution(self._rows))
        contribution = None
        if state.stage != "steps":
            contribution = self.review.contribution(with_hashes=True).model_copy(update={"dataset": self._dataset})
        fields = {"kind": state.stage, "round": state.round, "waivers": self.policy.waive}
        entry = Entry.now(study, message=message, contribution=contribution, **fields)
        with self.home.exclusively():
            # Again, since another command may have sent the same data meanwhile.
            if contribution:
                self._require(self.ledger.findings(study, contribution, self.policy))
            standing = self.ledger.record(entry)
        if contribution and standing.contribution and not contribution.has_same_values(standing.contribution):
            raise PrivacyError(
                "Another command has just signed other rows for this study. Those stand; these were not sent."
            )
        return standing.submission

    def _require(self, findings: Iterable[Finding]) -> None:
        self._enforce(findings, self.policy)


class Channel(Protocol):
    """How an owner is asked, and how its messages travel."""

    def ask_consent(self, review: Review) -> None:
        """Raises unless the owner agrees."""

    def prepare(self, round_number: int) -> None:
        """The last chance to stop before a round is signed."""

    def send(self, submission: Submission) -> None: ...

    def collect(self, round_number: int) -> Sequence[Posted] | None:
        """The whole round, or None if it is not to be had yet."""


def advance(session: Session, channel: Channel) -> Wait | Done:
    """Takes every step that can be taken without waiting."""
    while True:
        match step := session.step:
            case NeedsConsent():
                channel.ask_consent(session.review)
                session.consent()
            case Send(round_number):
                channel.prepare(round_number)
                channel.send(session.message())
                session.mark_sent()
            case Wait(round_number):
                if (posted := channel.collect(round_number)) is None:
                    return step
                session.receive(posted)
            case Refused(error):
                raise error
            case Done():
                return step
