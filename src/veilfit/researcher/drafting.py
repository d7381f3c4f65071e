"""`draft`: a first study file from a sample of data."""

import json
import re
from collections import Counter
from collections.abc import Sequence

import numpy as np
import polars as pl

from veilfit import files
from veilfit.data import sources
from veilfit.data.problems import Problems
from veilfit.data.site import Site
from veilfit.data.table import Reading, Table
from veilfit.errors import DataError, suggestion
from veilfit.names import NUMERAL, header_key, level_key, name_key
from veilfit.researcher.column_guess import MISSING_KEYS, ColumnGuess, guess_column
from veilfit.stats.families import DEFAULT_FAMILY
from veilfit.stats.families.binomial import Binomial
from veilfit.stats.model.terms import Factor
from veilfit.text import printable

_SAMPLE_ROWS = 10_000


class _DraftReading(Reading):
    """Keeps the whole header, so that the draft can account for columns that have no name of their own."""

    header: Sequence[str] = ()

    def positions(self, header: Sequence[str]) -> dict[str, int]:
        self.header = header
        return super().positions(header)

    def repeated_keys(self) -> set[str]:
        return {key for key, count in Counter(map(header_key, self.header)).items() if count > 1}

    def unnamed_columns(self) -> list[int]:
        last_named = max((at for at, name in enumerate(self.header) if name.strip()), default=0)
        return [at + 1 for at in range(last_named) if not self.header[at].strip()]


def draft(data: sources.Data, outcome: str | None = None, *, site: Site | files.PathLike | None = None) -> str:
    """The text of a study file. The outcome defaults to the last column that could be one."""
    name, source = sources.named_sources(data)[0]
    reading = _DraftReading(name, None, Site.load(site), Problems())
    sample, categories = _sample(source, reading)
    guesses = {
        column.name: guess_column(column, sample.rows, reading.style, categories.get(column.name, ()))
        for column in sample.frame
    }
    _require_header(sample.frame, guesses, name)
    repeated = reading.repeated_keys()
    twice = ColumnGuess(left_out="the header has this name more than once; rename all but one")
    guesses |= {column: twice for column in guesses if header_key(column) in repeated}
    outcome = _chosen_outcome(outcome, guesses, name)
    predictors = [column for column, guess in guesses.items() if not guess.left_out and column != outcome]
    terms = " + ".join(Factor(column=column).label for column in predictors) or "1"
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
    lines += [f"# Column {number} is left out: it has no name" for number in reading.unnamed_columns()]
    lines += [_column_line(column, guess, column == outcome) for column, guess in guesses.items()]
    family = Binomial.name if guesses[outcome].levels else DEFAULT_FAMILY
    formula = _quoted(f"{Factor(column=outcome).label} ~ {terms}")
    return printable("\n".join([*lines, "", "[models.main]", f"formula = {formula}", f'family = "{family}"', ""]))


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def _sample(source: sources.Data, reading: Reading) -> tuple[Table, dict[str, list[str]]]:
    """The first rows as text, and the categories of each column that declares them."""
    parts, categories = list[Table](), dict[str, list[str]]()
    for table in sources.tables(source, reading):
        for column, dtype in table.frame.schema.items():
            if isinstance(dtype, pl.Enum):
                categories[column] = dtype.categories.to_list()
        parts.append(Table(pl.DataFrame({column.name: sources.as_text(column) for column in table.frame}), table.rows))
        if sum(len(part.rows) for part in parts) >= _SAMPLE_ROWS:
            break
    reading.problems.require_none()
    if not parts:
        raise DataError(f"{reading.source} has no rows. Give a sample with a header.")
    frame, rows = pl.concat(part.frame for part in parts), np.concatenate([part.rows for part in parts])
    return Table(frame.head(_SAMPLE_ROWS), rows[:_SAMPLE_ROWS]), categories


def _require_header(sample: pl.DataFrame, guesses: dict[str, ColumnGuess], source: str) -> None:
    """Names go to every owner, so a record must never pass for them. Only columns that would be used can tell."""
    usable = [sample[column] for column, guess in guesses.items() if not guess.left_out]
    if 2 * sum(map(_is_headed_by_a_value, usable)) > len(usable):
        raise DataError(
            f"The header of {source} looks like a record, and a draft would copy it into the study. "
            "Put a row of column names above the data, with a word in each name."
        )


def _is_headed_by_a_value(column: pl.Series) -> bool:
    key = level_key(column.name)
    if key in MISSING_KEYS or NUMERAL.fullmatch(key) or not any(map(str.isalpha, key)):
        return True
    return key in map(level_key, column.drop_nulls().unique())


def _chosen_outcome(asked: str | None, guesses: dict[str, ColumnGuess], source: str) -> str:
    possible = {
        name_key(column): column for column, guess in guesses.items() if not guess.left_out and len(guess.levels) <= 2
    }
    if possible and (not asked or name_key(asked) in possible):
        return possible[name_key(asked)] if asked else list(possible.values())[-1]
    hint = suggestion(asked or "", possible.values())
    for column, guess in guesses.items():
        if asked and name_key(column) == name_key(asked):
            hint = f" {column!r} cannot be: {guess.left_out or f'it has {len(guess.levels)} levels'}."
    raise DataError(
        f"The outcome must be a column of {source} with numbers or two levels.{hint} Name one with --outcome."
    )


def _column_line(column: str, guess: ColumnGuess, is_outcome: bool) -> str:
    key = column if re.fullmatch(r"[A-Za-z0-9_-]+", column) else _quoted(column)
    if guess.left_out:
        return f"# {key} is left out: {guess.left_out}"
    if not guess.levels:
        return f"{key} = {{}}  # {guess.remark}"
    levels = [*map(_quoted, guess.levels)]
    role = f"{levels[1]} is the event; if not, swap the levels" if is_outcome else f"{levels[0]} is the reference"
    return f"{key} = {{ levels = [{', '.join(levels)}] }}  # {'; '.join(filter(None, [role, guess.remark]))}"
