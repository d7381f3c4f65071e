"""What to offer for a unit of gas."""

import os
from dataclasses import dataclass
from decimal import Decimal, InvalidOperation

from veilfit.chain.node import Node
from veilfit.errors import ChainError

_DEFAULT_MAX_FEE_GWEI = "500"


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
    base, price = node.head().base_fee, node.number("eth_gasPrice")
    if base is None:
        return Fees(None, price)
    with node.asking():
        # On a quiet chain Besu suggests no tip. Only eth_gasPrice shows its minimum price.
        return Fees(int(base), max(int(node.eth.max_priority_fee), price - base))


def require_below_ceiling(fee: int) -> None:
    try:
        ceiling = int(Decimal(os.environ.get("VEILFIT_MAX_FEE_GWEI", _DEFAULT_MAX_FEE_GWEI)) * 10**9)
    except (InvalidOperation, ValueError, OverflowError):
        raise ChainError("VEILFIT_MAX_FEE_GWEI must be a number, such as 500.") from None
    if fee > ceiling:
        raise ChainError(
            f"Gas would cost up to {fee / 1e9:,.0f} gwei, above the ceiling of {ceiling / 1e9:,.0f}. "
            "Run the command again later, or raise VEILFIT_MAX_FEE_GWEI."
        )


def ether(wei: int) -> str:
    """Rounded up to a millionth, so that sending this much is enough."""
    return f"{Decimal(-(-wei // 10**12)) / 10**6:f} ETH"
