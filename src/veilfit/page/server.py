"""Runs the page on loopback."""

import logging
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

from waitress import wasyncore
from waitress.server import create_server

from veilfit import files
from veilfit.errors import HomeError
from veilfit.page.app import MOST_FORM_BYTES, create_app
from veilfit.page.demo import demo_consortium
from veilfit.page.desk import Desk
from veilfit.page.gate import Gate
from veilfit.page.jobs import reporting_progress

# Past its overflow, waitress moves a request or a response to a temporary file.
_NEVER = 1 << 40
_POLL_SECONDS = 0.2


@dataclass(frozen=True)
class RunningPage:
    gate: Gate
    thread: threading.Thread

    @property
    def address(self) -> str:
        return self.gate.address

    def launch(self, open_browser: Callable[[str], object]) -> None:
        # Some browsers do not return until they are closed.
        threading.Thread(target=open_browser, args=[self.gate.single_use_address()], daemon=True).start()

    def wait(self) -> None:
        # On Windows, Ctrl-C cannot interrupt a wait with no timeout.
        while self.thread.is_alive():
            self.thread.join(1)


@contextmanager
def serving(
    *, home: files.PathLike | None = None, rpc: str | None = None, port: int = 0, is_demo: bool = False
) -> Iterator[RunningPage]:
    with ExitStack() as stack:
        listener = stack.enter_context(_listening(port))
        stack.enter_context(reporting_progress())
        demo = stack.enter_context(demo_consortium(rpc)) if is_demo else None
        desk = Desk(demo.steward_home, demo.rpc, demo) if demo else Desk(home, rpc)
        stack.callback(desk.pause_all)
        gate = Gate(create_app(desk), listener.getsockname()[1])
        yield RunningPage(gate, stack.enter_context(_answering(gate, listener)))


def _listening(port: int) -> socket.socket:
    try:
        return socket.create_server(("127.0.0.1", port))
    except (OSError, OverflowError):
        raise HomeError(f"Port {port} is not free. Stop what uses it, or pass --port 0 for any free one.") from None


@contextmanager
def _answering(gate: Gate, listener: socket.socket) -> Iterator[threading.Thread]:
    # It warns whenever a request has to wait for a thread.
    logging.getLogger("waitress.queue").setLevel(logging.ERROR)
    connections: dict[int, Any] = {}
    limits = {"max_request_body_size": 2 * MOST_FORM_BYTES, "inbuf_overflow": _NEVER, "outbuf_overflow": _NEVER}
    options: dict[str, Any] = {"sockets": [listener], "threads": 8, "ident": "veilfit", **limits}
    server, stopping = create_server(gate, connections, **options), threading.Event()

    def answer() -> None:
        while not stopping.is_set():
            wasyncore.loop(_POLL_SECONDS, map=connections, count=1)

    thread = threading.Thread(target=answer, daemon=True)
    thread.start()
    try:
        yield thread
    finally:
        stopping.set()
        thread.join()
        server.task_dispatcher.shutdown()
        wasyncore.close_all(connections)
