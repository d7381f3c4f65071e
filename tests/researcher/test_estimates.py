"""The estimates that papers quote, against statsmodels on the pooled rows."""

import json

import numpy as np
import pandas as pd
import pytest
from support.clinic import COLUMNS, hospitals, pooled_fit
from support.world import World, described

import veilfit
from veilfit import FitError
from veilfit.views import contents
from veilfit.views.numbers import journal_p, with_interval
from veilfit.views.table import Table

SITES = hospitals()
SPLINE = "cr(age, knots=[45, 60], lower_bound=30, upper_bound=75, constraints='center')"
MODELS = {
    "death": {"formula": "died ~ sex * arm + age", "family": "binomial", "crude": True},
    "slopes": {"formula": "stay ~ arm * age"},
    "nested": {"formula": "stay ~ arm + arm:age"},
    "bent": {"formula": "stay ~ rcs(age, c(30, 45, 60, 75)) + sex + creat"},
}
LABELLED = COLUMNS | {"age": {"step": 10, "unit": "years", "label": "Age"}}


@pytest.fixture(scope="module")
def analysis(tmp_path_factory):
    world = World(tmp_path_factory.mktemp("estimates"))
    return world.run(world.draw_up(described(columns=LABELLED, models=MODELS, exact=True)), SITES)


def test_effects_are_for_the_stated_step_beside_the_crude_ones(analysis):
    effects = analysis["death"].effects().set_index("term")
    for prefix, formula in (("", MODELS["death"]["formula"]), ("crude_", "died ~ age")):
        reference = pooled_fit(formula, SITES, "binomial")
        expected = np.exp(10 * np.array([reference.params["age"], *reference.conf_int().loc["age"]]))
        keys = [prefix + key for key in ("ratio", "ratio_low", "ratio_high")]
        assert list(effects.loc["age", keys]) == pytest.approx(list(expected), rel=1e-5)
    assert list(effects.index[effects.status == "reference"]) == ["sex[f]", "arm[a]"]
    assert "Age, per 10 years" in analysis["death"].summary()


@pytest.mark.parametrize(
    ("name", "nested", "step"),
    [("death", "died ~ arm + age + arm:sex", 1), ("slopes", "stay ~ arm + arm:age", 10)],
)
def test_the_effect_in_each_subgroup_and_its_interaction_test(analysis, name, nested, step):
    fit, table = analysis[name], analysis[name].subgroups()
    reference = pooled_fit(nested, SITES, fit.family)
    within = [term for term in reference.params.index if ":" in term]
    assert list(table.subgroup) == ["a", "b", "c"]
    assert list(table.estimate) == pytest.approx(list(step * reference.params[within]), rel=1e-5)
    assert list(table.std_error) == pytest.approx(list(step * reference.bse[within]), rel=1e-5)
    tests = pooled_fit(fit.formula, SITES, fit.family).wald_test_terms(scalar=True).table
    (expected,) = tests.pvalue[tests.index.str.contains(":")]
    assert table.interaction_p_value[0] == pytest.approx(float(expected), rel=1e-5)


def test_subgroups_do_not_depend_on_the_coding(analysis):
    pd.testing.assert_frame_equal(analysis["nested"].subgroups(), analysis["slopes"].subgroups())


def test_a_subgroup_with_no_rows_has_no_effect_and_the_rest_are_tested(fit):
    columns = {"sex": COLUMNS["sex"], "arm": {"levels": ["none", "a", "b", "c", "other"]}}
    ours = fit(described("stay ~ sex * arm", columns=columns, screen=True), SITES)["main"]
    (interaction,), table = ours.interactions(), ours.subgroups().set_index("subgroup")
    reference = pooled_fit("stay ~ arm + arm:sex", SITES).params[-3:]
    assert list(table.estimate[:3]) == pytest.approx(list(reference), abs=0.02)
    assert (list(table.index), np.isnan(table.estimate["other"]), interaction["df"]) == ([*"abc", "other"], True, 2)
    assert list(ours.effects().status[2:7]) == ["withheld", "reference", "estimated", "estimated", "withheld"]


@pytest.mark.parametrize(
    ("contrast", "weights"),
    [
        ("arm[T.c] - arm[T.b]", {"arm[T.c]": 1, "arm[T.b]": -1}),
        ("-(arm[T.b]+arm[T.c])/2", {"arm[T.b]": -0.5, "arm[T.c]": -0.5}),
        ("arm[T.b] + 65*arm[T.b]:age", {"arm[T.b]": 1, "arm[T.b]:age": 65}),
        ("1/4 age * 2 + Intercept", {"age": 0.5, "Intercept": 1}),
        ({"age": 5}, {"age": 5}),
    ],
)
def test_a_contrast(analysis, contrast, weights):
    reference = pooled_fit("stay ~ arm * age", SITES)
    expected = reference.t_test([weights.get(term, 0) for term in reference.params.index])
    ours = analysis["slopes"].contrast(contrast, alpha=0.1)
    assert [ours["estimate"], ours["p_value"], ours["conf_low"], ours["conf_high"]] == pytest.approx(
        [expected.effect.item(), expected.pvalue.item(), *expected.conf_int(0.1)[0]], rel=1e-7
    )


@pytest.mark.parametrize(
    ("contrast", "cause"),
    [
        ("arm[T.d]", "Did you mean 'arm"),
        ("ages", "expected a term at 'ages'"),
        ("__import__('os').getcwd()", "expected a term"),
        ("age * age", "is not expected"),
        ("age + 1", "a term is missing"),
        ("age - age", "all zero"),
        ("age / 0", "not finite"),
        ("(" * 5000, "nested more than"),
        ({"aeg": 1}, "Did you mean 'age'"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_mistake_in_a_contrast_names_its_cause(analysis, contrast, cause):
    with pytest.raises(FitError, match=cause):
        analysis["slopes"].contrast(contrast)


def test_an_added_contrast_reaches_each_model_that_has_its_terms(analysis, monkeypatch):
    monkeypatch.setattr(analysis, "models", dict(analysis.models))
    analysis.add_contrast("C against B = arm[T.c] - arm[T.b]")
    assert [len(model["contrasts"]) for model in json.loads(analysis.to_json())["models"].values()] == [1, 1, 1, 0]
    assert analysis.summary().count("C against B") == 3
    with pytest.raises(FitError, match="No model gives this contrast"):
        analysis.add_contrast("arm[T.c]", model="bent")


def test_a_splines_test_and_curve(analysis):
    (spline,), pooled = analysis["bent"].splines(), pd.concat(SITES)
    reference = pooled_fit(f"stay ~ {SPLINE} + sex + creat", SITES)
    for test, smaller in ((spline.nonlinearity, "age + sex + creat"), (spline.overall, "sex + creat")):
        expected = reference.compare_f_test(pooled_fit(f"stay ~ {smaller}", SITES))
        assert [test["statistic"], test["p_value"], test["df"]] == pytest.approx(list(expected), rel=1e-7)
    curve = spline.curve
    assert (curve.reference, curve.held) == (None, {"sex": "f", "creat": pytest.approx(pooled.creat.mean())})
    band = reference.get_prediction(pd.DataFrame({"age": curve.x} | curve.held)).summary_frame()
    np.testing.assert_allclose(
        [curve.estimate, curve.conf_low, curve.conf_high], band[["mean", "mean_ci_lower", "mean_ci_upper"]].T
    )


def test_with_no_intercept_a_curve_is_a_ratio_to_a_reference_value(fit):
    settings = described("died ~ rcs(age, c(30, 45, 60, 75)) + creat", "binomial", site_effects=True, exact=True)
    analysis = fit(settings, SITES)
    curve = analysis["main"].splines()[0].curve
    reference = pooled_fit(f"died ~ {SPLINE} + creat + C(site)", SITES, "binomial")
    eta = np.asarray(reference.predict(pd.DataFrame({"age": [45, *curve.x], "creat": 1, "site": 0}), which="linear"))
    assert curve.estimate == pytest.approx(list(np.exp(eta[1:] - eta[0])), rel=1e-5)
    at = curve.x.index(curve.reference)
    assert (curve.reference, curve.conf_low[at], curve.conf_high[at], curve.held) == (45, 1, 1, {})
    assert "against 45" in analysis.to_html()


def test_a_saved_fit_gives_the_same_estimates(analysis, tmp_path):
    analysis.save(tmp_path / "fits.json")
    saved = veilfit.load_fits(tmp_path / "fits.json")
    assert saved["slopes"].summary() == analysis["slopes"].summary()
    assert saved["death"].contrast("10 * age") == analysis["death"].contrast("10 * age")
    assert saved["bent"].splines()[0].nonlinearity == analysis["bent"].splines()[0].nonlinearity


def test_one_line_adds_a_table_to_every_view(analysis, monkeypatch):
    monkeypatch.setattr(
        contents, "STUDY_PARTS", [lambda study: [Table("Owners counted", ["n"], [[str(study.owners)]])]]
    )
    monkeypatch.setattr(analysis, "models", {"slopes": analysis["slopes"]})
    assert all("Owners counted" in view for view in (analysis.summary(), analysis.to_markdown()))
    assert "Table 4. Owners counted" in analysis.to_html()


def test_a_few_differing_rows_point_to_shared_cohort(fit):
    sites = [
        site.assign(creat=site.creat.mask(site.index == 3), years=site.years.mask(site.index < 40)) for site in SITES
    ]
    models = {name: {"formula": f"stay ~ {name}"} for name in ("age", "creat", "years")}
    analysis = fit(described(models=models, screen=True), sites)
    (advice,) = analysis.advice
    assert "set 'creat' apart" in advice
    assert advice in analysis.summary()
    assert [note.split()[1] for note in analysis.notes if "further cohort" in note] == ["'creat'", "'years'"]
    assert [row[2] for row in analysis.summary().tables[-1].rows] == ["A", "B", "C"]


def test_numbers_as_a_journal_prints_them():
    assert with_interval(1.4512, 1.1204, 1.8796, is_ratio=True) == "1.45 (1.12 to 1.88)"
    assert with_interval(1.0021, 1.0004, 1.0038, is_ratio=True) == "1.0021 (1.0004 to 1.0038)"
    assert with_interval(0.05, 0.0012, 2.1, is_ratio=True) == "0.05 (0.0012 to 2.10)"
    assert with_interval(-0.2, -1204.6, 1204.2, is_ratio=False) == "0 (−1,205 to 1,204)"
    assert list(map(journal_p, [0.00099, 0.0496, 0.234, 0.999])) == ["<0.001", "0.050", "0.23", ">0.99"]
