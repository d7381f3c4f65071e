"""Every transaction that was signed for one step, and what became of their nonce."""

from enum import Enum, auto

from veilfit.chain.node import Node, Refused
from veilfit.records import Record


class Attempts(Record):
    """Kept after the step is mined too, so that no lagging node can make it look undone."""

    nonce: int
    nonces: dict[str, int]
    """By transaction hash."""
    gas: int
    most: int
    tip: int
    must_outbid: bool = True
    """Whether the next offer has to exceed this one, which a pool may hold."""
    is_paid: bool = False


class Nonce(Enum):
    FREE = auto()
    OURS = auto()
    TAKEN = auto()
    """By a transaction that is none of these attempts."""
    UNTRACED = auto()
    """Used, but the node does not show by what."""


def trace_nonce(node: Node, sender: str, attempts: Attempts) -> Nonce:
    """A missing receipt proves nothing, since nodes index late. The block that used the nonce settles it."""

    def is_used(block: str) -> bool:
        return node.number("eth_getTransactionCount", sender, block) > attempts.nonce

    if not is_used("latest"):
        return Nonce.FREE
    try:
        used_at, step = node.number("eth_blockNumber"), 1
        if not is_used(hex(used_at)):
            return Nonce.UNTRACED
        # Backwards from the head, since most nodes keep only recent states.
        while (free_at := max(used_at - step, -1)) >= 0 and is_used(hex(free_at)):
            used_at, step = free_at, 2 * step
        while used_at - free_at > 1:
            middle = (free_at + used_at) // 2
            free_at, used_at = (free_at, middle) if is_used(hex(middle)) else (middle, used_at)
        block = node.request("eth_getBlockByNumber", hex(used_at), False)
    except Refused:
        return Nonce.UNTRACED
    if not isinstance(block, dict) or not isinstance(block.get("transactions"), list):
        return Nonce.UNTRACED
    return Nonce.OURS if any(sent in block["transactions"] for sent in attempts.nonces) else Nonce.TAKEN
