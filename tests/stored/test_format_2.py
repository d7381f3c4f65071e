"""What format 2 stored must always open. The keys in v2/ were made for this test and guard nothing."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

import veilfit
from veilfit import files
from veilfit.protocol.study import Decline
from veilfit.protocol.submission import RoundFile, Submission


@pytest.fixture
def stored(tmp_path):
    return shutil.copytree(Path(__file__).with_name("v2"), tmp_path / "v2")


@pytest.mark.parametrize("name", ["plain", "paper", "survival", "within"])
def test_bundles_verify(stored, name):
    claimed = json.loads((stored / f"{name}.bundle.json").read_text())["contents"]["results"]
    analysis = veilfit.verify(stored / f"{name}.bundle.json")
    assert (analysis.study.version, analysis.rounds, list(analysis.models)) == (
        2,
        claimed["rounds"],
        list(claimed["models"]),
    )


def test_a_researchers_home_gives_its_fit_and_so_does_the_saved_one(stored):
    fit = veilfit.analyze(stored / "study.json", home=stored / "researcher")["cox"]
    saved, rows = veilfit.load_fits(stored / "fit.json")["cox"], pd.read_csv(stored / "rows.csv")[:3]
    pd.testing.assert_frame_equal(saved.predict(rows, times=[200]), fit.predict(rows, times=[200]))


def test_an_owners_home_knows_its_rows_and_its_rounds(stored):
    study, home = files.load(veilfit.Study, stored / "study.json"), veilfit.Home(stored / "owner")
    entries = veilfit.history(home=home)
    assert [entry.kind for entry in entries[:2]] == ["screen", "moments"]
    assert files.load(Submission, stored / "reply.json") == entries[0].message
    assert entries[0].message in files.load(RoundFile, stored / "round.json").submissions
    assert files.load(Decline, stored / "leave.json").signer == home.card.address
    sent = veilfit.submit(study, stored / "rows.csv", home=home, output=stored / "none.json")
    assert (sent.reply, sent.rounds) == (None, entries[-2].round)
    assert "Other rows" in veilfit.check(study, pd.read_csv(stored / "rows.csv")[1:], home=home).conflict
