"""`release`: a guardian closes a quorum study that is due, and takes its pads back for that set, once."""

import logging
import time
from dataclasses import dataclass

from veilfit import files
from veilfit.chain.clock import set_clock
from veilfit.chain.finality import Close, final_block, find_close
from veilfit.chain.patience import waiting_at_most
from veilfit.chain.study_contract import StudyContract, is_digest
from veilfit.chain.wallet import pauses
from veilfit.errors import ChainError, PrivacyError, StudyError
from veilfit.owner.ledger import Entry, Ledger
from veilfit.owner.online import ChainChannel
from veilfit.party.home import Home, HomeLike
from veilfit.party.status import Status, status_on
from veilfit.protocol.provenance import Transaction
from veilfit.protocol.study import RELEASE_ROUND, Study
from veilfit.protocol.submission import make_release, set_hash

log = logging.getLogger("veilfit")


@dataclass(frozen=True)
class Released:
    owners: int
    transactions: list[Transaction]


def release(
    study: Study | files.PathLike,
    *,
    home: HomeLike = None,
    rpc: str | None = None,
    confirmations: int | None = None,
    timeout: float = 1800,
) -> Released:
    """Waits up to `timeout` seconds for the close to be final: in a finalized block, or `confirmations` deep."""
    study, home = files.load(Study, study), Home.of(home)
    listed = study.guardians.get(home.card.address)
    if not listed or listed.key != home.card.key:
        raise StudyError(f"{home.card.label} is not a guardian of this study. Check --home.")
    with waiting_at_most(timeout):
        return _release(study, home, ChainChannel.connect(study, home, rpc), confirmations, timeout)


def _release(study: Study, home: Home, connection: ChainChannel, confirmations: int | None, timeout: float) -> Released:
    ledger = Ledger(home)
    on_chain = connection.on_chain
    connection.prepare(RELEASE_ROUND)
    entry = ledger.entry(study, RELEASE_ROUND)
    status = _current_status(on_chain, entry)
    if not status.is_closed and not status.is_due:
        raise ChainError(f"The round cannot be closed. {status.next_step}")
    included = [card.address for card in status.submitted]
    _require_pinned_quorum(study, home, included)
    if entry:
        _require_same_set(entry, included)

    closing = on_chain.close(connection.wallet, included)
    if entry is None:
        if _final_set(on_chain, confirmations, timeout) != set_hash(included):
            raise ChainError("The round closed with another set than the node first showed. Run the command again.")
        # A release cannot be taken back, so the node's word is not enough: each signature is checked.
        receipts = on_chain.receipts(1, included)
        if not all(map(is_digest, receipts.values())):
            raise ChainError("The node's answers do not agree with each other. Try again, or use another --rpc.")
        on_chain.fetch(1, receipts)
        message = make_release(study, home.identity, included)
        with home.exclusively():
            entry = ledger.record(Entry.now(study, kind="release", round=RELEASE_ROUND, message=message))
        _require_same_set(entry, included)
    connection.send(entry.submission)
    return Released(len(included), [*filter(None, [closing]), *connection.transactions])


def _current_status(on_chain: StudyContract, released: Entry | None) -> Status:
    """The contract goes by the last block's time, which stands still on an idle development node."""
    node, status = on_chain.node, status_on(on_chain)
    if status.is_closed or status.is_due or not node.is_development or time.time() <= on_chain.study.terms.deadline + 1:
        return status
    if released and released.submission.input == set_hash(card.address for card in status.submitted):
        # The study was published again under a clock that was turned back, and its whole set is in.
        set_clock(node, int(time.time()))
    else:
        node.request("evm_mine")
    return status_on(on_chain)


def _require_same_set(released: Entry, included: list[str]) -> None:
    if released.submission.input != set_hash(included):
        raise PrivacyError(
            "This guardian has released for another set of owners, and two releases would expose the owners in one "
            "set but not the other. Check --rpc. On a chain that was started again, the study can finish only if "
            "exactly the same owners submit."
        )


def _require_pinned_quorum(study: Study, home: Home, included: list[str]) -> None:
    trusted = {home.card.address, *(card.address for card in home.pinned(study.terms.owners))}
    count = len(trusted.intersection(included) - {study.terms.researcher.address})
    if count < study.terms.quorum:
        raise PrivacyError(
            f"Of the {len(included)} owners who submitted, {count} are pinned and not the researcher, and the quorum "
            f"is {study.terms.quorum}. Get their cards from the owners themselves, and pin them with `veilfit trust`."
        )


def _final_set(on_chain: StudyContract, confirmations: int | None, timeout: float) -> bytes:
    node, pause, started, has_said = on_chain.node, pauses(), time.monotonic(), False
    close: Close | None = None
    while True:
        # Read first: a block that is on the chain afterwards, and no higher than this, is final.
        final = final_block(node, confirmations)
        if not close or not close.is_on_chain(node):
            close = find_close(on_chain.logs)
        if close and close.block <= final:
            return close.set_hash
        if time.monotonic() - started > timeout:
            if not close:
                raise ChainError(f"The node at {node.name} has no log of the close. Try again, or use another --rpc.")
            raise ChainError("The round is closed, but the close is not final yet. Run the command again later.")
        if not has_said:
            log.info("Waiting for the close to be final, which takes about 15 minutes on Ethereum")
            has_said = True
        pause()
