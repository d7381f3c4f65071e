"""The edges of survival and mixed models."""

import math

import numpy as np
import pandas as pd
import pytest
from statsmodels.duration.hazard_regression import PHReg
from statsmodels.regression.mixed_linear_model import MixedLM
from support.clinic import hospitals, pooled_fit
from support.world import described

from veilfit import DataError, PrivacyError, StudyError
from veilfit.stats.survival.concordance import concordant_pairs
from veilfit.stats.survival.risk_sets import FollowUp, RiskSets

BOTH_BASELINES = pytest.mark.parametrize("site_effects", [False, True])


def patients(sites=3, rows=80, seed=0):
    rng, frames = np.random.default_rng(seed), []
    for site in range(sites):
        x = rng.normal(size=rows).round(1)
        death, end = rng.exponential(300 * np.exp(-0.5 * x)), rng.uniform(100, 900, rows)
        frames.append(
            pd.DataFrame({"x": x, "days": np.minimum(death, end).round(), "died": (death < end) * 1, "site": site})
        )
    return frames


def model(formula, family="cox", **keys):
    return {"main": {"formula": formula, "family": family, **keys}}


@BOTH_BASELINES
def test_events_at_time_zero_heavy_ties_and_a_site_with_no_events(fit, site_effects):
    sites = [site.assign(days=site.days // 200 * 200) for site in patients(4)]
    sites[3]["died"] = 0
    ours = fit(described("Surv(days, died) ~ x", "cox", site_effects=site_effects), sites, enforce=True)["main"]
    rows = pd.concat(sites)
    reference = PHReg(
        rows.days + 1, rows[["x"]], rows.died, strata=rows.site if site_effects else None, ties="efron"
    ).fit()
    assert ours.nobs == 320
    assert ours.params["x"] == pytest.approx(
        reference.params[0], abs=(0.06 if site_effects else 1.5) * reference.bse[0]
    )


@BOTH_BASELINES
def test_an_infinite_coefficient_is_named(fit, site_effects):
    sites = [site.assign(spared=((site.died == 0) & (site.index % 2 == 0)) * 1) for site in patients()]
    ours = fit(described("Surv(days, died) ~ x + spared", "cox", site_effects=site_effects), sites)["main"]
    assert (ours.estimate.status, ours.estimate.unsettled) == ("separated", ("spared",))


@BOTH_BASELINES
def test_too_few_events_withhold_the_model_and_the_curves(fit, site_effects):
    sites = [site.assign(died=(site.index == 0) * (site.site == 0) * 1) for site in patients()]
    curves = {"all": {"formula": "Surv(days, died) ~ 1", "breaks": [100]}}
    analysis = fit(
        described(models=model("Surv(days, died) ~ x"), curves=curves, site_effects=site_effects), sites, enforce=True
    )
    assert (analysis["main"].estimate.status, analysis.curves["all"].withheld, analysis.rounds) == (
        "withheld",
        ("All",),
        2,
    )


def test_a_thin_stratum_is_merged_and_keeps_its_rows(fit):
    sites = [site.assign(stage=np.where(site.index == 0, 2, site.index % 2)) for site in patients()]
    ours = fit(
        described("Surv(days, died) ~ x + strata(stage)", "cox", columns={"stage": {"levels": [0, 1, 2]}}),
        sites,
        enforce=True,
    )["main"]
    assert (ours.nobs, ours.estimate.baseline.stratum_of) == (240, (0, 1, 1))


def test_splitting_rows_changes_no_curve(fit):
    sites = [site.assign(start=0, days=site.days + 1) for site in patients()]
    halves = [pd.concat([site.assign(days=site.days / 2, died=0), site.assign(start=site.days / 2)]) for site in sites]
    settings = described(
        models={}, curves={"all": {"formula": "Surv(start, days, died) ~ 1", "breaks": [100, 300]}}, exact=True
    )
    whole, split = (fit(settings, data).curves["all"].groups[0] for data in (sites, halves))
    assert (split.n, split.at_risk, split.survival) == (240, whole.at_risk, pytest.approx(whole.survival))


def test_a_hazard_that_fades_fails_the_test_of_proportional_hazards(fit):
    rng, sites = np.random.default_rng(0), patients(rows=300)
    sites = [site.assign(fading=rng.normal(1.5 * ((site.days < 60) & (site.died == 1)), 1).round(1)) for site in sites]
    tests = fit(described("Surv(days, died) ~ x + fading", "cox"), sites, enforce=True)["main"].estimate.proportionality
    assert [(test["term"], test["p_value"] < 1e-4) for test in tests] == [
        ("x", False),
        ("fading", True),
        ("GLOBAL", True),
    ]


def test_bad_times_are_refused_by_row(world):
    site = patients()[0].assign(start=0.0, days=lambda rows: rows.days + 1)
    site.loc[1, "start"], site.loc[2, "start"], site.loc[3, "died"] = -1, 5000, 2
    problems = world.check(world.draw_up(described("Surv(start, days, died) ~ x", "cox")), site).problems
    causes = {problem.row: problem.cause.split(".")[0] for problem in problems}
    assert causes == {
        2: "a time cannot be negative",
        3: "it must be after start",
        4: "an event code must be 0 (censored) or 1",
    }


@pytest.mark.parametrize(("rows", "tolerance"), [(300, 1e-9), (5000, 2e-3)])
def test_concordance_equals_a_count_of_all_pairs(rows, tolerance):
    rng = np.random.default_rng(rows)
    starts, weights, events = rng.integers(0, 10, rows) * 1.0, rng.uniform(0.5, 2, rows), rng.integers(0, 2, rows) * 1.0
    stops = starts + rng.integers(1, 30, rows)
    eta = (rng.normal(size=rows) - stops / 20).round(1 if rows < 1000 else 9)
    (sets,) = RiskSets.by_stratum(FollowUp(starts, stops, np.zeros(rows, int)), events)
    outlives = (stops > stops[:, None]) | ((stops == stops[:, None]) & (events == 0))
    pairs = (weights * events)[:, None] * weights * (outlives & (starts < stops[:, None]))
    expected = (pairs * (np.sign(eta[:, None] - eta) + 1) / 2).sum(), pairs.sum()
    assert concordant_pairs(sets, eta, weights) == pytest.approx(expected, rel=tolerance)


@pytest.mark.parametrize(("outcome", "family"), [("stay", "gaussian"), ("died", "binomial")])
def test_a_random_effect_of_zero_is_on_the_boundary(fit, outcome, family):
    rows = hospitals(1, 60)[0]
    sites = [pd.concat([rows.assign(ward=f"W{ward}") for ward in range(4)]) for _ in range(3)]
    ours = fit(described(f"{outcome} ~ age + (1 | ward)", family, exact=True), sites)["main"]
    reference, effect = pooled_fit(f"{outcome} ~ age", sites, family), ours.estimate.random_effect
    assert (effect.is_on_boundary, effect.sd, effect.clusters) == (True, 0, 12)
    assert [*ours.params, *ours.bse] == pytest.approx([*reference.params, *reference.bse], rel=1e-5)


def test_long_patient_numbers_stay_apart(fit):
    sites = [site.assign(patient=10**17 + site.index // 5) for site in hospitals()]
    assert fit(described("stay ~ age + cluster(patient)"), sites, enforce=True)["main"].estimate.clusters == 96


def test_an_owner_sees_its_own_effect(make_world):
    rng = np.random.default_rng(0)
    sites = [
        pd.DataFrame({"x": [-1, 0, 1, 2, 3, 4] * 5, "y": rng.normal(site / 2, 1, 30).round(2)}) for site in range(5)
    ]
    world = make_world(owners=5)
    study = world.draw_up(described("y ~ x + (1 | site)"))
    world.run(study, sites, enforce=True)
    rows = pd.concat([site.assign(site=position) for position, site in enumerate(sites)])
    expected = MixedLM.from_formula("y ~ x", rows, groups="site").fit().random_effects[0].iloc[0]
    sent = world.submit(study, 0, sites[0], output=world.folder / "none.json")
    assert sent.own_effects == {"main": pytest.approx(expected, abs=0.02)}


def test_a_balanced_design_has_the_textbook_degrees_of_freedom(fit):
    rng = np.random.default_rng(0)
    sites = [
        pd.DataFrame({"arm": site % 2, "x": [-2, -1, 0, 1, 2] * 4, "y": rng.normal(rng.normal(0, 30), 1, 20)})
        for site in range(8)
    ]
    ours = fit(described("y ~ arm + x + (1 | site)", exact=True), sites)["main"]
    assert list(ours.estimate.df) == pytest.approx([6, 6, 151], rel=1e-2)


def test_counts_that_are_not_overdispersed_give_poissons_fit(fit):
    rng = np.random.default_rng(0)
    sites = [site.assign(y=rng.binomial(4, site.age / 100)) for site in hospitals()]
    ours = fit(described("y ~ age", "negbin", exact=True), sites)["main"]
    assert ours.statistics["theta"] == math.inf
    assert list(ours.params) == pytest.approx(list(pooled_fit("y ~ age", sites, "poisson").params), rel=1e-3)


def test_an_ordinal_level_with_no_rows_has_no_threshold(fit):
    sites = [site.assign(grade=pd.cut(site.stay, [-99, 9, 11, 99], labels=list("abd"))) for site in hospitals()]
    ours = fit(described("grade ~ age", "ordinal", columns={"grade": {"levels": list("abcd")}}), sites, enforce=True)[
        "main"
    ]
    assert [(cut.below, cut.above) for cut in ours.estimate.thresholds] == [("a", "b"), ("b", "d")]


@pytest.mark.parametrize("unit", [1e-9, 1e12])
def test_a_screened_study_carries_numbers_of_any_size(fit, unit):
    sites = [site.assign(creat=site.creat * unit) for site in hospitals()]
    ours = fit(described("stay ~ age + creat", screen=True), sites, enforce=True)["main"]
    reference = pooled_fit("stay ~ age + creat", hospitals())
    assert ours.params["creat"] * unit == pytest.approx(reference.params["creat"], abs=0.1 * reference.bse["creat"])


def test_a_site_in_a_wildly_different_unit_is_told_so(fit):
    sites = hospitals()
    sites[1]["creat"] *= 1e12
    with pytest.raises(DataError, match=r"'creat' lie so far above those usual.*Check their unit"):
        fit(described("stay ~ age + creat", screen=True), sites, enforce=True)


def test_a_weight_that_lets_one_row_dominate_is_refused(fit):
    sites = [site.assign(w=site.years) for site in hospitals()]
    sites[0].loc[3, "w"] = 300
    with pytest.raises(PrivacyError, match=r"row 4 of data"):
        fit(described(models=model("died ~ age", "binomial", weights="w")), sites, enforce=True)


@pytest.mark.parametrize(
    ("models", "cause"),
    [
        (model("Surv(days, died) ~ x", "binomial"), "go together"),
        (model("died ~ x"), "go together"),
        (model("Surv(days, status == 2) ~ x"), "declare an event's two levels"),
        (model("Surv(days, died) ~ x + days"), "in no term"),
        (model("Surv(days, died) ~ x + strata(stage)"), "declare the levels of 'stage'"),
        (model("Surv(days, died) ~ x + (1 | site)"), "Use `cluster`"),
        (model("y ~ x + (x | site)", "gaussian"), "only random effect is an intercept"),
        (model("y ~ (1 | site) + (1 | patient)", "gaussian"), "one random intercept"),
        (model("y ~ x", "ordinal"), "declare 3 to 15 levels"),
        (model("y ~ age", "gaussian", heterogeneity=["aeg"]), "not a term"),
    ],
)
def test_a_mistake_in_the_model_names_its_cause(world, models, cause):
    with pytest.raises(StudyError, match=cause):
        world.draw_up(described(models=models))
