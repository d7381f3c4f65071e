"""Survival curves as tables, and as the plot that journals print."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from veilfit.errors import listing
from veilfit.stats.inference.life_table import GroupCurve
from veilfit.stats.model.terms import CURVES_PREFIX
from veilfit.stats.model.tokens import numeral
from veilfit.views.chart import MARK, SOFT, Chart, chart_text
from veilfit.views.labels import subset_sentences, with_unit
from veilfit.views.numbers import fixed, number, p_equals
from veilfit.views.summary import Summary
from veilfit.views.table import INDENT, Table

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from veilfit.results.analysis import Analysis
    from veilfit.results.survival_curves import SurvivalCurves

# These show on white and on black. With the dashes, no two of a study's 24 groups look alike.
_COLOURS = (MARK, "#d55e00", "#009e73", "#cc79a7", "#b08800", SOFT)
_DASHES = ("-", "--", "-.", ":", (0, (6, 1, 1, 1, 1, 1)))
_MOST_BANDS = 4
_ROW_POINTS = 13


def curves_summary(curves: "SurvivalCurves") -> Summary:
    return Summary.of(list(_tables(curves, 1)))


def survival_parts(analysis: "Analysis") -> Iterator[Table | Chart]:
    for curves in analysis.curves.values():
        yield from _tables(curves, analysis.min_cell)
        if groups := [group for group in curves.groups if group.times]:
            caption = (
                f"{_subject(curves)}. Survival is estimated at the marked times, and joined by straight lines"
                f"{', with 95% confidence bands' if len(groups) <= _MOST_BANDS else ''}."
            )
            if absent := [*curves.withheld, *(group.label for group in curves.groups if not group.times)]:
                caption += f" Too few events for a curve: {listing(absent, 24)}."
            draw = partial(_draw, curves, groups, analysis.min_cell)
            height = 3.5 + len(groups) * _ROW_POINTS / 72
            yield Chart("survival", " ".join([caption, *_log_rank_sentences(curves)]), draw, height)


def _subject(curves: "SurvivalCurves") -> str:
    by = " and ".join(curves.spec.column[name].title for name in curves.model.groupings)
    outcome = curves.spec.column[curves.model.outcome.column].title
    return f"{outcome}{f', by {by}' if by else ''}, curves {curves.name.removeprefix(CURVES_PREFIX)!r}"


def _time_title(curves: "SurvivalCurves") -> str:
    return with_unit(curves.spec.column[curves.model.times[-1].column])


def _count(count: int, min_cell: int) -> str:
    return f"<{min_cell}" if 0 < count < min_cell else f"{count:,}"


def _log_rank_sentences(curves: "SurvivalCurves") -> Iterator[str]:
    if test := curves.log_rank:
        yield f"Log-rank test: χ² = {number(test['statistic'], 3)} on {test['df']} df, {p_equals(test['p_value'])}."


def _tables(curves: "SurvivalCurves", min_cell: int) -> Iterator[Table]:
    notes = [*_log_rank_sentences(curves), *subset_sentences(curves.spec, curves.selection.subset)]
    if any(group.times and math.isnan(group.median_high) for group in curves.groups):
        notes.append("NR: not reached by the last time at which survival is estimated.")
    if curves.withheld:
        notes.append(f"Withheld for too few events: {listing(curves.withheld, 24)}. Merge levels, or add sites.")
    if bare := [group.label for group in curves.groups if not group.times]:
        notes.append(f"No curve, since no break has enough events on both sides: {listing(bare, 24)}.")
    medians = [
        [group.label, _count(group.n, min_cell), _events(group, min_cell), _median(group)] for group in curves.groups
    ]
    header = ["Group", "At risk at the start", "Events", "Median (95% CI)"]
    yield Table(f"{_subject(curves)}: median survival", header, medians, notes)

    rows = []
    for group in (group for group in curves.groups if group.times):
        rows.append([group.label, "", ""])
        for time, at_risk, *shares in zip(
            group.times, group.at_risk, group.survival, group.conf_low, group.conf_high, strict=True
        ):
            survival = "{} ({} to {})".format(*(fixed(100 * share, 1) for share in shares))
            rows.append([INDENT + numeral(time), _count(at_risk, min_cell), survival])
    if rows:
        header = [_time_title(curves), "At risk", "Survival, % (95% CI)"]
        yield Table(f"{_subject(curves)}: survival over time", header, rows)


def _events(group: GroupCurve, min_cell: int) -> str:
    """Beside the group's size, the events would give away a small count of censored rows."""
    is_nearly_all = 0 < group.n - group.events < min_cell <= group.events
    return f">{group.n - min_cell:,}" if is_nearly_all else _count(group.events, min_cell)


def _median(group: GroupCurve) -> str:
    if not group.times:
        return "No estimate"
    times = (group.median, group.median_low, group.median_high)
    texts = ("NR" if math.isnan(time) else fixed(time, 0) if time >= 100 else number(time, 3) for time in times)
    return "{} ({} to {})".format(*texts)


def _draw(curves: "SurvivalCurves", groups: Sequence[GroupCurve], min_cell: int, axes: "Axes") -> None:
    end, lines = max(group.times[-1] for group in groups), []
    sharing = Counter(time for group in groups for time in group.times)
    _under(axes, "Number at risk", 0, 0, -22, ha="right", weight="bold")
    for place, group in enumerate(groups):
        colour, times = _COLOURS[place % len(_COLOURS)], [0, *group.times]
        survival, low, high = (
            [100 * share for share in (1, *shares)] for shares in (group.survival, group.conf_low, group.conf_high)
        )
        if len(groups) <= _MOST_BANDS:
            axes.fill_between(times, low, high, color=colour, alpha=0.15, linewidth=0, gid=f"band-{place}")
        dashes = _DASHES[place % len(_DASHES)]
        lines += axes.plot(times, survival, color=colour, linestyle=dashes, marker="o", markersize=2.5, clip_on=False)
        _under(axes, chart_text(group.label, 22), 0, place + 1, -22, ha="right", color=colour)
        counts = dict(zip(times, [group.n, *group.at_risk], strict=True))
        for time in _spaced(group.times, sharing, end / 11):
            _under(axes, _count(counts[time], min_cell), time, place + 1, 0, ha="center")
    if 1 < len(groups) <= len(_COLOURS):
        # Given by hand, since matplotlib skips a label that starts with an underscore.
        labels = [chart_text(group.label, 30) for group in groups]
        ends_high = min(group.survival[-1] for group in groups) > 0.3
        axes.legend(lines, labels, frameon=False, loc="lower left" if ends_high else "upper right", fontsize=8.5)
    axes.set(xlim=(0, 1.02 * end), ylim=(0, 100), xlabel=chart_text(_time_title(curves), 70), ylabel="Survival (%)")
    axes.grid()


def _under(axes: "Axes", text: str, time: float, row: int, shift: float, **style: str) -> None:
    place = {"xycoords": ("data", "axes fraction"), "textcoords": "offset points", "annotation_clip": False}
    options: dict[str, Any] = {**place, "va": "top", "size": 8.5, **style}
    axes.annotate(text, (time, 0), (shift, -32 - _ROW_POINTS * row), **options)


def _spaced(times: Sequence[float], sharing: Counter[float], gap: float) -> list[float]:
    """Zero, and the times whose counts fit side by side. Those that most groups have come first."""
    chosen = [0.0]
    for time in sorted(times, key=lambda time: -sharing[time]):
        if all(abs(time - other) >= gap for other in chosen):
            chosen.append(time)
    return chosen
