"""A site's own headers and codes, for its steward to match to a study's."""

import logging
import time
from collections import Counter
from collections.abc import Sequence

import polars as pl

from veilfit import files
from veilfit.data import sources
from veilfit.data.problems import Problems
from veilfit.data.site import Site, Vocabulary
from veilfit.data.table import Reading
from veilfit.names import header_key, level_key
from veilfit.stats.model.spec import Spec

log = logging.getLogger("veilfit")

MOST_SPELLINGS = 60
"""For one column. With more than this, it is hardly the column that was meant."""
_PROGRESS_SECONDS = 2
_FIGURES = r"^[\W_]*[0-9][\W0-9]*$"


class _HeaderReading(Reading):
    header: Sequence[str] = ()

    def positions(self, header: Sequence[str]) -> dict[str, int]:
        self.header = header
        return super().positions(header)


def local_headers(spec: Spec, paths: Sequence[files.PathLike], site: Site) -> list[str]:
    """Those that every file has, from the row that `check` would take for the header."""
    vocabulary, by_file = Vocabulary(spec.file_columns, spec.missing, site), []
    for name, source in sources.named_sources(paths):
        reading = _HeaderReading(name, vocabulary, site, Problems())
        next(sources.tables(source, reading), None)
        by_file.append({header_key(header): " ".join(header.split()) for header in reading.header if header.strip()})
    return [header for key, header in by_file[0].items() if all(key in headers for headers in by_file)]


def local_spellings(spec: Spec, paths: Sequence[files.PathLike], site: Site) -> dict[str, dict[str, int]]:
    """By column, how many rows hold each spelling of a category, or each word among numbers. Commonest first."""
    vocabulary = Vocabulary(spec.file_columns, spec.missing, site)
    coded = [name for name in vocabulary.columns if vocabulary.levels[name] or _is_number(spec, name)]
    counts = {name: Counter[str]() for name in coded}
    first_spellings: dict[tuple[str, str], str] = {}
    for source_name, source in sources.named_sources(paths):
        rows, reported = 0, time.monotonic()
        for table in sources.tables(source, Reading(source_name, vocabulary, site, Problems())):
            for name in set(coded) & set(table.frame.columns):
                for spelling, count in _commonest(table.frame[name], is_category=bool(vocabulary.levels[name])):
                    counts[name][first_spellings.setdefault((name, level_key(spelling)), spelling)] += count
            rows += len(table.rows)
            if time.monotonic() - reported > _PROGRESS_SECONDS:
                log.info("Reading %s: %s rows so far", source_name, f"{rows:,}")
                reported = time.monotonic()
    return {name: dict(counts[name].most_common(MOST_SPELLINGS)) for name in coded}


def _is_number(spec: Spec, name: str) -> bool:
    return not spec.is_text(name) and not spec.is_cluster_label(name)


def _commonest(cells: pl.Series, is_category: bool) -> list[tuple[str, int]]:
    text = sources.as_text(cells).fill_null("").str.strip_chars().rename("spelling")
    if not is_category:
        text = text.filter(text.cast(pl.Float64, strict=False).is_null() & ~text.str.contains(_FIGURES))
    counts = text.value_counts().sort(["count", "spelling"], descending=[True, False])
    return list(counts.head(MOST_SPELLINGS).iter_rows())
