"""A throwaway Ganache on loopback."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from veilfit.errors import ChainError

GANACHE = "ganache@7.9.2"
# The first run may have to download Ganache.
_START_SECONDS = 300


def ganache_command() -> list[str]:
    options = ["--server.host", "127.0.0.1", "--logging.quiet", "--chain.hardfork", "shanghai"]
    if installed := shutil.which("ganache"):
        return [installed, *options]
    if npx := shutil.which("npx"):
        return [npx, "--yes", GANACHE, *options]
    raise ChainError("A local chain needs Node.js 20 or later, for Ganache. Install it, or pass --rpc.")


@contextmanager
def local_node(port: int = 0, command: Sequence[str] | None = None) -> Iterator[str]:
    """Runs a node for the length of the block, and gives its URL. Port 0 picks a free one."""
    try:
        with socket.create_server(("127.0.0.1", port)) as probe:
            port = probe.getsockname()[1]
    except (OSError, OverflowError):
        raise ChainError(f"Port {port} is not free. Stop what uses it, or choose another with --port.") from None
    with tempfile.TemporaryDirectory(prefix="veilfit-node-") as folder, tempfile.TemporaryFile() as output:
        process = subprocess.Popen(
            [*(command or ganache_command()), "--port", str(port)],
            # Ganache keeps its chain in the temporary folder, and does not always remove it.
            env=os.environ | {"TMPDIR": folder},
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
        try:
            deadline = time.monotonic() + _START_SECONDS
            while not _is_listening(port):
                if process.poll() is not None or time.monotonic() > deadline:
                    output.seek(0)
                    said = output.read().decode(errors="replace").strip()[-400:]
                    raise ChainError(f"The local node did not start. Try `npm install -g {GANACHE}`. It said:\n{said}")
                time.sleep(0.03)
            yield f"http://127.0.0.1:{port}"
        finally:
            _stop(process)


def _is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def _stop(process: "subprocess.Popen[bytes]") -> None:
    """npx runs the node as a grandchild, so the whole group is stopped."""
    if sys.platform == "win32":
        subprocess.run(["taskkill", "/T", "/F", "/PID", str(process.pid)], capture_output=True, check=False)
    else:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
    process.wait()
