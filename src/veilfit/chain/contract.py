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

from veilfit.chain.node import Node, Refused, revert_selector
from veilfit.chain.wallet import Step, Wallet
from veilfit.errors import ChainError
from veilfit.protocol.formats import from_hex, to_hex
from veilfit.protocol.provenance import Transaction

_ADVICE = {
    "UnknownStudy": "it does not know this study. Check --rpc, or ask the researcher to run `veilfit open` again",
    "NotPublished": "the study is only partly published. Ask the researcher to run `veilfit open` again",
    "NotOnRoster": "the signer is not on the study's roster. Check --home",
    "AlreadySubmitted": "it holds another submission from this signer. See `veilfit status`",
    "AlreadyDeclined": "this owner has declined the study. Wait for a new one",
    "PastDeadline": "the deadline has passed. The submission can never be read",
    "WrongRound": "the signer's previous round is not in. Send that first",
    "WrongSet": "the round closed with another set of owners. See `veilfit status`",
    "NotAsSubmitted": "it holds other submissions than these. Run the command again, or use another --rpc",
}


@functools.cache
def artifact() -> Any:
    return json.loads(resources.files(__package__).joinpath("Aggregator.json").read_bytes())


@functools.cache
def element(name: str) -> Any:
    return next(entry for entry in artifact()["abi"] if entry.get("name") == name)


def topic(event: str) -> str:
    return to_hex(abi.event_abi_to_log_topic(element(event)))


def calldata(function: str, *arguments: object) -> bytes:
    selector = abi.function_abi_to_4byte_selector(element(function))
    return selector + encode(abi.get_abi_input_types(element(function)), arguments)


def is_deployed(node: Node, address: str) -> bool:
    return node.data("eth_getCode", address, "latest") == from_hex(artifact()["runtime"])


class NoResult(ChainError):
    """A call gave nothing that the contract would, as it does at a block before the deployment."""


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
                "If the chain was lost, the researcher runs `veilfit deploy` and the same `veilfit open` again."
            )
        self.node, self.address = node, address

    def call(self, function: str, *arguments: object, block: str = "latest") -> tuple[Any, ...]:
        request = {"to": self.address, "data": to_hex(calldata(function, *arguments))}
        with naming_reverts():
            reply = self.node.data("eth_call", request, block)
        try:
            return decode(abi.get_abi_output_types(element(function)), reply)
        except DecodingError:
            raise NoResult(f"The node at {self.node.name} is behind, or not honest. Try again or elsewhere.") from None

    def send(
        self, wallet: Wallet, is_done: Callable[[], bool], function: str, *arguments: object
    ) -> Transaction | None:
        if is_done():
            return None
        with naming_reverts():
            return Step(wallet, self.address, calldata(function, *arguments)).send(is_done)


@contextmanager
def naming_reverts() -> Iterator[None]:
    try:
        yield
    except Refused as refusal:
        for error in (entry for entry in artifact()["abi"] if entry["type"] == "error"):
            if to_hex(abi.function_abi_to_4byte_selector(error)) == revert_selector(refusal):
                raise Reverted(error["name"]) from None
        raise
