"""The statistical part of a study: its columns and models, as plain data."""

from functools import cached_property
from typing import Annotated, Any, Self

from pydantic import Field, StrictBool, StrictInt, model_validator

from veilfit.names import repeated
from veilfit.records import Record, Text
from veilfit.stats.model import checks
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
    def binary_outcomes(self) -> set[str]:
        return {model.outcome.column for model in self.models if model.distribution.is_binary}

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

    def changed(self, **changes: Any) -> "Spec":
        """Unchecked, for a part of a study that has been checked as a whole."""
        part = Spec.model_construct(**{key: getattr(self, key) for key in Spec.model_fields} | changes)
        # Every part cuts a time on the same grid.
        vars(part)["time_breaks"] = self.time_breaks
        return part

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
        is_iterated = any(model.is_iterated or model.cluster or model.heterogeneity for model in self.models)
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

    @cached_property
    def time_breaks(self) -> dict[str, tuple[tuple[float, ...], bool]]:
        """For each time: all the breaks that the study gives, and whether a model needs them chosen."""
        by_time: dict[str, list[Model]] = {}
        for model in (model for model in self.models if model.times):
            by_time.setdefault(model.times[-1].column, []).append(model)
        return {
            name: (
                tuple(sorted({end for model in models for end in model.breaks})),
                not all(model.breaks for model in models),
            )
            for name, models in by_time.items()
        }

    @model_validator(mode="after")
    def _coherent(self) -> Self:
        checks.check_spec(self)
        return self

    def check_model(self, model: Model) -> None:
        checks.check_model(self, model)

    def is_cluster_label(self, name: str) -> bool:
        """Whether it only tells clusters apart, and so may be any text."""
        if self.column[name].levels or self.column[name].derive or name in self.describe:
            return False
        uses = [
            name in model.cluster_columns and name not in model.summed_columns
            for model in self.models
            if name in model.columns
        ]
        others = [
            *(rule.column for rule in self.conditions),
            *(s for column in self.columns if column.derive for s in column.sources),
        ]
        return bool(uses) and all(uses) and name not in others

    def is_text(self, name: str) -> bool:
        """Whether it has no levels, and a condition compares it with text."""
        return not self.column[name].levels and any(rule.column == name and rule.has_text for rule in self.conditions)
