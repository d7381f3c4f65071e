"""A Ganache on loopback, which lives no longer than the process that started it."""

import http.client
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

from veilfit import files
from veilfit.chain import keeper
from veilfit.errors import ChainError

GANACHE = "ganache@7.9.2"
# The first run may have to download Ganache.
_START_SECONDS = 300
_CLOSE_DATABASE_SECONDS = 10


def ganache_command() -> list[str]:
    options = ["--server.host", "127.0.0.1", "--logging.quiet", "--chain.hardfork", "shanghai"]
    if installed := shutil.which("ganache"):
        return [installed, *options]
    if npx := shutil.which("npx"):
        return [npx, "--yes", GANACHE, *options]
    raise ChainError("A local chain needs Node.js 20 or later, for Ganache. Install it, or pass --rpc.")


def _keeping_options(data: files.PathLike) -> list[str]:
    database = Path(data).absolute() / "ganache"
    with files.writing(data):
        database.mkdir(parents=True, exist_ok=True)
    # Only the first start funds the node's accounts, so every start must have the same ones.
    return ["--database.dbPath", str(database), "--wallet.deterministic"]


@contextmanager
def local_node(
    port: int = 0, command: Sequence[str] | None = None, *, data: files.PathLike | None = None
) -> Iterator[str]:
    """Runs a node for the length of the block, and gives its URL.

    Port 0 picks a free one. Ganache keeps its chain in the folder `data`, and otherwise forgets it.
    """
    try:
        with socket.create_server(("127.0.0.1", port)) as probe:
            port = probe.getsockname()[1]
    except (OSError, OverflowError):
        raise ChainError(f"Port {port} is not free. Stop what uses it, or choose another with --port.") from None
    node = [*(command or ganache_command()), *(_keeping_options(data) if data else ()), "--port", str(port)]
    with tempfile.TemporaryFile() as output:
        # Ganache keeps its chain in the temporary folder, and does not always remove it. The keeper does.
        scratch = tempfile.mkdtemp(prefix="veilfit-node-")
        process = subprocess.Popen(
            [sys.executable, "-I", "-S", keeper.__file__, scratch, str(_CLOSE_DATABASE_SECONDS if data else 0), *node],
            env=os.environ | {"TMPDIR": scratch},
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
        try:
            deadline = time.monotonic() + _START_SECONDS
            while not _is_ready(port):
                if process.poll() is not None or time.monotonic() > deadline:
                    output.seek(0)
                    raise _start_failure(output.read().decode(errors="replace").strip(), data)
                time.sleep(0.03)
            yield f"http://127.0.0.1:{port}"
        finally:
            # A byte, since a forked child may hold the pipe open.
            process.communicate(b"\n")


def _start_failure(said: str, data: files.PathLike | None) -> ChainError:
    if data and "LOCK" in said:
        return ChainError(f"Another node is using {data}. Stop it, or choose another folder with --data.")
    return ChainError(f"The local node did not start. Try `npm install -g {GANACHE}`. It said:\n{said[-400:]}")


def _is_ready(port: int) -> bool:
    """Ganache listens before it opens its database, which may yet fail."""
    question = '{"jsonrpc": "2.0", "id": 1, "method": "eth_blockNumber", "params": []}'
    try:
        with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=2)) as connection:
            connection.request("POST", "/", question, {"Content-Type": "application/json"})
            return b'"result"' in connection.getresponse().read()
    except (OSError, http.client.HTTPException):
        return False
