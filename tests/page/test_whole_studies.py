"""Studies from start to end, in Chromium, on a narrow window and from the keyboard."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.clinic import COLUMNS, hospitals, pooled_fit
from support.world import described

import veilfit
from veilfit import files
from veilfit.page.server import serving
from veilfit.protocol.provenance import Posted
from veilfit.protocol.submission import RoundFile, Submission

HOSTILE = """</textarea></title><script>alert(1)</script><img src=x onerror="alert(1)">'&amp;"""


def confirm_roster(steward, code):
    steward.fill("The roster code, as you hear it", code)
    steward.press("Compare the code")
    steward.sees("The code matches", "matched")
    steward.tick("Every other party has said")
    steward.press("Pin the roster")
    steward.sees("The roster is pinned", "files")


def test_a_new_site_takes_part_online_and_resumes_after_a_restart(steward, online, tmp_path):
    frames, home, data = hospitals(), tmp_path / "st-mary", tmp_path / "admissions.csv"
    local = frames[0].rename(columns={"age": "Alter"}).replace({"sex": {"f": "w"}})
    local.loc[3, "Alter"] = 999
    local.to_csv(data, index=False)

    with serving(home=home, rpc=online.rpc) as page:
        steward.page.goto(page.address)
        steward.sees("Set up your site", "welcome")
        steward.fill("Your site's name", "St Mary")
        steward.fill("Passphrase (optional)", "open sesame")
        steward.fill("The same again", "open sesame")
        steward.press("Make the keys")
        steward.sees("Send your card", "first-steps")
        card = files.load(veilfit.Card, steward.save("Save your card"))

        columns = {"sex": COLUMNS["sex"], "age": {"range": [18, 110], "unit": "years"}}
        settings = described("died ~ age + sex", "binomial", columns=columns, title="Death in hospital")
        study = online.open(settings, [veilfit.Home(home), *online.owners[1:]], tmp_path / "study.json")
        steward.press("Open a study")
        steward.sees("Choose the researcher's file", "open")
        steward.choose(tmp_path / "study.json", "Open")
        steward.sees("Not pinned", "roster")
        assert study.roster_code.split(" / ")[0] not in steward.page.content()
        steward.fill("The roster code, as you hear it", "not the code")
        steward.press("Compare the code")
        steward.sees("Nothing was pinned")
        confirm_roster(steward, study.roster_code)

        steward.choose(data, "Use these files")
        steward.sees("Not found", "columns")
        steward.select("age", "Alter")
        steward.press("Go on to the codes")
        steward.sees("Not matched", "codes")
        steward.press("Check the data")
        steward.sees("Match the spelling under Codes", "problems")
        assert steward.page.get_by_role("row", name="5 999").count() == 1
        steward.page.get_by_text("A note for").press("Enter")
        assert "999" not in steward.save("Save the note").read_text().replace(".", " ").split()
        steward.page.get_by_role("link", name="Codes").press("Enter")
        steward.select("sex: w", "f")
        steward.fill("age: Codes for missing", "999")
        steward.press("Check the data")
        steward.sees("150 rows read, 149 used", "check")
        assert veilfit.check(study, data, home=home, site=steward.save("Save the site file")).rows_used == 149

        steward.press("Go on to consent")
        steward.sees("Who must collude", "consent")
        assert veilfit.history(home=home) == []
        steward.tick("I have read this")
        steward.press("Consent and send")
        steward.sees("Round 1: sent; waiting for Owner 1, Owner 2", "waiting")
        steward.press("Pause")
        steward.sees("The study is waiting for your site", "paused")

    with serving(home=home, rpc=online.rpc) as page, ThreadPoolExecutor() as pool:
        steward.page.goto(page.address)
        steward.fill("Passphrase", "wrong")
        steward.press("Unlock")
        steward.sees("The passphrase is wrong", "unlock")
        steward.fill("Passphrase", "open sesame")
        steward.press("Unlock")
        steward.sees("Paused: resume it", "studies")
        steward.press("Death in hospital")
        steward.press("Resume")
        for index in (1, 2):
            veilfit.trust([card], home=online.owners[index])
            pool.submit(online.submit, study, index, frames[index], timeout=120)
        steward.sees("Your part is done", "done")
        steward.press("Record of consent")
        steward.sees("Agreed for St Mary", "record")
        assert "149 rows used" in steward.save("Save as text").read_text()
        steward.press("History")
        steward.sees("Round 3: weighted sums", "history")
        steward.press("This site")
        steward.sees("Change the passphrase", "site")

    fit, reference = (
        online.analyze(study)["main"],
        pooled_fit("died ~ age + sex", [frames[0].drop(3), *frames[1:]], "binomial"),
    )
    assert (abs(fit.params - reference.params) / reference.bse).max() < 0.5
    assert not [path for path in home.iterdir() if data.read_bytes().splitlines()[1] in path.read_bytes()]


def test_an_offline_site_replies_through_files_and_hostile_text_stays_text(steward, world, tmp_path):
    world.researcher = world.party("<b>" + HOSTILE[:60])
    for owner in world.owners:
        veilfit.trust([world.researcher.card], home=owner)
    frames = [site.rename(columns={"age": HOSTILE}).replace({"arm": {"b": HOSTILE}}) for site in hospitals()]
    columns = {HOSTILE: {"unit": HOSTILE}, "arm": {"levels": ["a", HOSTILE, "c"]}}
    study = world.draw_up(described(f"stay ~ `{HOSTILE}` + arm", title=HOSTILE, columns=columns, screen=True))
    (tmp_path / "study.json").write_text(study.to_json())
    frames[0].to_excel(data := tmp_path / "<i onclick=x>.xlsx", index=False)

    def relay(number, own_reply, after=None):
        replies = [files.load(Submission, own_reply)]
        replies += [world.reply(study, index, frames[index], after=after) for index in (1, 2)]
        (path := tmp_path / f"round{number}.json").write_text(RoundFile(submissions=replies).to_json())
        return path

    with serving(home=world.owners[0].path) as page:
        steward.page.goto(page.address + "open")
        steward.choose(tmp_path / "study.json", "Open")
        steward.sees("this study needs no call")
        steward.press("Choose your data")
        steward.choose(data, "Use these files")
        steward.sees("Match your columns")
        steward.press("Go on to the codes")
        steward.sees("Match your codes")
        steward.press("Check the data")
        steward.sees("Nothing stands in the way", "hostile")
        assert steward.page.locator(".study-title").inner_text() == HOSTILE
        steward.press("Go on offline")
        steward.sees("whoever relays the reply pays")
        steward.tick("I have read this")
        steward.press("Consent and make the reply")
        steward.sees("Carry reply 1", "offline")
        first = relay(1, steward.save("Save reply 1"))
        steward.choose(tmp_path / "study.json", "Load the round file")
        steward.page.get_by_role("alert").wait_for()
        steward.choose(first, "Load the round file")
        steward.sees("Carry reply 2")
        second = relay(2, steward.save("Save reply 2"), first)
        steward.press("The relay says the study is over")
        steward.sees("Your part is done")
        steward.press("History")
        steward.sees("Round 2: sums")

    for number, path in enumerate([first, second], 1):
        world.researcher.archive(
            study, number, [Posted(submission=sent) for sent in files.load(RoundFile, path).submissions]
        )
    assert world.analyze(study)["main"].params.iloc[0] == pytest.approx(
        pooled_fit("stay ~ age + arm", hospitals()).params.iloc[0], rel=0.02
    )


def test_one_command_runs_the_demo_to_its_report(steward, anvil):
    command = [sys.executable, "-m", "veilfit", "serve", "--demo", "--no-browser", "--rpc", anvil[0]]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            steward.page.goto(process.stdout.readline())
            steward.press("Make the keys")
            steward.press("Open the demo's study")
            steward.sees("the researcher reads out", "demo-roster")
            confirm_roster(steward, steward.page.locator("#read-out").inner_text())
            steward.tick("biscoe.csv")
            steward.press("Use these files")
            steward.select("body_mass_g", "Weight")
            steward.press("Go on to the codes")
            steward.select("sex: F", "female")
            steward.select("sex: M", "male")
            steward.press("Check the data")
            steward.sees("Nothing stands in the way", "demo-check")
            steward.press("Go on to consent")
            steward.tick("I have read this")
            steward.press("Consent and send")
            steward.press("See the researcher's report")
            steward.sees("Appendix: the models as fitted", "report")
        finally:
            process.terminate()
    assert process.returncode == 0
