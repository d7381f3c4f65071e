"""The conditions of `eligible` and `subset`: one column against constants."""

import functools
from dataclasses import dataclass

import numpy as np

from veilfit.names import level_key
from veilfit.stats.arrays import Floats, Mask
from veilfit.stats.model.tokens import PLAIN_NAME, Tokens, numeral

MOST_VALUES = 40

_INEQUALITIES = {
    ">=": ("is at least", np.greater_equal),
    ">": ("is above", np.greater),
    "<=": ("is at most", np.less_equal),
    "<": ("is below", np.less),
}
_EXAMPLES = """Write one condition to an entry, such as "age >= 18", "stage in [2, 3]" or "ward != 'ICU'\""""


@dataclass(frozen=True)
class Condition:
    column: str
    operator: str
    """An inequality, `in` or `not in`."""
    constants: tuple[float | str, ...]

    @property
    def is_inequality(self) -> bool:
        return self.operator in _INEQUALITIES

    @property
    def has_text(self) -> bool:
        return any(isinstance(constant, str) for constant in self.constants)

    @property
    def labels(self) -> list[str]:
        return [constant if isinstance(constant, str) else numeral(constant) for constant in self.constants]

    @property
    def keys(self) -> set[str]:
        return set(map(level_key, self.labels))

    @property
    def words(self) -> str:
        if self.is_inequality:
            return f"{self.column} {_INEQUALITIES[self.operator][0]} {self.labels[0]}"
        if self.operator == "in":
            return f"{self.column} is {' or '.join(self.labels)}"
        return f"{self.column} is {'neither' if self.labels[1:] else 'not'} {' nor '.join(self.labels)}"

    def holds(self, values: Floats, constants: list[float]) -> Mask:
        """A missing value meets no condition. For a category, both are positions among its levels."""
        if self.is_inequality:
            return np.asarray(_INEQUALITIES[self.operator][1](values, constants[0]))
        return np.asarray((np.isin(values, constants) == (self.operator == "in")) & ~np.isnan(values))


@functools.lru_cache(1024)
def parse_condition(text: str) -> Condition:
    tokens = Tokens(text)
    try:
        column = tokens.name()
        operator = tokens.next()
        if operator == "not":
            operator = f"not {tokens.next()}"
        operator = {"%in%": "in", "=": "=="}.get(operator, operator)
        if operator not in (*_INEQUALITIES, "==", "!=", "in", "not in"):
            tokens.fail(f"expected a comparison, found {operator!r}")
        constants = _listed(tokens) if operator.endswith("in") else [_constant(tokens)]
        tokens.end()
    except ValueError as error:
        raise ValueError(f"in the condition {text!r}: {error}. {_EXAMPLES}") from None
    return Condition(column, {"==": "in", "!=": "not in"}.get(operator, operator), tuple(constants))


def _listed(tokens: Tokens) -> list[float | str]:
    closing = ")" if tokens.call("c") else "]"
    if closing == "]":
        tokens.expect("[")
    constants = [_constant(tokens)]
    while tokens.accept(","):
        constants.append(_constant(tokens))
    tokens.expect(closing)
    if len(constants) > MOST_VALUES:
        tokens.fail(f"it lists more than {MOST_VALUES} values")
    return constants


def _constant(tokens: Tokens) -> float | str:
    token = tokens.peek()
    if len(token) > 2 and token[0] in "'\"":
        return tokens.next()[1:-1]
    if token.lower() in ("true", "false"):
        return float(tokens.next().lower() == "true")
    if PLAIN_NAME.fullmatch(token):
        tokens.fail(f"a column can be compared only with constants, and text needs quotes, as in '{token}'")
    return tokens.number()
