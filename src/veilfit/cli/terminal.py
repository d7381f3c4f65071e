"""All that the commands print or ask."""

import getpass
import json
import sys
from typing import TextIO

from veilfit.errors import HomeError, PrivacyError
from veilfit.text import printable


def _write(stream: TextIO, text: object) -> None:
    encoding = stream.encoding or "utf-8"
    safe = printable(str(text)).encode(encoding, "backslashreplace").decode(encoding)
    print(safe.removesuffix("\n"), file=stream, flush=True)


def show(result: object) -> None:
    _write(sys.stdout, result)


def show_json(result: object) -> None:
    show(json.dumps(result, indent=1))


def say(message: object) -> None:
    _write(sys.stderr, message)


def has_terminal() -> bool:
    return sys.stdin is not None and sys.stdin.isatty()


def confirm(question: str, yes: bool) -> None:
    if yes:
        return
    if not has_terminal():
        raise PrivacyError("There is no terminal to ask for consent, so nothing was sent. To agree, pass --yes.")
    print(f"{question} [y/N] ", end="", file=sys.stderr, flush=True)
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        raise PrivacyError("You did not agree, so nothing was sent.")


def secret(prompt: str, variable: str) -> str:
    try:
        if has_terminal():
            return getpass.getpass(f"{prompt}: ")
    except EOFError:
        pass
    raise HomeError(f"{prompt} is needed. Type it at a terminal, or set {variable}.")
