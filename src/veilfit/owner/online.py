"""An owner on the chain: sends each round's submission, and waits for the others'."""

import logging
import time

from veilfit import files
from veilfit.chain.node import Node
from veilfit.chain.study_contract import DECLINED, StudyContract, is_digest
from veilfit.chain.wallet import Wallet, current_fees, ether, pauses
from veilfit.errors import ChainError, FitError, PrivacyError, listing
from veilfit.owner.ledger import Ledger
from veilfit.owner.participant import Approval, Participant, Sent
from veilfit.party.home import Home
from veilfit.party.status import status_on
from veilfit.protocol.provenance import Transaction
from veilfit.protocol.study import Study
from veilfit.protocol.submission import Submission

log = logging.getLogger("veilfit")

OUTAGE_SECONDS = 600.0
"""How long an owner who is waiting for others bears with a node that does not answer."""


def submission_gas(study: Study, round_number: int) -> int:
    """An upper bound: EIP-7623's 40 gas a byte, and the contract's own work."""
    size = study.packing(round_number).size * study.outline.key.width
    return 21_000 + 40 * size + (14_000 if round_number == 1 else 35_000)


class Connection:
    def __init__(self, study: Study, home: Home, rpc: str | None) -> None:
        self.study, self.home = study, home
        self.on_chain = StudyContract(Node(rpc), study)
        self.on_chain.require_published()

    @property
    def wallet(self) -> Wallet:
        return Wallet(self.on_chain.node, self.home.identity, self.home)

    def require_no_stranger(self, round_number: int) -> None:
        """Stops a home that was restored from an old backup from signing a round again."""
        if Ledger(self.home).entry(self.study, round_number):
            return
        if self.on_chain.receipt(round_number, self.home.card.address) >= DECLINED:
            raise PrivacyError(
                f"The contract holds this party's answer to round {round_number}, but the ledger does not. "
                "This home is an old copy. Use the current one; nothing was signed."
            )

    def send(self, submission: Submission) -> list[Transaction]:
        mined = self.on_chain.submit(self.wallet, submission)
        return [mined] if mined else []

    def take_part(
        self,
        participant: Participant,
        approval: Approval,
        record: files.PathLike | None,
        timeout: float | None,
    ) -> Sent:
        if is_new := not participant.has_consented:
            self._require_open()
        participant.obtain_consent(approval, self._cost(), record)
        if is_new:
            self.wallet.require_funds(submission_gas(self.study, 1) * 6 // 5)
        course, transactions = participant.course, list[Transaction]()
        archived = self.home.archived(self.study)
        while not course.is_over:
            self.require_no_stranger(course.round)
            submission = participant.submission()
            transactions += self.send(submission)
            if course.round == course.plan.rounds:
                break
            receipts = self._await_round(submission, transactions, timeout)
            participant.learn(self.on_chain.fetch(course.round, receipts, archived.get(course.round, ())))
        if course.stop_reason:
            raise FitError(course.stop_reason)
        return Sent(course.round, transactions)

    def _require_open(self) -> None:
        """Signing for a study that cannot finish would bind the data to it for nothing."""
        self.require_no_stranger(1)
        status = status_on(self.on_chain)
        if status.is_past_deadline:
            raise ChainError("The study's deadline has passed, so nothing was signed. Wait for a new study.")
        if status.declined and not self.study.guardians:
            raise ChainError(f"{status.next_step} Nothing was signed.")

    def _cost(self) -> str:
        rounds = self.study.outline.plan.rounds
        gas = max(submission_gas(self.study, each) for each in range(1, min(rounds, 3) + 1))
        price = ether(gas * current_fees(self.on_chain.node).likely)
        count = "One transaction" if rounds == 1 else f"Up to {rounds} transactions, each"
        return f"{count} of at most {gas:,} gas: about {price} at today's fee, from {self.home.card.address}."

    def _await_round(self, own: Submission, transactions: list[Transaction], timeout: float | None) -> dict[str, bytes]:
        pause, started, said = pauses(), time.monotonic(), ""
        answered = started
        while True:
            try:
                receipts = self.on_chain.receipts(own.round)
            except ChainError:
                if time.monotonic() - answered > min(OUTAGE_SECONDS, timeout or OUTAGE_SECONDS):
                    raise
                pause()
                continue
            answered = time.monotonic()
            awaited = listing(
                self.study.owners[each].name for each, receipt in receipts.items() if not is_digest(receipt)
            )
            if not awaited:
                log.info("Round %d: all owners are in", own.round)
                return receipts
            if DECLINED in receipts.values():
                raise FitError(status_on(self.on_chain).next_step)
            if not is_digest(receipts[own.signer]):
                # A reorganisation has dropped it.
                transactions += self.send(own)
            if timeout is not None and answered - started > timeout:
                raise ChainError(f"Round {own.round} still awaits {awaited}. Run the command again to go on.")
            if awaited != said:
                log.info("Round %d: sent; waiting for %s", own.round, said := awaited)
            pause()
