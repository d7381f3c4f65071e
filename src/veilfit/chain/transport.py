"""Carries one JSON-RPC request to a node: retries what may pass, and never waits long in silence."""

import logging
import re
import threading
import time
from concurrent.futures import Future, wait
from typing import Any, NamedTuple

import requests

from veilfit.chain.endpoint import AGAIN, Endpoint, quoted
from veilfit.chain.patience import seconds_allowed
from veilfit.errors import ChainError
from veilfit.protocol.formats import parse_json

log = logging.getLogger("veilfit")

FIRST_NOTICE_SECONDS = 5.0
_NOTICE_SECONDS = 30.0
_TRIES, _TRIES_WHEN_STALLED, _TRIES_WHEN_LIMITED = 5, 2, 8
# Infura's code -32005 stands for a rate limit and for too many results alike, so the words decide.
_RATE_LIMIT = re.compile(
    r"rate.?limit|request (rate|count) exceeded|request limit|too many requests|compute units|credits limited", re.I
)
_TOO_MUCH_ASKED = re.compile(r"too large|block range", re.I)


class Refused(ChainError):
    """The node understood a request and answered with an error."""

    def __init__(self, message: str, detail: str) -> None:
        super().__init__(message)
        self.detail = detail


class RateLimited(ChainError):
    """Not a `Refused`, since it says nothing about the request."""


class _Setback(NamedTuple):
    """A failure that may pass, and what to raise if it does not."""

    error: ChainError
    tries: int = _TRIES
    least_pause: float = 0


def explanation(error: object) -> str:
    """The words in a JSON-RPC error."""
    return quoted(error.get("message") if isinstance(error, dict) else error)


class Transport:
    def __init__(self, endpoint: Endpoint, request_seconds: float, retry_seconds: float) -> None:
        self._endpoint, self._request_seconds, self._retry_seconds = endpoint, request_seconds, retry_seconds
        self._unserved_since: float | None = None
        self._next_notice = 0.0

    def exchange(self, body: bytes, may_repeat: bool) -> dict[str, Any]:
        """The node's reply, which holds a result or its own error."""
        started = time.monotonic()
        deadline = started + min(seconds_allowed(), _TRIES_WHEN_STALLED * self._request_seconds)
        # It outlasts a failed request, so that a caller who bears with an outage is not silent either.
        if self._unserved_since is None:
            self._unserved_since, self._next_notice = started, started + FIRST_NOTICE_SECONDS
        tries = 0
        while isinstance(outcome := self._try(body, started, deadline), _Setback):
            pause = max(self._retry_seconds * 2**tries, outcome.least_pause)
            tries += 1
            if not may_repeat or tries >= outcome.tries or time.monotonic() + pause >= deadline:
                raise outcome.error
            is_limited = isinstance(outcome.error, RateLimited)
            self._wait(Future(), time.monotonic() + pause, "is limiting requests" if is_limited else "is failing")
        self._unserved_since = None
        return outcome

    def _try(self, body: bytes, started: float, deadline: float) -> dict[str, Any] | _Setback:
        endpoint, answer = self._endpoint, Future[requests.Response]()

        def post() -> None:
            try:
                answer.set_result(endpoint.post(body, self._request_seconds))
            except Exception as error:
                answer.set_exception(error)

        # A socket's timeout bounds neither a name's lookup nor an answer that comes a byte at a time.
        threading.Thread(target=post, daemon=True).start()
        self._wait(answer, min(deadline, time.monotonic() + self._request_seconds), "has not answered")
        if not answer.done() or isinstance(answer.exception(), requests.Timeout):
            stall = f"The node at {endpoint.name} did not answer in {time.monotonic() - started:.0f} s. {AGAIN}"
            return _Setback(ChainError(stall))
        if isinstance(error := answer.exception(), Exception):
            if fault := endpoint.lasting_fault(error):
                raise fault
            return _Setback(endpoint.unreachable(error))
        return self._read(answer.result())

    def _wait(self, answer: "Future[Any]", until: float, state: str) -> None:
        while not answer.done() and (now := time.monotonic()) < until:
            if now >= self._next_notice:
                waited = now - (self._unserved_since or now)
                log.info("The node at %s %s; still trying after %.0f s", self._endpoint.name, state, waited)
                self._next_notice = now + _NOTICE_SECONDS
            wait([answer], min(until, self._next_notice) - now)

    def _read(self, response: requests.Response) -> dict[str, Any] | _Setback:
        name, status, reply = self._endpoint.name, response.status_code, _json_object(response.content)
        error = reply.get("error")
        if status == 200 and reply and not error:
            return reply
        words = explanation(error or reply.get("message") or _page_text(response.content))
        said = f": {words}" if words else ""
        if status == 429 or _RATE_LIMIT.search(words) or (isinstance(error, dict) and error.get("code") == 429):
            limit = f"The node at {name} is limiting requests{said}. Wait and run the command again, or use another "
            return _Setback(RateLimited(limit + "--rpc."), _TRIES_WHEN_LIMITED, _retry_after(response))
        if status == 407:
            raise self._endpoint.proxy_refusal(status)
        # Providers send the node's own errors under HTTP statuses of their choosing.
        if error and (status in (200, 400, 413) or _TOO_MUCH_ASKED.search(words)):
            return reply
        if status == 200:
            raise ChainError(f"The node at {name} gave an answer that is not Ethereum's{said}. {AGAIN}")
        message = f"The node at {name} answered with HTTP {status}{said}."
        if status in (400, 413):
            raise Refused(f"{message} {AGAIN}", words)
        if status >= 500 or status == 408:
            return _Setback(ChainError(f"{message} {AGAIN}"), _TRIES, _retry_after(response))
        if response.is_redirect:
            raise ChainError(f"{message} veilfit follows no redirect: give the final address in --rpc.")
        raise ChainError(f"{message} Check --rpc and its API key, and that your network allows it.")


def _json_object(content: bytes) -> dict[str, Any]:
    try:
        parsed = parse_json(content)
    except ValueError:
        return {}
    return parsed if isinstance(parsed, dict) else {}


def _page_text(content: bytes) -> str:
    """A gateway or a firewall explains itself in plain text or HTML."""
    page = content[:8192].decode(errors="replace")
    title = re.search(r"<title>([^<]+)", page, re.I)
    return title[1] if title else re.sub(r"<[^<>]*>", " ", page)


def _retry_after(response: requests.Response) -> float:
    seconds = response.headers.get("Retry-After", "")
    return float(seconds) if seconds.isdecimal() else 0
