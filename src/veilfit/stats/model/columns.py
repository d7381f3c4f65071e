"""A study's columns: those of a site's file, and those derived from them."""

import itertools
from typing import Annotated, Self

from pydantic import AfterValidator, Field, StrictBool, StrictInt, model_validator

from veilfit.names import level_key, repeated
from veilfit.records import Record, Text
from veilfit.stats.model.derivation import Derivation, parse_derivation
from veilfit.stats.model.terms import MAX_TERMS, Bound, Rising
from veilfit.stats.model.tokens import numeral


def _derivable(text: str) -> str:
    parse_derivation(text)
    return text


class Column(Record):
    name: Text
    range: tuple[Bound, Bound] | None = None
    decimals: Annotated[StrictInt, Field(ge=0, le=15)] | None = None
    unit: Text | None = None
    levels: Annotated[tuple[Text, ...], Field(min_length=2, max_length=MAX_TERMS)] | None = None
    merge: Annotated[dict[Text, tuple[Text, ...]], Field(max_length=MAX_TERMS)] = {}
    missing: Annotated[tuple[Text, ...], Field(max_length=100)] = ()
    derive: Annotated[Text, AfterValidator(_derivable)] | None = None
    breaks: Annotated[Rising, Field(max_length=MAX_TERMS - 1)] = ()
    """Each starts a band."""
    blank: Text | None = None
    """The level that a missing value counts as."""
    label: Text | None = None
    labels: Annotated[dict[Text, Text], Field(max_length=MAX_TERMS)] = {}
    step: Annotated[Bound, Field(gt=0)] | None = None
    """Its effect is reported for this many units."""
    date: StrictBool = False
    """Its cells are dates, and its values whole days since 1970."""

    @property
    def derivation(self) -> Derivation | None:
        return parse_derivation(self.derive) if self.derive else None

    @property
    def sources(self) -> tuple[str, ...]:
        """The file's columns behind it."""
        return self.derivation.sources if self.derivation else (self.name,)

    @property
    def title(self) -> str:
        return self.label or self.name

    def level_title(self, level: str) -> str:
        return self.labels.get(level, level)

    def position(self, label: str) -> int | None:
        keys = [level_key(level) for level in self.levels or ()]
        return keys.index(level_key(label)) if level_key(label) in keys else None

    @model_validator(mode="after")
    def _coherent(self) -> Self:
        if self.range and self.range[0] >= self.range[1]:
            raise ValueError("range must be [lowest, highest]")
        if self.levels and (self.range or self.decimals is not None or self.step):
            raise ValueError("a category has levels, and no range, decimals or step")
        if self.date and (self.levels or self.derive or self.range or self.decimals is not None):
            raise ValueError("a date is a column of the file, with no levels, derive, range or decimals")
        for key, named in (("merge", self.merge), ("labels", self.labels), ("blank", filter(None, [self.blank]))):
            for level in named:
                if level not in (self.levels or ()):
                    raise ValueError(f"{key} names {level!r}, which is not one of the levels")
        spellings = [*(self.levels or ()), *itertools.chain(*self.merge.values())]
        if twice := repeated(map(level_key, spellings)):
            raise ValueError(f"the level {twice!r} is listed twice (case, spaces and `.0` do not count)")
        if self.derive and (self.merge or self.missing or self.decimals is not None):
            raise ValueError("merge, missing and decimals belong to the file's columns, not to a derived one")
        if self.breaks and not self.derive:
            raise ValueError('bands are a new column, as in older = { derive = "age", breaks = [65] }')
        if self.derive and len(self.band_positions) != len(self.breaks) + bool(self.breaks):
            raise ValueError("a derived column's levels are its bands, so it needs one more of them than it has breaks")
        return self

    @property
    def band_positions(self) -> list[int]:
        """Among the levels. The level for blanks is a band too, unless it is one more than the bands need."""
        positions = list(range(len(self.levels or ())))
        if self.blank and len(positions) == len(self.breaks) + 2:
            positions.remove((self.levels or ()).index(self.blank))
        return positions


def band_names(breaks: list[float] | tuple[float, ...]) -> tuple[str, ...]:
    ends = list(map(numeral, breaks))
    return (
        f"under {ends[0]}",
        *(f"{low} to under {high}" for low, high in itertools.pairwise(ends)),
        f"{ends[-1]} and over",
    )
