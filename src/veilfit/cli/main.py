"""The entry point: results to stdout, all else to stderr, and no traceback for an expected error."""

import atexit
import gc
import importlib
import os
import signal
import sys
from collections.abc import Sequence
from contextlib import suppress

from veilfit.chain.patience import waiting_at_most
from veilfit.cli.arguments import build_parser
from veilfit.cli.patterns import expand_patterns
from veilfit.cli.progress import log_to_stderr
from veilfit.cli.terminal import flush_output, say, show
from veilfit.errors import VeilfitError

_MODULES = {
    "party": ("node", "init", "trust", "passphrase", "deploy", "status", "relay"),
    "serve": ("serve",),
    "outsource": ("outsource",),
    "owner": ("check", "submit", "decline", "leave", "history", "release"),
    "researcher": ("demo", "rehearse", "draft", "open", "analyze", "verify", "predict"),
}


def main(argv: Sequence[str] | None = None) -> int:
    try:
        try:
            return _run(argv)
        finally:
            # argparse leaves its help in the buffer.
            flush_output()
    except VeilfitError as error:
        return _stop(1, str(error))
    except KeyboardInterrupt:
        return _stop(130, "interrupted. Nothing is lost; run the command again to go on.")
    except BrokenPipeError:
        return 141
    except OSError as error:
        subject = f"Cannot use {error.filename}" if error.filename else "The system refused"
        return _stop(1, f"{subject}: {error.strerror or error}. Put that right, then run the command again.")


def _stop(status: int, cause: str) -> int:
    # stderr may be the very thing that failed.
    with suppress(VeilfitError, OSError):
        say(f"veilfit: {cause}")
    return status


def _run(argv: Sequence[str] | None) -> int:
    parser = build_parser()
    arguments = parser.parse_args(argv)
    if arguments.version:
        show("veilfit " + importlib.import_module("importlib.metadata").version("veilfit"))
        return 0
    if not arguments.command:
        parser.print_help(sys.stderr)
        return 2
    # As for Ctrl-C, so that a throwaway node and its files are cleaned up.
    for name in ("SIGTERM", "SIGHUP"):
        if hasattr(signal, name) and signal.getsignal(getattr(signal, name)) == signal.SIG_DFL:
            signal.signal(getattr(signal, name), signal.default_int_handler)
    # Otherwise Python walks every imported object as it exits, which is a tenth of a short command's time.
    atexit.register(gc.freeze)
    if arguments.command != "serve":
        # At its default it also walks them again and again during imports. The page runs too long to put that off.
        gc.set_threshold(100_000)
    module = next(name for name, commands in _MODULES.items() if arguments.command in commands)
    if module == "owner":
        # These commands put a block of rows on each core, and OpenBLAS's own threads would spin from its import on.
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    expand_patterns(arguments)
    run = getattr(importlib.import_module(f"veilfit.cli.{module}"), f"run_{arguments.command}")
    with log_to_stderr(), waiting_at_most(getattr(arguments, "timeout", None)):
        status: int | None = run(arguments)
    return status or 0
