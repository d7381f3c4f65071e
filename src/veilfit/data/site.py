"""How one site's files differ from the study's vocabulary."""

import io
from collections.abc import Sequence
from typing import Literal

from pydantic import field_validator

from veilfit import files
from veilfit.errors import StudyError, suggestion
from veilfit.names import header_key, level_key, name_key, repeated
from veilfit.records import Record, Text
from veilfit.stats.model.spec import ALWAYS_MISSING, Column


class Site(Record):
    """A site's own mapping. It may name columns that the study at hand does not use."""

    columns: dict[Text, Text] = {}
    """The header in the file, by the study's name."""
    levels: dict[Text, dict[Text, files.Labels]] = {}
    """Local spellings, by column and by the study's level."""
    missing: dict[Text, files.Labels] = {}
    decimal: Literal[".", ","] | None = None
    encoding: Text | None = None
    sheet: Text | None = None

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

    def __init__(self, columns: Sequence[Column], missing: Sequence[str], site: Site) -> None:
        self.columns = {column.name: column for column in columns}
        headers = {name_key(name): header for name, header in site.columns.items()}
        spellings = {name_key(name): each for name, each in site.levels.items()}
        codes = {name_key(name): each for name, each in site.missing.items()}
        self.headers = {name: header_key(headers.get(name_key(name), name)) for name in self.columns}
        if twice := repeated(self.headers.values()):
            raise StudyError(f"The site file reads two of the study's columns from {twice!r}. Correct its [columns].")
        self.levels = {each.name: _levels(each, spellings.get(name_key(each.name), {})) for each in columns}
        self.missing = {
            each.name: {
                *map(level_key, [*ALWAYS_MISSING, *missing, *each.missing, *codes.get(name_key(each.name), ())])
            }
            - self.levels[each.name].keys()
            for each in columns
        }


def _levels(column: Column, local: dict[str, tuple[str, ...]]) -> dict[str, int]:
    positions = {level_key(level): i for i, level in enumerate(column.levels or ())}
    for level, merged in column.merge.items():
        positions |= dict.fromkeys(map(level_key, merged), positions[level_key(level)])
    where = f"[levels.{column.name}] in the site file"
    if twice := repeated(level_key(spelling) for each in local.values() for spelling in each):
        raise StudyError(f"{where} lists {twice!r} twice. Give it one level.")
    for level in local:
        if level_key(level) not in positions:
            hint = suggestion(level, column.levels or ())
            raise StudyError(f"{where} names {level!r}, which is not a level in this study.{hint}")
    return positions | {level_key(each): positions[level_key(level)] for level in local for each in local[level]}
