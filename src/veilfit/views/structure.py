"""The tables beside a model's slopes: thresholds, its random intercept, proportional hazards and heterogeneity."""

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING

from veilfit.stats.model.terms import term_label
from veilfit.stats.model.tokens import numeral
from veilfit.stats.riders.heterogeneity import LEAST_SITES
from veilfit.views.effects import subject
from veilfit.views.labels import cluster_title, factor_title
from veilfit.views.numbers import fixed, journal_p, number, with_interval
from veilfit.views.table import Table

if TYPE_CHECKING:
    from veilfit.results.fit import Fit


def threshold_tables(fit: "Fit", alpha: float) -> Iterator[Table]:
    title = fit.spec.column[fit.estimate.design.model.outcome.column].level_title
    rows = [
        [f"{title(cut.below)} | {title(cut.above)}", number(cut.estimate, 4), number(cut.std_error, 4)]
        for cut in fit.estimate.thresholds
    ]
    if rows:
        notes = ["The log odds of a level or a lower one are its threshold less the linear predictor."]
        if fit.estimate.is_robust:
            notes.append("The thresholds' errors are the classical ones.")
        yield Table(f"{subject(fit)}: thresholds", ["Between", "Estimate", "Std. error"], rows, notes)


def random_effect_tables(fit: "Fit", alpha: float) -> Iterator[Table]:
    if not (effect := fit.estimate.random_effect):
        return
    name, notes = cluster_title(fit.spec, effect.name), []
    spread = "0 (on the boundary)"
    if not effect.is_on_boundary:
        spread = with_interval(effect.sd, effect.sd_low, effect.sd_high, is_ratio=False)
    cells = {"By": name, "Clusters": f"{effect.clusters:,}", "SD (95% CI)": spread, "Variance": number(effect.sd**2, 3)}
    if not math.isnan(effect.icc):
        cells["ICC"] = fixed(effect.icc, 3)
    if ratio_name := fit.estimate.ratio_name:
        cells[f"Median {ratio_name.lower()}"] = fixed(effect.median_ratio, 2)
        scale = "The SD is on the scale of the coefficients" if math.isnan(effect.icc) else "The ICC is the latent one"
        notes.append(f"{scale}. The median {ratio_name.lower()} is between like rows of two clusters drawn at random.")
    yield Table(f"{subject(fit)}: random intercept", list(cells), [list(cells.values())], notes)


def proportionality_tables(fit: "Fit", alpha: float) -> Iterator[Table]:
    tests = fit.estimate.proportionality
    if not tests:
        return
    names = [*(_title(fit, test["term"]) for test in tests[:-1]), "All terms"]
    rows = [
        [name, str(test["df"]), number(test["statistic"], 3), journal_p(test["p_value"])]
        for name, test in zip(names, tests, strict=True)
    ]
    note = (
        f"Score tests of a trend in t / (t + {numeral(fit.statistics['typical_time'])}). A small p suggests that the "
        "hazard ratio changes over follow-up."
    )
    yield Table(f"{subject(fit)}: tests of proportional hazards", ["Term", "df", "χ²", "p"], rows, [note])


def heterogeneity_tables(fit: "Fit", alpha: float) -> Iterator[Table]:
    variations, rows = fit.estimate.heterogeneity, []
    for variation in variations:
        share = "NA" if math.isnan(variation.i_squared) else f"{variation.i_squared:.0%}"
        test = [number(variation.statistic, 3), journal_p(variation.p_value)]
        rows.append([_title(fit, variation.term), str(variation.sites), *test, share, number(variation.tau_squared, 3)])
    notes = ["Q is on one degree of freedom fewer than the sites. τ² is the variance between sites of the coefficient."]
    if any(math.isnan(variation.statistic) for variation in variations):
        notes.append(f"A term must vary within {LEAST_SITES} sites or more to be tested.")
    if rows:
        yield Table(f"{subject(fit)}: differences between sites", ["Term", "Sites", "Q", "p", "I²", "τ²"], rows, notes)


def _title(fit: "Fit", label: str) -> str:
    """Of a term, or of one of its coefficients."""
    terms = {term_label(term): term for term in fit.estimate.design.model.terms}
    for row in fit.effect_rows() if label not in terms else ():
        if row["term"] == label:
            factors = zip(terms[row["variable"]], row["levels"], strict=True)
            levels = (fit.spec.column[factor.column].level_title(level) for factor, level in factors if level)
            return f"{_title(fit, row['variable'])}: {' × '.join(levels)}"
    return " × ".join(factor_title(fit.spec, factor) for factor in terms.get(label, ())) or label
