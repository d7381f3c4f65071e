import functools
import math

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from support import reference_data
from support.clinic import COLUMNS, assert_same_terms, by_our_names, hospitals, pooled_fit
from support.world import described, split

OFFSET = {"offset": lambda pooled: np.log(pooled.years)}
UNDER_THE_RULES = {"enforce": True, "waive": ["exact"]}

exactly = functools.partial(described, exact=True)
either_way = pytest.mark.parametrize("exact", [True, False], ids=["exact", "jittered"])


def test_logistic_statistics_equal_statsmodels(fit):
    sites, formula = hospitals(), "died ~ age + arm + sex + log(creat)"
    settings = exactly(formula, "binomial", columns=COLUMNS)
    settings["models"]["small"] = {"formula": "died ~ age", "family": "binomial"}
    analysis = fit(settings, sites, **UNDER_THE_RULES)
    ours, reference = analysis["main"], pooled_fit(formula, sites, "binomial")
    assert_same_terms(ours, reference, rel=1e-6)
    tidy, terms = ours.tidy(), ours.params.index
    np.testing.assert_allclose(tidy.p_value, by_our_names(reference.pvalues)[terms], rtol=1e-5)
    np.testing.assert_allclose(
        tidy[["ratio_low", "ratio_high"]], np.exp(by_our_names(reference.conf_int()).loc[terms]), rtol=1e-6
    )

    pooled = pd.concat(sites, ignore_index=True).assign(chance=reference.fittedvalues)
    pairs = [(site.chance[site.died == 1], site.chance[site.died == 0]) for _, site in pooled.groupby("site")]
    drop = reference.null_deviance - reference.deviance
    assert ours.statistics.pop("pooled_auc") == pytest.approx(ours.statistics["auc"], abs=0.03)
    assert ours.statistics == pytest.approx(
        {
            "events": pooled.died.sum(),
            "deviance": reference.deviance,
            "null_deviance": reference.null_deviance,
            "log_likelihood": reference.llf,
            "aic": reference.aic,
            "bic": reference.bic_llf,
            "df_model": 5,
            "lr_statistic": drop,
            "lr_p_value": stats.chi2.sf(drop, 5),
            "brier": ((pooled.died - pooled.chance) ** 2).mean(),
            "auc": sum(stats.mannwhitneyu(*each).statistic for each in pairs) / sum(len(a) * len(b) for a, b in pairs),
        },
        rel=1e-7,
    )
    nested = pooled_fit("died ~ age", sites, "binomial").deviance - reference.deviance
    row = analysis.compare().loc["main"]
    assert (row.against, row.test, row.df, row.statistic) == ("small", "LR", 4, pytest.approx(nested))
    wald = reference.wald_test_terms(scalar=True).table.loc["arm"]
    assert list(ours.joint_tests().loc["arm"]) == pytest.approx([2, wald.statistic, wald.pvalue], rel=1e-5)
    expected = reference.get_prediction(sites[0]).summary_frame()[["mean", "mean_ci_lower", "mean_ci_upper"]]
    np.testing.assert_allclose(ours.predict(sites[0]), expected, rtol=1e-6)
    assert_same_terms(analysis.fit("died ~ sex"), pooled_fit("died ~ sex", sites))


@pytest.mark.parametrize("site_effects", [False, True])
@pytest.mark.parametrize("robust", [False, True])
def test_three_families_share_the_rounds(fit, site_effects, robust):
    sites, dummies = hospitals(), " + C(site)" * site_effects
    models = {
        "gaussian": {"formula": "stay ~ age + arm"},
        "binomial": {"formula": "died ~ age + arm", "family": "binomial"},
        "poisson": {"formula": "visits ~ age + arm + offset(log(years))", "family": "poisson"},
    }
    settings = exactly(columns={"arm": COLUMNS["arm"]}, models=models, site_effects=site_effects, robust=robust)
    analysis = fit(settings, sites, **UNDER_THE_RULES)
    assert analysis.rounds <= 8 + robust
    for family, ours in analysis.models.items():
        formula = ours.formula.partition(" + offset")[0] + dummies
        options = (OFFSET if family == "poisson" else {}) | ({"cov_type": "HC0"} if robust else {})
        reference = pooled_fit(formula, sites, family, **options)
        assert ours.df_resid == reference.df_resid
        assert_same_terms(ours, reference, 1e-6, math.sqrt(ours.nobs / ours.df_resid) if robust else 1)
        assert ours.aic == pytest.approx(reference.aic, rel=1e-9)
    null = pooled_fit("visits ~ 1" + dummies, sites, "poisson", **OFFSET)
    assert analysis["poisson"].statistics["null_deviance"] == pytest.approx(null.deviance, rel=1e-9)
    if robust and not site_effects:
        reference = pooled_fit("stay ~ age + arm", sites, cov_type="HC1")
        assert_same_terms(analysis["gaussian"], reference)
        assert analysis["gaussian"].statistics["f_statistic"] == pytest.approx(reference.fvalue, rel=1e-9)


@pytest.mark.parametrize("name", ["lbw", "mi", "nhanes3", "pcs", "pima", "uis"])
def test_the_six_logistic_sets(fit, name):
    frame = pd.read_csv(reference_data(f"logistic/{name}.csv"))
    formula = "y ~ " + "+".join(each for each in frame.columns[:-1] if each not in ("x12", "x13", "x14"))
    analysis = fit(exactly(formula, "binomial"), split(frame, 4))
    assert_same_terms(analysis["main"], pooled_fit(formula, [frame], "binomial"), rel=1e-6)
    assert analysis.rounds <= 9


def test_nhanes3_as_given_is_rank_deficient_and_separated(fit):
    frame = pd.read_csv(reference_data("logistic/nhanes3.csv"))
    ours = fit(exactly("y ~ " + "+".join(frame.columns[:-1]), "binomial"), split(frame, 4))["main"]
    assert (ours.estimate.status, ours.aliased) == ("separated", ("x12", "x14"))
    assert set(ours.estimate.unsettled) == {"x10", "x11", "x13"}


def test_the_heart_hospitals(fit):
    paths = [reference_data(f"heart/{name}.csv") for name in ("cleveland", "hungarian", "switzerland", "va")]
    columns = {"num": {"levels": [0, 1], "merge": {"1": [2, 3, 4]}}}
    formula = "num ~ age + sex + thalach + exang + oldpeak"
    analysis = fit(exactly(formula, "binomial", columns=columns, site_effects=True), paths)
    frames = [
        pd.read_csv(path, na_values="?").assign(site=i).eval("num = (num > 0) * 1") for i, path in enumerate(paths)
    ]
    assert_same_terms(analysis["main"], pooled_fit(formula + " + C(site)", frames, "binomial"), rel=1e-6)
    assert analysis.rounds <= 9


@pytest.mark.parametrize("mean", [0.1, 1, 100, 1e4, 1e6])
def test_poisson_means_small_and_large(fit, mean):
    rng = np.random.default_rng(1)
    frame = pd.DataFrame({"x": rng.normal(size=900), "year": rng.integers(1990, 2020, 900)})
    frame["y"] = rng.poisson(mean * np.exp(0.5 * frame.x + 0.01 * (frame.year - 2005)))
    analysis = fit(exactly("y ~ x + year", "poisson"), split(frame), **UNDER_THE_RULES)
    assert_same_terms(analysis["main"], pooled_fit("y ~ x + year", [frame], "poisson"), rel=1e-6)
    assert analysis.rounds <= 9


def test_the_event_is_the_declared_one_everywhere(fit):
    sites = hospitals()
    labelled = [
        site.sort_values("died", ascending=i == 0).replace({"died": {0: "alive", 1: "dead"}})
        for i, site in enumerate(sites)
    ]
    ours = fit(exactly("died ~ age", "binomial", columns={"died": {"levels": ["alive", "dead"]}}), labelled)
    assert_same_terms(ours["main"], pooled_fit("died ~ age", sites, "binomial"), rel=1e-6)


@pytest.mark.parametrize(("family", "outcome"), [("binomial", "died"), ("poisson", "visits")])
@either_way
def test_ten_exposed_and_no_event_is_separation(fit, family, outcome, exact):
    sites = [site.assign(exposed=0) for site in hospitals()]
    sites[0].loc[sites[0].index[sites[0][outcome] == 0][:10], "exposed"] = 1
    analysis = fit(described(f"{outcome} ~ age + exposed", family, exact=exact), sites)
    ours = analysis["main"]
    assert (ours.estimate.status, ours.estimate.unsettled, ours.converged) == ("separated", ("exposed",), False)
    assert ours.params.isna().all()
    assert "separated, so the estimates of exposed" in analysis.to_html()


@either_way
def test_complete_separation(fit, exact):
    sites = [site.assign(died=(site.age > 50) * 1) for site in hospitals()]
    ours = fit(described("died ~ age + years", "binomial", exact=exact), sites)["main"]
    assert ours.estimate.status == "separated"
    assert "age" in ours.estimate.unsettled


def test_a_steep_but_finite_fit_is_not_called_separated(fit):
    rng = np.random.default_rng(0)
    x = rng.normal(size=3000)
    frame = pd.DataFrame({"x": x, "y": rng.binomial(1, 1 / (1 + np.exp(-60 * x)))})
    reference = pooled_fit("y ~ x", [frame], "binomial")
    assert_same_terms(fit(exactly("y ~ x", "binomial"), split(frame))["main"], reference, rel=1e-6)
    # By the classical errors, since statsmodels' sandwich divides by zero here.
    jittered = fit(described("y ~ x", "binomial"), split(frame))["main"]
    assert list((jittered.params - reference.params) / reference.bse) == pytest.approx([0, 0], abs=0.1)


def test_running_out_of_rounds_is_not_a_fit(fit, monkeypatch):
    monkeypatch.setattr("veilfit.stats.statistics.model_fit.MAX_STEPS", 2)
    ours = fit(exactly("died ~ age", "binomial"), hospitals())["main"]
    assert (ours.estimate.status, ours.estimate.unsettled) == ("not converged", ("Intercept", "age"))
    assert ours.params.isna().all()


def test_an_overshoot_is_halved(fit):
    """Plain Newton diverges here, and statsmodels with it, so the check is that the score is zero."""
    rng = np.random.default_rng(3)
    frame = pd.DataFrame({"x": rng.normal(size=300), "o": rng.choice([-8.0, 0, 8], 300, p=[0.7, 0.02, 0.28])})
    frame["y"] = rng.binomial(1, 1 / (1 + np.exp(-(frame.o + 6 + frame.x))))
    ours = fit(exactly("y ~ x + offset(o)", "binomial"), split(frame))["main"]
    residuals = frame.y - ours.predict(frame).prediction
    assert [residuals.sum(), residuals @ frame.x] == pytest.approx([0, 0], abs=1e-9)


def test_a_site_with_no_events_adds_nothing_under_site_effects(fit):
    sites = hospitals(4)
    sites[3]["died"] = 0
    ours = fit(exactly("died ~ age", "binomial", site_effects=True), sites)["main"]
    assert_same_terms(ours, pooled_fit("died ~ age + C(site)", sites[:3], "binomial"), rel=1e-6)


def test_scale_and_conditioning_cost_no_accuracy(fit):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"t": rng.integers(-10, 10, 600), "z": rng.normal(size=600)})
    frame["y"] = rng.binomial(1, 1 / (1 + np.exp(-(frame.z + frame.t**3 / 1000))))
    awkward = frame.assign(t=frame.t + 2000, z=frame.z * 1e-9)
    ours = fit(exactly("y ~ z + t + I(t^2) + I(t^3)", "binomial"), split(awkward))["main"].tidy()
    reference = pooled_fit("y ~ z + t + I(t^2) + I(t^3)", [frame], "binomial")
    found = ours.loc[["z", "I(t^3)"], ["estimate", "std_error"]].T * [1e-9, 1]
    np.testing.assert_allclose(found, [reference.params.iloc[[1, 4]], reference.bse.iloc[[1, 4]]], rtol=1e-6)
