"""Signs transactions locally, pays for them, and sees them mined."""

import logging
import os
import time
from collections.abc import Callable
from dataclasses import dataclass
from decimal import Decimal, InvalidOperation
from typing import Any, Protocol

from eth_account import Account
from eth_utils.crypto import keccak

from veilfit.chain.node import Node, Refused
from veilfit.errors import ChainError
from veilfit.protocol.formats import to_hex
from veilfit.protocol.identity import Identity
from veilfit.protocol.provenance import Transaction

log = logging.getLogger("veilfit")

GAS_CAP = 2**24
"""EIP-7825."""
WAIT_SECONDS = 900.0
RAISE_FEE_SECONDS = 60.0
_DEFAULT_MAX_FEE_GWEI = "500"


class Notes(Protocol):
    """Durable memory of pending transactions, so that a rerun replaces one and does not queue behind it."""

    def recall(self, topic: str, key: str) -> Any: ...
    def note(self, topic: str, key: str, value: Any) -> None: ...


@dataclass(frozen=True)
class Fees:
    base: int | None
    """None on a chain without EIP-1559."""
    tip: int

    @property
    def most(self) -> int:
        # Twice the base fee outlasts six full blocks.
        return 2 * (self.base or 0) + self.tip

    @property
    def likely(self) -> int:
        return (self.base or 0) + self.tip


def current_fees(node: Node) -> Fees:
    base = node.head().base_fee
    if base is None:
        return Fees(None, node.number("eth_gasPrice"))
    with node.asking():
        return Fees(int(base), int(node.eth.max_priority_fee))


def ether(wei: int) -> str:
    """Rounded up to a millionth, so that sending this much is enough."""
    return f"{Decimal(-(-wei // 10**12)) / 10**6:f} ETH"


def pauses() -> Callable[[], None]:
    """Sleeps briefly at first, then longer, which suits instant and slow chains alike."""
    started = time.monotonic()
    return lambda: time.sleep(min(0.02 + (time.monotonic() - started) / 20, 5))


class Wallet:
    def __init__(self, node: Node, identity: Identity, notes: Notes) -> None:
        self.node, self.identity, self.notes = node, identity, notes
        self.address = identity.address

    def require_funds(self, gas: int, fee: int | None = None) -> None:
        node = self.node
        needed = gas * (current_fees(node).most if fee is None else fee)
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

    def send(self, to: str | None, data: bytes, is_done: Callable[[], bool]) -> Transaction | None:
        """Returns None when the step turns out to be done by another transaction."""
        node = self.node
        call: dict[str, Any] = {"from": self.address, "data": to_hex(data)} | ({"to": to} if to else {})
        key = f"{node.chain_id}:{to}:{keccak(data).hex()}"
        pending = self.notes.recall("transaction", key)
        pause, started = pauses(), time.monotonic()
        sent_at, gas, reverts = -RAISE_FEE_SECONDS, 0, 0
        while time.monotonic() - started < WAIT_SECONDS:
            if pending:
                # The count is read first, so that a used nonce with no receipt means another's transaction.
                is_used = node.number("eth_getTransactionCount", self.address, "latest") > pending["nonce"]
                receipts = {each: receipt for each in pending["hashes"] if (receipt := node.receipt(each))}
                for transaction, receipt in receipts.items():
                    if receipt["status"]:
                        self.notes.note("transaction", key, None)
                        return Transaction(hash=transaction, gas=receipt["gasUsed"])
                reverts += len(receipts)
                if is_used or receipts:
                    pending, gas = None, 0
                    self.notes.note("transaction", key, None)
                    if is_done():
                        return None
                if reverts > 1:
                    raise ChainError(
                        "The contract reverted the transaction twice. See `veilfit status` before retrying."
                    )
            fees = current_fees(node)
            is_late = time.monotonic() - started - sent_at >= RAISE_FEE_SECONDS
            if not pending or is_late or (fees.base or 0) > pending["most"]:
                try:
                    gas = gas or min(node.number("eth_estimateGas", call) * 6 // 5, GAS_CAP)
                except Refused:
                    if is_done():
                        return None
                    # Some nodes estimate on top of the pending transaction, which makes it look like a repeat.
                    if not pending:
                        raise
                    gas = pending["gas"]
                pending = self._broadcast(key, call | {"gas": gas}, fees, pending)
                sent_at = time.monotonic() - started
            else:
                pause()
        raise ChainError(
            f"The transaction was not mined within {WAIT_SECONDS / 60:.0f} minutes. Run the command again: "
            "it resumes, and nothing is counted twice."
        )

    def _broadcast(self, key: str, call: dict[str, Any], fees: Fees, pending: Any) -> dict[str, Any] | None:
        node = self.node
        most, tip = fees.most, fees.tip
        if pending:
            # Nodes replace a transaction only if both fees rise by a tenth.
            most, tip = max(most, pending["most"] * 9 // 8 + 1), max(tip, pending["tip"] * 9 // 8 + 1)
            log.info("The transaction is still pending; sending it again with a higher fee")
        if most > _fee_ceiling():
            raise ChainError(
                f"Gas would cost up to {most / 1e9:,.0f} gwei, above the ceiling of {_fee_ceiling() / 1e9:,.0f}. "
                "Run the command again later, or raise VEILFIT_MAX_FEE_GWEI."
            )
        self.require_funds(call["gas"], most)
        nonce = pending["nonce"] if pending else node.number("eth_getTransactionCount", self.address, "pending")
        price = {"gasPrice": most} if fees.base is None else {"maxFeePerGas": most, "maxPriorityFeePerGas": tip}
        fields = call | price | {"nonce": nonce, "chainId": node.chain_id}
        signed = Account.sign_transaction(fields, self.identity.account_key)
        hashes = [*(pending["hashes"] if pending else []), to_hex(signed.hash)]
        state = {"nonce": nonce, "most": most, "tip": tip, "gas": call["gas"], "hashes": hashes}
        self.notes.note("transaction", key, state)
        try:
            node.request("eth_sendRawTransaction", to_hex(signed.raw_transaction))
        except Refused as refusal:
            # After a lost reply, a clash of nonces or a fee spike, the loop finds out what became of it.
            if not any(word in refusal.detail.lower() for word in ("known", "already", "nonce", "underpriced", "fee")):
                self.notes.note("transaction", key, pending)
                raise
        return state


def _fee_ceiling() -> int:
    try:
        return int(Decimal(os.environ.get("VEILFIT_MAX_FEE_GWEI", _DEFAULT_MAX_FEE_GWEI)) * 10**9)
    except (InvalidOperation, ValueError, OverflowError):
        raise ChainError("VEILFIT_MAX_FEE_GWEI must be a number, such as 500.") from None
