"""Who may reach the page, and what a browser may do with it."""

import hmac
import secrets
from collections.abc import Iterable
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from werkzeug.utils import redirect
from werkzeug.wrappers import Response

HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; style-src 'self'; script-src 'self'; connect-src 'self'; img-src 'self'; "
        "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    # Pages show cells of the data, which must not reach the browser's cache.
    "Cache-Control": "no-store",
    # With no-referrer, a browser would send our own forms with a null Origin.
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class Gate:
    """The token is the first part of every path. A cookie would go to every other port on this machine too."""

    def __init__(self, application: WSGIApplication, port: int) -> None:
        self._application = application
        self._token = secrets.token_urlsafe(24)
        self._root = f"http://127.0.0.1:{port}"
        self._hosts = {f"{name}:{port}".removesuffix(":80") for name in ("127.0.0.1", "localhost")}
        self._tickets: set[str] = set()

    @property
    def address(self) -> str:
        return f"{self._root}/{self._token}/"

    def single_use_address(self) -> str:
        """For a browser's command line, which other users of the machine can read."""
        self._tickets.add(ticket := secrets.token_urlsafe(24))
        return f"{self._root}/{ticket}"

    def __call__(self, environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        return self._handler(environ)(environ, start_response)

    def _handler(self, environ: WSGIEnvironment) -> WSGIApplication:
        host, origin = environ.get("HTTP_HOST"), environ.get("HTTP_ORIGIN")
        if host not in self._hosts:
            return _refusal("This page answers only at 127.0.0.1.")
        if origin != f"http://{host}" and (origin or environ["REQUEST_METHOD"] not in ("GET", "HEAD")):
            return _refusal("This request came from another page.")
        token, _, rest = environ["PATH_INFO"].removeprefix("/").partition("/")
        if hmac.compare_digest(token.encode(), self._token.encode()):
            environ.update(SCRIPT_NAME=f"/{token}", PATH_INFO=f"/{rest}")
            return self._application
        try:
            self._tickets.remove(token)
        except KeyError:
            return _refusal("This address is incomplete, or is from an earlier start.")
        onward = redirect(self.address, 303)
        onward.headers.update(HEADERS)
        return onward


def _refusal(cause: str) -> Response:
    return Response(f"{cause} Open the whole address that `veilfit serve` printed.\n", 403, HEADERS)
