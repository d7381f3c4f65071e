"""One owner's part in one study, as a state machine with no network and no waiting.

The CLI, offline files, rehearsals and tests all drive it, through `advance`.
"""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

from veilfit.errors import DataError, PrivacyError, VeilfitError
from veilfit.owner.ledger import Entry, Ledger
from veilfit.owner.own_effects import own_effects
from veilfit.owner.review import Review, require_waived
from veilfit.party.decrypted import owners_transcript
from veilfit.protocol.provenance import Posted
from veilfit.protocol.study import NO_INPUT
from veilfit.protocol.submission import Submission, make_submission
from veilfit.protocol.transcript import Transcript
from veilfit.safeguards.guarded_rows import GuardedRows
from veilfit.safeguards.guarded_site import guarded_cohorts
from veilfit.safeguards.policy import Finding, Policy
from veilfit.safeguards.reuse import Contribution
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
        self._enforce, self._data = enforce, review.data
        self._guarded: list[GuardedRows] = []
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
        if state.is_over or self._last_sent == state.schedule.rounds:
            return Done(state.round)
        return Wait(state.round) if self._last_sent == state.round else Send(state.round)

    @cached_property
    def transcript(self) -> Transcript:
        return owners_transcript(self.study, self.home)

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
            if self.state.screens and self.state.stage == "moments":
                error = PrivacyError(f"{error}\nOnly the screen has left. To stand aside: `veilfit decline -o FILE`.")
            self._refusal = error
            raise error from None

    def own_effects(self) -> dict[str, float]:
        """Empty until the study is over."""
        is_mixed = any(model.random for model in self.study.terms.spec.models)
        return own_effects(self.state.outcomes(), self._rows()) if is_mixed and self.state.is_over else {}

    def mark_sent(self) -> None:
        self._last_sent = self.state.round

    def receive(self, posted: Sequence[Posted]) -> None:
        """Checks a whole round, and derives the next from its total."""
        number = self.state.round
        self.transcript.advance([post.submission for post in posted])
        self.home.archive(self.study, number, posted)

    def _admit(self) -> None:
        review = self.review
        review.scan.require_rows()
        if review.conflict:
            raise PrivacyError(review.conflict)
        if review.signed and review.signed.contribution:
            self._data = self._data.named(review.signed.contribution.dataset)
            self.policy = self.policy.waiving(review.signed.waivers)
        else:
            self._require(review.findings)

    def _sign(self) -> Submission:
        state, study = self.state, self.study
        cohorts = self._rows()
        for rows in cohorts:
            rows.note_unsettled(state.unsettled)
        message = self._submission(cohorts)
        fields: dict[str, object] = {"kind": state.stage, "round": state.round, "waivers": self.policy.waive}
        if state.stage != "steps":
            first, *others = map(self._contribution, cohorts)
            fields |= {"contribution": first, "other_cohorts": others}
        entry = Entry.now(study, message=message, **fields)
        with self.home.exclusively():
            if entry.contribution:
                self._require_ledger(cohorts)
            standing = self.ledger.record(entry)
        if not all(map(Contribution.has_same_values, entry.contributions, standing.contributions)):
            raise PrivacyError(
                "Another command has just signed other rows for this study. Those stand; these were not sent."
            )
        return standing.submission

    def _submission(self, cohorts: list[GuardedRows]) -> Submission:
        study, identity, state = self.study, self.home.identity, self.state
        if not study.terms.spec.has_rounds:
            packing = study.packing(1).narrowed(state.layout)
            return make_submission(study, identity, 1, NO_INPUT, state.contribution(cohorts), packing)
        transcript = self.transcript
        with ThreadPoolExecutor(1) as pool:
            # They do not depend on the sums, so they are made meanwhile.
            blindings = pool.submit(transcript.key.blindings, transcript.packing.size)
            sums = state.contribution(cohorts)
            return make_submission(study, identity, state.round, transcript.input, sums, transcript.packing, blindings)

    def _rows(self) -> list[GuardedRows]:
        screens, policy = self.state.screens, self.policy
        if self._guarded and bool(self._guarded[0].screened) == bool(screens):
            return self._guarded
        if screens and (with_sums := self.ledger.entry(self.study, 2)):
            # A waiver that came later must not bring back rows that the first sums left out.
            policy = policy.model_copy(update={"waive": with_sums.waivers})
            self.policy = self.policy.waiving(with_sums.waivers)
        self._guarded = guarded_cohorts(self._data.local(self.review.own_rows), screens, policy, self._require)
        return self._guarded

    def _contribution(self, rows: GuardedRows) -> Contribution:
        is_spared = not self.study.terms.spec.has_rounds or not rows.reuse.new.rows
        facts = {
            "sources": self._data.file_hashes,
            "left_out": rows.left_out,
            "passes_alone": is_spared or not any(rows.data.own.exposure_findings("")),
            "is_further": bool(rows.screened and rows.screened.ruling.is_further),
        }
        return rows.reuse.new.model_copy(update=facts)

    def _require_ledger(self, cohorts: list[GuardedRows]) -> None:
        """Inside the step that records the entry, since another command may have sent the same data meanwhile."""
        reuses = self._data.reuses()
        for reuse, rows in zip(reuses, cohorts, strict=True):
            if rows.screened:
                self._require(reuse.findings_after_screen(rows.screened, rows.left_out))
            elif self.study.terms.spec.has_rounds and reuse != rows.reuse:
                raise PrivacyError("Another command has just sent the same data, so this was not sent. Run it again.")
        self._require(self.review.reuse_findings(reuses, self.policy))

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
