"""A JSON-RPC endpoint, whose failures become clear errors that never show its URL's secrets."""

import ipaddress
import logging
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, urlsplit

import requests
from web3 import HTTPProvider, Web3
from web3.exceptions import Web3Exception, Web3RPCError
from web3.middleware import ExtraDataToPOAMiddleware
from web3.providers.rpc.utils import ExceptionRetryConfiguration
from web3.types import RPCEndpoint

from veilfit.errors import ChainError

DEFAULT_RPC = "http://127.0.0.1:8545"
REQUEST_SECONDS = 60.0
RETRY_SECONDS = 0.25

_DEVELOPMENT_CLIENTS = ("ganache", "anvil", "hardhat")
_URL_LOGGERS = ("web3.providers.HTTPProvider", "web3._utils.http_session_manager.HTTPSessionManager",
                "urllib3.connectionpool")  # fmt: skip
# Sending again is safe, since the bytes are signed already. eth_sendTransaction is not.
_RETRIED = [
    "web3",
    "eth_accounts",
    "eth_blockNumber",
    "eth_call",
    "eth_chainId",
    "eth_estimateGas",
    "eth_gasPrice",
    "eth_getBalance",
    "eth_getBlockByNumber",
    "eth_getCode",
    "eth_getLogs",
    "eth_getTransactionCount",
    "eth_getTransactionReceipt",
    "eth_maxPriorityFeePerGas",
    "eth_sendRawTransaction",
]


class Head(NamedTuple):
    timestamp: int
    base_fee: int | None


class Refused(ChainError):
    """The node understood a request and answered with an error."""

    def __init__(self, message: str, detail: str) -> None:
        super().__init__(message)
        self.detail = detail


class _Redactor(logging.Filter):
    """Providers put API keys in the URL, which web3 and urllib3 log."""

    def __init__(self) -> None:
        super().__init__()
        self.secrets: set[str] = set()

    def redact(self, text: str) -> str:
        for secret in sorted(self.secrets, key=len, reverse=True):
            text = text.replace(secret, "…")
        return text

    def filter(self, record: logging.LogRecord) -> bool:
        record.msg, record.args = self.redact(record.getMessage()), None
        return True


_redactor = _Redactor()


class Node:
    def __init__(self, rpc: str | None = None) -> None:
        url = rpc or os.environ.get("VEILFIT_RPC") or DEFAULT_RPC
        try:
            parts = urlsplit(url)
            self.host, port = parts.hostname or "", parts.port
        except ValueError:
            self.host = ""
        if not self.host or parts.scheme not in ("http", "https"):
            raise ChainError(f"--rpc must be an http:// or https:// address, such as {DEFAULT_RPC}.")
        self.name = f"{self.host}:{port}" if port else self.host
        private = [
            parts.username,
            parts.password,
            *parts.path.split("/"),
            *dict(parse_qsl(parts.query)).values(),
        ]
        _redactor.secrets |= {each for each in [*private, parts.query] if each and len(each) > 3}
        for name in _URL_LOGGERS:
            logging.getLogger(name).addFilter(_redactor)

        retry = ExceptionRetryConfiguration(
            errors=(requests.ConnectionError, requests.HTTPError, requests.Timeout),
            retries=5,
            backoff_factor=RETRY_SECONDS,
            method_allowlist=_RETRIED,
        )
        provider = HTTPProvider(url, {"timeout": REQUEST_SECONDS}, exception_retry_configuration=retry)
        # Otherwise a revert could make web3 fetch a URL of the node's choosing (EIP-3668).
        provider.global_ccip_read_enabled = False
        self.web3 = Web3(provider, middleware=[ExtraDataToPOAMiddleware])
        self.eth = self.web3.eth

    @contextmanager
    def asking(self) -> Iterator[None]:
        """Wraps calls to web3. Their exceptions hold the URL, so none is chained."""
        again = "Nothing is lost: run the command again, or use another --rpc."
        try:
            yield
        except requests.HTTPError as error:
            status = error.response.status_code if error.response is not None else "error"
            message = f"The node at {self.name} answered with HTTP {status}. {again}"
            raise (Refused(message, "") if status in (400, 413) else ChainError(message)) from None
        except requests.RequestException:
            start = "Start one with `veilfit node`, or check --rpc." if self.is_loopback else again
            raise ChainError(f"No node answers at {self.name}. {start}") from None
        except Web3RPCError as error:
            reply = error.rpc_response.get("error") if error.rpc_response else error.message
            cause = _redactor.redact(str(reply.get("message") if isinstance(reply, dict) else reply))[:200]
            raise Refused(f"The node at {self.name} refused: {cause}. {again}", str(reply)) from None
        except (Web3Exception, ValueError, TypeError, KeyError, AttributeError):
            raise ChainError(f"The node at {self.name} gave an answer that is not Ethereum's. {again}") from None

    def request(self, method: str, *params: object) -> Any:
        """For methods where web3's formatters would hide the node's own error."""
        with self.asking():
            reply = self.web3.provider.make_request(RPCEndpoint(method), list(params))
            if "error" in reply:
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

    @property
    def is_loopback(self) -> bool:
        try:
            return ipaddress.ip_address(self.host).is_loopback
        except ValueError:
            return self.host == "localhost"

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
            found = self.request("eth_getTransactionReceipt", transaction)
        except Refused:
            # Geth answers so while it is still indexing.
            return None
        with self.asking():
            if not found or found["blockNumber"] is None:
                return None
            address = int(found.get("contractAddress") or "0x0", 16)
            return {key: int(found[key], 16) for key in ("status", "gasUsed", "blockNumber")} | {"contract": address}

    def logs(self, address: str, topics: Sequence[object], first: int, last: int) -> Iterator[dict[str, Any]]:
        """Endpoints cap ranges and results, each in its own words, so any refusal halves the range."""
        span, streak = last - first + 1, 0
        while first <= last:
            end = min(first + span - 1, last)
            query = {"address": address, "topics": topics, "fromBlock": hex(first), "toBlock": hex(end)}
            try:
                found = self.request("eth_getLogs", query)
            except Refused:
                if end == first:
                    raise
                span, streak = (end - first + 1) // 2, 0
                continue
            yield from (each for each in found if isinstance(each, dict)) if isinstance(found, list) else ()
            # The refusal may have been a passing one, such as a rate limit.
            first, streak = end + 1, streak + 1
            span *= 2 if streak >= 8 else 1


def revert_selector(refusal: Refused) -> str | None:
    """Nodes nest a revert's data differently, but all quote it as hex."""
    found = re.search(r"'(0x[0-9a-f]{8})'", refusal.detail)
    return found[1] if found else None
