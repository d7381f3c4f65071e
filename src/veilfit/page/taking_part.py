"""Drives a Session for the page, over the same channels as `submit`."""

import logging
import tempfile
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from veilfit.errors import PrivacyError
from veilfit.owner.consent import Approval, Consent
from veilfit.owner.departing import decline
from veilfit.owner.offline import FileChannel
from veilfit.owner.online import ChainChannel
from veilfit.owner.review import Review, require_waived
from veilfit.owner.session import Done, Refused, Session, advance
from veilfit.page.participation import Participation
from veilfit.protocol.provenance import Posted
from veilfit.protocol.submission import Submission
from veilfit.safeguards.policy import Finding, Policy

log = logging.getLogger("veilfit")
_RECORDS = "page/record"


class _Paused(Exception):
    pass


class _PausableChannel(ChainChannel):
    pausing: threading.Event

    def prepare(self, round_number: int) -> None:
        self._heed_pause()
        log.info("Round %d: working out and encrypting your sums", round_number)
        super().prepare(round_number)

    def send(self, submission: Submission) -> None:
        log.info("Round %d: sending", submission.round)
        super().send(submission)

    def collect(self, round_number: int) -> Sequence[Posted] | None:
        self._heed_pause()
        return super().collect(round_number)

    def _heed_pause(self) -> None:
        if self.pausing.is_set():
            raise _Paused


def consent_to_show(review: Review, is_offline: bool, rpc: str | None) -> Consent:
    """Lets the channel ask, as it will when sending, and answers no."""
    asked: list[Consent] = []

    def withhold(consent: Consent) -> bool:
        asked.append(consent)
        return False

    try:
        if is_offline:
            with _passing_file() as output:
                FileChannel(review.study, review.home, output, None, withhold, None).ask_consent(review)
        else:
            ChainChannel.connect(review.study, review.home, rpc, withhold).ask_consent(review)
    except PrivacyError:
        if not asked:
            raise
    return asked[0]


def take_part(
    participation: Participation, rpc: str | None, agreed: Consent | None = None, round_file: Path | None = None
) -> None:
    """Sends the very rows that `agreed` describes. Without it, goes on from an earlier consent."""

    def enforce(findings: Iterable[Finding], policy: Policy) -> None:
        participation.late_refusals = [finding for finding in findings if not policy.waives(finding)]
        require_waived(participation.late_refusals, policy)

    def approve(_: Consent) -> bool:
        if agreed:
            record = {"text": agreed.record(), "sections": list(agreed.sections().items())}
            agreed.review.home.note(_RECORDS, participation.study.id, record)
        return agreed is not None

    session = Session(agreed.review if agreed else participation.review(), enforce)
    if isinstance(step := session.step, Refused):
        raise step.error
    if participation.choices.is_offline:
        _reply(participation, session, approve, round_file)
        return
    channel = _PausableChannel.connect(session.study, session.home, rpc, approve)
    assert isinstance(channel, _PausableChannel)
    channel.pausing = participation.pausing
    with suppress(_Paused):
        channel.follow(session, None)
        participation.finish()


def _reply(participation: Participation, session: Session, approval: Approval, round_file: Path | None) -> None:
    with _passing_file() as output:
        channel = FileChannel(session.study, session.home, output, round_file, approval, None)
        if isinstance(advance(session, channel), Done) and not channel.reply:
            participation.finish()
    participation.forget()


def sign_decline(participation: Participation, rpc: str | None) -> None:
    with _passing_file() as output:
        is_for_file = participation.choices.is_offline
        decline(participation.study, home=participation.home(), rpc=rpc, output=output if is_for_file else None)
    participation.finish()


def kept_record(participation: Participation) -> dict[str, Any] | None:
    """An attempt that stopped before it signed leaves a record, which does not count."""
    has_signed = any(entry.contribution for entry in participation.entries())
    return participation.home().recall(_RECORDS, participation.study.id) if has_signed else None


@contextmanager
def _passing_file() -> Iterator[Path]:
    """For a signed message that nobody reads from there: the steward saves it from the ledger."""
    with tempfile.TemporaryDirectory(prefix="veilfit-") as folder:
        yield Path(folder) / "message.json"
