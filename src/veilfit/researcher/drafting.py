"""`draft`: a first study file from a sample of data."""

import json
import re
from dataclasses import dataclass

import numpy as np
import polars as pl

from veilfit import files
from veilfit.data import sources
from veilfit.data.numbers import NumberStyle
from veilfit.data.problems import Problems
from veilfit.data.site import Site
from veilfit.data.table import Reading
from veilfit.errors import DataError, counted, suggestion
from veilfit.names import level_key, name_key
from veilfit.stats.families import DEFAULT_FAMILY
from veilfit.stats.families.binomial import Binomial
from veilfit.stats.model.spec import ALWAYS_MISSING, Factor
from veilfit.stats.sums.exact import has_more_decimals
from veilfit.text import printable
from veilfit.views.numbers import number

_SAMPLE_ROWS = 10_000
_MOST_LEVELS = 12
_NEGATIVE = {"no", "n", "false", "none", "alive", "control", "absent", "negative", "never"}


@dataclass(frozen=True)
class _Guess:
    fields: str = ""
    remark: str = ""
    left_out: str = ""
    levels: int = 0


def draft(data: sources.Data, outcome: str | None = None, *, site: Site | files.PathLike | None = None) -> str:
    """The text of a study file. The outcome defaults to the last column that could be one."""
    name, source = sources.named_sources(data)[0]
    reading, parts = Reading(name, None, Site.load(site), Problems()), list[pl.DataFrame]()
    for table in sources.tables(source, reading):
        parts.append(pl.DataFrame({each.name: sources.as_text(each) for each in table.frame}))
        if sum(map(len, parts)) >= _SAMPLE_ROWS:
            break
    reading.problems.require_none()
    if not parts:
        raise DataError(f"{name} has no rows. Give a sample with a header.")
    sample = pl.concat(parts).head(_SAMPLE_ROWS)
    guesses = {each.name: _guess(each, reading.style) for each in sample}
    usable = [column for column, guess in guesses.items() if not guess.left_out]
    outcomes = {name_key(column): column for column in usable if guesses[column].levels <= 2}
    if not outcomes or (outcome and name_key(outcome) not in outcomes):
        hint = suggestion(outcome or "", outcomes.values())
        raise DataError(
            f"The outcome must be a column of {name} with numbers or two levels.{hint} Name one with --outcome."
        )
    outcome = outcomes[name_key(outcome)] if outcome else list(outcomes.values())[-1]

    terms = " + ".join(Factor(column=each).label for each in usable if each != outcome) or "1"
    lines = [
        "# A draft. Check it against what every site holds: levels and limits come from one sample.",
        "# Everything in a study but these comments goes to every owner.",
        f"title = {_quoted('What predicts ' + outcome[:150])}",
        'owners = ["cards/*.card"]',
        "screen = true           # a first round of counts, which lets small sites in",
        '# missing = ["-99"]     # codes beside empty, NA, N/A, NaN, null and ?',
        "# site_effects = true   # an intercept for each site",
        "",
        "[columns]",
        "# Declaring range and decimals catches wrong units and saves gas, for example",
        '# age = { range = [0, 110], decimals = 0, unit = "years" }',
    ]
    for column, guess in guesses.items():
        key = column if re.fullmatch(r"[A-Za-z0-9_-]+", column) else _quoted(column)
        entry = f"{key} = {{{guess.fields}}}" + (f"  # {guess.remark}" if guess.remark else "")
        lines.append(f"# {key} is left out: {guess.left_out}" if guess.left_out else entry)
    family = Binomial.name if guesses[outcome].levels else DEFAULT_FAMILY
    formula = _quoted(f"{Factor(column=outcome).label} ~ {terms}")
    return printable("\n".join([*lines, "", "[models.main]", f"formula = {formula}", f'family = "{family}"', ""]))


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def _guess(text: pl.Series, style: NumberStyle) -> _Guess:
    name, missing = text.name, {*map(level_key, ALWAYS_MISSING)}
    if len(name) > 200 or "`" in name or printable(name) != name:
        return _Guess(left_out="a formula cannot hold its name")
    labels = {level_key(each): " ".join(each.split()) for each in text.drop_nulls().unique().sort()}
    labels = {key: label for key, label in labels.items() if key not in missing}
    if len(labels) < 2:
        return _Guess(left_out="it does not vary")
    parsed = style.parse({name: pl.Series(list(labels.values()))})[name]
    if parsed.ambiguous.any():
        return _Guess(remark="its decimal mark is ambiguous; sites will need --decimal")
    values = np.sort(parsed.values)
    if np.isfinite(values).all():
        if len(values) == 2:
            return _Guess(f" levels = [{', '.join(_quoted(number(each, 15)) for each in values)}] ", levels=2)
        if re.fullmatch(r"(.*[ _.])?id|rownames|index", name_key(name)):
            return _Guess(left_out="it looks like an identifier")
        places = next((each for each in range(7) if not has_more_decimals(values, each).any()), None)
        decimals = "many decimals" if places is None else counted(places, "decimal")
        few = "; if these are codes, declare levels" * (len(values) <= 6 and places == 0)
        return _Guess(remark=f"the sample runs from {number(values[0])} to {number(values[-1])}, with {decimals}{few}")
    # Levels go to every owner, so text that could identify a row is never copied.
    if len(labels) > min(_MOST_LEVELS, len(text) // 2) or any(
        len(each) > 60 or printable(each) != each for each in labels.values()
    ):
        return _Guess(left_out="it holds text with too many values for a category")
    levels = [labels[key] for key in sorted(labels, key=lambda key: (key not in _NEGATIVE, key))]
    return _Guess(f" levels = [{', '.join(map(_quoted, levels))}] ", "the first is the reference", levels=len(levels))
