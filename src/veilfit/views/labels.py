"""The study's labels and units, in place of its columns' names."""

from collections.abc import Sequence
from dataclasses import replace

from veilfit.stats.model.columns import Column
from veilfit.stats.model.spec import Spec
from veilfit.stats.model.terms import CURVES_PREFIX, SITE, Factor
from veilfit.stats.model.tokens import numeral


def with_unit(column: Column) -> str:
    return f"{column.title} ({column.unit})" if column.unit else column.title


def factor_title(spec: Spec, factor: Factor) -> str:
    column = spec.column[factor.column]
    if not column.label and not factor.knots:
        return column.name if factor.is_plain else factor.label
    title = f"{factor.transform}({column.title})" if factor.transform else column.title
    return title if factor.power == 1 else f"{title}^{factor.power}"


def per_step(column: Column, step: float) -> str:
    """Follows a number's title."""
    if step == 1 and not column.unit:
        return ""
    return f", per {numeral(step)} {column.unit or 'units'}"


def cluster_title(spec: Spec, name: str) -> str:
    return name if name == SITE else spec.column[name].title


def named(name: str) -> str:
    """As in "Model 'main'" or "Curves 'by_arm'"."""
    return f"{'Curves' if name.startswith(CURVES_PREFIX) else 'Model'} {name.removeprefix(CURVES_PREFIX)!r}"


def subset_sentences(spec: Spec, subset: Sequence[str]) -> list[str]:
    conditions = " and ".join(labelled_condition(spec, words) for words in subset)
    return [f"Only rows where {conditions}."] if subset else []


def labelled_condition(spec: Spec, words: str) -> str:
    """`words` are those of one of the study's conditions."""
    condition = next(condition for condition in spec.conditions if condition.words == words)
    column = spec.column[condition.column]
    return replace(condition, column=column.title, constants=tuple(map(column.level_title, condition.labels))).words
