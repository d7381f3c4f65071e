"""A JSON-RPC proxy on loopback that misbehaves as it is told to."""

import contextlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import requests


class Hangup(Exception):
    """Closes the connection without an answer."""


class Status(Exception):
    """Answers with an HTTP status, and a page or a JSON-RPC error."""

    def __init__(self, status, body=b"<html>Try later</html>", headers=None):
        self.status, self.headers = status, headers or {}
        self.body = body if isinstance(body, bytes) else json.dumps({"jsonrpc": "2.0", "id": 1, **body}).encode()


def error(message, code=-32000):
    return {"error": {"code": code, "message": message}}


class Proxy:
    """Each fault is a function of (method, params, forward), and gives the reply's result or error."""

    def __init__(self, upstream):
        self.upstream, self.faults, self.seen = upstream, [], []
        self._session = requests.Session()
        self._session.trust_env = False

    def ask(self, method, *params):
        """The true node's result, for a fault's or a test's own use."""
        return self._forward(method, list(params))["result"]

    def _forward(self, method, params):
        reply = self._session.post(self.upstream, json={"jsonrpc": "2.0", "id": 1, "method": method, "params": params})
        return {key: value for key, value in reply.json().items() if key in ("result", "error")}

    def _through(self, faults, method, params):
        if not faults:
            return self._forward(method, params)
        return faults[0](method, params, lambda changed=params: self._through(faults[1:], method, changed))

    @contextlib.contextmanager
    def serving(self, tls=None):
        """`tls` is a server's SSLContext."""
        proxy = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                proxy.seen.append((request["method"], request["params"]))
                headers = {}
                try:
                    reply = proxy._through(list(proxy.faults), request["method"], request["params"])
                    status, body = 200, json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}).encode()
                except Hangup:
                    return
                except Status as answer:
                    status, body, headers = answer.status, answer.body, answer.headers
                with contextlib.suppress(ConnectionError):
                    self.send_response(status)
                    for name, value in (headers | {"Content-Length": str(len(body))}).items():
                        self.send_header(name, value)
                    self.end_headers()
                    self.wfile.write(body)

            def log_message(self, *arguments):
                pass

        with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
            if tls:
                server.socket = tls.wrap_socket(server.socket, server_side=True)
            threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
            self.url = f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}"
            try:
                yield self
            finally:
                server.shutdown()
