"""Runs a node until its own input ends, which it does however the process that started it dies.

This is a script, and imports only the standard library: `keeper.py SCRATCH GRACE_SECONDS COMMAND...`.
"""

import os
import shutil
import signal
import subprocess
import sys
import threading
from contextlib import suppress


def keep(scratch: str, grace_seconds: float, command: list[str]) -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    is_over = threading.Event()
    try:
        node = subprocess.Popen(command, stdin=subprocess.DEVNULL, start_new_session=True)
    except OSError as error:
        shutil.rmtree(scratch, ignore_errors=True)
        sys.exit(f"{command[0]}: {error.strerror}")

    def watch_input() -> None:
        os.read(sys.stdin.fileno(), 1)
        is_over.set()

    def watch_node() -> None:
        node.wait()
        is_over.set()

    try:
        for watch in (watch_input, watch_node):
            threading.Thread(target=watch, daemon=True).start()
        is_over.wait()
    finally:
        _stop(node, grace_seconds)
        shutil.rmtree(scratch, ignore_errors=True)


def _stop(node: "subprocess.Popen[bytes]", grace_seconds: float) -> None:
    """npx runs the node as a grandchild, so the whole group is stopped."""
    if sys.platform == "win32":
        subprocess.run(["taskkill", "/T", "/F", "/PID", str(node.pid)], capture_output=True, check=False)
    else:
        with suppress(ProcessLookupError, PermissionError):
            if grace_seconds:
                os.killpg(node.pid, signal.SIGTERM)
                with suppress(subprocess.TimeoutExpired):
                    node.wait(grace_seconds)
            os.killpg(node.pid, signal.SIGKILL)
    node.wait()


if __name__ == "__main__":
    keep(sys.argv[1], float(sys.argv[2]), sys.argv[3:])
