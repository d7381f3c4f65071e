"""The words of formulas, derivations and conditions."""

import re
from collections.abc import Sequence
from typing import NoReturn

PLAIN_NAME = re.compile(r"(?:[^\W\d]|\.(?!\d))[\w.]*")
NUMBER = re.compile(r"(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]{1,2})?")
MAX_DEPTH = 10

_TOKEN = re.compile(rf"`[^`]+`|'[^']*'|\"[^\"]*\"|{PLAIN_NAME.pattern}|{NUMBER.pattern}|\*\*|[<>=!]=|%in%|\S")


class Tokens:
    """Every fault is a ValueError that names its cause."""

    def __init__(self, source: str | Sequence[str]) -> None:
        self._rest: list[str] = list(reversed(_TOKEN.findall(source) if isinstance(source, str) else source))

    def __bool__(self) -> bool:
        return bool(self._rest)

    def peek(self) -> str:
        return self._rest[-1] if self._rest else ""

    def next(self) -> str:
        if not self._rest:
            self.fail("it ends too early")
        return self._rest.pop()

    def accept(self, *tokens: str) -> str | None:
        return self.next() if self.peek() in tokens else None

    def expect(self, token: str) -> None:
        if not self.accept(token):
            self.fail(f"expected {token!r}, found {self.peek()!r}" if self else f"{token!r} is missing")

    def end(self) -> None:
        if self:
            self.fail(f"{self.peek()!r} is not expected here")

    def call(self, function: str) -> bool:
        return self.follows(function, "(")

    def follows(self, *tokens: str) -> bool:
        """Reads them if so."""
        if are_next := self._rest[-len(tokens) :] == list(reversed(tokens)):
            del self._rest[-len(tokens) :]
        return are_next

    def until_closed(self) -> list[str]:
        """All up to the bracket that closes the last one read, which is dropped."""
        inside, depth = list[str](), 1
        while self:
            depth += {"(": 1, ")": -1}.get(token := self.next(), 0)
            if not depth:
                return inside
            if depth > MAX_DEPTH:
                self.fail(f"brackets are nested more than {MAX_DEPTH} deep")
            inside.append(token)
        raise ValueError("')' is missing")

    def name(self) -> str:
        token = self.next()
        if self.peek() == "(":
            declare = " (declare a category's levels under [columns])" if token in ("C", "factor") else ""
            self.fail(f"{token}() cannot be used here{declare}")
        if len(token) > 2 and token.startswith("`"):
            return token[1:-1]
        if token == "." or not PLAIN_NAME.fullmatch(token):
            self.fail(f"expected a column's name, found {token!r}")
        return token

    def number(self) -> float:
        sign = -1 if self.accept("-") else 1
        if not NUMBER.fullmatch(token := self.next()):
            self.fail(f"expected a number, found {token!r}")
        return sign * float(token)

    def fail(self, cause: str) -> NoReturn:
        raise ValueError(cause)


def quoted_name(name: str) -> str:
    return name if PLAIN_NAME.fullmatch(name) else f"`{name}`"


def numeral(value: float) -> str:
    return f"{value:.15g}"
