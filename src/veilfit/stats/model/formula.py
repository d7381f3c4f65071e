"""A parser for R's model formulas. It builds plain terms and evaluates nothing."""

import re
from typing import Literal, NoReturn

from veilfit.errors import StudyError
from veilfit.stats.families import DEFAULT_FAMILY
from veilfit.stats.model.spec import MAX_ORDER, MAX_POWER, MAX_TERMS, PLAIN_NAME, Factor, Model, Term

MAX_LENGTH = 10_000
MAX_DEPTH = 10

_TOKEN = re.compile(rf"`[^`]+`|{PLAIN_NAME.pattern}|[0-9][0-9.]*|\*\*|\S")
_TRANSFORMS: dict[str, Literal["log", "sqrt"]] = {"log": "log", "sqrt": "sqrt"}
_ALLOWED = "A formula may use names, `quoted names`, + - : * ( ) ^, I(x^k), log(x), sqrt(x) and offset(x)."


def parse_formula(formula: str, name: str = "main", family: str = DEFAULT_FAMILY) -> Model:
    if len(formula) > MAX_LENGTH:
        raise StudyError(f"The formula is longer than {MAX_LENGTH:,} characters. Shorten it.")
    try:
        return _Parser(formula).model(name, family)
    except ValueError:
        raise StudyError(
            f"In the formula {formula[:200]!r}: names must be one line of at most 200 characters, "
            "and there may be at most four offsets."
        ) from None


class _Parser:
    def __init__(self, formula: str) -> None:
        self.formula = formula
        self.tokens: list[str] = _TOKEN.findall(formula)[::-1]
        self.intercept = True
        self.offsets: list[Factor] = []

    def model(self, name: str, family: str) -> Model:
        outcome = self.factor()
        self.expect("~")
        terms = self.sum(0)
        if self.tokens:
            self.fail(f"{self.peek()!r} is not expected here")
        return Model(
            name=name,
            family=family,
            outcome=outcome,
            terms=tuple(sorted(terms, key=len)),
            intercept=self.intercept,
            offsets=tuple(dict.fromkeys(self.offsets)),
        )

    def sum(self, depth: int) -> list[Term]:
        if depth > MAX_DEPTH:
            self.fail(f"brackets are nested more than {MAX_DEPTH} deep")
        terms: list[Term] = []
        sign: str | None = self.accept("+", "-") or "+"
        while sign:
            while following := self.accept("+", "-"):
                sign = "+" if following == sign else "-"
            if depth == 0 and (constant := self.accept("0", "1")):
                self.intercept = (sign == "+") == (constant == "1")
            elif depth == 0 and sign == "+" and self.call("offset"):
                self.offsets.append(self.factor())
                self.expect(")")
            elif sign == "+":
                terms = self.distinct(terms + self.crossing(depth))
            else:
                removed = {frozenset(term) for term in self.crossing(depth)}
                terms = [term for term in terms if frozenset(term) not in removed]
            sign = self.accept("+", "-")
        return terms

    def crossing(self, depth: int) -> list[Term]:
        terms = self.interaction(depth)
        while self.accept("*"):
            right = self.interaction(depth)
            terms = self.distinct(terms + right + self.products(terms, right))
        return terms

    def interaction(self, depth: int) -> list[Term]:
        terms = self.group(depth)
        while self.accept(":"):
            terms = self.products(terms, self.group(depth))
        return terms

    def group(self, depth: int) -> list[Term]:
        if self.accept("("):
            terms = self.sum(depth + 1)
            self.expect(")")
        else:
            terms = [(self.factor(),)]
        if not self.accept("^", "**"):
            return terms
        # R would take x^2 for x, in silence.
        if len(terms) < 2:
            self.fail("a power must be wrapped, as in I(x^2)")
        if (order := self.next()) not in map(str, range(1, MAX_ORDER + 1)):
            self.fail(f"the order of interactions, as in (a + b)^2, must be a whole number from 1 to {MAX_ORDER}")
        crossed = terms
        for _ in range(int(order) - 1):
            crossed = self.distinct(crossed + self.products(crossed, terms))
        return crossed

    def factor(self) -> Factor:
        if not self.call("I"):
            return self.transformed()
        base = self.transformed()
        power = self.next() if self.accept("^", "**") else "1"
        if power not in map(str, range(1, MAX_POWER + 1)):
            self.fail(f"a power must be a whole number from 1 to {MAX_POWER}")
        self.expect(")")
        return Factor(column=base.column, transform=base.transform, power=int(power))

    def transformed(self) -> Factor:
        for function, transform in _TRANSFORMS.items():
            if self.call(function):
                column = self.name()
                self.expect(")")
                return Factor(column=column, transform=transform)
        return Factor(column=self.name())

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

    def products(self, left: list[Term], right: list[Term]) -> list[Term]:
        terms: list[Term] = []
        for a in left:
            terms = self.distinct(terms + [tuple(dict.fromkeys(a + b)) for b in right])
        if any(len(term) > MAX_ORDER for term in terms):
            self.fail(f"an interaction has more than {MAX_ORDER} parts")
        return terms

    def distinct(self, terms: list[Term]) -> list[Term]:
        first: dict[frozenset[Factor], Term] = {}
        for term in terms:
            first.setdefault(frozenset(term), term)
        if len(first) > MAX_TERMS:
            self.fail(f"it has more than {MAX_TERMS} terms")
        return list(first.values())

    def peek(self) -> str:
        return self.tokens[-1] if self.tokens else ""

    def next(self) -> str:
        if not self.tokens:
            self.fail("it ends too early")
        return self.tokens.pop()

    def accept(self, *tokens: str) -> str | None:
        return self.next() if self.peek() in tokens else None

    def call(self, function: str) -> bool:
        found = self.tokens[-2:] == ["(", function]
        if found:
            del self.tokens[-2:]
        return found

    def expect(self, token: str) -> None:
        if not self.accept(token):
            self.fail(f"expected {token!r}, found {self.peek()!r}" if self.tokens else f"{token!r} is missing")

    def fail(self, cause: str) -> NoReturn:
        raise StudyError(f"In the formula {self.formula[:200]!r}: {cause}. {_ALLOWED}")
