"""A model as plain data: its outcome, its terms and their factors."""

from typing import Annotated, Literal

from pydantic import AfterValidator, Field, StrictBool, StrictInt

from veilfit.records import Record, Text
from veilfit.stats.families import DEFAULT_FAMILY, FAMILIES, Family, family_name
from veilfit.stats.model.conditions import parse_condition
from veilfit.stats.model.tokens import numeral, quoted_name

MAX_TERMS = 200
MAX_POWER = 12
MAX_ORDER = 4
MAX_KNOTS = 7
MAX_CONDITIONS = 20
MAX_BREAKS = 60
LARGEST_VALUE = 1e40
CURVES_PREFIX = "curves."
"""Starts the name of a model that stands for curves."""
SITE = "site"
"""As a cluster, it means the owner."""


def _readable(text: str) -> str:
    parse_condition(text)
    return text


def _rising(values: tuple[float, ...]) -> tuple[float, ...]:
    if list(values) != sorted(set(values)):
        raise ValueError("each must be above the one before")
    return values


FamilyName = Annotated[str, Field(strict=True), AfterValidator(family_name)]
Bound = Annotated[float, Field(strict=True, allow_inf_nan=False, ge=-LARGEST_VALUE, le=LARGEST_VALUE)]
Rising = Annotated[tuple[Bound, ...], AfterValidator(_rising)]
Conditions = Annotated[tuple[Annotated[Text, AfterValidator(_readable)], ...], Field(max_length=MAX_CONDITIONS)]


class Factor(Record):
    """A column, its logarithm or its root, raised to a power; or a spline of it."""

    column: Text
    transform: Literal["log", "sqrt"] | None = None
    power: Annotated[StrictInt, Field(ge=1, le=MAX_POWER)] = 1
    knots: Annotated[Rising, Field(max_length=MAX_KNOTS)] = ()
    is_inline: StrictBool = False
    """The column is named by the arithmetic that derives it."""

    @property
    def is_plain(self) -> bool:
        return self.transform is None and self.power == 1 and not self.knots

    @property
    def label(self) -> str:
        name = self.column if self.is_inline else quoted_name(self.column)
        if self.knots:
            return f"rcs({name}, c({', '.join(map(numeral, self.knots))}))"
        if self.is_inline and not self.transform:
            return f"I({name})" if self.power == 1 else f"I(({name})^{self.power})"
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
    times: Annotated[tuple[Factor, ...], Field(max_length=2)] = ()
    """Of `Surv(stop, event)` or `Surv(start, stop, event)`. The event is the outcome."""
    strata: Annotated[tuple[Text, ...], Field(max_length=3)] = ()
    breaks: Annotated[Rising, Field(max_length=MAX_BREAKS)] = ()
    random: Text | None = None
    """What has a random intercept."""
    cluster: Text | None = None
    weights: Text | None = None
    heterogeneity: Annotated[tuple[Text, ...], Field(max_length=20)] = ()
    subset: Conditions = ()
    crude: StrictBool = False
    """Whether each term is also fitted on its own."""
    serves: Text | None = None
    """For a model that the study does not list, such as a crude one: the name of the model that it is for."""

    @property
    def distribution(self) -> Family:
        return FAMILIES[self.family]

    @property
    def factors(self) -> list[Factor]:
        return [self.outcome, *(factor for term in self.terms for factor in term), *self.offsets]

    @property
    def columns(self) -> list[str]:
        """All that a row must have."""
        carried = [*(time.column for time in self.times), *self.strata, *self.cluster_columns]
        return list(dict.fromkeys([*self.summed_columns, *carried]))

    @property
    def summed_columns(self) -> list[str]:
        """Those whose products are summed."""
        return list(dict.fromkeys([*(factor.column for factor in self.factors), *filter(None, [self.weights])]))

    @property
    def cluster_columns(self) -> list[str]:
        return [name for name in (self.random, self.cluster) if name and name != SITE]

    @property
    def groupings(self) -> tuple[str, ...]:
        """The columns whose crossings each have a baseline hazard, or a curve, of their own."""
        return self.strata if self.distribution.is_fitted else tuple(term[0].column for term in self.terms)

    @property
    def is_iterated(self) -> bool:
        return not self.distribution.is_least_squares or bool(self.weights or self.random)

    @property
    def has_intercept(self) -> bool:
        return self.intercept and not self.distribution.absorbs_intercept

    @property
    def response_label(self) -> str:
        inside = ", ".join(factor.label for factor in (*self.times, self.outcome))
        return f"Surv({inside})" if self.times else inside

    @property
    def baseline(self) -> "Model":
        """The model with no terms, against which a likelihood ratio is taken."""
        kept = {key: getattr(self, key) for key in ("outcome", "offsets", "family", "times", "strata", "breaks")}
        return Model(name=f"{self.outcome.column[:100]} with no terms", terms=(), serves="likelihood ratios", **kept)

    @property
    def bare_offsets(self) -> list[Factor]:
        """Those that enter a log scale as they are, which is right only if they are logarithms already."""
        return [offset for offset in self.offsets if offset.is_plain and self.distribution.ratio_name]

    @property
    def formula(self) -> str:
        parts = [*map(term_label, self.terms), *(f"offset({offset.label})" for offset in self.offsets)]
        parts += [f"strata({quoted_name(name)})" for name in self.strata]
        parts += [f"(1 | {quoted_name(self.random)})"] if self.random else []
        return f"{self.response_label} ~ {' + '.join(parts) or '1'}{'' if self.intercept else ' - 1'}"

    def crude_models(self) -> list["Model"]:
        """One for each column that has terms of its own, so that `x` and `I(x^2)` stay together."""
        by_column: dict[str, list[Term]] = {}
        for term in self.terms if self.crude else ():
            if len(term) == 1:
                by_column.setdefault(term[0].column, []).append(term)
        shared = {"crude": False, "serves": self.name, "intercept": True, "heterogeneity": ()}
        return [
            self.model_copy(update=shared | {"name": f"{self.name}, crude for {column}", "terms": tuple(terms)})
            for column, terms in by_column.items()
        ]
