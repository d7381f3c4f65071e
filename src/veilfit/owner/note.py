"""A note for the researcher on what blocks a site.

The researcher writes the study, and so chooses the questions that a note answers. The note is therefore made only of
fixed sentences and the study's own column names, and is vague wherever one person's row could change the answer.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from veilfit.text import printable

if TYPE_CHECKING:
    from veilfit.owner.review import Review

_SIZE_RULES = {"min-rows", "terms"}
_TOO_FEW = "min-rows or terms: too few rows are usable for a model. Try `screen = true`, or fewer terms or conditions."
_UNREADABLE = "data: a column is absent, or does not fit its definition. Compare the site's codes and units with yours."
# Telling these apart would tell a group of one or two people from an empty one.
_SPREAD_RULES = {"rare", "constant", "leverage", "site-means"}
_SPREAD = (
    "rare, constant, leverage or site-means: the rows are spread too unevenly. Try `screen = true`, merged levels, "
    "fewer terms or more sites."
)
_ROW_RULES = {
    "identifier": "identifier: a column or a condition could identify people. Drop it, or make it coarser.",
    "digits": "digits: a column's decimals could expose rows. Declare its `decimals`, or set `screen = true`.",
    "same-rows": "same-rows: the totals could be subtracted from an earlier study's. Try `screen = true`.",
    "same-roster": "same-roster: an earlier study had other owners. Keep its roster, or list their departures.",
    "one-quorum": "one-quorum: this data can enter no further study beside one with a quorum.",
    "repeats": "repeats: this data has entered as many studies as it may.",
}
_STUDY_RULES = {
    "pins": "pins: the site has not confirmed the roster. Arrange the call.",
    "exact": "exact: the study turns jitter off. Open it without `exact = true`.",
}
_CONFLICT = "The site cannot answer this study, or has answered it already. Open a new one."


def note_text(review: Review) -> str:
    sender = f" from {review.home.card.name}" if review.home.exists else ""
    heading = [f"veilfit note{sender}", review.study.terms.title, f"Study {review.study.id}", ""]
    if review.ok:
        return printable("\n".join([*heading, "Nothing blocks this site before the first round.", ""]))
    rules = {finding.rule for finding in review.refusals}
    lines = [sentence for rule, sentence in _STUDY_RULES.items() if rule in rules]
    if review.conflict:
        lines.append(_CONFLICT)
    if review.scan.problems or rules - _STUDY_RULES.keys():
        lines += _row_lines(review, rules)
    return printable("\n".join([*heading, "This site cannot submit yet.", *(f"- {line}" for line in lines), ""]))


def _row_lines(review: Review, rules: set[str]) -> Iterator[str]:
    scan = review.scan
    if min((cohort.rows for cohort in scan.cohorts), default=0) < review.policy.min_rows:
        # Conditions can narrow a cohort to one person, and any detail would then be about that person.
        if (columns := _columns_wrong_throughout(review)) or not scan.rows_read:
            yield _UNREADABLE + _naming(review, columns)
        else:
            yield _TOO_FEW
        return
    if scan.problems:
        yield _UNREADABLE + _naming(review, (kind.column for kind in scan.problems.counts))
    if rules & _SIZE_RULES:
        yield _TOO_FEW
    if spread := [finding.columns for finding in review.refusals if finding.rule in _SPREAD_RULES]:
        # The pairs that a rare level also breaks would hint at its members' other values.
        alone = [columns for columns in spread if len(columns) == 1]
        yield _SPREAD + _naming(review, (name for columns in alone or spread for name in columns))
    for rule, sentence in _ROW_RULES.items():
        if rule in rules:
            names = (name for finding in review.refusals if finding.rule == rule for name in finding.columns)
            yield sentence + _naming(review, names)


def _columns_wrong_throughout(review: Review) -> set[str]:
    problems = review.scan.problems
    # An offset that is too large has no row either, though one person's value can cause it.
    offsets = {offset.column for model in review.schedule.spec.models for offset in model.bare_offsets}
    in_header = {problem.column for problem in review.problems if problem.row is None} - offsets
    in_many_cells = {kind.column for kind, cells in problems.counts.items() if cells >= review.policy.min_rows}
    return set(filter(None, in_header | in_many_cells))


def _naming(review: Review, names: Iterable[str | None]) -> str:
    """In the study's order. A derived column is never named, since each could ask one question about one person."""
    blocked = set(names)
    named = [column.name for column in review.schedule.spec.columns if column.name in blocked and not column.derive]
    return f" Columns: {', '.join(named)}." if named else ""
