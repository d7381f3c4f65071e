"""All that the commands print or ask."""

import getpass
import json
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TextIO

from veilfit.errors import HomeError, PrivacyError
from veilfit.text import printable


def _write(stream: TextIO | None, text: object) -> None:
    if stream is None:
        raise HomeError("Cannot print, since the output is closed. Send it to a file or a terminal.")
    encoding = stream.encoding or "utf-8"
    safe = printable(str(text)).encode(encoding, "backslashreplace").decode(encoding)
    with _printing(stream):
        print(safe.removesuffix("\n"), file=stream, flush=True)


@contextmanager
def _printing(stream: TextIO) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        # Otherwise Python tries what is left again as it exits, and complains.
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
        if isinstance(error, BrokenPipeError):
            raise
        raise HomeError(
            f"Cannot print the output: {error.strerror}. Send it elsewhere, and run the command again."
        ) from None


def flush_output() -> None:
    if sys.stdout:
        with _printing(sys.stdout):
            sys.stdout.flush()


def show(result: object) -> None:
    _write(sys.stdout, result)


def show_json(result: object) -> None:
    show(json.dumps(result, indent=1))


def say(message: object) -> None:
    _write(sys.stderr, message)


def has_terminal() -> bool:
    return sys.stdin is not None and sys.stdin.isatty()


def ask(prompt: str) -> str:
    print(f"{prompt} ", end="", file=sys.stderr, flush=True)
    return sys.stdin.readline().strip()


def confirm(question: str, yes: bool) -> None:
    if yes:
        return
    if not has_terminal():
        raise PrivacyError("There is no terminal to ask for consent, so nothing was sent. To agree, pass --yes.")
    if ask(f"{question} [y/N]").lower() not in ("y", "yes"):
        raise PrivacyError("You did not agree, so nothing was sent.")


def secret(prompt: str, variable: str) -> str:
    try:
        if has_terminal():
            return getpass.getpass(f"{prompt}: ")
    except EOFError:
        pass
    raise HomeError(f"{prompt} is needed. Type it at a terminal, or set {variable}.")
