"""A model's curves, and its calibration. No row is known, so none is drawn."""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING

from veilfit.stats.arrays import Floats
from veilfit.stats.model.tokens import numeral
from veilfit.views.chart import MARK, SOFT, Chart, chart_text
from veilfit.views.effects import subject
from veilfit.views.labels import factor_title, with_unit
from veilfit.views.numbers import fixed, number, p_equals

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from veilfit.results.curve import FittedCurve
    from veilfit.results.fit import Fit
    from veilfit.results.splines import Spline, SplineCurve


def curve_chart(fit: "Fit", curve: "FittedCurve") -> Chart:
    site = " for the average site" if curve.is_for_average_site else ""
    caption = (
        f"{subject(fit)}. The fitted mean{site} with its 95% confidence band, within two standard deviations of the "
        "predictor's mean."
    )
    lines = (curve.x, curve.mean, curve.conf_low, curve.conf_high)
    return Chart("curve", caption, partial(_draw_band, lines, with_unit(fit.spec.column[curve.predictor]), _mean(fit)))


def spline_charts(fit: "Fit", alpha: float) -> Iterator[Chart]:
    for spline in fit.splines(alpha):
        if curve := spline.curve:
            column = fit.spec.column[spline.column]
            against = "" if curve.reference is None else f", against {numeral(curve.reference)}"
            held = "; ".join(_held(fit, name, value) for name, value in curve.held.items())
            caption = (
                f"{subject(fit)}, by {column.title}{against}: a restricted cubic spline with its pointwise "
                f"{100 * (1 - alpha):.4g}% confidence band. Triangles mark the knots. Non-linearity: "
                f"{p_equals(spline.nonlinearity['p_value'])}.{f' Held: {held}.' if held else ''}"
            )
            yield Chart("spline", caption, partial(_draw_spline, fit, spline, curve))


def calibration_charts(fit: "Fit", alpha: float) -> Iterator[Chart]:
    if groups := fit.estimate.calibration:
        auc = fit.statistics.get("pooled_auc", math.nan)
        counts = "pooled counts" if fit.spec.exact else "blurred counts"
        caption = (
            f"{subject(fit)}. Observed against predicted risk in {len(groups)} groups, on the rows that the model was "
            f"fitted to. The pooled AUC is {fixed(auc, 2)}. Both come from {counts}."
        )
        yield Chart("calibration", caption, partial(_draw_calibration, fit), 3.4)


def _mean(fit: "Fit") -> str:
    return f"{fit.estimate.family.mean_name} {factor_title(fit.spec, fit.estimate.design.model.outcome)}"


def _held(fit: "Fit", name: str, value: float | str) -> str:
    column = fit.spec.column[name]
    return f"{column.title} = {column.level_title(value) if isinstance(value, str) else number(value, 3)}"


def _draw_band(lines: Sequence[Floats | list[float]], x_label: str, y_label: str, axes: "Axes") -> None:
    x, estimate, low, high = lines
    axes.fill_between(x, low, high, color=MARK, alpha=0.2, linewidth=0, gid="band")
    axes.plot(x, estimate, color=MARK, linewidth=1.5)
    axes.locator_params(axis="x", nbins=6)
    axes.set_xlabel(chart_text(x_label, 70))
    axes.set_ylabel(chart_text(y_label, 36))
    axes.grid()


def _draw_spline(fit: "Fit", spline: "Spline", curve: "SplineCurve", axes: "Axes") -> None:
    ratio_name = fit.estimate.ratio_name
    y_label = _mean(fit) if curve.reference is None else ratio_name or "Difference"
    lines = (curve.x, curve.estimate, curve.conf_low, curve.conf_high)
    _draw_band(lines, with_unit(fit.spec.column[spline.column]), y_label, axes)
    along_the_foot = axes.get_xaxis_transform()
    axes.plot(spline.knots, [0.02] * len(spline.knots), "^", color=SOFT, markersize=4, transform=along_the_foot)
    if curve.reference is not None:
        axes.axhline(1 if ratio_name else 0, color=SOFT, linewidth=0.8, linestyle="--")
    if curve.reference is not None and ratio_name:
        axes.set_yscale("log", base=2)
        axes.yaxis.set_major_formatter("{x:g}")
        if max(curve.conf_high) < 4 * min(curve.conf_low):
            axes.set_yscale("linear")


def _draw_calibration(fit: "Fit", axes: "Axes") -> None:
    _, predicted, observed = zip(*fit.estimate.calibration, strict=True)
    top = min(1.15 * max(*predicted, *observed), 1)
    axes.plot([0, top], [0, top], color=SOFT, linewidth=0.8, linestyle="--")
    axes.plot(predicted, observed, "o", color=MARK, markersize=5, clip_on=False, gid="risks")
    axes.set(xlim=(0, top), ylim=(0, top), xlabel="Predicted risk", ylabel="Observed risk", aspect="equal")
    axes.locator_params(nbins=5)
    axes.grid()
