"""Signs transactions locally, pays for them, and sees them mined. No step is paid for twice."""

import logging
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from decimal import Decimal
from typing import Any, Protocol

from eth_account import Account
from eth_utils.crypto import keccak

from veilfit.chain.attempts import Attempts, Nonce, trace_nonce
from veilfit.chain.capacity import block_gas_limit, with_margin
from veilfit.chain.fees import Fees, current_fees, ether, require_below_ceiling
from veilfit.chain.node import Node, Refused
from veilfit.chain.refusals import Cause, cause_of
from veilfit.errors import ChainError
from veilfit.protocol.formats import to_hex
from veilfit.protocol.identity import Identity
from veilfit.protocol.provenance import Transaction

log = logging.getLogger("veilfit")

WAIT_SECONDS = 900.0
RAISE_FEE_SECONDS = 60.0
UNTRACED_SECONDS = 60.0
"""How long a used nonce may go unexplained before the contract's state alone decides."""
_UNDERPRICED_OFFERS = 5


class Notes(Protocol):
    """Durable memory of each step's transactions, shared by all the commands of one home."""

    def recall(self, topic: str, key: str) -> Any: ...
    def note(self, topic: str, key: str, value: Any) -> None: ...
    def exclusively(self) -> AbstractContextManager[None]: ...


def pauses() -> Callable[[], None]:
    """Sleeps briefly at first, then longer, which suits instant and slow chains alike."""
    started = time.monotonic()
    return lambda: time.sleep(min(0.005 + (time.monotonic() - started) / 20, 5))


class Wallet:
    def __init__(self, node: Node, identity: Identity, notes: Notes, agreed_gas: int | None = None) -> None:
        """No transaction gets more than `agreed_gas`."""
        self.node, self.identity, self.notes, self.agreed_gas = node, identity, notes, agreed_gas
        self.address = identity.address

    def next_nonce(self) -> int:
        return self.node.number("eth_getTransactionCount", self.address, "pending")

    def require_funds(self, gas: int, fee: int | None = None, value: int = 0) -> None:
        node = self.node
        needed = value + gas * (current_fees(node).most if fee is None else fee)
        balance = node.number("eth_getBalance", self.address, "latest")
        if balance >= needed:
            return
        if node.is_development and (accounts := node.request("eth_accounts")):
            with node.asking():
                gift = {"from": accounts[int(self.address, 16) % len(accounts)], "to": self.address}
                sent = node.request("eth_sendTransaction", gift | {"value": hex(max(4 * needed, 10**17))})
                node.eth.wait_for_transaction_receipt(sent, WAIT_SECONDS, poll_latency=0.02)
            return
        raise ChainError(
            f"The account {self.address} needs up to {ether(needed)} for gas on chain {node.chain_id}, and has "
            f"{Decimal(balance // 10**12) / 10**6:f} ETH. Send it at least {ether(needed - balance)}, then run the "
            "command again."
        )


class Step:
    """One call, transfer or deployment. It gets a second nonce only once the first is known not to have done it."""

    def __init__(self, wallet: Wallet, to: str | None, data: bytes, value: int = 0, purpose: str = "") -> None:
        """A transfer has no data to tell it from another, so its `purpose` does, whatever its value."""
        self.wallet, self.node, self.value = wallet, wallet.node, value
        self._call: dict[str, Any] = {"from": wallet.address, "data": to_hex(data)} | ({"to": to} if to else {})
        if value:
            self._call["value"] = hex(value)
        self._key = f"{self.node.chain_id}:{to}:{purpose or keccak(data).hex()}"
        self._sent: set[str] = set()
        self._sent_at: float | None = None
        self._untraced_since: float | None = None
        self._refusals: list[Refused] = []
        self._has_margin = True

    @property
    def attempts(self) -> Attempts | None:
        fields = self.wallet.notes.recall("attempts", self._key)
        return Attempts.model_validate(fields) if fields else None

    def is_mined(self) -> bool:
        attempts = self.attempts
        return bool(
            attempts and any(receipt and receipt["status"] for receipt in map(self.node.receipt, attempts.nonces))
        )

    def forget(self) -> None:
        self.wallet.notes.note("attempts", self._key, None)

    def send(self, is_done: Callable[[], bool]) -> Transaction | None:
        """Returns None when the step turns out to be done by another transaction, or by an earlier command."""
        pause, started, nonce = pauses(), time.monotonic(), Nonce.FREE
        while time.monotonic() - started < WAIT_SECONDS:
            attempts = self.attempts
            if attempts:
                receipts = {sent: receipt for sent in attempts.nonces if (receipt := self.node.receipt(sent))}
                if mined := next((sent for sent, receipt in receipts.items() if receipt["status"]), None):
                    return self._settle(attempts, Transaction(hash=mined, gas=receipts[mined]["gasUsed"]))
                nonce = Nonce.TAKEN if receipts else self._trace(attempts)
                if nonce is Nonce.TAKEN:
                    if is_done():
                        return None
                    self._replace(attempts, None)
                    if reverted := self._sent.intersection(receipts):
                        raise ChainError(
                            f"The transaction {min(reverted)} was mined but reverted. See `veilfit status`, then run "
                            "the command again."
                        )
                    self._sent_at = self._untraced_since = None
                    continue
            if nonce in (Nonce.OURS, Nonce.UNTRACED) and attempts:
                pause()
                continue
            fees = current_fees(self.node)
            if attempts and not self._is_due(attempts, fees):
                pause()
                continue
            try:
                gas = self._gas()
            except Refused:
                # Some nodes estimate on top of the pending transaction, which makes it look like a repeat.
                if attempts and self.wallet.next_nonce() > attempts.nonce:
                    gas = attempts.gas
                elif self.attempts != attempts:
                    continue
                elif is_done():
                    return None
                else:
                    raise
            self._offer(attempts, gas, fees)
        raise self._gave_up(nonce)

    def _settle(self, attempts: Attempts, mined: Transaction) -> Transaction | None:
        settled = {"nonce": attempts.nonces[mined.hash], "must_outbid": False, "is_paid": True}
        self._replace(attempts, attempts.model_copy(update=settled))
        return mined if mined.hash in self._sent or not attempts.is_paid else None

    def _trace(self, attempts: Attempts) -> Nonce:
        nonce = trace_nonce(self.node, self.wallet.address, attempts)
        if nonce is not Nonce.UNTRACED:
            self._untraced_since = None
            return nonce
        self._untraced_since = self._untraced_since or time.monotonic()
        return Nonce.TAKEN if time.monotonic() - self._untraced_since > UNTRACED_SECONDS else nonce

    def _is_due(self, attempts: Attempts, fees: Fees) -> bool:
        if self._sent_at is None or time.monotonic() - self._sent_at >= RAISE_FEE_SECONDS:
            return True
        return (fees.base or 0) > attempts.most

    def _gas(self) -> int:
        estimate, agreed = self.node.number("eth_estimateGas", self._call), self.wallet.agreed_gas
        if agreed and estimate > agreed:
            raise ChainError(
                f"The node now asks for {estimate:,} gas, and the consent page said at most {agreed:,}. Nothing was "
                "paid for this round. Run the command again to accept that."
            )
        padded = min(with_margin(estimate), agreed or with_margin(estimate), block_gas_limit(self.node))
        return max(estimate, padded) if self._has_margin else estimate

    def _offer(self, earlier: Attempts | None, gas: int, fees: Fees) -> None:
        most, tip = fees.most, fees.tip
        # Nodes replace a transaction only if both fees rise by a tenth. Where gas is free, accounts hold no ether.
        if earlier and earlier.must_outbid and earlier.most:
            most, tip = max(most, earlier.most * 9 // 8 + 1), max(tip, earlier.tip * 9 // 8 + 1)
            log.info("The transaction is not mined yet; sending it again with a higher fee")
        require_below_ceiling(most)
        self.wallet.require_funds(gas, most, self.value)
        # A chain that was started again can be behind the nonce of an earlier attempt.
        nonce = min(self.wallet.next_nonce(), earlier.nonce) if earlier else self.wallet.next_nonce()
        price = {"gasPrice": most} if fees.base is None else {"maxFeePerGas": most, "maxPriorityFeePerGas": tip}
        fields = self._call | price | {"gas": gas, "nonce": nonce, "chainId": self.node.chain_id}
        signed = Account.sign_transaction(fields, self.wallet.identity.account_key)
        nonces = (earlier.nonces if earlier else {}) | {to_hex(signed.hash): nonce}
        attempts = Attempts(nonce=nonce, nonces=nonces, gas=gas, most=most, tip=tip)
        self._sent_at = time.monotonic()
        if not self._replace(earlier, attempts):
            return
        self._sent.add(to_hex(signed.hash))
        try:
            self.node.request("eth_sendRawTransaction", to_hex(signed.raw_transaction))
        except Refused as refusal:
            self._handle(refusal, earlier, attempts)

    def _handle(self, refusal: Refused, earlier: Attempts | None, attempts: Attempts) -> None:
        cause = cause_of(refusal)
        self._refusals.append(refusal)
        if cause is Cause.NONCE_USED and earlier and earlier.nonce > attempts.nonce:
            # The node was only behind.
            self._replace(attempts, attempts.model_copy(update={"nonce": earlier.nonce}))
        if cause in (Cause.ALREADY_POOLED, Cause.NONCE_USED):
            return
        if cause is Cause.NONCE_BLOCKED:
            log.info("Waiting for another transaction of this account")
            return
        if cause is Cause.UNDERPRICED and sum(cause_of(seen) is cause for seen in self._refusals) < _UNDERPRICED_OFFERS:
            self._sent_at = None
            return
        # The hash stays, since a node may pass on what it refuses. The fee does not, or each rerun would raise it.
        standing = earlier or attempts.model_copy(update={"must_outbid": False})
        self._replace(attempts, standing.model_copy(update={"nonces": attempts.nonces}))
        if cause is not Cause.TOO_LARGE or not self._has_margin:
            raise refusal
        # No method reports a chain's cap on a transaction's gas, and the margin alone may have crossed it.
        self._has_margin, self._sent_at = False, None

    def _replace(self, expected: Attempts | None, attempts: Attempts | None) -> bool:
        """False when another command of this home has taken the step further meanwhile."""
        with self.wallet.notes.exclusively():
            if self.attempts != expected:
                return False
            self.wallet.notes.note("attempts", self._key, attempts and attempts.model_dump())
        return True

    def _gave_up(self, nonce: Nonce) -> ChainError:
        minutes = f"{WAIT_SECONDS / 60:.0f} minutes"
        again = "Run the command again: it resumes, and nothing is paid for twice."
        if nonce is Nonce.OURS:
            return ChainError(f"The transaction is mined, but the node gave no receipt within {minutes}. {again}")
        advice = str(self._refusals[-1]) if self._refusals else again
        return ChainError(f"The transaction was not mined within {minutes}. {advice}")
