"""Eligibility, subsets, and each model's own rows, with default rules."""

import numpy as np
import pandas as pd
import pytest
from support.clinic import COLUMNS, hospitals, pooled_fit
from support.world import described

import veilfit
from veilfit import DataError, StudyError
from veilfit.owner.consent import Consent


def study(models, **keys):
    models = {name: {"formula": model} if isinstance(model, str) else model for name, model in models.items()}
    return described(**{"models": models, "screen": True} | keys)


def assert_within_bound(fit, frames, formula=None):
    reference = pooled_fit(formula or fit.formula, frames, fit.family, cov_type="HC0")
    assert fit.nobs == reference.nobs
    # statsmodels puts the categories first.
    ours = fit.params.iloc[
        np.argsort([term != "Intercept" and "[" not in term for term in fit.params.index], stable=True)
    ]
    bound = 1.5 * fit.selection.safeguards.bound_for_small_levels
    assert list((ours.to_numpy() - reference.params) / reference.bse) == pytest.approx([0] * len(fit.params), abs=bound)


def with_gaps():
    return [site.assign(creat=site.creat.mask(site.index % 4 == 0)) for site in hospitals()]


def test_a_secondary_outcome_does_not_cut_the_primary_analysis(fit):
    sites, models = with_gaps(), {"main": "stay ~ age + arm", "second": "creat ~ age + arm"}
    analysis = fit(study(models, columns=COLUMNS), sites, enforce=True)
    assert [model.selection.safeguards.cohort for model in analysis.models.values()] == ["first", "further"]
    assert analysis["second"].selection.missing == {"creat": 121}
    for model in analysis.models.values():
        assert_within_bound(model, sites)
    shared = fit(study(models, columns=COLUMNS, shared_cohort=True), sites, enforce=True)
    assert (shared["main"].nobs, shared["second"].nobs, analysis["main"].nobs) == (359, 359, 480)


def test_models_are_compared_only_on_the_same_rows(fit):
    models = {"small": "stay ~ age", "whole": "stay ~ age + years", "gappy": "stay ~ age + creat"}
    analysis = fit(study(models), with_gaps(), enforce=True)
    table = analysis.compare()
    assert (table.against["whole"], table.cohort.tolist()) == ("small", [0, 0, 2])
    assert pd.isna(table.against["gappy"])
    assert analysis["whole"].selection.safeguards.jitter == 0.01
    # Equal rows have equal weights, or the drop in deviance would be mostly noise.
    sums = analysis.sums()
    assert sums["sum of stay^2"] == sums["For whole: sum of stay^2"]


def test_one_round_has_one_cohort_and_open_says_so(online, caplog):
    settings = study({"main": "stay ~ age", "second": "creat ~ age"}, screen=False)
    online.open(settings)
    assert "all models share the rows" in caplog.text


def test_eligibility_and_a_subset(fit):
    sites = [
        site.assign(ward=np.resize(["ICU", "north", "south", "icu ", None], len(site))) for site in hospitals(rows=400)
    ]
    women = {"formula": "died ~ age", "family": "binomial", "subset": ["sex == 'f'"]}
    settings = study({"main": "stay ~ age", "women": women}, columns=COLUMNS, eligible=["age >= 30", "ward != 'ICU'"])
    analysis = fit(settings, sites, enforce=True)
    eligible = [site[(site.age >= 30) & site.ward.isin(["north", "south"])] for site in sites]
    assert_within_bound(analysis["main"], eligible)
    assert_within_bound(analysis["women"], [site[site.sex == "f"] for site in eligible])
    young = sum((site.age < 30).sum() for site in sites)
    steps = [("age is at least 30", young), ("ward is not ICU", 1230 - young - analysis["main"].nobs)]
    assert analysis.eligibility == [(words, pytest.approx(rows, abs=13)) for words, rows in steps]


def test_check_and_consent_show_each_condition_with_its_count(world):
    site = hospitals()[0]
    models = {"main": "stay ~ age", "b": {"formula": "stay ~ age", "subset": "arm in ['b', 'c']"}}
    review = world.check(world.draw_up(study(models, columns=COLUMNS, eligible="age < 70", screen=False)), site)
    eligible = site[site.age < 70]
    assert review.schedule.spec.has_rounds
    for text in (str(review), str(Consent(review, ""))):
        assert f"Eligible only if age is below 70: {len(eligible)} of 150 rows." in text
        assert f"'b' only if arm is b or c: {(eligible.arm != 'a').sum()} of {len(eligible)} rows." in text


def test_an_ineligible_row_is_not_a_data_error_but_an_unreadable_condition_is(world):
    site = hospitals()[0].astype({"stay": object, "age": object}).assign(stage=np.resize([2, 3], 150))
    site.loc[0, ["age", "stay"]] = 4, "still in"
    site.loc[1, ["stage", "creat"]] = 1, 0
    columns = {"age": {"range": [18, 110]}, "stage": {"levels": [2, 3]}}
    drawn = world.draw_up(
        study({"main": "stay ~ age + log(creat) + stage"}, columns=columns, eligible=["age >= 18", "stage in [2, 3]"])
    )
    review = world.check(drawn, site)
    assert (review.problems, review.rows_used) == ([], 148)
    assert "ineligible where stage is '1'" in review.notices[0]
    site.loc[2, "age"] = "old"
    site.loc[3, "age"] = 140
    assert [(problem.row, problem.value) for problem in world.check(drawn, site).problems] == [(3, "old"), (4, "140")]


def test_a_misspelt_level_is_not_taken_for_ineligible(world):
    site = hospitals()[0]
    site.loc[0, "sex"] = "female"
    review = world.check(world.draw_up(study({"main": "stay ~ age"}, columns=COLUMNS, eligible="sex == 'f'")), site)
    assert [problem.value for problem in review.problems] == ["female"]


def test_a_logarithm_is_checked_only_in_its_own_subset(fit):
    sites = [site.assign(creat=site.creat.mask(site.index % 3 == 0, 0)) for site in hospitals()]
    models = {"main": "stay ~ age", "raised": {"formula": "stay ~ log(creat)", "subset": "creat > 0"}}
    assert_within_bound(fit(study(models), sites, enforce=True)["raised"], [site[site.creat > 0] for site in sites])


def test_a_tiny_site_may_have_no_row_in_a_model(fit):
    sites = [*with_gaps(), hospitals(seed=5)[0][:3].assign(creat=np.nan)]
    models = {"main": "stay ~ age", "second": {"formula": "died ~ creat", "family": "binomial"}}
    analysis = fit(study(models, site_effects=True), sites, enforce=True)
    assert (analysis["main"].nobs, analysis["second"].nobs, analysis["second"].converged) == (483, 359, True)


def test_a_subset_that_nobody_meets_has_no_fit_and_stops_nothing(fit):
    nobody = {"formula": "died ~ age", "family": "binomial", "subset": "age > 200"}
    analysis = fit(study({"main": "stay ~ age", "nobody": nobody}), hospitals(), enforce=True)
    assert (analysis["main"].converged, analysis["nobody"].estimate.status) == (True, "withheld")
    assert "nobody" in analysis.to_html()


def test_derived_columns_bands_and_blanks(fit):
    rng = np.random.default_rng(0)
    sites = [
        site.assign(weight=rng.normal(75, 12, len(site)).round(1), height=rng.normal(170, 8, len(site)).round())
        for site in hospitals()
    ]
    sites = [site.assign(sex=site.sex.mask(site.index % 7 == 0)) for site in sites]
    columns = {
        "bmi": {"derive": "weight / (height / 100)^2"},
        "older": {"derive": "age", "breaks": [40, 65]},
        "sex": {"levels": ["f", "m", "unknown"], "blank": "unknown"},
    }
    formula = "I(stay - years) ~ older + sex + bmi + log(creat + 1)"
    analysis = fit(study({"main": formula}, columns=columns), sites, enforce=True)
    derived = [
        site.assign(
            bmi=site.weight / (site.height / 100) ** 2, older=pd.cut(site.age, [0, 40, 65, 200], right=False)
        ).fillna({"sex": "unknown"})
        for site in sites
    ]
    assert_within_bound(analysis["main"], derived)
    assert list(analysis["main"].params.index[[1, 2, -1]]) == [
        "older[T.40 to under 65]",
        "older[T.65 and over]",
        "log(creat + 1)",
    ]
    reference = pooled_fit(formula, derived).fittedvalues[:5]
    assert list(analysis["main"].predict(sites[0][:5]).prediction) == pytest.approx(list(reference), abs=0.05)


def test_a_value_on_a_break_falls_in_the_band_that_it_starts(world):
    site = pd.DataFrame({"weight": [72.25, 81, 64, 56.25], "height": [170, 180, 160, 150], "y": 1})
    columns = {"heavy": {"derive": "weight / (height / 100)^2", "breaks": [25]}}
    review = world.check(world.draw_up(study({"main": "y ~ heavy"}, columns=columns)), site)
    assert review.columns()[1]["levels"] == {"under 25": 0, "25 and over": 4}


def test_a_derivation_with_no_value_is_refused_by_row(world):
    site = hospitals()[0]
    site.loc[4, "years"] = 0
    with pytest.raises(DataError, match=r"visits / years has no finite value here.*\n +row 5"):
        veilfit.site_sums(world.draw_up(study({"main": "I(visits/years) ~ age"})), site)


def test_a_spline_spans_the_natural_cubic_splines(fit):
    sites = hospitals()
    ours = fit(study({"main": "stay ~ rcs(age, c(30, 45, 60, 75))"}, exact=True), sites)["main"]
    assert list(ours.params.index) == ["Intercept", "age", "age'", "age''"]
    reference = pooled_fit("stay ~ cr(age, knots=[45, 60], lower_bound=30, upper_bound=75) - 1", sites)
    assert list(ours.predict(sites[0]).prediction) == pytest.approx(list(reference.fittedvalues[:150]), rel=1e-9)


def test_crude_estimates_are_on_the_adjusted_models_rows(fit):
    sites = with_gaps()
    model = {"formula": "died ~ age + arm + creat", "family": "binomial", "crude": True}
    ours = fit(study({"main": model}, columns=COLUMNS), sites, enforce=True)["main"]
    assert list(ours.crude) == ["age", "arm", "creat"]
    for crude in ours.crude.values():
        assert_within_bound(crude, [site.dropna() for site in sites])


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"eligible": ["age >= 18 & age < 65"]}, "one condition to an entry"),
        ({"eligible": ["age > years"]}, "only with constants"),
        ({"eligible": ["sex == 'female'"], "columns": COLUMNS}, "'female', which is not a level"),
        ({"eligible": ["arm > 1"], "columns": COLUMNS}, "list its levels"),
        ({"eligible": ["age == 'old'"]}, "declare its levels"),
        ({"columns": {"age": {"derive": "a * b + c"}}}, "only a weighted sum"),
        ({"columns": {"age": {"derive": "__import__('os')"}}}, "cannot be used"),
        ({"columns": {"age": {"derive": "a / 0"}}}, "divide by zero"),
        ({"columns": {"age": {"derive": "a", "breaks": [2, 1]}}}, "above the one before"),
        ({"columns": {"age": {"derive": "a", "breaks": [1], "levels": ["x", "y", "z"]}}}, "one more of them"),
        ({"columns": {"age": {"breaks": [65]}}}, "bands are a new column"),
        ({"columns": {"age": {"derive": "b + 1"}, "b": {"derive": "c"}}}, "neither a category nor derived"),
        (
            {"columns": {name: {"derive": "c", "breaks": [1]} for name in ("age", "b")}, "describe": "b"},
            "cut into bands twice",
        ),
    ],
)
def test_a_mistake_in_the_study_names_its_cause(world, keys, cause):
    with pytest.raises(StudyError, match=cause):
        world.draw_up(study({"main": "stay ~ age"}, **keys))
