"""A JSON-RPC endpoint, whose failures become clear errors that never show its URL's secrets."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any, NamedTuple, cast

from web3 import Web3
from web3.exceptions import Web3Exception, Web3RPCError
from web3.middleware import ExtraDataToPOAMiddleware
from web3.providers import JSONBaseProvider
from web3.types import RPCEndpoint, RPCResponse

from veilfit.chain.endpoint import AGAIN, Endpoint
from veilfit.chain.log_search import LogSearch
from veilfit.chain.transport import Refused as Refused
from veilfit.chain.transport import Transport, explanation
from veilfit.errors import ChainError

REQUEST_SECONDS = 60.0
RETRY_SECONDS = 0.25

_DEVELOPMENT_CLIENTS = ("ganache", "anvil", "hardhat")


class Head(NamedTuple):
    timestamp: int
    base_fee: int | None


class _Provider(JSONBaseProvider):
    # Otherwise a revert could make web3 fetch a URL of the node's choosing (EIP-3668).
    global_ccip_read_enabled = False

    def __init__(self, endpoint: Endpoint) -> None:
        super().__init__()
        self._transport = Transport(endpoint, REQUEST_SECONDS, RETRY_SECONDS)

    def make_request(self, method: RPCEndpoint, params: Any) -> RPCResponse:
        # Signed bytes are safe to send again. A transaction that the node signs, or a move of its clock, is not.
        may_repeat = method.startswith(("eth_", "web3_")) and method != "eth_sendTransaction"
        return cast(RPCResponse, self._transport.exchange(self.encode_rpc_request(method, params), may_repeat))


class Node:
    def __init__(self, rpc: str | None = None) -> None:
        endpoint = Endpoint(rpc)
        self.host, self.name, self.is_loopback = endpoint.host, endpoint.name, endpoint.is_loopback
        self.web3 = Web3(_Provider(endpoint), middleware=[ExtraDataToPOAMiddleware])
        self.eth = self.web3.eth
        self._log_search = LogSearch()

    @contextmanager
    def asking(self) -> Iterator[None]:
        """Wraps calls to web3. A node's words may repeat the URL's secrets, so no exception is chained."""
        try:
            yield
        except Web3RPCError as error:
            reply = error.rpc_response.get("error") if error.rpc_response else error.message
            raise Refused(f"The node at {self.name} refused: {explanation(reply)}. {AGAIN}", str(reply)) from None
        except (Web3Exception, ValueError, TypeError, KeyError, AttributeError):
            raise ChainError(f"The node at {self.name} gave an answer that is not Ethereum's. {AGAIN}") from None

    def request(self, method: str, *params: object) -> Any:
        """For methods where web3's formatters would hide the node's own error."""
        with self.asking():
            reply = self.web3.provider.make_request(RPCEndpoint(method), list(params))
            if reply.get("error"):
                raise Web3RPCError("", reply)
            return reply["result"]

    def number(self, method: str, *params: object) -> int:
        with self.asking():
            return int(self.request(method, *params), 16)

    def data(self, method: str, *params: object) -> bytes:
        with self.asking():
            return bytes.fromhex(self.request(method, *params).removeprefix("0x"))

    @cached_property
    def chain_id(self) -> int:
        return self.number("eth_chainId")

    @cached_property
    def is_development(self) -> bool:
        try:
            return self.is_loopback and str(self.request("web3_clientVersion")).lower().startswith(_DEVELOPMENT_CLIENTS)
        except Refused:
            return False

    def head(self) -> Head:
        with self.asking():
            block = self.eth.get_block("latest")
            return Head(int(block["timestamp"]), block.get("baseFeePerGas"))

    def receipt(self, transaction: str) -> dict[str, int] | None:
        try:
            receipt = self.request("eth_getTransactionReceipt", transaction)
        except Refused:
            # Geth answers so while it is still indexing.
            return None
        with self.asking():
            if not receipt or receipt["blockNumber"] is None:
                return None
            address = int(receipt.get("contractAddress") or "0x0", 16)
            return {key: int(receipt[key], 16) for key in ("status", "gasUsed", "blockNumber")} | {"contract": address}

    def logs(self, address: str, topics: Sequence[object], first: int, last: int) -> Iterator[dict[str, Any]]:
        def query(start: int, end: int) -> object:
            blocks = {"fromBlock": hex(start), "toBlock": hex(end)}
            return self.request("eth_getLogs", {"address": address, "topics": topics, **blocks})

        return self._log_search.entries(query, first, last)


def revert_selector(refusal: Refused) -> str | None:
    """Nodes nest a revert's data differently, but all quote it as hex."""
    selector = re.search(r"'(0x[0-9a-f]{8})'", refusal.detail)
    return selector[1] if selector else None
