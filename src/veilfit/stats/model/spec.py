"""The statistical part of a study: its columns and models, as plain data."""

import re
from functools import cached_property
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, StrictBool, StrictInt, model_validator

from veilfit.errors import suggestion
from veilfit.names import header_key, level_key, repeated
from veilfit.records import Record, Text
from veilfit.stats.families import DEFAULT_FAMILY, FAMILIES, Family, family_name

MAX_TERMS = 200
MAX_POWER = 12
MAX_ORDER = 4
MAX_MODELS = 20
LARGEST_VALUE = 1e40
_SAS_MISSING = tuple(f".{code}" for code in ("", *"ABCDEFGHIJKLMNOPQRSTUVWXYZ_"))
ALWAYS_MISSING = ("", "NA", "N/A", "#N/A", "NaN", "-NaN", "null", "?", *_SAS_MISSING)


PLAIN_NAME = re.compile(r"(?:[^\W\d]|\.(?!\d))[\w.]*")


FamilyName = Annotated[str, Field(strict=True), AfterValidator(family_name)]
Bound = Annotated[float, Field(strict=True, allow_inf_nan=False, ge=-LARGEST_VALUE, le=LARGEST_VALUE)]


class Column(Record):
    name: Text
    range: tuple[Bound, Bound] | None = None
    decimals: Annotated[StrictInt, Field(ge=0, le=15)] | None = None
    unit: Text | None = None
    levels: Annotated[tuple[Text, ...], Field(min_length=2, max_length=MAX_TERMS)] | None = None
    merge: Annotated[dict[Text, tuple[Text, ...]], Field(max_length=MAX_TERMS)] = {}
    missing: Annotated[tuple[Text, ...], Field(max_length=100)] = ()

    @model_validator(mode="after")
    def _coherent(self) -> Self:
        if self.range and self.range[0] >= self.range[1]:
            raise ValueError("range must be [lowest, highest]")
        if self.levels and (self.range or self.decimals is not None):
            raise ValueError("a category has levels, and no range or decimals")
        for level in self.merge:
            if level not in (self.levels or ()):
                raise ValueError(f"merge names {level!r}, which is not one of the levels")
        spellings = [*(self.levels or ()), *(each for group in self.merge.values() for each in group)]
        if twice := repeated(map(level_key, spellings)):
            raise ValueError(f"the level {twice!r} is listed twice (case, spaces and `.0` do not count)")
        return self


class Factor(Record):
    """A column, its logarithm or its root, raised to a power."""

    column: Text
    transform: Literal["log", "sqrt"] | None = None
    power: Annotated[StrictInt, Field(ge=1, le=MAX_POWER)] = 1

    @property
    def is_plain(self) -> bool:
        return self.transform is None and self.power == 1

    @property
    def label(self) -> str:
        name = self.column if PLAIN_NAME.fullmatch(self.column) else f"`{self.column}`"
        base = f"{self.transform}({name})" if self.transform else name
        return base if self.power == 1 else f"I({base}^{self.power})"


Term = Annotated[tuple[Factor, ...], Field(min_length=1, max_length=MAX_ORDER)]


def term_label(term: Term) -> str:
    return ":".join(factor.label for factor in term)


class Model(Record):
    name: Text
    outcome: Factor
    terms: Annotated[tuple[Term, ...], Field(max_length=MAX_TERMS)]
    intercept: StrictBool = True
    offsets: Annotated[tuple[Factor, ...], Field(max_length=4)] = ()
    family: FamilyName = DEFAULT_FAMILY

    @property
    def distribution(self) -> Family:
        return FAMILIES[self.family]

    @property
    def factors(self) -> list[Factor]:
        return [self.outcome, *(factor for term in self.terms for factor in term), *self.offsets]

    @property
    def bare_offsets(self) -> list[Factor]:
        """Those that enter a log scale as they are, which is right only if they are logarithms already."""
        return [offset for offset in self.offsets if offset.is_plain and self.distribution.ratio_name]

    @property
    def formula(self) -> str:
        parts = [*map(term_label, self.terms), *(f"offset({offset.label})" for offset in self.offsets)]
        return f"{self.outcome.label} ~ {' + '.join(parts) or '1'}{'' if self.intercept else ' - 1'}"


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

    @cached_property
    def column(self) -> dict[str, Column]:
        return {column.name: column for column in self.columns}

    @property
    def has_rounds(self) -> bool:
        return self.screen or self.robust or any(not model.distribution.is_least_squares for model in self.models)

    @cached_property
    def is_plain(self) -> bool:
        """One round of columns, categories, squares and two-way products, whose exact sums are safe."""
        terms = [term for model in self.models for term in (*model.terms, *zip(model.factors))]
        is_simple = all(sum(factor.power for factor in term) <= 2 for term in terms)
        has_transform = any(factor.transform for term in terms for factor in term)
        return is_simple and not (has_transform or self.has_rounds or self.site_effects)

    @cached_property
    def may_be_jittered(self) -> bool:
        """In a plain study a site jitters only for long values, which declared decimals rule out."""
        has_undeclared = any(not column.levels and column.decimals is None for column in self.columns)
        return not self.exact and (not self.is_plain or has_undeclared)

    @model_validator(mode="after")
    def _coherent(self) -> Self:
        if twice := repeated(header_key(column.name) for column in self.columns):
            raise ValueError(f"the column {twice!r} is spelled in two ways; use one")
        if twice := repeated(model.name for model in self.models):
            raise ValueError(f"two models are named {twice!r}")
        for model in self.models:
            self.check_model(model)
        if self.table_by and not (self.table_by in self.column and self.column[self.table_by].levels):
            raise ValueError(f"table_by: {self.table_by!r} must be a column with declared levels")
        used = {factor.column for model in self.models for factor in model.factors} | {self.table_by}
        if unused := [name for name in self.column if name not in used]:
            raise ValueError(f"the column {unused[0]!r} is in no model")
        return self

    def check_model(self, model: Model) -> None:
        """Raises ValueError unless the model makes sense on these columns."""
        where = f"model {model.name!r}"
        for factor in model.factors:
            if factor.column not in self.column:
                hint = suggestion(factor.column, self.column)
                raise ValueError(f"{where}: the study has no column {factor.column!r}.{hint}")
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
