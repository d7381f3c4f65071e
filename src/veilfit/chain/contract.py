"""The compiled aggregator: its code, its calls, and what its refusals mean."""

import functools
import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import resources
from typing import Any

from eth_abi.abi import decode, encode
from eth_abi.exceptions import DecodingError
from eth_utils import abi
from eth_utils.address import to_checksum_address

from veilfit.chain.node import Node, Refused, revert_selector
from veilfit.chain.wallet import GAS_CAP, Wallet
from veilfit.errors import ChainError
from veilfit.protocol.formats import from_hex, to_hex
from veilfit.protocol.provenance import Transaction

_ADVICE = {
    "UnknownStudy": "it does not know this study. Check --rpc, or ask the researcher to run `veilfit open` again",
    "NotPublished": "the study is only partly published. Ask the researcher to run `veilfit open` again",
    "NotOnRoster": "the signer is not on the study's roster. Check --home",
    "AlreadySubmitted": "it holds another submission from this signer. See `veilfit status`",
    "AlreadyDeclined": "this owner has declined the study. Wait for a new one",
    "PastDeadline": "the deadline has passed. The submission stays padded for good",
    "WrongRound": "the signer's previous round is not in. Send that first",
    "WrongSet": "the round closed with another set of owners. See `veilfit status`",
    "NotAsSubmitted": "it holds other submissions than these. Run the command again, or use another --rpc",
}


@functools.cache
def artifact() -> Any:
    return json.loads(resources.files(__package__).joinpath("Aggregator.json").read_bytes())


@functools.cache
def element(name: str) -> Any:
    return next(each for each in artifact()["abi"] if each.get("name") == name)


def topic(event: str) -> str:
    return to_hex(abi.event_abi_to_log_topic(element(event)))


def calldata(function: str, *arguments: object) -> bytes:
    selector = abi.function_abi_to_4byte_selector(element(function))
    return selector + encode(abi.get_abi_input_types(element(function)), arguments)


def is_deployed(node: Node, address: str) -> bool:
    return node.data("eth_getCode", address, "latest") == from_hex(artifact()["runtime"])


def deploy(wallet: Wallet) -> str:
    mined = wallet.send(None, from_hex(artifact()["bytecode"]), lambda: False)
    receipt = wallet.node.receipt(mined.hash) if mined else None
    if not receipt:
        raise ChainError("The node did not say where the contract is. Run `veilfit deploy` again.")
    return to_checksum_address(receipt["contract"].to_bytes(20))


class Reverted(ChainError):
    def __init__(self, name: str) -> None:
        advice = _ADVICE.get(name, "see `veilfit status`, then run the command again")
        super().__init__(f"The contract refused ({name}): {advice}.")
        self.name = name


class Contract:
    """An address that has been seen to hold veilfit's own code."""

    def __init__(self, node: Node, address: str) -> None:
        if not is_deployed(node, address):
            raise ChainError(
                f"{address} on chain {node.chain_id} does not hold veilfit's contract. Check --rpc. "
                "A local node forgets everything when it stops; then deploy and open the study again."
            )
        self.node, self.address = node, address

    def call(self, function: str, *arguments: object, block: str = "latest") -> tuple[Any, ...]:
        request = {"to": self.address, "data": to_hex(calldata(function, *arguments)), "gas": hex(GAS_CAP)}
        with _naming_reverts():
            reply = self.node.data("eth_call", request, block)
        try:
            return decode(abi.get_abi_output_types(element(function)), reply)
        except DecodingError:
            raise ChainError(
                f"The node at {self.node.name} is behind, or not honest. Try again or elsewhere."
            ) from None

    def send(
        self, wallet: Wallet, is_done: Callable[[], bool], function: str, *arguments: object
    ) -> Transaction | None:
        if is_done():
            return None
        with _naming_reverts():
            return wallet.send(self.address, calldata(function, *arguments), is_done)


@contextmanager
def _naming_reverts() -> Iterator[None]:
    try:
        yield
    except Refused as refusal:
        for each in artifact()["abi"]:
            if each["type"] == "error" and to_hex(abi.function_abi_to_4byte_selector(each)) == revert_selector(refusal):
                raise Reverted(each["name"]) from None
        raise
