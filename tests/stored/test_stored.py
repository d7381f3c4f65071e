"""What version 1 stored must always open. The keys in v1/ were made for this test and guard nothing."""

import hashlib
import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
from support.clinic import pooled_fit

import veilfit
from veilfit import files
from veilfit.chain.contract import artifact
from veilfit.protocol.study import Decline
from veilfit.protocol.submission import Submission


@pytest.fixture
def stored(tmp_path):
    return shutil.copytree(Path(__file__).with_name("v1"), tmp_path / "v1")


@pytest.mark.parametrize(("name", "rounds"), [("quorum", 1), ("rounds", 7), ("separated", 12), ("halved", 12)])
def test_bundles_verify(stored, name, rounds):
    assert veilfit.verify(stored / f"{name}.bundle.json").rounds == rounds


def test_a_researchers_home_gives_its_fit_and_so_does_the_saved_one(stored):
    fit = veilfit.analyze(stored / "study.json", home=stored / "researcher")["main"]
    assert veilfit.load_fits(stored / "fit.json")["main"].summary() == fit.summary()


def test_an_owners_home_keeps_its_pins_and_its_ledger(stored):
    home, study = veilfit.Home(stored / "owner"), files.load(veilfit.Study, stored / "study.json")
    assert files.load(veilfit.Card, stored / "owner.card") == home.card
    assert home.pinned(study.terms.owners) == list(study.terms.owners)
    (entry,) = veilfit.history(home=home)
    assert entry.message == files.load(Submission, stored / "reply.json")
    assert veilfit.check(study, stored / "rows.csv", home=home).ok
    assert files.load(Decline, stored / "decline.json").signer == study.terms.owners[3].address


def test_no_further_round_of_format_1_is_signed_but_signed_bytes_can_be_sent_again(stored):
    study, home = files.load(veilfit.Study, stored / "study.json"), veilfit.Home(stored / "owner")
    sent = veilfit.submit(study, stored / "rows.csv", home=home, output=stored / "again.json")
    assert sent.reply == files.load(Submission, stored / "reply.json")
    home.note("ledger", f"{study.id}/1", None)
    with pytest.raises(veilfit.PrivacyError, match=r"format 1.*open it again"):
        veilfit.submit(study, stored / "rows.csv", home=home, consent=True, output=stored / "new.json")


def test_each_kind_of_document_has_its_own_version(world, stored):
    study = world.draw_up()
    documents = [study, world.researcher.card, files.load(veilfit.Study, stored / "study.json")]
    assert [json.loads(document.to_json())["version"] for document in documents] == [2, 1, 1]
    with pytest.raises(veilfit.StudyError, match="not of version 1"):
        veilfit.Study.from_json(study.to_json().replace('"version": 2', '"version": 1', 1))


def test_a_locked_home_finishes_its_job(stored):
    result = veilfit.outsource.finish(stored / "job", home=veilfit.Home(stored / "locked", "a test"))
    assert list(result.fit.params) == pytest.approx(
        list(pooled_fit("stay ~ age", [pd.read_csv(stored / "rows.csv")]).params)
    )


def test_studies_on_the_first_contract_can_still_be_reached():
    code = hashlib.sha256(artifact()["runtime"].encode()).hexdigest()
    assert code == "d80adbf9bb0f10ec91a1c3bb626ea77523feecbbab0b50bcb1e4df35cbc12046", (
        "`is_deployed` must go on accepting this code"
    )
