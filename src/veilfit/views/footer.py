"""The lines under a model's coefficients. A statistic that is absent or NaN is left out."""

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING

from veilfit.views.numbers import number, p_value

if TYPE_CHECKING:
    from veilfit.results.fit import Fit

_FIT_LABELS = {
    "r_squared": "R²",
    "adj_r_squared": "adjusted R²",
    "r_squared_within": "within-site R²",
    "deviance": "Deviance",
    "null_deviance": "null deviance",
    "reml_criterion": "REML criterion",
    "aic": "AIC",
    "bic": "BIC",
}
_ACCURACY_LABELS = {
    "brier": "Brier score",
    "auc": "AUC within sites",
    "pooled_auc": "pooled AUC",
    "concordance": "Concordance within sites",
}
_SPREAD_LABELS = {"dispersion": "Dispersion", "theta": "θ", "theta_std_error": "with standard error"}
_IN_SENTENCES = {
    *("events", "sigma", "df_model"),
    *("f_statistic", "f_p_value", "lr_statistic", "lr_p_value", "wald_statistic", "wald_p_value"),
}
_ONLY_IN_JSON = {"rss", "log_likelihood", "typical_time"}
_COMMON = {*_SPREAD_LABELS, *_FIT_LABELS, *_ACCURACY_LABELS, *_IN_SENTENCES, *_ONLY_IN_JSON}
"""Any other statistic, such as a family's extra parameter, is listed under its own name."""


def footer_lines(fit: "Fit", min_cell: int = 1) -> list[str]:
    statistics = _known_statistics(fit)
    extra_labels = {name: name for name in statistics if name not in _COMMON}
    if "theta" in statistics:
        # The null model has a θ of its own, so its deviance is on another scale.
        statistics.pop("null_deviance", None)
    lines = [size_line(fit, min_cell)]
    if "sigma" in statistics:
        df = "" if fit.estimate.random_effect else f" on {fit.df_resid:,} df"
        lines[0] += f"; residual standard error {number(statistics['sigma'])}{df}"
    for labels in (extra_labels, _SPREAD_LABELS, _FIT_LABELS, _ACCURACY_LABELS):
        if parts := [f"{label} {number(statistics[name])}" for name, label in labels.items() if name in statistics]:
            lines.append(", ".join(parts))
    return lines + _test_lines(fit, statistics)


def _known_statistics(fit: "Fit") -> dict[str, float]:
    return {name: value for name, value in fit.statistics.items() if not math.isnan(value)}


def size_line(fit: "Fit", min_cell: int) -> str:
    statistics, family = _known_statistics(fit), fit.estimate.family
    line = f"n = {fit.nobs:,}"
    if family.counts_events and "events" in statistics:
        events = statistics["events"]
        if not 0 < min(events, fit.nobs - events if family.is_binary else events) < min_cell:
            line += f", with {events:,.0f} events"
    if fit.spec.site_effects and not family.has_times:
        line += ", with an intercept for each site"
    return line


def _test_lines(fit: "Fit", statistics: Mapping[str, float]) -> list[str]:
    """Tests of all the slopes at once."""
    df_model = statistics.get("df_model")
    if df_model == 0:
        return []
    chi2_df = f" on {df_model:.0f} df" if df_model else ""
    denominator = f"{fit.estimate.degrees_of_freedom(fit.estimate.slopes):,.1f}".removesuffix(".0")
    f_df = f" on {df_model:.0f} and {denominator} df" if df_model else ""
    wald_symbol, wald_df = ("F", f_df) if fit.estimate.uses_t else ("χ²", chi2_df)

    lines = []
    for test, opening, df in (
        ("f", "F =", f_df),
        ("lr", "Likelihood ratio against the null model", chi2_df),
        ("wald", f"Wald test of the slopes: {wald_symbol} =", wald_df),
    ):
        statistic, p = statistics.get(f"{test}_statistic"), statistics.get(f"{test}_p_value")
        # Beside a Wald test, an F from the deviances would ignore the clusters or weights.
        is_superseded = test == "f" and "wald_statistic" in statistics
        if statistic is not None and p is not None and not is_superseded:
            lines.append(f"{opening} {number(statistic)}{df}, p {p_value(p)}")
    return lines
