"""A parser for R's model formulas. It builds plain terms and evaluates nothing."""

import re
from typing import Any

from pydantic import ValidationError

from veilfit.errors import StudyError
from veilfit.stats.families import DEFAULT_FAMILY
from veilfit.stats.model.derivation import TRANSFORMS, Transform, parse_derivation
from veilfit.stats.model.terms import MAX_KNOTS, MAX_ORDER, MAX_POWER, MAX_TERMS, Factor, Model, Term
from veilfit.stats.model.tokens import MAX_DEPTH, NUMBER, Tokens

MAX_LENGTH = 10_000

_ALLOWED = (
    "A formula may use names, `quoted names`, + - : * ( ) ^, I(), log(), sqrt(), rcs(x, c(knots)), offset(), "
    "Surv(), strata() and (1 | site)."
)


def parse_formula(formula: str, name: str = "main", family: str = DEFAULT_FAMILY, **keys: Any) -> Model:
    """`keys` are the model's other fields."""
    if len(formula) > MAX_LENGTH:
        raise StudyError(f"The formula is longer than {MAX_LENGTH:,} characters. Shorten it.")
    try:
        return Model(name=name, family=family, **keys | _Parser(formula).fields())
    except ValidationError:
        raise StudyError(
            f"In the formula {formula[:200]!r}: names must be one line of at most 200 characters, "
            "and there may be at most four offsets."
        ) from None
    except ValueError as error:
        raise StudyError(f"In the formula {formula[:200]!r}: {error}. {_ALLOWED}") from None


class _Parser(Tokens):
    def __init__(self, formula: str) -> None:
        super().__init__(formula)
        self.intercept = True
        self.offsets: list[Factor] = []
        self.strata: list[str] = []
        self.specials: dict[str, str] = {}

    def fields(self) -> dict[str, Any]:
        *times, outcome = self.surv() if self.call("Surv") else [self.factor()]
        self.expect("~")
        terms = self.sum(0)
        self.end()
        return {
            "outcome": outcome,
            "terms": tuple(sorted(terms, key=len)),
            "intercept": self.intercept,
            "offsets": tuple(dict.fromkeys(self.offsets)),
            "times": tuple(times),
            "strata": tuple(dict.fromkeys(self.strata)),
            **self.specials,
        }

    def surv(self) -> list[Factor]:
        parts: list[list[str]] = [[]]
        for token in self.until_closed():
            parts.append([]) if token == "," else parts[-1].append(token)
        if len(parts) not in (2, 3) or any(token in ("=", "==") for part in parts for token in part):
            self.fail(
                "write Surv(time, event) or Surv(start, stop, event), and declare an event's two levels under [columns]"
            )
        return [_wrapped(part[2:-1]) if part[:2] == ["I", "("] else _of_arithmetic(part) for part in parts]

    def special(self) -> bool:
        """Reads a part of the formula that is no term."""
        if self.call("offset"):
            self.offsets.append(self.factor())
        elif self.call("strata"):
            self.strata.append(self.name())
            while self.accept(","):
                self.strata.append(self.name())
        elif self.call("cluster"):
            self.specials["cluster"] = self.name()
        elif self.follows("(", "1", "|"):
            if "random" in self.specials:
                self.fail("a model can have one random intercept")
            self.specials["random"] = self.name()
        else:
            return False
        self.expect(")")
        return True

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
            elif depth == 0 and sign == "+" and self.special():
                pass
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
            terms = self.sum(depth + 1) if self.peek() != "1" else []
            if self.peek() in ("1", "|"):
                self.fail("the only random effect is an intercept, as in (1 | site)")
            self.expect(")")
        else:
            terms = [(self.spline() if self.call("rcs") else self.factor(),)]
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

    def spline(self) -> Factor:
        column, knots = self.name(), []
        if self.accept(",") and self.call("c"):
            knots = [self.number()]
            while self.accept(","):
                knots.append(self.number())
            self.expect(")")
        if not 3 <= len(knots) <= MAX_KNOTS or knots != sorted(set(knots)):
            self.fail(f"rcs needs 3 to {MAX_KNOTS} rising knots, as in rcs(age, c(40, 55, 70)), since it sees no data")
        self.expect(")")
        return Factor(column=column, knots=tuple(knots))

    def factor(self) -> Factor:
        if self.call("I"):
            return _wrapped(self.until_closed())
        for transform in TRANSFORMS:
            if self.call(transform):
                return _of_arithmetic(self.until_closed(), transform)
        return Factor(column=self.name())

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


def _wrapped(inside: list[str]) -> Factor:
    """What I() holds. A whole power of one thing stays a power, so that its sums are exact."""
    has_power = inside[-2:-1] in (["^"], ["**"]) and inside[-1] in map(str, range(1, MAX_POWER + 1))
    base, power = (inside[:-2], int(inside[-1])) if has_power else (inside, 1)
    tokens = Tokens(base)
    transform = next((name for name in TRANSFORMS if tokens.call(name)), None)
    enclosed = tokens.until_closed() if transform or tokens.accept("(") else [tokens.next()]
    return _of_arithmetic(inside) if tokens else _of_arithmetic(enclosed, transform, power)


def _of_arithmetic(tokens: list[str], transform: Transform | None = None, power: int = 1) -> Factor:
    if len(tokens) == 1:
        return Factor(column=Tokens(tokens).name(), transform=transform, power=power)
    text = ""
    for before, token in zip(["(", *tokens], tokens, strict=False):
        follows_value = before == ")" or bool(re.search(r"[\w.`]$", before))
        is_word = NUMBER.fullmatch(token) or re.search(r"[\w`]", token)
        if token in ("+", "-", "*", "/") and follows_value:
            text += f" {token} "
        else:
            text += " " * bool(is_word and follows_value) + ("^" if token == "**" else token)
    parse_derivation(text)
    return Factor(column=text, transform=transform, power=power, is_inline=True)
