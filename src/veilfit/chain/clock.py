"""A development node's clock, which lets a quorum study be published again after its deadline."""

import logging
from contextlib import suppress

from veilfit.chain.contract import Contract, topic
from veilfit.chain.node import Node, Refused
from veilfit.errors import ChainError

log = logging.getLogger("veilfit")

_REOPENED_SECONDS = 3600


def set_clock(node: Node, moment: int) -> None:
    is_in_milliseconds = str(node.request("web3_clientVersion")).lower().startswith("ganache")
    node.request("evm_setTime", moment * 1000 if is_in_milliseconds else moment)
    node.request("evm_mine")


def turn_back_before(contract: Contract, deadline: int) -> None:
    """Only where there is no other study, whose own deadline would move too."""
    node = contract.node
    if node.is_development and not any(
        node.logs(contract.address, [topic("Opened")], 0, node.number("eth_blockNumber"))
    ):
        # Hardhat's clock goes only forwards.
        with suppress(Refused):
            set_clock(node, deadline - _REOPENED_SECONDS)
            log.warning(
                "The deadline has passed, so this node's clock was set to an hour before it. The owners have that "
                "hour to run `veilfit submit` again. Open no other study here until this one is released."
            )
            return
    raise ChainError(
        "The study's deadline has passed, so this chain will not take it again. Publish it on a fresh `veilfit node` "
        "that holds no other study, or open a new study under another file name."
    )
