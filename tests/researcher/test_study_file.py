import time

import pandas as pd
import pytest
from support import PENGUINS, ROOT
from support.clinic import hospitals
from support.world import described

import veilfit
from veilfit import DataError, StudyError
from veilfit.researcher.study_file import StudyFile

MODEL = '[models.main]\nformula = "y ~ x"\n'


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("site_effect = true\n" + MODEL, "site_effect: unknown key. Did you mean 'site_effects'?"),
        (MODEL + "site_effects = true", "site_effects belongs at the top"),
        (
            MODEL + 'family = "logistic"',
            "ordinal or cox. Did you mean 'binomial'?",
        ),
        ('[models.main]\nformla = "y ~ x"', "models.main.formla: unknown key. Did you mean 'formula'?"),
        ('[models.main]\nformula = "y ~ exp(x)"', "models.main.formula: In the formula"),
        ("[columns]\nx = { rang = [0, 1] }\n" + MODEL, "columns.x.rang: unknown key. Did you mean 'range'?"),
        ("[columns]\nx = { range = [1, 0] }\n" + MODEL, "columns.x: range must be [lowest, highest]"),
        (
            "[columns]\nX = { decimals = 1 }\n" + MODEL,
            "columns.X: the formulas spell it differently. Did you mean 'x'?",
        ),
        ('[columns]\nx = ["a", "b"]\n' + MODEL, "columns.x: should be a table"),
        ('[columns]\nx = { levels = ["a", "A "] }\n' + MODEL, "listed twice"),
        ('[columns]\ny = { levels = ["a", "b", "c"] }\n' + MODEL, "needs two levels"),
        ("key_bits = 1024\n" + MODEL, "key_bits: should be 2048 or 3072"),
        ("quorum = 4\n" + MODEL, "guardians, quorum and deadline go together"),
        ('deadline = "soon"\n' + MODEL, 'deadline: should be a length such as "2h"'),
        ("departures = 3\n" + MODEL, "departures: should be"),
        (f"[columns]\nx = {{ levels = {list(range(41))} }}\n" + MODEL, "41 levels, and the most is 40"),
        ("", "models: this key is required"),
        ("[models", "not TOML"),
    ],
)
def test_a_mistake_is_reported_by_key(tmp_path, text, message):
    (tmp_path / "study.toml").write_text('title = "T"\n' + text)
    with pytest.raises(StudyError) as caught:
        StudyFile.load(tmp_path / "study.toml").for_chain()
    assert message in str(caught.value)


def test_a_contribution_too_large_for_a_transaction_is_refused_before_opening():
    names = [f"x{i}" for i in range(100)]
    with pytest.raises(StudyError, match="Declare `range` and `decimals`"):
        StudyFile.load(described("y ~ " + "+".join(names), key_bits=3072)).for_chain()
    columns = {name: {"range": [-1000, 1000], "decimals": 4} for name in [*names, "y"]}
    assert StudyFile.load(described("y ~ " + "+".join(names), columns=columns, key_bits=3072)).for_chain()


@pytest.mark.parametrize(
    ("deadline", "expected"), [("2h", 7300), ("1d 30m", 88_300), ("1970-01-02T01:00:00+01:00", 86_400)]
)
def test_deadlines(deadline, expected):
    study = StudyFile.load(described(guardians="g.card", quorum=3, deadline=deadline))
    assert study.deadline(now=100) == expected
    if "T" in deadline:
        with pytest.raises(StudyError, match="has passed"):
            study.deadline(int(time.time()))


@pytest.mark.parametrize("path", sorted((ROOT / "researcher" / "studies").glob("*.toml")), ids=lambda path: path.stem)
def test_the_sample_studies_rehearse_without_a_warning(path, anvil):
    data = PENGUINS if path.stem == "logistic" else sorted((ROOT / "owners" / "data").glob("*.csv"))
    analysis = veilfit.rehearse(path, data, rpc=anvil[0], absent=2 * (path.stem == "fleet"))
    assert (analysis.owners, analysis["main"].converged, analysis.warnings) == (3, True, [])


def test_a_draft_runs_as_it_is_and_copies_no_identifier(tmp_path, fit):
    sites = [site.drop(columns=["site", "visits"]).rename(columns={"age": "Age (years)"}) for site in hospitals()]
    sample = sites[0].assign(patient_id=range(150), name=[f"Person {i}" for i in range(150)])
    sample.to_csv(tmp_path / "sample.csv", sep=";", decimal=",", index=False)
    text = veilfit.draft(tmp_path / "sample.csv")
    assert "Person" not in text
    (tmp_path / "study.toml").write_text(text)
    assert StudyFile.load(tmp_path / "study.toml").spec.screen
    ours = fit(tmp_path / "study.toml", sites)["main"]
    assert (ours.formula, ours.family) == ("died ~ `Age (years)` + creat + years + arm + sex + stay", "binomial")
    assert 'formula = "stay ~' in veilfit.draft(sample, "Stay")
    with pytest.raises(DataError, match="Did you mean 'stay'"):
        veilfit.draft(sample, "stai")
    with pytest.raises(DataError, match="no rows"):
        veilfit.draft(pd.DataFrame({"x": []}))


def test_a_draft_describes_numbers_and_points_out_likely_codes():
    text = veilfit.draft(pd.DataFrame({"stage": [1, 2, 3], "dose": [0.5, 1.5, 2], "y": [1 / 3, 2, 3]}))
    assert "from 1 to 3, with 0 decimals; if these are codes, declare levels\n" in text
    assert "from 0.5 to 2, with 1 decimal\n" in text
    assert "with many decimals\n" in text
