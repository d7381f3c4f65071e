"""A node's URL: what may be shown of it, and the route that reaches it from a hospital's network."""

import ipaddress
import logging
import os
import re
import ssl
from functools import cached_property
from typing import Any
from urllib.parse import parse_qsl, urlsplit

import requests
import truststore
from requests.adapters import HTTPAdapter
from requests.utils import get_environ_proxies, select_proxy

from veilfit.errors import ChainError

DEFAULT_RPC = "http://127.0.0.1:8545"
AGAIN = "Nothing is lost: run the command again, or use another --rpc."
_QUOTED_CHARACTERS = 300
_NOT_TLS = ("WRONG_VERSION_NUMBER", "RECORD_LAYER_FAILURE")


class _Redactor(logging.Filter):
    """Providers put API keys in the URL, which urllib3 logs."""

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


def quoted(words: object) -> str:
    """Another program's words, fit for a message: one short line with no API key."""
    return " ".join(_redactor.redact(str(words)).split())[:_QUOTED_CHARACTERS].rstrip(".")


class _SystemTrust(HTTPAdapter):
    """Hospitals inspect TLS under an authority of their own, which only the system's store knows.

    requests adds its own bundle to the context, so a machine with no store works too.
    """

    def init_poolmanager(self, *arguments: Any, **options: Any) -> None:
        super().init_poolmanager(*arguments, ssl_context=_system_context(), **options)

    def proxy_manager_for(self, proxy: str, **options: Any) -> Any:
        if proxy not in self.proxy_manager:
            options["ssl_context"] = _system_context()
            if proxy.lower().startswith("https:"):
                options["proxy_ssl_context"] = _system_context()
        return super().proxy_manager_for(proxy, **options)


def _system_context() -> ssl.SSLContext:
    return truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


class Endpoint:
    def __init__(self, rpc: str | None) -> None:
        self._url = rpc or os.environ.get("VEILFIT_RPC") or DEFAULT_RPC
        try:
            parts = urlsplit(self._url)
            self.host, port = parts.hostname or "", parts.port
        except ValueError:
            self.host = ""
        if not self.host or parts.scheme not in ("http", "https"):
            raise ChainError(f"--rpc must be an http:// or https:// address, such as {DEFAULT_RPC}.")
        self.name = f"{self.host}:{port}" if port else self.host
        self._proxy_variable = f"{parts.scheme.upper()}_PROXY"
        query_values = [value for _, value in parse_qsl(parts.query)]
        private = [parts.username, parts.password, *parts.path.split("/"), parts.query, *query_values]
        _redactor.secrets = _redactor.secrets | {part for part in private if part and len(part) > 3}
        logging.getLogger("urllib3.connectionpool").addFilter(_redactor)

    @property
    def is_loopback(self) -> bool:
        try:
            address = ipaddress.ip_address(self.host)
        except ValueError:
            return self.host.removesuffix(".") == "localhost"
        # Nodes in containers print 0.0.0.0 as their address, which also means this machine.
        return (getattr(address, "ipv4_mapped", None) or address).is_loopback or address.is_unspecified

    @cached_property
    def _session(self) -> requests.Session:
        session = requests.Session()
        session.mount("https://", _SystemTrust())
        session.headers.update({"Content-Type": "application/json", "User-Agent": "veilfit"})
        if self.is_loopback:
            # A proxy's loopback is another machine's. This also hides the bundle's variables from requests.
            session.trust_env = False
            session.verify = os.environ.get("REQUESTS_CA_BUNDLE") or os.environ.get("CURL_CA_BUNDLE") or True
        return session

    def post(self, body: bytes, timeout: float) -> requests.Response:
        # Following a redirect would send the request to a host of the node's choosing.
        return self._session.post(self._url, body, timeout=timeout, allow_redirects=False)

    def lasting_fault(self, error: Exception) -> ChainError | None:
        """What is wrong with this machine's route to the node, if trying again cannot help."""
        causes = _causes(error)
        for cause in causes:
            if isinstance(cause, ssl.SSLCertVerificationError):
                return ChainError(
                    f"This machine does not trust the certificate shown for {self.name}: "
                    f"{quoted(getattr(cause, 'verify_message', cause))}. Check --rpc and the clock. If your network "
                    "inspects TLS, ask IT to add its authority to the system's store, or name its PEM file in "
                    "REQUESTS_CA_BUNDLE."
                )
            if isinstance(cause, ssl.SSLError) and getattr(cause, "reason", None) in _NOT_TLS:
                return ChainError(f"{self.name}, or the proxy on the way, does not speak TLS. Check for http://.")
            # http.client reports a proxy's answer to CONNECT only in this text.
            if tunnel := re.match(r"Tunnel connection failed: (4\d\d)", str(cause)):
                return self.proxy_refusal(int(tunnel[1]))
        if isinstance(error, ValueError) or not isinstance(error, requests.RequestException):
            # The error's own text may hold the proxy's password.
            return ChainError(
                f"Cannot make a request to {self.name} ({type(error).__name__}). Check --rpc, "
                f"{self._proxy_variable} and REQUESTS_CA_BUNDLE."
            )
        return None

    def proxy_refusal(self, status: int) -> ChainError:
        advice = f"Ask IT to allow {self.host}"
        if status == requests.codes.proxy_authentication_required:
            advice = f"It wants a login: set {self._proxy_variable} to http://USER:PASSWORD@HOST:PORT"
        return ChainError(
            f"{self._proxy()} refused the way to {self.name} (HTTP {status}). {advice}. "
            "An owner can also work offline, with -o."
        )

    def unreachable(self, error: Exception) -> ChainError:
        if isinstance(error, requests.exceptions.ProxyError):
            return ChainError(
                f"{self._proxy()} does not answer, or cannot reach {self.name}. Check {self._proxy_variable} and "
                "--rpc, or list the node in NO_PROXY."
            )
        if isinstance(error, requests.exceptions.SSLError):
            return ChainError(f"The TLS connection to {self.name} failed: {quoted(_causes(error)[-1])}. {AGAIN}")
        advice = "Start one with `veilfit node`, or check --rpc." if self.is_loopback else AGAIN
        return ChainError(f"No node answers at {self.name}. {advice}")

    def _proxy(self) -> str:
        url = None if self.is_loopback else select_proxy(self._url, get_environ_proxies(self._url))
        return f"The proxy at {url.rpartition('@')[2].rpartition('://')[2].rstrip('/')}" if url else "A proxy"


def _causes(error: BaseException) -> list[BaseException]:
    """Outermost first. requests and urllib3 wrap an error in their arguments as often as they chain it."""
    causes = [error]
    for cause in causes:
        inner = (*cause.args, getattr(cause, "reason", None), cause.__cause__)
        causes += [wrapped for wrapped in inner if isinstance(wrapped, BaseException) and wrapped not in causes]
    return causes
