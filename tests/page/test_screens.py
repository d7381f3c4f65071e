"""The page's guards and side paths, over plain HTTP."""

import re
import subprocess
import sys
import tomllib

import pandas as pd
import pyreadstat
import pytest
from support.clinic import COLUMNS, hospitals
from support.visitor import Visitor, shown_id
from support.world import described, line

import veilfit
from veilfit.page import chooser, matching
from veilfit.page.server import serving
from veilfit.protocol.study import Decline
from veilfit.protocol.submission import RoundFile


@pytest.fixture
def visitor(world, tmp_path):
    with serving(home=world.owners[0].path) as page:
        yield Visitor(page, tmp_path)


def test_only_the_whole_address_from_the_page_itself_is_answered(visitor, world):
    http, address, unpin = visitor.http, visitor.base, {"address": world.researcher.card.address}
    refused = [
        http.get(visitor.origin),
        http.get(visitor.origin + "/static/page.css"),
        http.get(address[:-2] + "/"),
        http.get(visitor.origin + "/é/"),
        http.get(address, headers={"Host": "elsewhere.example"}),
        http.get(address, headers={"Origin": "http://elsewhere.example"}),
        http.post(address + "unpin", unpin),
        http.post(address + "unpin", unpin, headers={"Origin": "null"}),
        http.post(address + "unpin", unpin, headers={"Origin": "http://127.0.0.1:1"}),
    ]
    assert {response.status_code for response in refused} == {403}
    assert not any(address.split("/")[3] in response.text for response in refused)
    assert world.owners[0].pinned([world.researcher.card])

    headers = http.get(address).headers
    assert headers["Content-Security-Policy"].startswith("default-src 'none'")
    assert ("unsafe" in headers["Content-Security-Policy"], headers["Cache-Control"]) == (False, "no-store")
    ticket = visitor.page.gate.single_use_address()
    assert (http.get(ticket).url, http.get(ticket).status_code) == (address, 403)


def test_uploads_and_large_forms_are_refused(visitor):
    options = {"url": visitor.base + "open", "headers": {"Origin": visitor.origin}}
    assert visitor.http.post(files={"path": ("data.csv", "x,y")}, **options).status_code == 413
    assert visitor.http.post(data={"path": "x" * 1_000_000}, **options).status_code == 413


def test_a_port_in_use_is_named(visitor):
    port = int(visitor.origin.rpartition(":")[2])
    with pytest.raises(veilfit.HomeError, match=f"Port {port} is not free"), serving(port=port):
        pass


def test_consent_holds_only_for_the_rows_that_were_shown(visitor, world, tmp_path):
    visitor.open(world.draw_up(), line())
    consent = "consent?route=offline"
    assert "The box was not ticked" in visitor.answer(consent)
    shown = shown_id(visitor.get(consent))
    line(rows=40).to_csv(tmp_path / "data.csv", index=False)
    refusal = visitor.post(consent, shown=shown, agree="on")
    assert "changed after you read this" in refusal
    assert "40 rows used" in refusal
    assert veilfit.history(home=world.owners[0]) == []
    assert "There is no such screen" in visitor.get("record")

    assert "Save reply 1" in visitor.answer(consent, agree="on")
    (entry,) = veilfit.history(home=world.owners[0])
    assert (visitor.get("message/1"), entry.contribution.rows) == (entry.message.to_json(), 40)
    assert "no longer decline" in visitor.get("decline")


def test_a_rule_refuses_until_it_is_waived(visitor, world):
    visitor.open(world.draw_up(described(exact=True)), line())
    assert "cannot be sent yet" in visitor.get("consent?route=offline")
    assert "Nothing stands in the way" in visitor.post("check", waive="exact")
    visitor.answer("consent?route=offline", agree="on")
    assert veilfit.history(home=world.owners[0])[0].waivers == ("exact",)


def test_a_rule_that_stops_the_sums_after_the_screen_can_be_waived(visitor, world, tmp_path):
    frames = hospitals()
    frames[0]["sex"], frames[1]["sex"], frames[2]["sex"] = "f", "m", "m"
    study = world.draw_up(described("stay ~ age + sex", columns={"sex": COLUMNS["sex"]}, screen=True))
    visitor.open(study, frames[0])
    visitor.answer("consent?route=offline", agree="on")
    replies = [veilfit.history(home=world.owners[0])[0].submission]
    replies += [world.reply(study, index, frames[index]) for index in (1, 2)]
    (path := tmp_path / "round1.json").write_text(RoundFile(submissions=replies).to_json())

    stopped = visitor.post("resume", route="offline", has_round_file="", path=path)
    assert "has stopped your sums" in stopped
    assert "--waive" not in stopped
    waivers = re.findall(r'name="waive" value="(.*?)"', stopped)
    assert "Save reply 2" in visitor.post("resume", route="offline", waive=waivers)


def test_a_decline_is_saved_as_a_file(visitor, world):
    visitor.open(world.draw_up())
    assert "not declined" in visitor.post("decline", route="offline")
    assert "Save the decline" in visitor.post("decline", route="offline", agree="on")
    assert Decline.from_json(visitor.get("message/1").encode(), "saved").signer == world.owners[0].card.address


def test_a_decline_is_sent(online, tmp_path):
    study = online.open()
    with serving(home=online.owners[0].path, rpc=online.rpc) as page:
        visitor = Visitor(page, tmp_path)
        visitor.open(study)
        assert "The decline is sent" in visitor.post("decline", route="online", agree="on")
    assert veilfit.status(study, rpc=online.rpc).declined == [online.owners[0].card]


def test_a_study_for_other_sites_is_not_opened(visitor, world):
    study = world.draw_up(owners=[*world.owners[1:], world.party("Another")])
    assert "is not on the study's roster. Send the researcher your card" in visitor.open(study)


def test_a_passphrase_is_added_and_then_guards_its_own_change(visitor, world):
    assert "The passphrase is set" in visitor.post("passphrase", passphrase="first", again="first")
    visitor.http.headers["Referer"] = visitor.base + "site"
    form = {"current": "wrong", "passphrase": "second", "again": "second"}
    assert "is wrong" in visitor.http.post(visitor.base + "passphrase", form, headers={"Origin": visitor.origin}).text
    assert veilfit.Home(world.owners[0].path, "first").identity


def test_labelled_codes_are_matched_and_the_site_file_loads_again(visitor, world, tmp_path):
    rows = hospitals()[0]
    frame = pd.DataFrame({"stay": rows.stay, "Geschlecht": (rows.sex == "m") + 1.0})
    pyreadstat.write_sav(frame, tmp_path / "data.sav", variable_value_labels={"Geschlecht": {1: "Frau", 2: "Mann"}})
    visitor.open(world.draw_up(described("stay ~ sex", columns={"sex": COLUMNS["sex"]})))
    visitor.post("files", path=tmp_path / "data.sav")
    assert "Give each its own" in visitor.answer("columns", **{"header-0": "0", "header-1": "0"})
    codes = visitor.answer("columns", **{"header-0": "0", "header-1": "1"})
    fields = re.findall(r'<label for="(code-0-\d)">.*?<strong>(.*?)<', codes, re.DOTALL)
    answers = {field: str(["1 (Frau)", "2 (Mann)"].index(spelling)) for field, spelling in fields}
    assert "150 used" in visitor.answer("codes", **answers, **{"missing-0": "", "missing-1": "-1; 999"})

    (site_file := tmp_path / "site.toml").write_text(visitor.get("site.toml"))
    assert tomllib.loads(site_file.read_text()) == {
        "columns": {"sex": "Geschlecht"},
        "missing": {"stay": ["-1", "999"]},
        "levels": {"sex": {"f": ["1 (Frau)"], "m": ["2 (Mann)"]}},
    }
    assert "The site file is loaded" in visitor.post("site-file", path=site_file)
    site_file.write_text('columns.sex = "Geschlecht"\nlevels.sex = { f = ["Frau"], m = [2] }')
    visitor.post("site-file", path=site_file)
    assert "Not matched" not in visitor.get("codes")


def test_a_site_file_keeps_awkward_text():
    odd = 'a "b" \\ é.[c] 🐧'
    site = veilfit.Site(columns={odd: odd}, levels={odd: {odd: ("", odd)}}, decimal=",", row_names=False)
    assert veilfit.Site(**tomllib.loads(matching.site_toml(site))) == site


def test_the_chooser_bounds_its_list_and_names_a_bad_folder(tmp_path, monkeypatch):
    monkeypatch.setattr(chooser, "MOST_ENTRIES", 2)
    for name in ("a.csv", "b.csv", "c.csv", "~$a.csv", "d.odd"):
        (tmp_path / name).touch()
    listing = chooser.list_folder(f'"{tmp_path / "d.odd"}"', tmp_path, {".csv"})
    assert ([path.name for path, _ in listing.files], listing.unlisted) == (["d.odd", "a.csv"], 2)
    assert "Check the path" in chooser.list_folder("absent", tmp_path, {".csv"}).fault


def test_other_commands_do_not_import_the_web_framework():
    modules = "veilfit.cli.main, veilfit.cli.owner, veilfit.cli.party, veilfit.cli.serve, veilfit.owner.sending"
    script = f"import sys, {modules}; sys.exit(bool({{'flask', 'waitress', 'werkzeug'}} & set(sys.modules)))"
    subprocess.run([sys.executable, "-c", script], check=True)
