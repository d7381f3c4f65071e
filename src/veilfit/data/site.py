"""How one site's files differ from the study's vocabulary."""

import io
from collections.abc import Collection, Sequence
from typing import Annotated, Literal

from pydantic import BeforeValidator, field_validator

from veilfit import files
from veilfit.data.dates import Order
from veilfit.errors import StudyError, suggestion
from veilfit.names import FLAG_PAIRS, FLAGS, NUMERAL, header_key, level_key, name_key, repeated
from veilfit.records import Record, Text
from veilfit.stats.model.columns import Column
from veilfit.stats.model.spec import ALWAYS_MISSING

_Spellings = Annotated[tuple[Literal[""] | Text, ...], BeforeValidator(files.labels)]


class Site(Record):
    """A site's own mapping. It may name columns that the study at hand does not use."""

    columns: dict[Text, Text] = {}
    """The header in the file, by the study's name."""
    levels: dict[Text, dict[Text, _Spellings]] = {}
    """Local spellings, by column and by the study's level. `""` is an empty cell."""
    missing: dict[Text, files.Labels] = {}
    decimal: Literal[".", ","] | None = None
    dates: Order | None = None
    """The order of day and month, in a date such as 03/04/2020."""
    encoding: Text | None = None
    sheet: Text | None = None
    row_names: bool | None = None
    """Whether a header that is one cell short lacks its first name, and not its last."""
    record_labels: _Spellings = ()
    """Cells such as "average" that do not mark a summary row."""

    @field_validator("encoding")
    @classmethod
    def _known(cls, encoding: str | None) -> str | None:
        try:
            io.TextIOWrapper(io.BytesIO(), encoding)
        except LookupError:
            raise ValueError("not a known encoding, such as cp1250 or utf-16-le") from None
        return encoding

    @classmethod
    def load(cls, source: "Site | files.PathLike | None") -> "Site":
        if source is None or isinstance(source, Site):
            return source or cls()
        return files.validated(cls, files.read_toml(source), source)


class Vocabulary:
    """The headers, levels and missing codes that a site's cells are matched against."""

    def __init__(
        self, columns: Sequence[Column], missing: Sequence[str], site: Site, text: Collection[str] = ()
    ) -> None:
        """`text` names the columns that have no levels and yet are no numbers."""
        self._text = text
        self.columns = {column.name: column for column in columns}
        headers = {name_key(name): header for name, header in site.columns.items()}
        spellings = {name_key(name): each for name, each in site.levels.items()}
        codes = {name_key(name): each for name, each in site.missing.items()}
        self.headers = {name: header_key(headers.get(name_key(name), name)) for name in self.columns}
        if twice := repeated(self.headers.values()):
            raise StudyError(f"The site file reads two of the study's columns from {twice!r}. Correct its [columns].")
        self.levels: dict[str, dict[str, int]] = {}
        """The position of the level that each spelling stands for. Empty for a column of numbers."""
        self.flags: dict[str, dict[str, int]] = {}
        """For a column of numbers, the words that stand for 0 and 1."""
        self.missing: dict[str, set[str]] = {}
        common = {*map(level_key, [*ALWAYS_MISSING, *missing])}
        for name, column in self.columns.items():
            local = spellings.get(name_key(name), {})
            gaps = common.union(map(level_key, [*column.missing, *codes.get(name_key(name), ())]))
            known = _levels(column, local)
            self.missing[name] = gaps - known.keys()
            implied = _implied_flags(known) if column.levels else FLAGS
            words = {word: value for word, value in implied.items() if word not in gaps} | known
            self.levels[name], self.flags[name] = (words, {}) if column.levels else ({}, words)

    def is_number(self, name: str) -> bool:
        return not self.levels[name] and name not in self._text


def _implied_flags(levels: dict[str, int]) -> dict[str, int]:
    """Two levels that are one program's no and yes may be written as any other's."""
    for no, yes in FLAG_PAIRS:
        if {levels.get(no), levels.get(yes)} == set(levels.values()) == {0, 1}:
            return {word: levels[own] for pair in FLAG_PAIRS for word, own in zip(pair, (no, yes), strict=True)}
    return {}


def _levels(column: Column, local: dict[str, tuple[str, ...]]) -> dict[str, int]:
    positions = {level_key(level): i for i, level in enumerate(column.levels or ("0", "1"))}
    for level, merged in column.merge.items():
        positions |= dict.fromkeys(map(level_key, merged), positions[level_key(level)])
    where = f"[levels.{column.name}] in the site file"
    if twice := repeated(level_key(spelling) for each in local.values() for spelling in each):
        raise StudyError(f"{where} lists {twice!r} twice. Give it one level.")
    for level in local:
        if level_key(level) not in positions:
            hint = suggestion(level, column.levels or ())
            raise StudyError(f"{where} names {level!r}, which is not a level in this study.{hint}")
    spelled = {level_key(spelling): positions[level_key(level)] for level in local for spelling in local[level]}
    if column.levels:
        return positions | spelled
    if any(map(NUMERAL.fullmatch, spelled.keys() - {key for key, at in positions.items() if spelled.get(key) == at})):
        raise StudyError(f"{where} recodes numbers, but the study declares no levels for it. Recode the file.")
    return {word: value for word, value in spelled.items() if word not in positions}
