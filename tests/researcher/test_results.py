import csv
import dataclasses
import io
import json
import math

import numpy as np
import pandas as pd
import pytest
from statsmodels.stats.outliers_influence import variance_inflation_factor
from support.clinic import COLUMNS, assert_same_terms, by_our_names, hospitals, pooled_fit
from support.world import World, described

import veilfit
from veilfit import DataError, FitError, StudyError
from veilfit.stats.families import FAMILIES
from veilfit.stats.families.poisson import Poisson

SITES = hospitals()
SITES[0].loc[:2, "creat"] = np.nan
SITES[1].loc[:1, ["creat", "age"]] = np.nan
COMPLETE = [site.dropna() for site in SITES]
POOLED = pd.concat(COMPLETE, ignore_index=True)
MAIN = "stay ~ age + creat + arm + sex"


def analyzed(folder, **settings):
    world = World(folder)
    models = {"main": {"formula": MAIN}, "other": {"formula": "creat ~ age:sex + years"}}
    return world.run(world.draw_up(described(columns=COLUMNS, models=models, table_by="sex", **settings)), SITES)


@pytest.fixture(scope="module")
def analysis(tmp_path_factory):
    return analyzed(tmp_path_factory.mktemp("pooled"))


@pytest.fixture(scope="module")
def within(tmp_path_factory):
    return analyzed(tmp_path_factory.mktemp("within"), site_effects=True, exact=True)


@pytest.mark.parametrize(
    "formula", ["stay ~ age", "age ~ stay + years", "stay ~ arm - 1", "stay ~ age * sex", "stay ~ 1"]
)
def test_any_sub_model_comes_from_the_same_totals(analysis, formula):
    assert_same_terms(analysis.fit(formula), pooled_fit(formula, COMPLETE))


@pytest.mark.parametrize(
    ("formula", "cause"), [("stay ~ I(age^2)", r"no sums for age\^2"), ("stay ~ aeg", "Did you mean 'age'")]
)
def test_a_model_outside_the_totals_is_refused(analysis, formula, cause):
    with pytest.raises(StudyError, match=cause):
        analysis.fit(formula)


def test_comparison_joint_tests_and_vif(analysis):
    full, small = pooled_fit(MAIN, COMPLETE), pooled_fit("stay ~ age + sex", COMPLETE)
    table = analysis.compare("main", "stay ~ age + sex", "stay ~ years", "other")
    assert list(table.loc["main", ["statistic", "p_value", "df"]]) == pytest.approx(
        full.compare_f_test(small), rel=1e-9
    )
    assert table.against.notna().tolist() == [True, False, False, False]
    assert list(table.bic[:2]) == pytest.approx([full.bic, small.bic], rel=1e-12)

    wald = full.wald_test_terms(scalar=True).table.loc[["arm", "sex"], ["df_constraint", "statistic", "pvalue"]]
    np.testing.assert_allclose(analysis["main"].joint_tests(), wald.astype(float), rtol=1e-9)
    inflation = {name: variance_inflation_factor(full.model.exog, j) for j, name in enumerate(full.params.index) if j}
    assert dict(analysis["main"].vif()) == pytest.approx(inflation, rel=1e-9)


def test_ridge_equals_statsmodels_at_the_penalty_that_minimises_gcv(analysis):
    reference, ridge = pooled_fit(MAIN, COMPLETE), analysis.ridge("main")
    x, y = reference.model.exog, reference.model.endog
    expected = reference.model.fit_regularized(L1_wt=0, alpha=ridge.penalty * x.var(axis=0) / len(y)).params
    assert ridge.params == pytest.approx(dict(zip(reference.params.index, expected, strict=True)), rel=1e-9)

    def gcv(penalty):
        hat = x @ np.linalg.solve(x.T @ x + penalty * np.diag(x.var(axis=0)), x.T)
        return len(y) * ((y - hat @ y) ** 2).sum() / (len(y) - hat.trace()) ** 2

    assert ridge.gcv == pytest.approx(gcv(ridge.penalty), rel=1e-9)
    assert all(gcv(ridge.penalty * factor) > ridge.gcv for factor in (0.01, 0.99, 1.01, 100))
    assert analysis.ridge("main", 0).params == pytest.approx(dict(reference.params), rel=1e-9)


def test_ridge_shares_weight_between_aliased_columns(fit):
    ridge = fit(described("stay ~ age + twice"), [site.assign(twice=2 * site.age) for site in COMPLETE]).ridge()
    assert ridge.params["age"] == pytest.approx(2 * ridge.params["twice"])


@pytest.mark.parametrize("which", ["analysis", "within"])
def test_table_one(request, which):
    result = request.getfixturevalue(which)
    table = result.table1().fillna({"level": "", "group": ""}).set_index(["variable", "level", "group"]).sort_index()
    women, men = (POOLED[POOLED.sex == sex] for sex in "fm")
    for name in ("age", "creat", "stay", "years"):
        for group, rows in (("", POOLED), ("f", women), ("m", men)):
            expected = [len(rows), rows[name].mean(), rows[name].std()]
            assert list(table.loc[(name, "", group), ["n", "mean", "sd"]]) == pytest.approx(expected, rel=1e-12)
        difference = (men[name].mean() - women[name].mean()) / math.sqrt((men[name].var() + women[name].var()) / 2)
        assert table.loc[(name, "", "m"), "smd"] == pytest.approx(difference, rel=1e-9)
    p, q = (men.arm == "a").mean(), (women.arm == "a").mean()
    expected = [(men.arm == "a").sum(), p, (p - q) / math.sqrt((p * (1 - p) + q * (1 - q)) / 2)]
    assert list(table.loc[("arm", "a", "m"), ["n", "mean", "smd"]]) == pytest.approx(expected)
    assert (result.excluded, result.missing["creat"], result.missing["age"], result.missing["stay"]) == (5, 5, 2, 0)

    numbers = POOLED[["age", "creat", "stay"]]
    numbers = numbers - numbers.groupby(POOLED.site).transform("mean") if which == "within" else numbers
    np.testing.assert_allclose(result.correlations().loc[numbers.columns, numbers.columns], numbers.corr(), rtol=1e-9)


def test_a_missing_value_is_not_a_zero(fit):
    result = fit(described("y ~ 1"), [{"y": [1, None]}, {"y": [3, 3]}, {"y": [5]}])
    assert (result.table1()["mean"][0], result.missing) == (3, {"y": 1})


def test_site_effects_equal_a_dummy_for_each_site(within):
    ours, reference = within["main"], pooled_fit(MAIN + " + C(site)", COMPLETE)
    assert_same_terms(ours, reference)
    f, p, _ = reference.compare_f_test(pooled_fit("stay ~ C(site)", COMPLETE))
    result = [ours.rsquared, ours.aic, *(ours.statistics[key] for key in ("adj_r_squared", "f_statistic", "f_p_value"))]
    assert result == pytest.approx([reference.rsquared, reference.aic, reference.rsquared_adj, f, p], rel=1e-9)
    assert_same_terms(within.fit("stay ~ arm"), pooled_fit("stay ~ arm + C(site)", COMPLETE))
    assert ours.predict(POOLED).prediction.mean() == pytest.approx(POOLED.stay.mean())


def test_site_effects_remove_confounding_and_send_no_raw_cross_product(fit):
    rng, sites = np.random.default_rng(0), []
    for site in range(8):
        treated = rng.binomial(1, 0.1 + 0.1 * site, 400)
        sites.append(
            pd.DataFrame({"t": treated, "beds": 100 + site, "y": 0.4 * site - 0.5 * treated + rng.normal(0, 0.3, 400)})
        )
    centred = fit(described("y ~ t + beds", site_effects=True), sites)
    assert fit(described("y ~ t"), sites)["main"].params["t"] > 0
    assert centred["main"].params["t"] == pytest.approx(-0.5, abs=0.03)
    assert centred["main"].aliased == ("beds",)
    assert not [name for name in centred.sums() if name.startswith("sum of") and ":" in name]


def test_predictions_with_intervals_from_a_saved_fit(analysis, tmp_path):
    analysis.save(tmp_path / "fit.json")
    saved, new = (
        veilfit.load_fits(tmp_path / "fit.json")["main"],
        SITES[0].drop(columns="stay").set_axis(range(500, 650)),
    )
    assert saved.summary() == analysis["main"].summary()
    result = saved.predict(new, alpha=0.1)
    expected = pooled_fit(MAIN, COMPLETE).get_prediction(new.dropna()).summary_frame(0.1).drop(columns="mean_se")
    np.testing.assert_allclose(result.dropna(), expected, rtol=1e-9)
    assert list(result.index[result.prediction.isna()]) == [500, 501, 502]
    with pytest.raises(DataError, match="not one of the levels"):
        saved.predict(new.assign(arm="z"))


def test_exports_hold_the_same_numbers(analysis):
    fit = analysis["main"]
    rows = json.loads(analysis.to_json())["models"]["main"]["coefficients"]
    table = pd.read_csv(io.StringIO(analysis.to_csv())).query("model == 'main'")
    assert [row["estimate"] for row in rows] == list(fit.params) == pytest.approx(list(table.estimate), rel=1e-14)
    assert rows[0]["term"] == "Intercept"
    assert f"| arm\\[T.b\\] | {fit.params['arm[T.b]']:.6g} |" in analysis.to_markdown()
    assert "<table>" in fit._repr_html_()
    assert list(by_our_names(fit.tvalues)) == pytest.approx(list(fit.params / fit.bse))
    with pytest.raises(FitError, match="Did you mean 'main'"):
        analysis["mian"]


def test_the_json_says_what_the_safeguards_did(analysis, fit):
    untouched = {"exact": True, "cohort": "first", "jitter": 0, "bound": 0, "bound_for_small_levels": 0}
    untouched |= {"left_out": None, "withheld": [], "exclusions_are_approximate": False}
    assert json.loads(analysis.to_json())["safeguards"] == untouched

    jittered = fit(described("stay ~ log(age)", missing=["-99"]), COMPLETE)
    blurring = {"exact": False, "jitter": 0.01, "bound": 0.04, "bound_for_small_levels": 0.04}
    assert json.loads(jittered.to_json())["safeguards"] == untouched | blurring | {"exclusions_are_approximate": True}
    assert "by up to 0.04 standard errors" in jittered.summary()


def test_text_stays_text_in_a_spreadsheet_and_in_markdown(fit):
    settings = described(title="[x](http://a.example) <b>", models={"=1+1": {"formula": "stay ~ `a|b`"}})
    result = fit(settings, [site.rename(columns={"age": "a|b"}) for site in COMPLETE])
    assert {row["model"] for row in csv.DictReader(io.StringIO(result.to_csv()))} == {"'=1+1"}
    assert result.to_markdown().startswith(r"# \[x\](http\://a.example) \<b\>")
    assert r"| \`a\|b\` |" in result.to_markdown()


def test_predictions_keep_the_index_of_a_dataframe_subclass(analysis):
    class Patients(pd.DataFrame):
        pass

    patients = Patients(COMPLETE[0].head(3).set_axis(["p", "q", "r"]))
    assert list(analysis["main"].predict(patients).index) == ["p", "q", "r"]


@pytest.fixture(scope="module")
def generalised(tmp_path_factory):
    world = World(tmp_path_factory.mktemp("generalised"))
    models = {
        "died ~ age": {"formula": "died ~ age", "family": "binomial"},
        "death": {"formula": "died ~ age + arm", "family": "binomial"},
        "visits": {"formula": "visits ~ arm + offset(log(years))", "family": "poisson"},
    }
    settings = described(columns={"arm": COLUMNS["arm"]}, models=models, exact=True, shared_cohort=True)
    return world.run(world.draw_up(settings), COMPLETE)


@pytest.mark.parametrize("formula", ["died ~ arm", "died ~ age + arm", "died ~ age", "visits ~ age"])
def test_a_formula_is_linear_whatever_the_study_fits_to_its_outcome(generalised, formula):
    linear = generalised.fit(formula)
    assert_same_terms(linear, pooled_fit(formula, COMPLETE))
    assert f"This is a linear model of {formula.split()[0]}" in linear.summary()
    assert linear.name not in generalised.models
    assert "linear" not in generalised.summary()


def with_statistics(fit, statistics):
    return dataclasses.replace(fit, estimate=dataclasses.replace(fit.estimate, statistics=statistics))


def test_a_new_family_is_shown_by_what_it_says_of_itself(generalised, monkeypatch):
    class Novel(Poisson):
        title = "novel"
        ratio_name = None
        counts_events = False
        uses_t = True
        extra_parameters = {"log_shape": 0.0}
        methods_sentence = "The shape was estimated too."

    monkeypatch.setitem(FAMILIES, "poisson", Novel())
    fit = with_statistics(generalised["visits"], {"events": 9, "log_shape": 0.25, "aic": 12.5})
    lines = fit.summary().splitlines()
    assert lines[1].split() == ["Term", "Estimate", "Std.", "error", "t", "p", "2.5%", "97.5%"]
    assert lines[5:8] == [f"n = {len(POOLED)}", "log_shape 0.25", "AIC 12.5"]
    assert lines[10].split() == ["Joint", "test", "df", "F", "p"]
    assert "ratio" not in fit.tidy()
    assert list(fit.predict(POOLED)) == ["prediction", "conf_low", "conf_high"]
    page = generalised.to_html()
    assert "The logistic and novel models were fitted" in page
    assert Novel.methods_sentence in page
    assert "Coefficients with 95%" in page


@pytest.mark.parametrize("absent", [False, True])
def test_a_footer_skips_what_is_absent_or_nan(analysis, generalised, absent):
    for fit in (analysis["main"], generalised["death"]):
        unknown = {} if absent else dict.fromkeys(fit.statistics, math.nan)
        summary = with_statistics(fit, unknown | {"bic": 7.0}).summary()
        assert summary.tables[0].notes[:-1] == [f"n = {len(POOLED)}", "BIC 7"]
        assert "ignores sites" in summary.tables[0].notes[-1]


def test_a_wald_test_of_the_slopes_is_printed(analysis, generalised):
    wald = {"df_model": 3, "wald_statistic": 12.5, "wald_p_value": 0.006}
    assert (
        "Wald test of the slopes: χ² = 12.5 on 3 df, p 0.006" in with_statistics(generalised["death"], wald).summary()
    )
    assert "Wald test of the slopes: F = 12.5 on 3 and " in with_statistics(analysis["main"], wald).summary()


def test_notes_stand_under_the_title_and_in_the_methods(analysis, monkeypatch):
    note, without = "Counts were blurred.", analysis.to_dict()
    monkeypatch.setattr(analysis, "notes", [note])
    assert analysis.summary().splitlines()[2] == note
    assert analysis.to_markdown().startswith(f"# A study\n\n{note}\n\n")
    top, methods = analysis.to_html().split("<h2>Methods")
    assert note in top.split("<h2>")[0]
    assert note in methods
    assert analysis.to_dict() == without


def test_a_narrow_terminal_changes_no_name_or_number(fit, monkeypatch):
    name = "[bold]:smile: [/red] " + "long " * 30 + "name"
    result = fit(described(f"stay ~ `{name}`"), [site.rename(columns={"age": name}) for site in COMPLETE])
    wide = result.summary()
    for variable, value in {"COLUMNS": "20", "FORCE_COLOR": "1", "TERM": "dumb"}.items():
        monkeypatch.setenv(variable, value)
    assert result.summary() == wide
    (row,) = (line for line in wide.splitlines() if line.startswith(f"`{name}`"))
    assert row.endswith(f"{result['main'].conf_int().iloc[1, 1]:.6g}")


def test_a_star_import_gives_the_whole_api():
    imported = {}
    exec("from veilfit import *", imported)
    assert {"analyze", "Fit", "VeilfitError", "outsource"} <= imported.keys()
    assert sorted(imported.keys() - {"__builtins__"}) == veilfit.__all__ == dir(veilfit)
