"""`submit` and `decline`: an owner's messages, sent to the chain or written for a relay."""

import time
from collections.abc import Iterable
from typing import TYPE_CHECKING

from veilfit import files
from veilfit.data import sources
from veilfit.data.site import Site
from veilfit.errors import FitError, PrivacyError, StudyError
from veilfit.owner.ledger import Entry, Ledger
from veilfit.owner.participant import Approval, Participant, Sent, recorded_submission
from veilfit.owner.policy import Policy
from veilfit.owner.review import check, require_owner
from veilfit.party.home import Home, HomeLike
from veilfit.protocol.provenance import Posted
from veilfit.protocol.study import Decline, Study
from veilfit.protocol.submission import RoundFile, Submission

if TYPE_CHECKING:
    from veilfit.owner.online import Connection


def submit(
    study: Study | files.PathLike,
    data: sources.Data = None,
    *,
    consent: Approval = False,
    home: HomeLike = None,
    rpc: str | None = None,
    site: Site | files.PathLike | None = None,
    policy: Policy | files.PathLike | None = None,
    waive: Iterable[str] = (),
    dataset: str | None = None,
    record: files.PathLike | None = None,
    output: files.PathLike | None = None,
    after: RoundFile | files.PathLike | None = None,
    timeout: float | None = None,
) -> Sent:
    """Checks the data, asks for consent, and takes part until the study needs no more of this owner.

    `consent` is True, or a function that is shown the `Consent` and answers. With `output`, the
    round's reply is written there and no node is contacted; `after` is then the last round's file.
    With no `data`, the submission already signed for a one-round study is sent again.
    """
    study, home = files.load(Study, study), Home.of(home)
    require_owner(study, home)
    if data is None:
        return _send_again(study, home, rpc, output)
    review = check(study, data, home=home, site=site, policy=policy, waive=waive, dataset=dataset)
    participant = Participant(review)
    if output is None:
        if after is not None:
            raise StudyError("--after is for an owner with no network. Add -o reply.json, or leave it out.")
        return _connect(study, home, rpc).take_part(participant, consent, record, timeout)

    if not participant.has_consented and 0 < study.terms.deadline < time.time():
        raise StudyError("By this machine's clock the study's deadline has passed, so nothing was signed.")
    _catch_up(participant, after)
    if participant.course.is_over:
        if reason := participant.course.stop_reason:
            raise FitError(reason)
        return Sent(participant.course.round)
    if not participant.ledger.entry(study, participant.course.round):
        files.require_free(output)
    participant.obtain_consent(consent, "Nothing: whoever relays the reply pays.", record)
    return _written(participant.submission(), output)


def decline(
    study: Study | files.PathLike,
    *,
    home: HomeLike = None,
    rpc: str | None = None,
    output: files.PathLike | None = None,
) -> Decline:
    """Signs that this owner will never submit, which lets the others go on in a study without it."""
    study, home = files.load(Study, study), Home.of(home)
    require_owner(study, home)
    connection = None if output else _connect(study, home, rpc)
    if connection:
        connection.require_no_stranger(1)
    entry = Entry.now(study, kind="decline", round=1, message=study.decline(home.identity))
    with home.exclusively():
        message = Ledger(home).record(entry).message
    if not isinstance(message, Decline):
        raise PrivacyError(
            "This party has signed a submission for the study, and bytes that left count as disclosed, "
            "so it cannot decline. Run `veilfit submit` to finish."
        )
    if connection:
        connection.on_chain.decline(connection.wallet, message)
    elif output:
        files.write_new(output, message.to_json())
    return message


def _connect(study: Study, home: Home, rpc: str | None) -> "Connection":
    # web3 is slow to import, and an offline owner never needs it.
    from veilfit.owner.online import Connection

    return Connection(study, home, rpc)


def _written(submission: Submission, output: files.PathLike) -> Sent:
    files.write_new(output, submission.to_json())
    return Sent(submission.round, reply=submission)


def _send_again(study: Study, home: Home, rpc: str | None, output: files.PathLike | None) -> Sent:
    entry = Ledger(home).entry(study, 1)
    if not entry or study.terms.spec.has_rounds:
        raise StudyError("No data was given. Name the file that holds this site's rows.")
    submission = recorded_submission(entry)
    return _written(submission, output) if output else Sent(1, _connect(study, home, rpc).send(submission))


def _catch_up(participant: Participant, after: RoundFile | files.PathLike | None) -> None:
    if not participant.study.terms.spec.has_rounds:
        if after is not None:
            raise StudyError("This study has one round, so --after has no use. Leave it out.")
        return
    archived = participant.home.archived(participant.study)
    participant.transcript.replay([each.submission for posted in archived.values() for each in posted])
    if after is None:
        return
    submissions = files.load(RoundFile, after).submissions
    if submissions[0].study != participant.study.id:
        raise StudyError("The round file belongs to another study. Ask the relay for this study's.")
    if submissions[0].round > participant.course.round:
        raise StudyError(f"This owner needs the file of round {participant.course.round} first. Ask the relay for it.")
    if submissions[0].round == participant.course.round and not participant.course.is_over:
        participant.learn([Posted(submission=each) for each in submissions])
