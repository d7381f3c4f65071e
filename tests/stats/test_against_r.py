"""Survival, mixed, clustered and weighted models on real data, against R on the pooled rows."""

import math

import numpy as np
import pytest
from support import multisite, r_cases
from support.r_cases import CASES, answer, assert_like_r, assert_same_digits
from support.world import described

APPROXIMATE = {"lung pooled", "colon pooled", "pbc pooled"}
# Quadrature and R's optimisers stop at about four digits.
DIGITS = {
    "ordinal": 5,
    "ordinal within": 5,
    "cgd pieces": 5,
    "poisson mixed": 4,
    "logistic by patient": 3,
    "linear by patient": 4,
}
MANY_SITES = {"logistic mixed", "linear mixed"}


@pytest.fixture
def run(fit):
    def analysis(name, exact=False, sites=None):
        case = CASES[name]
        return fit(case.settings(exact=exact), sites or case.sites, enforce=not exact)

    return analysis


def few_sites(name):
    """Where the model ignores the sites, fewer of them give the same answer sooner."""
    rows = CASES[name].data()
    return [rows[start::3] for start in range(3)]


@pytest.mark.parametrize("name", sorted(CASES.keys() - APPROXIMATE - MANY_SITES - {"lung pieces", "lung by site"}))
def test_exact_studies_have_rs_digits(run, name):
    ours, expected = run(name, exact=True)["main"], answer(name)
    assert_same_digits(ours, name, DIGITS.get(name, 6))
    figures = ours.statistics | {"theta_error": ours.statistics.get("theta_std_error")}
    # R weights pairs otherwise, and leaves the constants out of a mixed Poisson likelihood.
    for key in ("concordance", "dispersion", "theta", "theta_error", "log_likelihood", "deviance"):
        if key in expected and name not in ("colon weighted", "poisson mixed"):
            assert figures[key] == pytest.approx(expected[key][0], rel=1e-4), key
    if "likelihoods" in expected and not ours.estimate.is_robust:
        assert figures["lr_statistic"] == pytest.approx(2 * np.diff(expected["likelihoods"])[0], rel=1e-6)
    if "thresholds" in expected:
        thresholds = ours.estimate.thresholds
        assert [cut.estimate for cut in thresholds] == pytest.approx(expected["thresholds"], rel=1e-5)
        assert [cut.std_error for cut in thresholds] == pytest.approx(expected["threshold_errors"], rel=1e-4)
    if "p_values" in expected:
        assert list(ours.pvalues) == pytest.approx(expected["p_values"], rel=1e-5)
    if "sd" in expected:
        assert ours.estimate.random_effect.sd == pytest.approx(expected["sd"][0], rel=1e-4)
    if name == "lung within":
        tests = np.reshape(expected["tests"][:-1], (3, -1))[expected["times"].index(figures["typical_time"])]
        assert [test["statistic"] for test in ours.estimate.proportionality] == pytest.approx(list(tests), rel=1e-4)


def test_a_pooled_baseline_is_a_poisson_fit_on_split_rows(run):
    ours = run("lung pieces", exact=True, sites=few_sites("lung pieces"))["main"]
    assert_same_digits(ours, "lung pieces", 6)
    assert list(ours.estimate.baseline.log_hazards) == pytest.approx(answer("lung pieces")["log_hazards"], rel=1e-6)


@pytest.mark.parametrize(
    "name",
    [
        *("lung within", "colon within", "pbc late entry", "cgd within", "colon weighted"),
        *("negbin", "gamma", "ordinal", "risk ratios", "poisson clustered", "linear clustered", "logistic weighted"),
    ],
)
def test_default_rules_need_no_waiver_and_stay_within_the_bounds(run, name):
    analysis = run(name)
    assert analysis["main"].nobs == len(CASES[name].data())
    assert_like_r(analysis["main"], name, 0.08, 0.02)
    assert analysis.rounds <= (7 if name == "negbin" else 5)


@pytest.mark.parametrize("name", sorted(APPROXIMATE))
def test_breaks_that_the_screen_chooses_come_near_coxph(run, name):
    analysis = run(name)
    assert_like_r(analysis["main"], name, 0.4, 0.04)
    assert analysis["main"].nobs == len(CASES[name].data())
    assert 4 <= sum(map(len, analysis["main"].estimate.baseline.breaks)) <= 28


@pytest.mark.parametrize("name", ["logistic mixed", "linear mixed", "poisson mixed", "linear by patient"])
def test_random_intercepts_under_default_rules(run, name):
    analysis = run(name)
    assert_like_r(analysis["main"], name, 0.1, 0.03)
    effect = analysis["main"].estimate.random_effect
    assert effect.sd == pytest.approx(answer(name)["sd"][0], rel=0.03)
    assert effect.sd_low < effect.sd < effect.sd_high
    assert analysis.rounds <= 8


def test_errors_clustered_by_site_use_t_on_the_sites(run):
    ours = run("lung by site")["main"]
    assert_like_r(ours, "lung by site", 0.08, 0.02)
    margin = (ours.conf_int().conf_high - ours.params) / ours.bse
    assert list(margin) == pytest.approx([2.109816] * 4)


def test_curves_on_lungs_eighteen_institutions(fit):
    curves = {"sex": {"formula": "Surv(time, died) ~ sex", "breaks": r_cases.LUNG_BREAKS}}
    settings = described(models={}, curves=curves, columns={"sex": {"levels": ["m", "f"]}})
    analysis, expected = fit(settings, CASES["lung within"].sites, enforce=True), answer("lung curves")
    assert (analysis.rounds, analysis.models) == (2, {})
    for position, group in enumerate(analysis.curves["sex"].groups):
        places = [7 * position + r_cases.LUNG_BREAKS.index(time) for time in group.times]
        for ours, key in ((group.survival, "survival"), (group.conf_low, "low"), (group.conf_high, "high")):
            assert ours == pytest.approx([expected[key][at] for at in places], abs=0.03), key
        assert math.isnan(group.median) or group.median == pytest.approx(expected["medians"][position], rel=0.15)
    assert len(analysis.curves["sex"].groups[0].times) >= 2
    assert analysis.curves["sex"].log_rank["statistic"] == pytest.approx(expected["log_rank"][0], rel=0.2)


def test_heterogeneity_among_the_heart_hospitals(fit):
    heart, expected = multisite.heart(), answer("heart heterogeneity")
    model = {"formula": "disease ~ age + sex + thalach + exang + oldpeak", "family": "binomial"}
    settings = described(models={"main": model | {"heterogeneity": list(expected)}}, site_effects=True)
    sites = [rows for _, rows in heart.complete.groupby("site")]
    for row in fit(settings, sites, enforce=True)["main"].estimate.heterogeneity:
        # R's score test also allows for the other coefficients' errors.
        assert row.statistic == pytest.approx(expected[row.term][0], rel=0.1, abs=0.3)
        assert (row.sites, row.i_squared) == (4, pytest.approx(max(1 - 3 / row.statistic, 0)))
        assert (row.tau_squared > 0) == (row.i_squared > 0)
