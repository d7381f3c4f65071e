"""Numbers as people write them. A mark that could be read in two ways is never guessed."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import polars as pl

from veilfit.stats.arrays import Floats, Mask

_AMBIGUOUS = r"^[+-]?[1-9][0-9]{0,2}[.,][0-9]{3}$"
_GROUPED = r"^[+-]?[1-9][0-9]{0,2}([%s][0-9]{3})+([%s][0-9]*)?$"
_SPACED = r"^[+-]?[1-9][0-9]{0,2}([ '’\u{a0}\u{202f}\u{2009}][0-9]{3})+([.,][0-9]*)?$"
_OTHER = {".": ",", ",": "."}
_VOTES_PER_COLUMN = 500


class Parsed(NamedTuple):
    values: Floats
    """NaN where the text is not a number in this source's style."""
    ambiguous: Mask
    other_style: Mask


@dataclass
class NumberStyle:
    """What one source has shown of its decimal mark."""

    mark: str | None = None
    is_declared: bool = False
    presumes_point: bool = True
    """Where commas separate the cells, or the source is not text, `1.234` is the number it seems."""
    grouped: set[str] = field(default_factory=set)
    """The columns that have shown a thousands separator beyond doubt."""

    def parse(self, columns: dict[str, pl.Series]) -> dict[str, Parsed]:
        if self.mark is None and columns:
            marked = [text.filter(text.str.contains("[.,]")) for text in columns.values()]
            points, commas = _votes(pl.concat(text.head(_VOTES_PER_COLUMN) for text in marked))
            if not points and not commas:
                points, commas = _votes(pl.concat(marked))
            if points or commas or self.presumes_point:
                self.mark = "," if commas > points else "."
        cell = pl.all()
        if self.mark != ".":
            cell = pl.when(~cell.str.contains(".", literal=True)).then(cell).name.keep()
        if self.mark == ",":
            cell = cell.str.replace(",", ".", literal=True)
        plain = pl.DataFrame(columns).select(cell.cast(pl.Float64, strict=False))
        return {name: self._completed(name, text, plain[name]) for name, text in columns.items()}

    def _completed(self, name: str, text: pl.Series, plain: pl.Series) -> Parsed:
        """Most cells are plain numbers, so only the rest get the careful reading."""
        parsed = Parsed(plain.to_numpy(writable=True), *np.zeros((2, len(text)), bool))
        if plain.null_count():
            rest = (plain.is_null() & text.str.contains("[0-9]")).arg_true().to_numpy()
            if len(rest):
                for whole, part in zip(parsed, self._settle(name, _readings(text.gather(rest))), strict=True):
                    whole[rest] = part
        return parsed

    def _settle(self, name: str, readings: pl.DataFrame) -> Parsed:
        mark, ambiguous = self.mark or ".", pl.col("ambiguous")
        if self.mark:
            if self.is_declared or (readings["grouped" + mark] & readings["only" + mark]).any():
                self.grouped.add(name)
            ambiguous = ambiguous & pl.col("grouped" + mark) & pl.lit(name not in self.grouped)
        settled = readings.select(
            pl.when(~ambiguous).then(pl.col(mark)).alias("value"), ambiguous, "only" + _OTHER[mark]
        )
        return Parsed(*(column.to_numpy(writable=True) for column in settled))


def _votes(text: pl.Series) -> tuple[int, int]:
    """How many cells are numbers only with a decimal point, and only with a decimal comma."""
    readings = _readings(text)
    return int(readings["only."].sum()), int(readings["only,"].sum())


def _readings(text: pl.Series) -> pl.DataFrame:
    """Each cell under both decimal marks."""
    cell = pl.col("cell")
    frame = pl.DataFrame({"cell": text.fill_null("")}).select(
        cell.str.strip_chars().str.replace("−", "-", literal=True)
    )
    if (spaced := frame["cell"].str.contains(_SPACED)).any():
        frame = frame.select(pl.when(spaced).then(cell.str.replace_all("[^0-9.,+-]", "")).otherwise(cell).alias("cell"))
    frame = frame.with_columns(
        cell.str.contains(_GROUPED % (other, mark)).alias("grouped" + mark) for mark, other in _OTHER.items()
    )
    frame = frame.with_columns(
        pl.when(pl.col("grouped" + mark) | ~cell.str.contains(other, literal=True))
        .then(cell.str.replace_many([other, mark], ["", "."]).cast(pl.Float64, strict=False))
        .alias(mark)
        for mark, other in _OTHER.items()
    )
    only = {"only" + mark: pl.col(mark).is_not_null() & pl.col(other).is_null() for mark, other in _OTHER.items()}
    return frame.with_columns(**only, ambiguous=cell.str.contains(_AMBIGUOUS))
