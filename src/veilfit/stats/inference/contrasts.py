"""Linear combinations of a model's coefficients, and the text that names one."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import NoReturn

import numpy as np

from veilfit.errors import FitError, listing, suggestion
from veilfit.stats.arrays import Floats
from veilfit.stats.inference.estimate import Estimate, JointTest
from veilfit.stats.model.tokens import MAX_DEPTH, NUMBER, PLAIN_NAME


def combined(estimate: Estimate, weights: Floats) -> Estimate:
    """An estimate with one coefficient for each row of weights. It is NaN where it needs a term that has none."""
    labels = tuple(map(str, range(len(weights))))
    # A level that stands in for the reference is zero by definition.
    is_unknown = np.isnan(estimate.values) & [label not in estimate.references for label in estimate.design.labels]
    values = np.where((weights[:, is_unknown] != 0).any(axis=1), np.nan, weights @ np.nan_to_num(estimate.values))
    design = dataclasses.replace(estimate.design, labels=labels, terms=labels, columns=({},) * len(labels))
    # Each has the fewest degrees of freedom among its terms.
    fewest = [estimate.degrees_of_freedom(np.flatnonzero(row).tolist()) for row in weights]
    df = None if estimate.df is None else np.array(fewest)
    return dataclasses.replace(estimate, design=design, values=values, root=weights @ estimate.root, df=df)


def joint_test(estimate: Estimate, name: str, weights: Floats) -> JointTest:
    """That all these combinations are zero. Those that are unknown, or follow from the others, do not count."""
    contrasts, independent = combined(estimate, weights), list[int]()
    free_weights = weights * ~np.isnan(estimate.values)
    for row in np.flatnonzero(~np.isnan(contrasts.values)).tolist():
        if np.linalg.matrix_rank(free_weights[[*independent, row]]) > len(independent):
            independent.append(row)
    return contrasts.wald(name, independent)


def contrast_weights(contrast: str | Mapping[str, float], labels: Sequence[str]) -> Floats:
    """From text such as `(arm[T.b] + arm[T.c]) / 2`, which is never evaluated as code, or from weights by term."""
    if isinstance(contrast, str):
        weights = _Parser(contrast, labels).weights()
    else:
        for term in contrast:
            if term not in labels:
                raise FitError(f"There is no term {term!r}.{_hint(term, labels)}")
        weights = np.array([contrast.get(label, 0) for label in labels], float)
    if not (np.isfinite(weights).all() and weights.any()):
        raise FitError(f"The weights of the contrast {contrast!r} are all zero, or not finite. Correct them.")
    return weights


def _hint(word: str, labels: Sequence[str]) -> str:
    return f"{suggestion(word, labels)} The terms are {listing(labels, 30)}."


class _Parser:
    """A term's name may hold any sign or bracket, so it is matched whole, the longest first."""

    def __init__(self, text: str, labels: Sequence[str]) -> None:
        self.text, self.rest, self.labels = text, text.strip(), labels

    def weights(self) -> Floats:
        with np.errstate(all="ignore"):
            weights = self.sum(0)
        if self.rest:
            self.fail(f"{self.rest[:60]!r} is not expected")
        return weights

    def sum(self, depth: int) -> Floats:
        if depth > MAX_DEPTH:
            self.fail(f"brackets are nested more than {MAX_DEPTH} deep")
        total = np.zeros(len(self.labels))
        sign: str | None = self.accept("+", "-") or "+"
        while sign:
            total += self.multiple(depth) * (1 if sign == "+" else -1)
            sign = self.accept("+", "-")
        return total

    def multiple(self, depth: int) -> Floats:
        factor = 1.0
        if NUMBER.match(self.rest):
            factor = self.scaled(self.number())
            self.accept("*")
        return self.operand(depth) * self.scaled(factor)

    def scaled(self, factor: float) -> float:
        while self.rest[:1] in ("*", "/") and NUMBER.match(self.rest[1:].lstrip()):
            factor = factor * self.number() if self.accept("*", "/") == "*" else np.divide(factor, self.number())
        return factor

    def operand(self, depth: int) -> Floats:
        word = PLAIN_NAME.match(self.rest)
        for label in sorted(self.labels, key=len, reverse=True):
            is_whole = len(label) >= (word.end() if word else 0) and not self.rest[len(label) :].startswith(("[", ":"))
            if is_whole and self.accept(label):
                return np.array([other == label for other in self.labels], float)
        if not self.accept("("):
            self.fail(f"expected a term at {self.rest[:60]!r}" if self.rest else "a term is missing at the end")
        inside = self.sum(depth + 1)
        if not self.accept(")"):
            self.fail("')' is missing")
        return inside

    def number(self) -> float:
        digits = NUMBER.match(self.rest)
        assert digits
        self.accept(digits.group())
        return float(digits.group())

    def accept(self, *choices: str) -> str | None:
        choice = next((choice for choice in choices if self.rest.startswith(choice)), None)
        self.rest = self.rest.removeprefix(choice or "").lstrip()
        return choice

    def fail(self, cause: str) -> NoReturn:
        hint = _hint(self.rest.partition(" ")[0], self.labels)
        raise FitError(f"In the contrast {self.text[:200]!r}: {cause}. Write a weighted sum of terms.{hint}")
