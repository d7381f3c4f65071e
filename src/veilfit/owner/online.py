"""An owner on the chain: sends each round's submission, and waits for the others'."""

import logging
import time
from collections.abc import Sequence

from veilfit import files
from veilfit.chain.fees import current_fees, ether
from veilfit.chain.node import Node
from veilfit.chain.study_contract import DECLINED, StudyContract, is_digest
from veilfit.chain.wallet import Wallet, pauses
from veilfit.errors import ChainError, FitError, listing
from veilfit.owner.consent import Approval, obtain_consent
from veilfit.owner.ledger import Ledger, old_copy
from veilfit.owner.review import Review
from veilfit.owner.session import Done, Session, advance
from veilfit.party.home import Home
from veilfit.party.status import status_on
from veilfit.protocol.provenance import Posted, Transaction
from veilfit.protocol.study import Study
from veilfit.protocol.submission import Submission

log = logging.getLogger("veilfit")

OUTAGE_SECONDS = 600.0
"""How long an owner who is waiting for others bears with a node that does not answer."""


class ChainChannel:
    def __init__(
        self,
        on_chain: StudyContract,
        home: Home,
        approval: Approval = False,
        record: files.PathLike | None = None,
    ) -> None:
        self.on_chain, self.study, self.home = on_chain, on_chain.study, home
        self.approval, self.record = approval, record
        self.transactions: list[Transaction] = []
        """Those that this channel paid for."""
        self._agreed_gas: int | None = None
        self._awaited = ""
        self._outage: ChainError | None = None
        self._last_sent: Submission | None = None
        self._archived = home.archived(self.study)

    @classmethod
    def connect(
        cls, study: Study, home: Home, rpc: str | None, approval: Approval = False, record: files.PathLike | None = None
    ) -> "ChainChannel":
        on_chain = StudyContract(Node(rpc), study)
        on_chain.require_published()
        return cls(on_chain, home, approval, record)

    @property
    def wallet(self) -> Wallet:
        return Wallet(self.on_chain.node, self.home.identity, self.home, self._agreed_gas)

    def ask_consent(self, review: Review) -> None:
        self._require_open()
        rounds = range(1, min(self.study.outline.schedule.rounds, 3) + 1)
        gas = [self.on_chain.capacity.submission_gas(self.study, number) for number in rounds]
        obtain_consent(review, self.approval, self._cost(max(gas)), self.record)
        self._agreed_gas = max(gas)
        self.wallet.require_funds(gas[0])

    def prepare(self, round_number: int) -> None:
        """Stops a home that was restored from an old backup from signing a round again."""
        if Ledger(self.home).entry(self.study, round_number):
            return
        if self.on_chain.receipt(round_number, self.home.card.address) >= DECLINED:
            raise old_copy(f"The contract holds this party's answer to round {round_number}")

    def send(self, submission: Submission) -> None:
        self._last_sent = submission
        if mined := self.on_chain.submit(self.wallet, submission):
            self.transactions.append(mined)

    def collect(self, round_number: int) -> Sequence[Posted] | None:
        try:
            receipts, self._outage = self.on_chain.receipts(round_number), None
        except ChainError as error:
            self._outage = error
            return None
        pending = [address for address, receipt in receipts.items() if not is_digest(receipt)]
        if not pending:
            return self.on_chain.fetch(round_number, receipts, self._archived.get(round_number, ()))
        if DECLINED in receipts.values():
            raise FitError(status_on(self.on_chain).next_step)
        if self._last_sent and self._last_sent.signer in pending:
            # A reorganisation has dropped it.
            self.send(self._last_sent)
        self._awaited = listing(self.study.owners[address].name for address in pending)
        return None

    def require_answer(self) -> None:
        """Raises if the node did not answer when it was last asked for a round."""
        if self._outage:
            raise self._outage

    def follow(self, session: Session, timeout: float | None) -> Done:
        """Drives the session to its end. `timeout` bounds the wait for each round."""
        round_number, said = 0, ""
        while not isinstance(step := advance(session, self), Done):
            now = time.monotonic()
            if step.round != round_number:
                round_number, pause, started, answered = step.round, pauses(), now, now
            if self._outage:
                if now - answered > min(OUTAGE_SECONDS, timeout or OUTAGE_SECONDS):
                    self.require_answer()
            elif timeout is not None and now - started >= timeout:
                raise ChainError(f"Round {round_number} still awaits {self._awaited}. Run the command again to go on.")
            else:
                answered, progress = now, f"Round {round_number}: sent; waiting for {self._awaited}"
                if progress != said:
                    log.info("%s", said := progress)
            pause()
        return step

    def _require_open(self) -> None:
        """Signing for a study that cannot finish would bind the data to it for nothing."""
        self.prepare(1)
        status = status_on(self.on_chain)
        if status.is_past_deadline:
            raise ChainError("The study's deadline has passed, so nothing was signed. Wait for a new study.")
        if status.declined and not self.study.guardians:
            raise ChainError(f"{status.next_step} Nothing was signed.")

    def _cost(self, gas: int) -> str:
        rounds = self.study.outline.schedule.rounds
        price = ether(gas * current_fees(self.on_chain.node).likely)
        count = "One transaction" if rounds == 1 else f"Up to {rounds} transactions, each"
        return f"{count} of at most {gas:,} gas: up to {price} at today's fee, from {self.home.card.address}."
