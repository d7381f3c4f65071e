"""A small language: what a study may ask for at all, so that little room is left to craft a leak."""

import itertools
import math
from collections.abc import Iterator, Mapping

from veilfit.errors import StudyError
from veilfit.names import NUMERAL, level_key, repeated
from veilfit.safeguards.policy import MIN_CELL, Finding
from veilfit.stats.model.cohorts import cohorts_of
from veilfit.stats.model.columns import Column
from veilfit.stats.model.conditions import Condition
from veilfit.stats.model.spec import Spec

MOST_LEVELS = 40
MOST_COHORTS = 10
MOST_TERMS_ON_A_NUMBER = 6
_LEAST_ROWS_TO_IDENTIFY = 20
_IDENTIFYING_SHARE = 0.9


def function_count(spec: Spec, name: str) -> int:
    """The ways in which the models use a column: `x` and `x:arm` are one, and `I(x^2)` is another."""
    own = {column.name for column in spec.columns if not column.levels and name in (column.name, *column.sources)}
    terms = [term for model in spec.models for term in model.terms]
    terms += [(factor,) for model in spec.models for factor in (model.outcome, *model.offsets)]
    functions = {frozenset(factor for factor in term if factor.column in own) for term in terms} - {frozenset()}
    return sum(math.prod(max(len(factor.knots) - 1, 1) for factor in function) for function in functions)


def require_small_language(spec: Spec) -> None:
    banded = [column for column in spec.columns if column.breaks]
    if twice := repeated(source for column in banded for source in column.sources):
        raise StudyError(
            f"{twice!r} is cut into bands twice, and the rows between two cuts could be singled out. Keep one "
            "set of bands."
        )
    stops = {model.times[-1].column for model in spec.models if model.times}
    if twice := repeated(", ".join(sorted(spec.column[name].sources)) for name in stops):
        raise StudyError(f"Two times come from {twice}, and could be cut a day apart. Use one of them throughout.")
    if (count := sum(cohort.role == "models" for cohort in cohorts_of(spec))) > MOST_COHORTS:
        raise StudyError(
            f"The models have {count} different sets of columns or subsets, and the most is {MOST_COHORTS}. Set "
            "`shared_cohort = true`, use `crude = true` for unadjusted estimates, or split the study."
        )
    for column in spec.columns:
        if len(column.levels or ()) > MOST_LEVELS:
            raise StudyError(
                f"{column.name!r} has {len(column.levels or ())} levels, and the most is {MOST_LEVELS}, since a "
                "long list can name people. Merge levels (`merge` under [columns])."
            )
        if (terms := function_count(spec, column.name)) > MOST_TERMS_ON_A_NUMBER and not spec.exact:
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
    listed = {condition.column for condition in spec.conditions if not condition.is_inequality} | cuts(spec).keys()
    return [
        column.name
        for column in spec.columns
        if not column.breaks and (column.levels or column.name in listed or _matching_codes(spec, column))
    ]


def cuts(spec: Spec) -> dict[str, list[tuple[Condition, Condition]]]:
    """Pairs of inequalities on one column. Between two that are close, there could be one person."""
    inequalities = [condition for condition in spec.conditions if condition.is_inequality]
    pairs = [(a, b) for a, b in itertools.combinations(inequalities, 2) if a.column == b.column]
    return {a.column: [pair for pair in pairs if pair[0].column == a.column] for a, _ in pairs}


def identifier_findings(
    spec: Spec,
    distinct: Mapping[str, int],
    present: Mapping[str, int],
    between: Mapping[tuple[Condition, Condition], int],
) -> Iterator[Finding]:
    """`between` gives the rows between each pair of `cuts`."""
    for name, count in distinct.items():
        if present[name] < _LEAST_ROWS_TO_IDENTIFY or count <= _IDENTIFYING_SHARE * present[name]:
            continue
        column = spec.column[name]
        if column.levels:
            use = "sorts its values into levels. The researcher can leave it out, or use it as a number"
        elif any(condition.column == name and not condition.is_inequality for condition in spec.conditions):
            use = "matches it against listed values. The researcher can use an inequality, or drop the condition"
        elif any(0 < between[pair] < MIN_CELL for pair in cuts(spec).get(name, ())):
            use = "cuts it at two points with only one or two rows between. The researcher can move them apart"
        elif not _matching_codes(spec, column):
            continue
        else:
            use = (
                f"counts {', '.join(_matching_codes(spec, column)[:5])} as missing. The researcher can declare a range "
                "that leaves such codes outside, or let each site list its codes in its own --site file"
            )
        message = f"Nearly every row has its own value of {name!r}, so it may identify people, and the study {use}."
        yield Finding("identifier", message, (name,))


def _matching_codes(spec: Spec, column: Column) -> list[str]:
    """Missing codes that could be someone's true value."""
    if column.derive:
        return []
    low, high = column.range or (0, float("inf"))
    numbers = [key for code in (*spec.missing, *column.missing) if NUMERAL.fullmatch(key := level_key(code))]
    return [code for code in numbers if float(code) > 0 and low <= float(code) <= high]
