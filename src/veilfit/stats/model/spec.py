"""The statistical part of a study: its columns and models, as plain data."""

from functools import cached_property
from typing import Annotated, Self

from pydantic import Field, StrictBool, StrictInt, model_validator

from veilfit.errors import suggestion
from veilfit.names import header_key, repeated
from veilfit.records import Record, Text
from veilfit.stats.model.columns import Column
from veilfit.stats.model.conditions import Condition, parse_condition
from veilfit.stats.model.terms import MAX_TERMS, Conditions, Model

MAX_MODELS = 20
MAX_DESCRIBED = 30
_SAS_MISSING = tuple(f".{code}" for code in ("", *"ABCDEFGHIJKLMNOPQRSTUVWXYZ_"))
ALWAYS_MISSING = ("", "NA", "N/A", "#N/A", "NaN", "-NaN", "null", "?", *_SAS_MISSING)


class Spec(Record):
    """Everything that decides which sums an owner computes."""

    columns: Annotated[tuple[Column, ...], Field(max_length=MAX_TERMS)]
    models: Annotated[tuple[Model, ...], Field(min_length=1, max_length=MAX_MODELS)]
    missing: Annotated[tuple[Text, ...], Field(max_length=100)] = ()
    site_effects: StrictBool = False
    robust: StrictBool = False
    screen: StrictBool = False
    exact: StrictBool = False
    table_by: Text | None = None
    max_rows: Annotated[StrictInt, Field(ge=1000, le=10**15)] = 10**9
    eligible: Conditions = ()
    describe: Annotated[tuple[Text, ...], Field(max_length=MAX_DESCRIBED)] = ()
    shared_cohort: StrictBool = False

    @cached_property
    def column(self) -> dict[str, Column]:
        return {column.name: column for column in self.columns}

    @cached_property
    def file_columns(self) -> list[Column]:
        return [column for column in self.columns if not column.derive]

    @cached_property
    def conditions(self) -> list[Condition]:
        """Of eligibility, in order, and then of the subsets."""
        texts = [*self.eligible, *(text for model in self.models for text in model.subset)]
        return list(dict.fromkeys(map(parse_condition, texts)))

    @cached_property
    def analysed(self) -> list[str]:
        """The columns of the models and of Table 1."""
        modelled = [name for model in self.models for name in model.columns]
        return list(dict.fromkeys([*modelled, *filter(None, [self.table_by]), *self.describe]))

    @property
    def shapes_counts(self) -> bool:
        """Whether its own conditions or missing codes decide which rows count as excluded."""
        return bool(self.conditions or self.missing or any(column.missing for column in self.columns))

    def sharing_a_cohort(self) -> "Spec":
        return Spec.model_validate(self.model_dump() | {"shared_cohort": True})

    def sources_of(self, names: list[str] | tuple[str, ...]) -> set[str]:
        return {source for name in names for source in self.column[name].sources}

    @cached_property
    def has_rounds(self) -> bool:
        """Only a screen can blur the difference between two cohorts that share a column."""
        if self.screen:
            return True
        modelled = [name for model in self.models for name in model.columns]
        apart = {name for name in self.describe if name not in modelled and name != self.table_by}
        sources = [*self.sources_of(modelled), *(source for name in apart for source in self.column[name].sources)]
        has_overlap = bool(repeated(sources)) or any(model.subset for model in self.models)
        is_iterated = any(not model.distribution.is_least_squares for model in self.models)
        return self.robust or is_iterated or has_overlap

    @cached_property
    def is_plain(self) -> bool:
        """One round of columns, categories, squares and two-way products, whose exact sums are safe."""
        terms = [term for model in self.models for term in (*model.terms, *zip(model.factors))]
        is_simple = all(sum(factor.power for factor in term) <= 2 for term in terms)
        has_transform = any(factor.transform or factor.knots for term in terms for factor in term)
        derives_numbers = any(
            self.column[factor.column].derive and not self.column[factor.column].levels
            for term in terms
            for factor in term
        )
        return is_simple and not (has_transform or derives_numbers or self.has_rounds or self.site_effects)

    @cached_property
    def may_be_jittered(self) -> bool:
        """In a plain study a site jitters only for long values, which declared decimals rule out."""
        has_undeclared = any(not column.levels and column.decimals is None for column in self.columns)
        return not self.exact and (not self.is_plain or has_undeclared)

    @model_validator(mode="after")
    def _coherent(self) -> Self:
        if twice := repeated(header_key(column.name) for column in self.file_columns):
            raise ValueError(f"the column {twice!r} is spelled in two ways; use one")
        if twice := repeated(column.name for column in self.columns):
            raise ValueError(f"the column {twice!r} is listed twice")
        if twice := repeated(model.name for model in self.models):
            raise ValueError(f"two models are named {twice!r}")
        for model in self.models:
            self.check_model(model)
            if model.serves:
                raise ValueError(f"model {model.name!r} cannot serve another")
        for name in (*self.describe, *(condition.column for condition in self.conditions)):
            self._require_column(name, "a condition or `describe`")
        for column in self.columns:
            self._check_sources(column)
        if self.table_by and not (self.table_by in self.column and self.column[self.table_by].levels):
            raise ValueError(f"table_by: {self.table_by!r} must be a column with declared levels")
        named = [*self.analysed, *(condition.column for condition in self.conditions)]
        used = {*named, *self.sources_of(named)}
        for condition in self.conditions:
            self._check_condition(condition)
        if unused := [name for name in self.column if name not in used]:
            raise ValueError(f"the column {unused[0]!r} is in no model")
        return self

    def check_model(self, model: Model) -> None:
        """Raises ValueError unless the model makes sense on these columns."""
        where = f"model {model.name!r}"
        for factor in model.factors:
            self._require_column(factor.column, where)
            if factor.knots and (
                len(factor.knots) < 3
                or factor.transform
                or factor.power > 1
                or factor in (model.outcome, *model.offsets)
            ):
                raise ValueError(f"{where}: a spline is a predictor, of a plain column, with three knots or more")
            if self.column[factor.column].levels and (not factor.is_plain or factor in model.offsets):
                raise ValueError(f"{where}: {factor.column!r} is a category, so it cannot be used as a number")
        levels = self.column[model.outcome.column].levels
        if levels and (fault := model.distribution.category_fault(len(levels))):
            raise ValueError(f"{where}: {fault}")
        if not model.distribution.is_least_squares and not model.outcome.is_plain:
            raise ValueError(f"{where}: the outcome of a {model.family} model must be a plain column")
        if model.outcome in model.factors[1:]:
            raise ValueError(f"{where}: {model.outcome.label} is on both sides of the formula")
        if not model.terms and (self.site_effects or not model.intercept):
            raise ValueError(f"{where} has nothing to estimate; add a term")

    def _require_column(self, name: str, where: str) -> None:
        if name not in self.column:
            raise ValueError(f"{where}: the study has no column {name!r}.{suggestion(name, self.column)}")

    def _check_sources(self, column: Column) -> None:
        for source in column.sources if column.derive else ():
            self._require_column(source, f"columns.{column.name}")
            if self.column[source].derive or self.column[source].levels:
                raise ValueError(
                    f"{column.name!r} is derived from {source!r}, which must be a number in the sites' files, and "
                    "neither a category nor derived itself"
                )

    def _check_condition(self, condition: Condition) -> None:
        column, where = self.column[condition.column], f"the condition that {condition.words}"
        if condition.is_inequality and (column.levels or condition.has_text):
            raise ValueError(f"{where} needs numbers. For a category, list its levels, as in stage in [2, 3]")
        if self.is_text(column.name):
            is_compared = any(other.column == column.name and other.is_inequality for other in self.conditions)
            others = [other for other in self.columns if other is not column or other.derive]
            if is_compared or column.name in (
                *self.analysed,
                *(name for other in others for name in (other.name, *other.sources)),
            ):
                raise ValueError(f"{where} takes {column.name!r} for text, so declare its levels under [columns]")
        # A value beyond the levels can be named only to exclude it.
        may_be_other = (
            condition.operator == "not in" and not column.derive and condition in map(parse_condition, self.eligible)
        )
        for label in condition.labels if column.levels and not may_be_other else ():
            if column.position(label) is None:
                raise ValueError(
                    f"{where} names {label!r}, which is not a level.{suggestion(label, column.levels or ())}"
                )

    def is_text(self, name: str) -> bool:
        """Whether it has no levels, and a condition compares it with text."""
        return not self.column[name].levels and any(rule.column == name and rule.has_text for rule in self.conditions)
