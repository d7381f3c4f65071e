"""The report's two figures, as inline SVG."""

import html
import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from veilfit.results.fit import Fit
from veilfit.results.grid import number
from veilfit.stats.statistics.moments import Pooled

_WIDTH = 720


@dataclass(frozen=True)
class _Axis:
    low: float
    high: float
    start: float
    end: float

    @classmethod
    def around(cls, values: Iterable[float], start: float, end: float) -> "_Axis":
        finite = [value for value in values if math.isfinite(value)]
        low, high = min(finite), max(finite)
        margin = 0.06 * (high - low) or 0.1 * abs(high) or 1
        return cls(low - margin, high + margin, start, end)

    def __call__(self, value: float) -> float:
        return round(self.start + (value - self.low) / (self.high - self.low) * (self.end - self.start), 1)

    def ticks(self) -> list[float]:
        rough = (self.high - self.low) / 7
        unit = 10 ** math.floor(math.log10(rough))
        step = next(each * unit for each in (1, 2, 5, 10) if each * unit >= rough)
        return [k * step for k in range(math.ceil(self.low / step), math.floor(self.high / step) + 1)]

    def ratio_ticks(self) -> list[float]:
        """Round ratios, as positions on a logarithmic axis."""
        ratios = [each * 10.0**k for k in range(-4, 5) for each in (1, 2, 5)]
        inside = [math.log(each) for each in ratios if self.low < math.log(each) < self.high]
        return inside if 3 <= len(inside) <= 10 else [each for each in self.ticks() if abs(each) < 700]


def _text(x: float, y: float, content: str, anchor: str = "middle", more: str = "") -> str:
    return f'<text x="{x}" y="{y}" text-anchor="{anchor}"{more}>{html.escape(content)}</text>'


def _line(x1: float, y1: float, x2: float, y2: float, kind: str) -> str:
    return f'<line x1="{x1}" y1="{y1}" x2="{x2}" y2="{y2}" class="{kind}"/>'


def _figure(height: float, parts: list[str], caption: str) -> str:
    caption = html.escape(caption)
    drawing = f'<svg viewBox="0 0 {_WIDTH} {height}" role="img" aria-label="{caption}">{"".join(parts)}</svg>'
    return f"<figure>{drawing}<figcaption>{caption}</figcaption></figure>"


def _clipped(label: str, most: int) -> str:
    return label if len(label) <= most else label[: most - 1] + "…"


def coefficient_plot(fit: Fit) -> str:
    rows = [row for row in fit.rows() if row["term"] != "Intercept" and math.isfinite(row["conf_low"])]
    if not rows:
        return ""
    labels = [_clipped(row["term"], 36) for row in rows]
    left, bottom = 20 + 7 * max(map(len, labels)), 26 * len(rows) + 8
    axis = _Axis.around([0, *(row[end] for row in rows for end in ("conf_low", "conf_high"))], left, _WIDTH - 24)
    is_linear, parts = fit.estimate.family.is_least_squares, []
    ratio_digits = max(3, 2 - math.floor(math.log10(axis.high - axis.low)))
    for tick in axis.ticks() if is_linear else axis.ratio_ticks():
        label = number(tick) if is_linear else number(math.exp(tick), ratio_digits)
        parts += [_line(axis(tick), 0, axis(tick), bottom, "grid"), _text(axis(tick), bottom + 16, label)]
    parts.append(_line(axis(0), 0, axis(0), bottom, "zero"))
    for i, (label, row) in enumerate(zip(labels, rows, strict=True)):
        y = 26 * i + 17
        parts += [
            _text(left - 10, y + 4, label, "end"),
            _line(axis(row["conf_low"]), y, axis(row["conf_high"]), y, "data"),
            f'<circle cx="{axis(row["estimate"])}" cy="{y}" r="3.5"/>',
        ]
    what = "Coefficients" if is_linear else f"{fit.estimate.family.ratio_name}s, on a log scale,"
    return _figure(bottom + 24, parts, f"{what} with 95% confidence intervals.")


def line_plot(fit: Fit, pooled: Pooled) -> str:
    """Only for a model of one numeric predictor. No row is known, so none is drawn."""
    model = fit.estimate.design.model
    names = {factor.column for factor in model.factors[1:]}
    cannot_predict = not fit.converged or (fit.spec.site_effects and not fit.estimate.family.is_least_squares)
    if len(names) != 1 or model.offsets or cannot_predict or fit.df_resid < 1:
        return ""
    column = fit.spec.column[names.pop()]
    atoms = [each[0][0] for each in pooled.moments.variables if each[0][0].column == column.name]
    if column.levels or not atoms:
        return ""
    atom = max(atoms, key=lambda each: each.kind == "log")
    mean, squares = (pooled.sums[((atom, power),)] / pooled.rows for power in (1, 2))
    ends = float(mean) + math.sqrt(max(float(squares - mean**2), 0)) * np.array([-2, 2])
    has_root = any(each.kind == "sqrt" for each in atoms)
    ends = (
        np.exp(ends) if atom.kind == "log" else np.maximum(ends, 0) ** (1 + (atom.kind == "sqrt")) if has_root else ends
    )
    low, high = np.clip(ends, *column.range or (-np.inf, np.inf))
    xs = np.linspace(low, high, 81)
    with np.errstate(all="ignore"):
        found = fit.predict_values({column.name: xs})
    if xs[0] == xs[-1] or not all(np.isfinite(each).all() for each in found.values()):
        return ""

    left, bottom = 84, 280
    x = _Axis.around(xs, left, _WIDTH - 24)
    y = _Axis.around([*found["conf_low"], *found["conf_high"]], bottom, 8)
    parts = []
    for tick in x.ticks():
        parts += [_line(x(tick), 8, x(tick), bottom, "grid"), _text(x(tick), bottom + 16, number(tick))]
    for tick in y.ticks():
        parts += [
            _line(left, y(tick), _WIDTH - 24, y(tick), "grid"),
            _text(left - 8, y(tick) + 4, number(tick), "end"),
        ]
    points = {key: [f"{x(a)},{y(b)}" for a, b in zip(xs, values, strict=True)] for key, values in found.items()}
    outcome = fit.estimate.family.mean_name + " " + model.outcome.label
    parts += [
        f'<polygon class="band" points="{" ".join(points["conf_low"] + points["conf_high"][::-1])}"/>',
        f'<polyline class="data" points="{" ".join(points["prediction"])}"/>',
        _text(
            (left + _WIDTH) / 2,
            bottom + 38,
            _clipped(column.name + (f" ({column.unit})" if column.unit else ""), 80),
        ),
        _text(-bottom / 2, 14, _clipped(outcome, 40), more=' transform="rotate(-90)"'),
    ]
    site = " for the average site" * fit.spec.site_effects
    caption = (
        f"The fitted mean{site} with its 95% confidence band, within two standard deviations of the predictor's mean."
    )
    return _figure(bottom + 46, parts, caption)
