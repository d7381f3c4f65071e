"""A forest plot: labels at the left, intervals in the middle, and their numbers at the right."""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from veilfit.views.chart import MARK, SOFT, Chart, chart_text
from veilfit.views.numbers import number, with_interval
from veilfit.views.table import INDENT

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_STATUS_WORDS = {"reference": "Reference", "withheld": "Withheld", "aliased": "Aliased", "spline": "Spline"}
_ROUND_RATIOS = [digit * 10.0**power for power in range(-4, 5) for digit in (1, 2, 5)]
_LARGEST_EXPONENT = 700
_LONGEST_LABEL = 38


class Line(NamedTuple):
    label: str
    row: Mapping[str, Any]
    """A tidy row. A heading's has no estimate."""


def quoted(row: Mapping[str, Any]) -> str:
    if "estimate" not in row:
        return _STATUS_WORDS.get(row.get("status", ""), "")
    if math.isnan(row["estimate"]):
        return "No estimate"
    if "ratio" in row:
        return with_interval(row["ratio"], row["ratio_low"], row["ratio_high"], is_ratio=True)
    return with_interval(row["estimate"], row["conf_low"], row["conf_high"], is_ratio=False)


def forest_chart(lines: Sequence[Line], ratio_name: str | None, subject: str, alpha: float) -> Iterator[Chart]:
    """None if no line has an interval."""
    if any(map(_has_interval, lines)):
        shown = f"{ratio_name}s, on a log scale," if ratio_name else "Coefficients"
        caption = f"{subject}. {shown} with {100 * (1 - alpha):.4g}% confidence intervals."
        yield Chart("forest", caption, partial(_draw, lines, ratio_name), 0.6 + 0.22 * len(lines))


def _has_interval(line: Line) -> bool:
    return math.isfinite(line.row.get("conf_low", math.nan))


def _draw(lines: Sequence[Line], ratio_name: str | None, axes: "Axes") -> None:
    places = [place for place, line in enumerate(lines) if _has_interval(line)]
    estimates, lows, highs = ([lines[j].row[key] for j in places] for key in ("estimate", "conf_low", "conf_high"))
    references = [place for place, line in enumerate(lines) if line.row.get("status") == "reference"]
    axes.axvline(0, color=SOFT, linewidth=0.8, linestyle="--")
    axes.hlines(places, lows, highs, color=MARK, linewidth=1.5)
    axes.plot(estimates, places, "s", color=MARK, markersize=4.5, gid="estimates")
    axes.plot([0] * len(references), references, "s", color=SOFT, markerfacecolor="none", markersize=4.5)
    axes.update_datalim([(0, 0)])
    axes.set_ylim(len(lines) - 0.5, -0.5)
    axes.set_yticks([])
    axes.locator_params(axis="x", nbins=4)
    axes.set_xlabel(ratio_name or "Coefficient")
    axes.spines["bottom"].set(visible=True, color=SOFT)
    for place, line in enumerate(lines):
        label, indent = chart_text(line.label.removeprefix(INDENT), _LONGEST_LABEL), 10 * line.label.startswith(INDENT)
        edge = {"xycoords": ("axes fraction", "data"), "textcoords": "offset points", "va": "center", "size": 8.5}
        _annotate(axes, label, (0, place), indent - _label_points(lines), edge)
        _annotate(axes, quoted(line.row), (1, place), 8, edge)
    if ratio_name:
        _mark_ratios(axes)


def _annotate(axes: "Axes", text: str, at: tuple[int, int], shift: float, options: Mapping[str, Any]) -> None:
    if text:
        axes.annotate(text, at, (shift, 0), **options)


def _label_points(lines: Sequence[Line]) -> float:
    """Headings have no interval to run into, so they may be longer."""
    lengths = [len(line.label) - (0 if _has_interval(line) else 6) for line in lines]
    return 14 + 4.9 * min(max(lengths), _LONGEST_LABEL)


def _mark_ratios(axes: "Axes") -> None:
    """The axis stays in coefficients, since their exponentials can overflow. Only its labels are ratios."""
    low, high = axes.get_xlim()
    ticks = [math.log(ratio) for ratio in _ROUND_RATIOS if low < math.log(ratio) < high]
    if not 3 <= len(ticks) <= 7:
        ticks = [tick for tick in axes.get_xticks() if low < tick < high and abs(tick) < _LARGEST_EXPONENT]
    digits = max(3, 2 - math.floor(math.log10(high - low)))
    axes.set_xticks(ticks, [number(math.exp(tick), digits) for tick in ticks])
