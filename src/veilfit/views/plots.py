"""The report's two figures."""

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from veilfit.views.numbers import number
from veilfit.views.svg import MARK, SOFT, Plot, house_style, inline_plot

if TYPE_CHECKING:
    from veilfit.results.curve import FittedCurve

# Narrow enough that the text is still legible when a phone shrinks the figure.
_WIDTH_INCHES = 6
_ROUND_RATIOS = [digit * 10.0**power for power in range(-4, 5) for digit in (1, 2, 5)]
_LARGEST_EXPONENT = 700


def coefficient_plot(rows: Sequence[Mapping[str, Any]], ratio_name: str | None, figure_id: str) -> Plot | None:
    """Of a fit's tidy rows. None if no slope has an interval."""
    slopes = [row for row in rows if row["term"] != "Intercept" and math.isfinite(row["conf_low"])]
    if not slopes:
        return None
    places = range(len(slopes))
    estimates, lows, highs = ([row[key] for row in slopes] for key in ("estimate", "conf_low", "conf_high"))
    with house_style():
        figure, axes = _new_figure(height_inches=0.35 + 0.27 * len(slopes))
        axes.axvline(0, color=SOFT, linewidth=1, linestyle="--")
        axes.hlines(places, lows, highs, color=MARK, linewidth=1.5)
        axes.plot(estimates, places, "o", color=MARK, markersize=4.5, gid="estimates")
        axes.update_datalim([(0, 0)])
        axes.set_yticks(places, [_label(row["term"], 36) for row in slopes])
        axes.set_ylim(len(slopes) - 0.5, -0.5)
        axes.grid(axis="x")
        if ratio_name:
            _mark_ratios(axes)
        shown = f"{ratio_name}s, on a log scale," if ratio_name else "Coefficients"
        return inline_plot(figure, f"{shown} with 95% confidence intervals.", figure_id)


def curve_plot(curve: "FittedCurve", figure_id: str) -> Plot:
    """No row is known, so none is drawn."""
    predictor = f"{curve.predictor} ({curve.unit})" if curve.unit else curve.predictor
    site = " for the average site" if curve.is_for_average_site else ""
    caption = (
        f"The fitted mean{site} with its 95% confidence band, within two standard deviations of the predictor's mean."
    )
    with house_style():
        figure, axes = _new_figure(height_inches=3.2)
        axes.fill_between(curve.x, curve.conf_low, curve.conf_high, color=MARK, alpha=0.2, linewidth=0, gid="band")
        axes.plot(curve.x, curve.mean, color=MARK, linewidth=1.5)
        axes.set_xlabel(_label(predictor, 70))
        axes.set_ylabel(_label(f"{curve.mean_name} {curve.outcome}", 36))
        axes.grid()
        return inline_plot(figure, caption, figure_id)


def _new_figure(height_inches: float) -> tuple[Figure, Axes]:
    figure = Figure(figsize=(_WIDTH_INCHES, height_inches), layout="constrained")
    axes = figure.add_subplot()
    axes.locator_params(axis="x", nbins=6)
    return figure, axes


def _mark_ratios(axes: Axes) -> None:
    """The axis stays in coefficients, since their exponentials can overflow. Only its labels are ratios."""
    low, high = axes.get_xlim()
    ticks = [math.log(ratio) for ratio in _ROUND_RATIOS if low < math.log(ratio) < high]
    if not 3 <= len(ticks) <= 7:
        evenly_spaced = MaxNLocator(5).tick_values(low, high)
        ticks = [tick for tick in evenly_spaced if low < tick < high and abs(tick) < _LARGEST_EXPONENT]
    digits = max(3, 2 - math.floor(math.log10(high - low)))
    axes.set_xticks(ticks, [number(math.exp(tick), digits) for tick in ticks])


def _label(text: str, most: int) -> str:
    # XML cannot hold every character that a name can.
    text = "".join(character if character.isprintable() else " " for character in text)
    return text if len(text) <= most else text[: most - 1] + "…"
