"""What a user sees of Cox models and survival curves."""

import dataclasses
import io
import json

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from support import r_cases
from support.world import World, described

import veilfit
from veilfit import FitError, StudyError
from veilfit.cli.main import main
from veilfit.researcher.bundle import Bundle
from veilfit.views.survival import survival_parts
from veilfit.views.svg import inline_svg

ROWS = r_cases.pbc()
SITES = [rows for _, rows in ROWS.groupby("site")]
BREAKS = [1000, 2000, 3000]
COLUMNS = {"sex": {"levels": ["m", "f"], "labels": {"m": "_<b>men$"}}}
CURVES = {"by_sex": {"formula": "Surv(time, died) ~ sex", "breaks": BREAKS}}
NEW = pd.DataFrame({"age": [50, 60, None], "albumin": [3.5, 3, 3], "sex": ["f", "m", "f"]}, index=[7, 8, 9])


def run(folder, settings):
    world = World(folder)
    study = world.draw_up(settings)
    analysis = world.run(study, SITES)
    veilfit.export_bundle(study, folder / "bundle.json", home=world.researcher)
    return analysis, folder / "bundle.json"


@pytest.fixture(scope="module")
def pooled(tmp_path_factory):
    models = {"main": {"formula": "Surv(time, died) ~ age + albumin + strata(sex)", "family": "cox", "breaks": BREAKS}}
    settings = described(models=models, curves=CURVES, columns=COLUMNS, exact=True)
    return run(tmp_path_factory.mktemp("pooled"), settings)


@pytest.fixture(scope="module")
def within(tmp_path_factory):
    settings = described("Surv(time, died) ~ age + albumin", "cox", site_effects=True)
    return run(tmp_path_factory.mktemp("within"), settings)[0]


@pytest.fixture(scope="module")
def only_curves(tmp_path_factory):
    curves = CURVES | {"older": {"formula": "Surv(time, died) ~ 1", "subset": "age > 50"}}
    return run(tmp_path_factory.mktemp("curves"), described(models={}, curves=curves, columns=COLUMNS, exact=True))


def test_the_json_has_the_model_and_the_curves(pooled):
    record = json.loads(pooled[0].to_json())
    model, curves = record["models"]["main"], record["curves"]["by_sex"]
    assert (model["n"], model["events"]) == (len(ROWS), ROWS.died.sum())
    assert [row["term"] for row in model["coefficients"]] == ["age", "albumin"]
    assert [test["term"] for test in model["proportional_hazards"]] == ["age", "albumin", "GLOBAL"]
    assert model["baseline"]["kind"] == "pooled"
    women = curves["groups"][1]
    assert (women["label"], women["times"]) == ("f", BREAKS)
    assert women["at_risk"] == [len(ROWS.query(f"sex == 'f' and time > {time}")) for time in BREAKS]
    assert {"survival", "conf_low", "conf_high", "median"} <= women.keys()
    assert curves["log_rank"]["df"] == 1


def test_each_view_says_which_cox_model_was_fitted(pooled, within):
    for view in (pooled[0].summary(), pooled[0].to_markdown(), pooled[0].to_html()):
        assert "constant between breaks of time: 1000, 2000, 3000" in view
        assert "ignores sites" in view
    assert "of its own for each site, and Efron" in within.summary()
    assert "stratified by site" in within.to_html()
    assert "ignores sites" not in within.summary()


@pytest.mark.parametrize("path", [("curves", "by_sex", "log_rank"), ("models", "main", "proportional_hazards", 0)])
def test_verify_recomputes_the_new_figures(pooled, path):
    analysis, bundle = pooled
    assert veilfit.verify(bundle).to_dict() == analysis.to_dict()
    honest = Bundle.from_json(bundle.read_text())
    claim = honest.contents.results
    for key in path:
        claim = claim[key]
    claim["p_value"] /= 2
    researcher = veilfit.Home(bundle.parent / "researcher").identity
    with pytest.raises(StudyError, match="p_value is not what the submissions give"):
        veilfit.verify(honest.model_copy(update={"signature": researcher.sign(honest.contents.digest())}))


def test_survival_equals_that_of_a_poisson_fit_on_split_rows(pooled):
    lows, highs = np.array([0, *BREAKS]), np.array([*BREAKS, np.inf])
    split = ROWS.merge(pd.DataFrame({"low": lows, "high": highs, "piece": range(4)}), how="cross").query("time > low")
    x = np.column_stack([split.age, split.albumin, np.eye(8)[split.piece + 4 * (split.sex == "f")]])
    exposure = np.minimum(split.time, split.high) - split.low
    events = split.died * (split.time <= split.high)
    reference = sm.GLM(events.to_numpy(), x, sm.families.Poisson(), exposure=exposure.to_numpy()).fit(tol=1e-12)
    by_piece = np.exp(reference.params[6:]) * [1000, 500, 0, 0]
    cumulative = by_piece.sum() * np.exp(reference.params[:2] @ [50, 3.5])
    gradient = np.array([50, 3.5, 0, 0, 0, 0, *by_piece / by_piece.sum()])
    margin = 1.959964 * np.sqrt(gradient @ reference.cov_params() @ gradient)

    predicted = pooled[0]["main"].predict(NEW, times=[0, 1500])
    assert list(predicted.index) == [7, 7, 8, 8, 9, 9]
    assert list(predicted.time) == [0, 1500] * 3
    assert list(predicted.iloc[0, 1:]) == [1, 1, 1]
    assert list(predicted.iloc[1, 1:]) == pytest.approx(np.exp(-cumulative * np.exp([0, margin, -margin])), rel=1e-5)
    assert predicted.survival[9].isna().all()


def test_a_saved_fit_predicts_survival_on_the_command_line(pooled, tmp_path, capsys):
    pooled[0].save(tmp_path / "fit.json")
    NEW.to_csv(tmp_path / "new.csv", index=False)
    assert not main(["predict", str(tmp_path / "fit.json"), str(tmp_path / "new.csv"), "--times", "365,4000"])
    printed = capsys.readouterr()
    expected = pooled[0]["main"].predict(NEW, times=[365, 4000])
    np.testing.assert_allclose(pd.read_csv(io.StringIO(printed.out)).iloc[:, 1:], expected)
    assert "After 3000 the hazard" in printed.err
    assert veilfit.load_fits(tmp_path / "fit.json")["main"].summary() == pooled[0]["main"].summary()


def test_a_saved_baseline_of_the_wrong_size_is_refused(pooled, tmp_path):
    pooled[0].save(tmp_path / "fit.json")
    saved = json.loads((tmp_path / "fit.json").read_text())
    saved["models"][0]["baseline"]["log_hazards"].pop()
    (tmp_path / "cut.json").write_text(json.dumps(saved))
    with pytest.raises(veilfit.VeilfitError, match="do not match"):
        veilfit.load_fits(tmp_path / "cut.json")


def test_survival_needs_the_strata_and_real_times(pooled):
    fit = pooled[0]["main"]
    with pytest.raises(veilfit.DataError, match="sex"):
        fit.predict(NEW.drop(columns="sex"), times=365)
    for times in ([-1], "365", [np.nan]):
        with pytest.raises(FitError, match="must be"):
            fit.predict(NEW, times=times)


def test_with_site_baselines_only_the_relative_hazard_is_predicted(within):
    predicted = within["main"].predict(NEW)
    assert predicted.relative_hazard[7] == pytest.approx(np.exp(within["main"].params @ [50, 3.5]))
    assert "not risks" in predicted.attrs["note"]
    with pytest.raises(FitError, match="its own baseline"):
        within["main"].predict(NEW, times=[365])


def test_an_infinite_hazard_ratio_has_its_own_words(within):
    estimate = dataclasses.replace(within["main"].estimate, status="separated", unsettled=("age",))
    assert "hazard ratio of age is zero or infinite" in dataclasses.replace(within["main"], estimate=estimate).failure


def test_small_numbers_at_risk_are_hidden_and_labels_stay_text(pooled, monkeypatch):
    analysis = pooled[0]
    few = analysis.curves["by_sex"].groups[0].at_risk[-1]
    monkeypatch.setattr(analysis, "min_cell", few + 1)
    _, over_time, chart = survival_parts(analysis)
    assert over_time.rows[3][1] == f"<{few + 1}"
    svg = inline_svg(chart, "figure")
    assert f">&lt;{few + 1}<" in svg
    assert f">{few}<" not in svg
    assert svg.count("_&lt;b&gt;men$") == 2


def test_a_study_of_only_curves_has_every_output(only_curves, tmp_path, capsys):
    analysis, bundle = only_curves
    outputs = {"report": "a.html", "word": "a.docx", "figures": "figures", "save": "fit.json"}
    options = [part for flag, name in outputs.items() for part in (f"--{flag}", str(tmp_path / name))]
    assert not main(["verify", str(bundle), "--table1", *options])
    printed = capsys.readouterr()
    assert "Log-rank test" in printed.out
    assert "no fit or covariance to save" in printed.err
    assert "Number at risk" in (tmp_path / "a.html").read_text()
    assert (tmp_path / "figures" / "figure-2-survival.png").exists()
    assert "Only rows where age" in analysis.to_markdown()
    assert list(analysis.curves["older"].medians().index) == ["All"]
    assert len(analysis.curves["by_sex"].tidy()) + len(analysis.curves["older"].tidy()) + 1 == len(
        analysis.to_csv().splitlines()
    )
    with pytest.raises(FitError, match="only curves"):
        analysis.ridge()
