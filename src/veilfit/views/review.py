"""What `check` prints. It is plain lines, so that the command starts quickly."""

import math
import shlex
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from veilfit.data.dates import date_text
from veilfit.errors import listing
from veilfit.stats.model.spec import Spec
from veilfit.views.numbers import number
from veilfit.views.table import Table
from veilfit.views.text import plain_text

if TYPE_CHECKING:
    from veilfit.owner.review import Review
    from veilfit.safeguards.policy import Finding

# ASCII, so that every terminal and log shows them.
_BARS = "_.:-=+*#"


def review_text(review: "Review") -> str:
    terms = review.study.terms
    paragraphs = [
        f"{terms.title}, asked by {terms.researcher.label}\n{_rows_line(review)}",
        *filter(None, ["\n".join(selection_lines(review))]),
        plain_text(_column_table(review.columns(), terms.spec)),
        f"What would leave: {review.what_leaves} `veilfit check --sums` lists the sums.",
    ]
    for heading, items in _objections(review).items():
        if items:
            paragraphs.append("\n  ".join([f"{heading}:", *items]))
    if not review.home.exists:
        paragraphs.append(f"{review.home.path} holds no party, so pins and the ledger were not checked.")
    paragraphs.append(_verdict(review))
    return "\n\n".join(paragraphs)


def _verdict(review: "Review") -> str:
    if not review.ok:
        return "`submit` would refuse."
    if not review.schedule.spec.has_rounds:
        return "Ready to submit, once you have seen what is worth a look." if review.notices else "Ready to submit."
    return "`submit` would send the screen. Its pooled counts then decide whether this site can go on to send sums."


def selection_lines(review: "Review") -> list[str]:
    lines = []
    for condition in review.conditions():
        scope = f"In the model {condition['model']!r}" if condition["model"] else "Eligible"
        lines.append(f"{scope} only if {condition['condition']}: {condition['rows']:,} of {condition['of']:,} rows.")
    if len(cohorts := review.cohorts()) > 1:
        lines += [f"Rows for {cohort['name']}: {cohort['rows']:,}." for cohort in cohorts]
    return lines


def refusal_lines(findings: Iterable["Finding"]) -> list[str]:
    return [f"{finding.message}\n    To accept the risk: --waive {shlex.quote(finding.waiver)}" for finding in findings]


def sums_text(sums: Mapping[str, float]) -> str:
    return plain_text(Table(header=["Sum", "Value"], rows=[[name, f"{value:.15g}"] for name, value in sums.items()]))


def _rows_line(review: "Review") -> str:
    line = f"{review.scan.rows_read:,} rows read, {review.rows_used:,} used, {review.rows_dropped:,} dropped"
    if not review.rows_dropped:
        return line
    reasons = [f"{count:,} ineligible" for count in [sum(review.scan.ineligible.values())] if count]
    missing = review.cohorts()[0]["missing"] if review.scan.cohorts else {}
    reasons += [f"{name} is missing in {count:,}" for name, count in missing.items()]
    if review.schedule.cohorts[0].cohort.subset:
        reasons.append("some are outside the first model's subset")
    if review.scan.problems:
        reasons.append("see the problems below")
    return f"{line} ({listing(reasons, 20)})"


def _column_table(columns: Sequence[Mapping[str, Any]], spec: Spec) -> Table:
    rows, level_lines = [], []
    for column in columns:
        shown = date_text if spec.column[column["name"]].date else number
        spread = [shown(column[key]) if key in column else "" for key in ("min", "q1", "median", "mean", "q3", "max")]
        bars = _bars(column.get("histogram", ()))
        rows.append([column["name"], column["unit"] or "", f"{column['missing']:,}", *spread, bars])
        if "levels" in column:
            counts = ", ".join(f"{level} {count:,}" for level, count in column["levels"].items())
            level_lines.append(f"{column['name']}: {counts}")
    header = ["Column", "Unit", "Missing", "Min", "25%", "Median", "Mean", "75%", "Max", "Min to max"]
    return Table(header=header, rows=rows, notes=level_lines, text_columns=2)


def _bars(histogram: Sequence[int]) -> str:
    return "".join(_BARS[math.ceil(count / max(histogram) * (len(_BARS) - 1))] for count in histogram)


def _objections(review: "Review") -> dict[str, list[str]]:
    refusing = refusal_lines(review.refusals)
    if review.conflict:
        refusing.insert(0, review.conflict)
    waived = [f"{finding.waiver}: {finding.message}" for finding in review.findings if review.policy.waives(finding)]
    return {
        "Problems": review.scan.problems.lines(),
        "Worth a look": review.notices,
        "Rules that refuse": refusing,
        "Waived": waived,
        "Left to the screen": review.awaiting_screen,
    }
