"""The entry point: results to stdout, all else to stderr, and no traceback for an expected error."""

import atexit
import gc
import importlib
import os
import signal
import sys
from collections.abc import Sequence

from veilfit.cli.arguments import build_parser
from veilfit.cli.progress import log_to_stderr
from veilfit.cli.terminal import say
from veilfit.errors import VeilfitError

_MODULES = {
    "party": ("node", "init", "trust", "deploy", "status", "relay"),
    "outsource": ("outsource",),
    "owner": ("check", "submit", "decline", "leave", "history", "release"),
    "researcher": ("demo", "rehearse", "draft", "open", "analyze", "verify", "predict"),
}


def main(argv: Sequence[str] | None = None) -> int:
    parser = build_parser()
    arguments = parser.parse_args(argv)
    if arguments.version:
        print("veilfit", importlib.import_module("importlib.metadata").version("veilfit"))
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
    module = next(name for name, commands in _MODULES.items() if arguments.command in commands)
    try:
        run = getattr(importlib.import_module(f"veilfit.cli.{module}"), f"run_{arguments.command}")
        with log_to_stderr():
            status: int | None = run(arguments)
        sys.stdout.flush()
    except VeilfitError as error:
        say(f"veilfit: {error}")
        return 1
    except KeyboardInterrupt:
        say("veilfit: interrupted. Nothing is lost; run the command again to go on.")
        return 130
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    return status or 0
