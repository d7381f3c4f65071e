"""Puts the contract on a chain, at the address that it had there before if the chain was lost."""

import logging
from collections.abc import Sequence

from eth_utils.address import to_checksum_address
from eth_utils.crypto import keccak

from veilfit.chain.contract import artifact, is_deployed
from veilfit.chain.wallet import Step, Wallet
from veilfit.errors import ChainError
from veilfit.protocol.formats import from_hex

log = logging.getLogger("veilfit")

_MOST_SKIPPED_NONCES = 100


def created_address(sender: str, nonce: int) -> str:
    """The end of the hash of the RLP list [sender, nonce]."""
    digits = nonce.to_bytes(8).lstrip(b"\0")
    items = b"\x94" + from_hex(sender) + (digits if 0 < nonce < 0x80 else bytes([0x80 + len(digits)]) + digits)
    return to_checksum_address(keccak(bytes([0xC0 + len(items)]) + items)[12:])


def deploy(wallet: Wallet, lost: Sequence[str]) -> str:
    """`lost` are this home's earlier addresses on a chain of this id, oldest first. Signatures are bound to them."""
    node, step = wallet.node, Step(wallet, None, from_hex(artifact()["bytecode"]))

    def address() -> str | None:
        attempts = step.attempts
        return created_address(wallet.address, attempts.nonce) if attempts else None

    def is_done() -> bool:
        created = address()
        return created is not None and is_deployed(node, created)

    if is_done():
        return str(address())
    # The latest state of a lagging node would lack the code too, so the block of the deployment is asked.
    # Other code there can only be a wrong answer.
    if (attempts := step.attempts) and attempts.is_paid:
        receipts = filter(None, map(node.receipt, attempts.nonces))
        if any(not node.data("eth_getCode", address(), hex(receipt["blockNumber"])) for receipt in receipts):
            step.forget()
    _skip_to_lost_address(wallet, lost)
    step.send(is_done)
    if not (deployed := address()):
        raise ChainError("Another command is deploying from this home. Run `veilfit deploy` again.")
    return deployed


def _skip_to_lost_address(wallet: Wallet, lost: Sequence[str]) -> None:
    """An address follows from the nonce, so the nonces before it are spent on empty transactions."""
    first = wallet.next_nonce()
    nonces = {created_address(wallet.address, nonce): nonce for nonce in range(first, first + _MOST_SKIPPED_NONCES + 1)}
    if wanted := next((address for address in reversed(lost) if address in nonces), None):
        log.info("The chain has lost the contract at %s; putting it there again", wanted)
        for nonce in range(first, nonces[wanted]):
            _spend(wallet, nonce)


def _spend(wallet: Wallet, nonce: int) -> None:
    Step(wallet, wallet.address, nonce.to_bytes(8)).send(lambda: wallet.next_nonce() > nonce)
