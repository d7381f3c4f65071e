"""Whether a study's columns, conditions and models fit together. Each fault is a ValueError."""

import math
from typing import TYPE_CHECKING

from veilfit.errors import suggestion
from veilfit.names import header_key, repeated
from veilfit.stats.model.columns import Column
from veilfit.stats.model.conditions import Condition, parse_condition
from veilfit.stats.model.terms import Model, term_label

if TYPE_CHECKING:
    from veilfit.stats.model.spec import Spec

MOST_STRATA = 24
MOST_PIECES = 120


def check_spec(spec: "Spec") -> None:
    if twice := repeated(header_key(column.name) for column in spec.file_columns):
        raise ValueError(f"the column {twice!r} is spelled in two ways; use one")
    if twice := repeated(column.name for column in spec.columns):
        raise ValueError(f"the column {twice!r} is listed twice")
    if twice := repeated(model.name for model in spec.models):
        raise ValueError(f"two models are named {twice!r}")
    for model in spec.models:
        check_model(spec, model)
        if model.serves:
            raise ValueError(f"model {model.name!r} cannot serve another")
    for name in (*spec.describe, *(condition.column for condition in spec.conditions)):
        _require_column(spec, name, "a condition or `describe`")
    for column in spec.columns:
        _check_sources(spec, column)
    if spec.table_by and not (spec.table_by in spec.column and spec.column[spec.table_by].levels):
        raise ValueError(f"table_by: {spec.table_by!r} must be a column with declared levels")
    named = [*spec.analysed, *(condition.column for condition in spec.conditions)]
    used = {*named, *spec.sources_of(named)}
    for condition in spec.conditions:
        _check_condition(spec, condition)
    if unused := [name for name in spec.column if name not in used]:
        raise ValueError(f"the column {unused[0]!r} is in no model")


def check_model(spec: "Spec", model: Model) -> None:
    """Raises ValueError unless the model makes sense on these columns."""
    where = f"model {model.name!r}"
    for name in model.columns:
        _require_column(spec, name, where)
    _check_survival(spec, model, where)
    _check_clustering(spec, model, where)
    for factor in model.factors:
        if factor.knots and (
            len(factor.knots) < 3 or factor.transform or factor.power > 1 or factor in (model.outcome, *model.offsets)
        ):
            raise ValueError(f"{where}: a spline is a predictor, of a plain column, with three knots or more")
        if spec.column[factor.column].levels and (not factor.is_plain or factor in model.offsets):
            raise ValueError(f"{where}: {factor.column!r} is a category, so it cannot be used as a number")
    levels = spec.column[model.outcome.column].levels
    if fault := model.distribution.outcome_fault(len(levels or ())):
        raise ValueError(f"{where}: {fault}")
    if not model.distribution.is_least_squares and not model.outcome.is_plain:
        raise ValueError(f"{where}: the outcome of a {model.family} model must be a plain column")
    if model.outcome in model.factors[1:]:
        raise ValueError(f"{where}: {model.outcome.label} is on both sides of the formula")
    if model.distribution.absorbs_intercept and not model.intercept:
        raise ValueError(f"{where} has no intercept to remove")
    if not model.terms and model.distribution.is_fitted and (spec.site_effects or not model.has_intercept):
        raise ValueError(f"{where} has nothing to estimate; add a term")


def _require_column(spec: "Spec", name: str, where: str) -> None:
    if name not in spec.column:
        raise ValueError(f"{where}: the study has no column {name!r}.{suggestion(name, spec.column)}")


def _check_sources(spec: "Spec", column: Column) -> None:
    for source in column.sources if column.derive else ():
        _require_column(spec, source, f"columns.{column.name}")
        if spec.column[source].derive or spec.column[source].levels:
            raise ValueError(
                f"{column.name!r} is derived from {source!r}, which must be a number in the sites' files, and "
                "neither a category nor derived itself"
            )


def _check_condition(spec: "Spec", condition: Condition) -> None:
    column, where = spec.column[condition.column], f"the condition that {condition.words}"
    if condition.is_inequality and (column.levels or condition.has_text):
        raise ValueError(f"{where} needs numbers. For a category, list its levels, as in stage in [2, 3]")
    if spec.is_text(column.name):
        is_compared = any(other.column == column.name and other.is_inequality for other in spec.conditions)
        others = [other for other in spec.columns if other is not column or other.derive]
        if is_compared or column.name in (
            *spec.analysed,
            *(name for other in others for name in (other.name, *other.sources)),
        ):
            raise ValueError(f"{where} takes {column.name!r} for text, so declare its levels under [columns]")
    # A value beyond the levels can be named only to exclude it.
    may_be_other = (
        condition.operator == "not in" and not column.derive and condition in map(parse_condition, spec.eligible)
    )
    for label in condition.labels if column.levels and not may_be_other else ():
        if column.position(label) is None:
            raise ValueError(f"{where} names {label!r}, which is not a level.{suggestion(label, column.levels or ())}")


def _check_survival(spec: "Spec", model: Model, where: str) -> None:
    family = model.distribution
    if family.has_times != bool(model.times):
        raise ValueError(f'{where}: Surv(time, event) and family = "cox" go together')
    if not model.times and (model.strata or model.breaks):
        raise ValueError(f"{where}: strata() and breaks are for Cox models")
    for time in model.times:
        if spec.column[time.column].levels or not time.is_plain or time.column in model.summed_columns:
            raise ValueError(f"{where}: the time {time.label} must be a plain number, and in no term")
    for name in model.groupings:
        if not spec.column[name].levels:
            raise ValueError(f"{where}: declare the levels of {name!r} under [columns], since it forms groups")
    if not family.is_fitted and (
        model.strata or model.offsets or model.random or any(term[1:] for term in model.terms)
    ):
        raise ValueError(f"{where}: write Surv(time, event) ~ group, or ~ 1")
    if model.breaks and model.breaks[0] < 1e-6:
        raise ValueError(f"{where}: breaks are times after zero")
    strata = math.prod(len(spec.column[name].levels or ()) for name in model.groupings)
    if not (spec.site_effects and family.is_fitted) and (
        strata > MOST_STRATA or strata * (len(model.breaks) + 1) > MOST_PIECES
    ):
        raise ValueError(
            f"{where} can have {MOST_STRATA} strata or groups, and {MOST_PIECES} intervals over all of them. Merge "
            "levels, or give fewer breaks"
        )


def _check_clustering(spec: "Spec", model: Model, where: str) -> None:
    if model.random and not model.distribution.takes_random_intercept:
        raise ValueError(f"{where}: only linear, logistic and Poisson models take a random intercept. Use `cluster`")
    if model.random and (model.cluster or model.weights or spec.site_effects):
        raise ValueError(f"{where}: a random intercept cannot go with `cluster`, `weights` or `site_effects`")
    if model.weights and (spec.column[model.weights].levels or model.weights == model.outcome.column):
        raise ValueError(f"{where}: weights are a column of numbers, other than the outcome")
    terms = list(map(term_label, model.terms))
    for name in model.heterogeneity:
        if name not in terms:
            raise ValueError(f"{where}: heterogeneity names {name!r}, which is not a term.{suggestion(name, terms)}")
