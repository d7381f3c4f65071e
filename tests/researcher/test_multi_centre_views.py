"""What a user sees of random effects, clusters, heterogeneity and the further families."""

import dataclasses
import json

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats
from support import r_cases
from support.world import World, described

import veilfit
from veilfit.stats.inference.estimate import RandomEffect

ROWS = r_cases.dealt(r_cases.epil(), "subject", 4).assign(
    many=lambda rows: np.where(rows.y > 4, "yes", "no"), band=lambda rows: np.digitize(rows.y, [3, 8])
)
MODELS = {
    "counts": {"formula": "y ~ trt + lbase", "family": "poisson", "heterogeneity": ["lbase", "trt"]},
    "clustered": {"formula": "y ~ trt * lbase + rcs(age, c(21, 28, 36))", "family": "poisson", "cluster": "subject"},
    "mixed": {"formula": "many ~ trt + lbase + (1 | subject)", "family": "binomial"},
    "linear": {"formula": "y ~ trt + lbase + (1 | subject)", "crude": True},
    "risks": {"formula": "many ~ trt", "family": "poisson"},
    "bands": {"formula": "band ~ trt + lbase", "family": "ordinal"},
}
COLUMNS = {
    "trt": {"levels": ["placebo", "progabide"]},
    "many": {"levels": ["no", "yes"]},
    "band": {"levels": [0, 1, 2]},
}
NEW = pd.DataFrame({"trt": ["placebo"], "lbase": [0.5], "age": [30]})


@pytest.fixture(scope="module")
def analysis(tmp_path_factory):
    """As a reviewer gets it, from a bundle."""
    world = World(tmp_path_factory.mktemp("centres"), owners=4)
    study = world.draw_up(described(models=MODELS, columns=COLUMNS, shared_cohort=True, exact=True))
    world.run(study, [rows for _, rows in ROWS.groupby("site")])
    return veilfit.verify(veilfit.export_bundle(study, home=world.researcher))


def test_the_json_has_what_stands_beside_the_slopes(analysis):
    models = json.loads(analysis.to_json())["models"]
    effect = models["mixed"]["random_effects"]["subject"]
    assert effect["sd_low"] < effect["sd"] < effect["sd_high"]
    assert effect["median_ratio"] == pytest.approx(np.exp(0.9539 * effect["sd"]), rel=1e-3)
    assert 0 < models["linear"]["random_effects"]["subject"]["icc"] < 1
    clustered = models["clustered"]
    assert [clustered[key] for key in ("standard_errors", "clustered_by", "clusters")] == ["clustered", "subject", 59]
    assert [row["term"] for row in models["bands"]["coefficients"]] == ["trt[T.progabide]", "lbase"]
    assert [(cut["below"], cut["above"]) for cut in models["bands"]["thresholds"]] == [("0", "1"), ("1", "2")]
    assert models["counts"]["heterogeneity"][1]["sites"] == 4


def test_the_accessors_give_the_same_figures(analysis):
    assert analysis["mixed"].random_effects().sd["subject"] == analysis["mixed"].estimate.random_effect.sd
    assert list(analysis["counts"].heterogeneity().index) == ["trt[T.progabide]", "lbase"]
    assert len(analysis["bands"].thresholds()) == 2
    for table in ("random_effects", "heterogeneity", "thresholds", "proportional_hazards"):
        assert getattr(analysis["risks"], table)().empty


@pytest.mark.parametrize("name", ["clustered", "linear"])
def test_quoted_effects_are_on_each_terms_own_degrees_of_freedom(analysis, name):
    row = analysis[name].tidy().loc["lbase"]
    assert row.p_value == pytest.approx(2 * stats.t.sf(abs(row.statistic), row.df))
    assert analysis[name].effects().set_index("term").conf_low["lbase"] == pytest.approx(row.conf_low)


def test_doubtful_errors_are_named_with_their_remedy(analysis):
    counts = analysis["counts"].summary()
    assert "overdispersed" in counts
    assert '"negbin"' in counts
    assert "(1 | site)" in counts
    assert "ignores sites" not in dataclasses.replace(analysis["counts"], is_of_one_site=True).summary()
    assert "Risk ratio" in analysis["risks"].summary()
    assert "robust = true" in analysis["risks"].summary()
    assert "negbin" not in analysis["clustered"].summary()


def test_the_report_has_each_table_and_its_method(analysis):
    page = analysis.to_html()
    for words in ("thresholds", "Median odds ratio", "differences between sites", "REML, with", "adaptive quadrature"):
        assert words in page
    assert "clustered by subject (59 clusters), with t on 58 df" in page
    assert "trt: progabide" in page
    assert "random effect SD" in analysis.to_csv()


def test_a_fit_on_the_boundary_says_so(analysis):
    estimate = dataclasses.replace(analysis["mixed"].estimate, random_effect=RandomEffect.of("subject", 59, 0, 1, 3.29))
    fit = dataclasses.replace(analysis["mixed"], estimate=estimate)
    assert "The fit is on the boundary" in fit.summary()
    assert fit.to_dict()["random_effects"]["subject"]["on_boundary"] is True


def test_an_ordinal_model_predicts_each_level(analysis):
    fit = analysis["bands"]
    up_to = special.expit(fit.thresholds().estimate - 0.5 * fit.params["lbase"])
    assert list(fit.predict(NEW).iloc[0]) == pytest.approx(np.diff([0, *up_to, 1]))


def test_a_mixed_model_predicts_for_a_typical_cluster(analysis):
    predicted = analysis["mixed"].predict(NEW)
    assert predicted.prediction[0] == pytest.approx(special.expit(analysis["mixed"].params @ [1, 0, 0.5]))
    assert "typical subject" in predicted.attrs["note"]


def test_saved_fits_keep_it_all(analysis, tmp_path):
    analysis.save(tmp_path / "fits.json")
    for name, loaded in veilfit.load_fits(tmp_path / "fits.json").items():
        pd.testing.assert_frame_equal(loaded.predict(NEW), analysis[name].predict(NEW))
        kept, whole = loaded.to_dict(), analysis[name].to_dict()
        for key in ("coefficients", "thresholds", "random_effects", "heterogeneity", "clusters"):
            assert kept.get(key) == whole.get(key)


def test_a_random_intercept_cannot_be_added_afterwards(analysis):
    with pytest.raises(veilfit.StudyError, match="needs rounds"):
        analysis.fit("y ~ trt + (1 | site)")
