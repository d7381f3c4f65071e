"""Turns a steward's answers about headers and codes into a site file."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from veilfit import files
from veilfit.data.site import Site, Vocabulary
from veilfit.names import header_key, level_key, name_key
from veilfit.stats.model.columns import Column
from veilfit.stats.model.spec import Spec

MISSING, UNMATCHED = "missing", ""
"""A spelling's other meanings are the positions of levels, as text."""


@dataclass(frozen=True)
class Code:
    spelling: str
    rows: int
    meaning: str
    usual_meaning: str
    """With no site file."""

    @property
    def may_be_missing(self) -> bool:
        return self.usual_meaning in (MISSING, UNMATCHED)


@dataclass(frozen=True)
class ColumnCodes:
    column: Column
    codes: list[Code]
    other_missing: list[str]
    """The site's codes for missing that are not among `codes`, such as 999."""

    @property
    def levels(self) -> Sequence[str]:
        return self.column.levels or ("0", "1")


def matched_headers(spec: Spec, site: Site, headers: Sequence[str]) -> dict[str, str | None]:
    by_key = {header_key(header): header for header in headers}
    wanted = Vocabulary(spec.file_columns, spec.missing, site).headers
    return {name: by_key.get(key) for name, key in wanted.items()}


def with_headers(spec: Spec, site: Site, headers: Mapping[str, str | None]) -> Site:
    columns = _without(site.columns, list(headers))
    columns |= {name: header for name, header in headers.items() if header and header_key(header) != header_key(name)}
    return revised(spec, site, columns=columns)


def column_codes(spec: Spec, site: Site, spellings: Mapping[str, Mapping[str, int]]) -> list[ColumnCodes]:
    """Those with the most to match come first."""
    own, usual = (Vocabulary(spec.file_columns, spec.missing, source) for source in (site, Site()))
    columns = []
    for column in spec.file_columns:
        name, counts = column.name, spellings.get(column.name, {})
        codes = [
            Code(spelling, rows, _meaning(own, name, spelling), _meaning(usual, name, spelling))
            for spelling, rows in counts.items()
        ]
        listed = set(map(level_key, counts))
        others = [code for code in _entry(site.missing, name) or () if level_key(code) not in listed]
        columns.append(ColumnCodes(column, codes, others))
    return sorted(columns, key=lambda asked: (all(code.usual_meaning for code in asked.codes), not asked.codes))


def with_codes(spec: Spec, site: Site, answers: Sequence[ColumnCodes]) -> Site:
    """Spellings that the site file knows from other data stay in it."""
    names = [answer.column.name for answer in answers]
    levels, missing = _without(site.levels, names), _without(site.missing, names)
    for answer in answers:
        name, asked = answer.column.name, {level_key(code.spelling) for code in answer.codes}
        by_level = {
            level: [spelling for spelling in spellings if level_key(spelling) not in asked]
            for level, spellings in (_entry(site.levels, name) or {}).items()
        }
        missing[name] = list(answer.other_missing)
        for code in answer.codes:
            if code.meaning in (code.usual_meaning, UNMATCHED):
                continue
            if code.meaning == MISSING:
                missing[name].append(code.spelling)
            else:
                by_level.setdefault(answer.levels[int(code.meaning)], []).append(code.spelling)
        levels[name] = _filled(by_level)
    return revised(spec, site, levels=_filled(levels), missing=_filled(missing))


def revised(spec: Spec, site: Site, **changes: object) -> Site:
    """Raises unless the result fits the study."""
    changed = files.validated(Site, dict(site) | changes, "your answers")
    Vocabulary(spec.file_columns, spec.missing, changed)
    return changed


def site_toml(site: Site) -> str:
    settings = site.model_dump(mode="json", exclude_defaults=True)
    tables = {key: settings.pop(key, {}) for key in ("columns", "missing")}
    tables |= {f"levels.{_toml(name)}": levels for name, levels in settings.pop("levels", {}).items()}
    lines = ["# How this site's files differ from a study's names and codes."]
    lines += [f"{key} = {_toml(value)}" for key, value in settings.items()]
    for heading, table in _filled(tables).items():
        lines += ["", f"[{heading}]", *(f"{_toml(key)} = {_toml(value)}" for key, value in table.items())]
    return "\n".join(lines) + "\n"


def _toml(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def _meaning(vocabulary: Vocabulary, name: str, spelling: str) -> str:
    key, known = level_key(spelling), vocabulary.levels[name] or vocabulary.flags[name]
    if key in vocabulary.missing[name]:
        return MISSING
    return str(known[key]) if key in known else UNMATCHED


def _entry(table: Mapping[str, Any], name: str) -> Any:
    return next((value for key, value in table.items() if name_key(key) == name_key(name)), None)


def _without(table: Mapping[str, Any], names: Sequence[str]) -> dict[str, Any]:
    dropped = set(map(name_key, names))
    return {key: value for key, value in table.items() if name_key(key) not in dropped}


def _filled(table: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in table.items() if value}
