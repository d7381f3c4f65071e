"""The flow diagram, from the sites' rows to each model's."""

import textwrap
from collections.abc import Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from veilfit.views.chart import SOFT, Chart, chart_text
from veilfit.views.labels import labelled_condition, named

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from veilfit.results.analysis import Analysis
    from veilfit.results.flow import Branch, Flow

_LINE_INCHES = 0.175
_SPINE = 0.06
_LEFT_EDGES = {"total": 0.0, "loss": 0.14, "selection": 0.14, "model": 0.68}
_RIGHT_EDGES = {"total": 0.6, "loss": 0.6, "selection": 0.6, "model": 1.0}
_CHARACTERS_ACROSS = 90


class _Box(NamedTuple):
    kind: str
    lines: list[str]


def flow_chart(analysis: "Analysis") -> Chart:
    flow = analysis.flow()
    tiers = list(_tiers(flow, analysis))
    caption = "How the rows of each model were chosen."
    if flow.is_approximate:
        caption += " The rows analysed are exact, and the other counts approximate."
    return Chart("flow", caption, partial(_draw, tiers), _LINE_INCHES * sum(_height(tier) + 1 for tier in tiers))


def _tiers(flow: "Flow", analysis: "Analysis") -> Iterator[list[_Box]]:
    labelled = partial(labelled_condition, analysis.study.terms.spec)

    def count(rows: int | None) -> str:
        if rows is None:
            return f"fewer than {analysis.min_cell}"
        return f"about {rows:,}" if flow.is_approximate else f"{rows:,}"

    def total(words: str, rows: int | None) -> list[_Box]:
        return [_box("total", [words if rows is None else f"{words}: {count(rows)}"])]

    def selection(branch: "Branch") -> Iterator[str]:
        yield from (f"Only where {labelled(condition)}" for condition in branch.subset)
        if loss := branch.incomplete:
            yield f"Missing values: {count(loss.rows)}" + (f" ({loss.reason})" if loss.reason else "")
        if branch.left_out:
            yield f"Left out for privacy: {count(branch.left_out)}"

    yield total(f"Rows at {analysis.owners} sites", flow.assessed)
    if flow.ineligible:
        losses = [(f"Ineligible: {count(loss.rows)}", f"(needed: {labelled(loss.reason)})") for loss in flow.ineligible]
        yield [_box("loss", [line for lines in losses for line in lines])]
        yield total("Eligible", flow.eligible)
    for branch in flow.branches:
        analysed = [f"Analysed: {branch.rows:,}", *map(named, branch.models)]
        yield [_box("selection", list(selection(branch)) or ["No missing values"]), _box("model", analysed)]


def _box(kind: str, sentences: Sequence[str]) -> _Box:
    width = int(_CHARACTERS_ACROSS * (_RIGHT_EDGES[kind] - _LEFT_EDGES[kind]))
    wrapped = (textwrap.wrap(chart_text(sentence, 300), width, subsequent_indent="  ") for sentence in sentences)
    return _Box(kind, [line for lines in wrapped for line in lines])


def _height(tier: Sequence[_Box]) -> float:
    return max(len(box.lines) for box in tier) + 0.8


def _draw(tiers: Sequence[Sequence[_Box]], axes: "Axes") -> None:
    def arrow(start: tuple[float, float], end: tuple[float, float]) -> None:
        style = {"arrowstyle": "-|>", "color": SOFT, "linewidth": 0.8, "shrinkA": 0, "shrinkB": 0}
        axes.annotate("", end, start, arrowprops=style)

    top, last_total = 0.0, None
    for tier in tiers:
        bottom, middle, previous_edge = top + _height(tier), top + _height(tier) / 2, _SPINE
        for box in tier:
            left, right = _LEFT_EDGES[box.kind], _RIGHT_EDGES[box.kind]
            axes.plot([left, right, right, left, left], [top, top, bottom, bottom, top], color=SOFT, linewidth=0.8)
            for position, line in enumerate(box.lines):
                axes.text(left + 0.015, middle + position - (len(box.lines) - 1) / 2, line, va="center", size=8.5)
            if box.kind == "total":
                if last_total is not None:
                    arrow((_SPINE, last_total), (_SPINE, top))
                last_total = bottom
            else:
                arrow((previous_edge, middle), (left, middle))
                previous_edge = right
        top = bottom + 1
    axes.plot([_SPINE, _SPINE], [last_total or 0, middle], color=SOFT, linewidth=0.8)
    axes.set(xlim=(-0.005, 1.005), ylim=(top - 0.8, -0.2))
    axes.set_axis_off()
