"""Columns that a study derives: a linear combination or a product of powers, optionally under `log` or `sqrt`.

The text is reduced to those coefficients, and is never evaluated as code.
"""

import functools
import math
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from veilfit.stats.arrays import Floats, Values
from veilfit.stats.model.tokens import NUMBER, Tokens

Transform = Literal["log", "sqrt"]
TRANSFORMS: tuple[Transform, ...] = ("log", "sqrt")
MOST_SOURCES = 30

_HIGHEST_POWER = 4
# Fewer than float64 has, so that a body mass index of exactly 25 falls in the band that starts there.
_DIGITS = 13
_FORMS = "only a weighted sum of columns, or a product of their powers, can be derived, optionally under log or sqrt"


@dataclass(frozen=True)
class Derivation:
    constant: float
    """Added to a sum, or multiplying a product."""
    parts: tuple[tuple[str, float], ...] = ()
    """Each column with its weight or its power."""
    is_product: bool = False
    transform: Transform | None = None

    @property
    def sources(self) -> tuple[str, ...]:
        return tuple(name for name, _ in self.parts)

    def values(self, columns: Values) -> Floats:
        with np.errstate(all="ignore"):
            if self.is_product:
                result = size = math.prod((columns[name] ** power for name, power in self.parts), start=self.constant)
            else:
                addends = [columns[name] * weight for name, weight in self.parts]
                result, size = sum(addends) + self.constant, sum(map(np.abs, addends)) + abs(self.constant)
            scale = 10.0 ** (_DIGITS - np.ceil(np.log10(np.maximum(np.abs(size), 1e-200))))
            result = np.where(np.isfinite(result), np.rint(result * scale) / scale, result)
            if self.transform:
                return np.asarray(np.log(result) if self.transform == "log" else np.sqrt(result))
        return np.asarray(result)


@functools.lru_cache(1024)
def parse_derivation(text: str) -> Derivation:
    tokens = Tokens(text)
    transform = next((name for name in TRANSFORMS if tokens.call(name)), None)
    inside = Tokens(tokens.until_closed()) if transform else tokens
    try:
        derivation = _sum(inside)
    except ArithmeticError:
        raise ValueError("its constants divide by zero or overflow") from None
    inside.end()
    if tokens:
        raise ValueError(_FORMS)
    if not 0 < len(derivation.parts) <= MOST_SOURCES:
        raise ValueError(f"it must depend on 1 to {MOST_SOURCES} columns")
    if not all(abs(number) < 1e40 for number in (derivation.constant, *dict(derivation.parts).values())):
        raise ValueError("its constants divide by zero or overflow")
    if derivation.is_product and any(abs(power) > _HIGHEST_POWER for _, power in derivation.parts):
        raise ValueError(f"a power in it must lie between -{_HIGHEST_POWER} and {_HIGHEST_POWER}")
    return replace(derivation, transform=transform)


def _sum(tokens: Tokens) -> Derivation:
    total = _product(tokens)
    while sign := tokens.accept("+", "-"):
        left, right = _as_sum(total), _as_sum(_scaled(_product(tokens), -1 if sign == "-" else 1))
        total = Derivation(left.constant + right.constant, _added(left, right))
    return total


def _product(tokens: Tokens) -> Derivation:
    result = _power(tokens)
    while operator := tokens.accept("*", "/"):
        factor = _raised(_power(tokens), -1 if operator == "/" else 1)
        if not factor.parts:
            result = _scaled(result, factor.constant)
        elif not result.parts:
            result = _scaled(factor, result.constant)
        else:
            left, right = _as_product(result), _as_product(factor)
            result = Derivation(left.constant * right.constant, _added(left, right), is_product=True)
    return result


def _power(tokens: Tokens) -> Derivation:
    sign = -1 if tokens.accept("-") else 1
    base = _operand(tokens)
    if tokens.accept("^", "**"):
        exponent_sign = -1 if tokens.accept("-") else 1
        if (exponent := _operand(tokens)).parts:
            raise ValueError(_FORMS)
        base = _raised(base, exponent_sign * exponent.constant)
    return _scaled(base, sign)


def _operand(tokens: Tokens) -> Derivation:
    if any(map(tokens.call, TRANSFORMS)):
        raise ValueError(_FORMS)
    if tokens.accept("("):
        inside = Tokens(tokens.until_closed())
        bracketed = _sum(inside)
        inside.end()
        return bracketed
    return Derivation(tokens.number()) if NUMBER.fullmatch(tokens.peek()) else Derivation(0, ((tokens.name(), 1),))


def _scaled(form: Derivation, factor: float) -> Derivation:
    parts = form.parts if form.is_product else tuple((name, weight * factor) for name, weight in form.parts)
    return replace(form, constant=form.constant * factor, parts=parts)


def _raised(form: Derivation, exponent: float) -> Derivation:
    if exponent == 1:
        return form
    form = _as_product(form)
    if form.constant < 0 and exponent % 1:
        raise ValueError("it takes a root of a negative number")
    return Derivation(form.constant**exponent, tuple((name, power * exponent) for name, power in form.parts), True)


def _added(left: Derivation, right: Derivation) -> tuple[tuple[str, float], ...]:
    amounts = dict(left.parts)
    for name, amount in right.parts:
        amounts[name] = amounts.get(name, 0) + amount
    return tuple((name, amount) for name, amount in amounts.items() if amount)


def _as_sum(form: Derivation) -> Derivation:
    if not form.is_product or not form.parts:
        return replace(form, is_product=False)
    if form.parts[1:] or form.parts[0][1] != 1:
        raise ValueError(_FORMS)
    return Derivation(0, ((form.sources[0], form.constant),))


def _as_product(form: Derivation) -> Derivation:
    if form.is_product or not form.parts:
        return replace(form, is_product=True)
    if form.parts[1:] or form.constant:
        raise ValueError(_FORMS)
    return Derivation(form.parts[0][1], ((form.sources[0], 1),), is_product=True)
