"""`relay`: anyone may pay to send the messages that offline owners have signed."""

import itertools
from collections.abc import Iterable
from dataclasses import dataclass, field

from veilfit import files
from veilfit.chain.node import Node
from veilfit.chain.study_contract import DECLINED, StudyContract, is_digest
from veilfit.chain.wallet import Wallet
from veilfit.errors import FitError, StudyError
from veilfit.party.ending import ends_with
from veilfit.party.home import Home, HomeLike
from veilfit.party.status import status_on
from veilfit.protocol.provenance import Transaction
from veilfit.protocol.study import Decline, Study
from veilfit.protocol.submission import RoundFile, Submission

Reply = Submission | Decline


@dataclass
class Relayed:
    sent: int = 0
    skipped: int = 0
    """Already in."""
    refused: list[str] = field(default_factory=list)
    """Why each of the rest could not be sent. One bad reply does not hold up the others."""
    transactions: list[Transaction] = field(default_factory=list)


def relay(
    study: Study | files.PathLike,
    replies: Iterable[Reply | files.PathLike],
    *,
    home: HomeLike = None,
    rpc: str | None = None,
) -> Relayed:
    study, home, result = files.load(Study, study), Home.of(home), Relayed()
    loaded: dict[bytes, Reply] = {}
    for source in replies:
        try:
            reply = _checked(study, source)
        except StudyError as error:
            result.refused.append(str(error))
        else:
            result.skipped += reply.signature in loaded
            loaded[reply.signature] = reply
    on_chain = StudyContract(Node(rpc), study)
    on_chain.require_published()
    wallet = Wallet(on_chain.node, home.identity, home)

    submissions = sorted(
        (reply for reply in loaded.values() if isinstance(reply, Submission)), key=lambda reply: reply.round
    )
    for number, group in itertools.groupby(submissions, key=lambda reply: reply.round):
        if fresh := _admissible(on_chain, number, list(group), result):
            result.transactions += on_chain.relay(wallet, fresh)
            result.sent += len(fresh)
    for decline in (reply for reply in loaded.values() if isinstance(reply, Decline)):
        if is_digest(on_chain.receipt(1, decline.signer or "")):
            result.refused.append(
                f"{study.owners[decline.signer or ''].name} has answered round 1, so the contract takes no decline. "
                "If that was only the screen, the researcher lists the file under `departures` in a new study."
            )
        elif mined := on_chain.decline(wallet, decline):
            result.transactions.append(mined)
            result.sent += 1
        else:
            result.skipped += 1
    return result


def export_round(
    study: Study | files.PathLike,
    output: files.PathLike | None = None,
    *,
    home: HomeLike = None,
    rpc: str | None = None,
    number: int | None = None,
) -> RoundFile:
    """The signed submissions of a complete round, by default the latest, for offline owners to go on from.

    With the home of the researcher or an owner, the file also says whether the study is over.
    """
    study = files.load(Study, study)
    if not study.terms.spec.has_rounds:
        raise StudyError("This study has one round, so its owners need no round file. Leave out -o.")
    on_chain = StudyContract(Node(rpc), study)
    status = status_on(on_chain)
    number = number or status.round
    if not 1 <= number <= status.round - (not status.is_complete):
        raise FitError(f"Round {number} is not complete, so it has no file yet. {status.next_step}")
    is_last = number == status.round and bool(ends_with(on_chain, number, Home.of(home)))
    posted = on_chain.fetch(number, on_chain.receipts(number))
    round_file = RoundFile(submissions=tuple(post.submission for post in posted), is_last=is_last)
    if output:
        files.write_new(output, round_file.to_json())
    return round_file


def _checked(study: Study, source: Reply | files.PathLike) -> Reply:
    if isinstance(source, Submission | Decline):
        reply, name = source, "A reply"
    else:
        text, name = files.read_bytes(source, Submission.max_bytes), str(source)
        reply = (Decline if b'"veilfit-decline"' in text else Submission).from_json(text, name)
    try:
        if isinstance(reply, Submission):
            reply.check(study)
        elif reply.is_leave:
            raise StudyError("A leave does not go on the chain. The researcher lists it under `departures`.")
        elif reply != study.decline_with(reply.signature) or reply.signer not in study.owners:
            raise StudyError("The decline is not from an owner of this study. Ask for it again.")
    except StudyError as error:
        raise StudyError(f"{name}: {error}") from None
    return reply


def _admissible(
    on_chain: StudyContract, number: int, submissions: list[Submission], result: Relayed
) -> list[Submission]:
    study = on_chain.study
    receipts = on_chain.receipts(number)
    previous = on_chain.receipts(number - 1) if 1 < number <= study.outline.schedule.rounds else None
    is_late = number == 1 and on_chain.is_past_deadline()
    fresh = []
    for submission in submissions:
        receipt, digest = receipts[submission.signer], submission.digest(study)
        if receipt == digest:
            result.skipped += 1
            continue
        if receipt >= DECLINED:
            fault = "the owner has declined" if receipt == DECLINED else "another reply of this owner is in"
        elif is_late:
            fault = "the deadline has passed, so it can never be read"
        elif previous and not is_digest(previous[submission.signer]):
            fault = f"relay this owner's reply for round {number - 1} first"
        else:
            fresh.append(submission)
            receipts[submission.signer] = digest
            continue
        result.refused.append(
            f"Round {number} of {study.signers(number)[submission.signer].label} was not sent: {fault}."
        )
    return fresh
