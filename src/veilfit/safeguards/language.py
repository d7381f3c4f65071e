"""A small language: what a study may ask for at all, so that little room is left to craft a leak."""

from collections.abc import Iterator, Mapping

from veilfit.errors import StudyError
from veilfit.names import NUMERAL, level_key
from veilfit.safeguards.policy import Finding
from veilfit.stats.model.spec import Column, Factor, Spec

MOST_LEVELS = 40
MOST_TERMS_ON_A_NUMBER = 6
_LEAST_ROWS_TO_IDENTIFY = 20
_IDENTIFYING_SHARE = 0.9


def functions_of(spec: Spec, name: str) -> set[frozenset[Factor]]:
    """The ways in which the models use a column: `x` and `x:arm` are one, and `I(x^2)` is another."""
    terms = [term for model in spec.models for term in model.terms]
    terms += [(factor,) for model in spec.models for factor in (model.outcome, *model.offsets)]
    return {frozenset(factor for factor in term if factor.column == name) for term in terms} - {frozenset()}


def require_small_language(spec: Spec) -> None:
    for column in spec.columns:
        if len(column.levels or ()) > MOST_LEVELS:
            raise StudyError(
                f"{column.name!r} has {len(column.levels or ())} levels, and the most is {MOST_LEVELS}, since a "
                "long list can name people. Merge levels (`merge` under [columns])."
            )
        if (terms := len(functions_of(spec, column.name))) > MOST_TERMS_ON_A_NUMBER and not spec.exact:
            raise StudyError(
                f"{terms} terms are built on {column.name!r}, and the most is {MOST_TERMS_ON_A_NUMBER}, since more "
                "can single out its values. Drop some; for public data, `exact = true` lifts the limit."
            )


def exact_findings(spec: Spec) -> Iterator[Finding]:
    if spec.exact:
        yield Finding(
            "exact",
            "The study turns all jitter and blurring off, so its totals can give single rows away. That is for public "
            "data. Otherwise ask for the study without `exact = true`.",
        )


def matched_columns(spec: Spec) -> list[str]:
    """Those whose values the study compares with a list of its own."""
    return [column.name for column in spec.columns if column.levels or _matching_codes(spec, column)]


def identifier_findings(spec: Spec, distinct: Mapping[str, int], present: Mapping[str, int]) -> Iterator[Finding]:
    for name, count in distinct.items():
        if present[name] < _LEAST_ROWS_TO_IDENTIFY or count <= _IDENTIFYING_SHARE * present[name]:
            continue
        column = spec.column[name]
        if column.levels:
            use = "sorts its values into levels. The researcher can leave it out, or use it as a number"
        else:
            use = (
                f"counts {', '.join(_matching_codes(spec, column)[:5])} as missing. The researcher can declare a range "
                "that leaves such codes outside, or let each site list its codes in its own --site file"
            )
        message = f"Nearly every row has its own value of {name!r}, so it may identify people, and the study {use}."
        yield Finding("identifier", message, (name,))


def _matching_codes(spec: Spec, column: Column) -> list[str]:
    """Missing codes that could be someone's true value."""
    low, high = column.range or (0, float("inf"))
    numbers = [key for code in (*spec.missing, *column.missing) if NUMERAL.fullmatch(key := level_key(code))]
    return [code for code in numbers if float(code) > 0 and low <= float(code) <= high]
