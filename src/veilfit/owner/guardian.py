"""`release`: a guardian closes a quorum study that is due, and takes its pads back for that set, once."""

import logging
import time
from dataclasses import dataclass

from veilfit import files
from veilfit.chain.node import Node, Refused
from veilfit.chain.study_contract import StudyContract, is_digest
from veilfit.chain.wallet import pauses
from veilfit.errors import ChainError, PrivacyError, StudyError
from veilfit.owner.ledger import Entry, Ledger
from veilfit.owner.online import ChainChannel
from veilfit.party.home import Home, HomeLike
from veilfit.party.status import status_on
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
    connection, ledger = ChainChannel.connect(study, home, rpc), Ledger(home)
    on_chain = connection.on_chain
    connection.prepare(RELEASE_ROUND)
    status = status_on(on_chain)
    if not status.is_closed and not status.is_due:
        raise ChainError(f"The round cannot be closed. {status.next_step}")
    included = [card.address for card in status.submitted]
    _require_pinned_quorum(study, home, included)

    closing = on_chain.close(connection.wallet, included)
    entry = ledger.entry(study, RELEASE_ROUND)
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
    submission = entry.submission
    if submission.input != set_hash(included):
        raise PrivacyError(
            "This guardian has released for another set of owners, and two releases would expose the owners in one "
            "set but not the other. Check --rpc; if the chain has really changed, the study cannot finish."
        )
    connection.send(submission)
    return Released(len(included), [*filter(None, [closing]), *connection.transactions])


def _require_pinned_quorum(study: Study, home: Home, included: list[str]) -> None:
    trusted = {home.card.address, *(card.address for card in home.pinned(study.terms.owners))}
    count = len(trusted.intersection(included) - {study.terms.researcher.address})
    if count < study.terms.quorum:
        raise PrivacyError(
            f"Of the {len(included)} owners who submitted, {count} are pinned and not the researcher, and the quorum "
            f"is {study.terms.quorum}. Get their cards from the owners themselves, and pin them with `veilfit trust`."
        )


def _final_set(on_chain: StudyContract, confirmations: int | None, timeout: float) -> bytes:
    pause, started, has_said = pauses(), time.monotonic(), False
    while True:
        block = _final_block(on_chain.node, confirmations)
        if on_chain.node.data("eth_getCode", on_chain.contract.address, block) and (
            found := on_chain.closed_set(block)
        ):
            return found
        if time.monotonic() - started > timeout:
            raise ChainError("The round is closed, but the close is not final yet. Run the command again later.")
        if not has_said:
            log.info("Waiting for the close to be final, which takes about 15 minutes on Ethereum")
            has_said = True
        pause()


def _final_block(node: Node, confirmations: int | None) -> str:
    if confirmations is not None:
        return hex(max(node.number("eth_blockNumber") - max(confirmations, 0), 0))
    # A development node mines only on demand, so its finalized block would never catch up.
    if node.is_development:
        return "latest"
    try:
        block = node.request("eth_getBlockByNumber", "finalized", False)
    except Refused:
        block = None
    if not isinstance(block, dict):
        raise ChainError("This chain reports no finalized block. Say how deep is final with --confirmations.")
    return str(block.get("number"))
