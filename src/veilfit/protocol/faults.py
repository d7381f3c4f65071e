"""What is wrong with a record, in the product's words. Offending values stay out: they could be huge or secret."""

import re
from typing import NamedTuple

from pydantic import ValidationError
from pydantic_core import ErrorDetails

Location = tuple[int | str, ...]
UNKNOWN_KEY = "unknown key"

_LONGEST_KEY = 60
_UNION_BRANCH = re.compile(r"(literal|function-\w+)\[.*\]|constrained-\w+", re.DOTALL)
_CAUSES_BY_TYPE = {
    "missing": "this key is required",
    "extra_forbidden": UNKNOWN_KEY,
    "too_long": "has {actual_length} entries, and the most is {max_length}",
    "too_short": "has too few entries: the least is {min_length}",
    "string_too_long": "is too long: the most is {max_length} characters",
    "string_too_short": "is too short: the least is {min_length} characters",
    "bytes_too_long": "is too long: the most is {max_length} bytes",
    "bytes_too_short": "is too short: the least is {min_length} bytes",
    "greater_than": "should be above {gt}",
    "greater_than_equal": "should be {ge} or more",
    "less_than": "should be below {lt}",
    "less_than_equal": "should be {le} or less",
    "multiple_of": "should be a multiple of {multiple_of}",
    "finite_number": "should be a finite number",
    "literal_error": "should be {expected}",
    "enum": "should be {expected}",
    "string_pattern_mismatch": "is not in the expected form",
    "value_error": "{error}",
    "assertion_error": "{error}",
}
_KINDS_BY_PREFIX = {
    "string": "text in quotes",
    "int": "a whole number",
    "float": "a number",
    "bool": "true or false",
    "bytes": "text in base64",
    "datetime": "a date and time",
    "timezone": "a date and time with its time zone",
    **dict.fromkeys(("tuple", "list", "set", "frozen"), "a list in square brackets"),
    **dict.fromkeys(("dict", "mapping", "model", "dataclass"), "a table of keys and values"),
}


class Fault(NamedTuple):
    path: Location
    cause: str

    def __str__(self) -> str:
        where = ".".join(str(key)[:_LONGEST_KEY] for key in self.path)
        return f"{where}: {self.cause}" if where else self.cause


def faults(error: ValidationError) -> list[Fault]:
    details = error.errors(include_url=False, include_input=False)
    parents = {detail["loc"][:depth] for detail in details for depth in range(len(detail["loc"]))}
    # pydantic counts only the valid entries, so a list with a bad entry may also seem too short.
    real = (detail for detail in details if detail["type"] != "too_short" or detail["loc"] not in parents)
    # Of the branches of a union, the last speaks for all.
    return list({fault.path: fault for fault in map(_fault, real)}.values())


def _fault(detail: ErrorDetails) -> Fault:
    path, kind = tuple(key for key in detail["loc"] if not _UNION_BRANCH.fullmatch(str(key))), detail["type"]
    if kind == "missing" and path and isinstance(path[-1], int):
        return Fault(path[:-1], "has too few entries")
    if kind in _CAUSES_BY_TYPE:
        cause = _CAUSES_BY_TYPE[kind].format_map({key: _shown(value) for key, value in detail.get("ctx", {}).items()})
    elif wanted := _KINDS_BY_PREFIX.get(kind.partition("_")[0]):
        cause = f"should be {wanted}"
    else:
        cause = "is not a value that is allowed here"
    return Fault(path[:-1], f"its name {cause}") if path[-1:] == ("[key]",) else Fault(path, cause)


def _shown(value: object) -> str:
    if isinstance(value, int | float):
        return f"{value:,}".removesuffix(".0")
    return "too many" if value is None else str(value)
