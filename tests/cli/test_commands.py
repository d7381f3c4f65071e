import contextlib
import json
import os
import pty
import shutil
import signal
import socket
import subprocess
import sys

import pandas as pd
import pytest
from support import PENGUINS, ROOT
from support.clinic import COLUMNS, assert_within_jitter, hospitals, pooled_fit
from support.world import described, line, polyfit

import veilfit
from veilfit import files
from veilfit.protocol.study import Decline

DATA = sorted((ROOT / "owners" / "data").glob("*.csv"))
PAPER = ROOT / "researcher" / "studies" / "paper.toml"
LINE = polyfit([pd.read_csv(path) for path in DATA])


def estimates(done, model="main"):
    return [row["estimate"] for row in json.loads(done.stdout)["models"][model]["coefficients"]]


def test_a_study_from_init_to_verify(sh, tmp_path, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with subprocess.Popen(["veilfit", "node", "--port", str(port)], stdout=subprocess.PIPE, text=True) as node:
        try:
            monkeypatch.setenv("VEILFIT_RPC", node.stdout.readline().strip())
            run_study(sh, tmp_path)
        finally:
            node.send_signal(signal.SIGTERM)
    assert "No node answers" in sh("veilfit status study.json", status=1).stderr

    extra = "--formula 'x ~ y' --ridge --table1 --vif --save fit.json --bundle bundle.json --report report.html"
    done = sh(f"veilfit analyze study.json --home r {extra}")
    assert "can read the pooled totals" in done.stderr
    assert all(word in done.stdout for word in ("Table 1", "VIF", "Ridge: x ~ y", "Comparison"))
    assert estimates(sh("veilfit verify bundle.json --json")) == pytest.approx(LINE)
    (tmp_path / "new.csv").write_text("X;note\n200,5;a\n;b\n")
    assert "--model" in sh("veilfit predict fit.json new.csv", status=1).stderr
    header, known, unknown = sh("veilfit predict fit.json new.csv --model main").stdout.splitlines()
    assert (header, unknown) == ("row,prediction,conf_low,conf_high,pred_low,pred_high", "3,,,,,")
    assert float(known.split(",")[1]) == pytest.approx(LINE[0] + 200.5 * LINE[1])


def run_study(sh, folder):
    (folder / "cards").mkdir()
    shutil.copy(PAPER, folder / "study.toml")
    sh("veilfit init 'Dr Ruiz' --home r")
    for name in "abc":
        sh(f"veilfit --home ../{name} init 'St {name}'", cwd=folder / "cards")
    assert "veilfit deploy" in sh("veilfit open study.toml --home r", status=1).stderr
    sh("veilfit deploy --home r")
    assert sh("veilfit open study.toml --home r").stdout == sh("veilfit open study.toml -o study.json --home r").stdout

    assert "--waive pins" in sh(f"veilfit check study.json {DATA[0]} --home a", status=1).stdout
    assert "veilfit trust" in sh(f"veilfit submit study.json {DATA[0]} --home a --yes", status=1).stderr
    for name in "abc":
        sh(f"veilfit trust dr-ruiz.card cards/st-a.card cards/st-b.card cards/st-c.card --home {name}")
    checked = sh(f"veilfit check study.json {DATA[0]} --home a --sums").stdout
    assert "167 rows read, 167 used" in checked
    assert "sum of x:y" in checked
    assert "--yes" in sh(f"veilfit submit study.json {DATA[0]} --home a", status=1).stderr
    assert sh("veilfit history --home a").stdout == "Nothing has left this site.\n"

    assert "Permanently public" in sh(f"veilfit submit study.json {DATA[0]} --home a --yes").stderr
    assert "Already submitted" in sh(f"veilfit submit study.json {DATA[0]} --home a").stdout
    assert "167 rows" in sh("veilfit history --home a").stdout
    assert "awaits St b, St c" in sh("veilfit status study.json").stdout
    assert "awaits St b, St c" in sh("veilfit analyze study.json --home r", status=1).stderr
    sh(f"veilfit submit study.json {DATA[1]} --home b --yes")
    sh(f"veilfit submit study.json {DATA[2]} --home c --yes -o reply.json")
    assert "1 sent" in sh("veilfit relay study.json reply.json --home r").stdout
    assert "did not open this study" in sh("veilfit analyze study.json --home a", status=1).stderr
    assert estimates(sh("veilfit analyze study.json --home r --json")) == pytest.approx(LINE)


def test_the_papers_case_by_the_example_scripts(sh, online):
    def script(path, home, *arguments):
        environment = os.environ | {"VEILFIT_HOME": str(home.path), "VEILFIT_RPC": online.rpc}
        return sh(" ".join(map(str, [sys.executable, ROOT / path, *arguments])), env=environment).stdout

    cards = [online.folder / f"{i}.card" for i in range(3)]
    for path, home in zip(cards, online.owners, strict=True):
        path.write_text(home.card.to_json())
    script("researcher/publish.py", online.researcher, PAPER, "study.json", *cards)
    for home, path in zip(online.owners, DATA, strict=True):
        script("owners/submit.py", home, "study.json", path, "--yes")
    printed, rows = script("researcher/analyze.py", online.researcher, "study.json"), pd.concat(map(pd.read_csv, DATA))
    sums = {"rows": len(rows), "x": rows.x.sum(), "y": rows.y.sum(), "x^2": rows.x @ rows.x, "x:y": rows.x @ rows.y}
    assert all(f"{name}: {total}\n" in printed for name, total in sums.items())
    assert f"{LINE[1]:.6g}" in printed


@pytest.mark.parametrize(("answer", "sent"), [("y", 1), ("", 0)])
def test_at_a_terminal_the_owner_is_asked(sh, world, tmp_path, answer, sent):
    (tmp_path / "study.json").write_text(world.draw_up().to_json())
    keyboard, terminal = pty.openpty()
    os.write(keyboard, f"{answer}\n".encode())
    done = sh(
        f"veilfit submit study.json {DATA[0]} -o reply.json --home {world.owners[0].path}", 1 - sent, stdin=terminal
    )
    assert "Send? [y/N]" in done.stderr
    assert len(veilfit.history(home=world.owners[0])) == (tmp_path / "reply.json").exists() == sent


def test_bad_data_stops_everything_and_stays_text(sh, online, tmp_path):
    study = online.open(output=tmp_path / "study.json")
    (tmp_path / "bad\x1b[2J.csv").write_text(line().to_csv(index=False) + "\x1b[31mred,inf\n")
    done = sh(f"veilfit submit study.json bad\x1b[2J.csv --yes --home {online.owners[0].path} --rpc {online.rpc}", 1)
    assert "row 32: '\\x1b[31mred'" in done.stderr
    assert "infinite" in done.stderr
    assert "\x1b" not in done.stderr
    assert (done.stdout, veilfit.status(study, rpc=online.rpc).submitted) == ("", [])


def test_rehearse_warns_of_policy_and_fails_without_a_fit(sh, anvil, tmp_path):
    for i, site in enumerate(hospitals(rows=8)):
        site.assign(old=(site.age > 50) * 1).to_csv(tmp_path / f"{i}.csv")
    (tmp_path / "linear.toml").write_text('title = "T"\nowners = ["nowhere"]\n[models.main]\nformula = "stay ~ age"')
    done = sh(f"veilfit rehearse linear.toml 0.csv 1.csv 2.csv --json --rpc {anvil[0]}")
    assert "warning: 0.csv would refuse (min-rows)" in done.stderr
    assert estimates(done) == pytest.approx(list(pooled_fit("stay ~ age", hospitals(rows=8)).params))
    (tmp_path / "split.toml").write_text('title = "T"\n[models.main]\nformula = "old ~ age"\nfamily = "binomial"')
    assert "separated" in sh(f"veilfit rehearse split.toml 0.csv 1.csv 2.csv --rpc {anvil[0]}", 1).stderr


def test_check_lists_the_rows_left_to_the_screen_and_does_not_say_ready(sh, world, tmp_path):
    site, check = hospitals()[0], f"veilfit check study.json rows.csv --home {world.owners[0].path}"
    site.assign(arm=["c", *site.arm[1:].replace("c", "a")]).to_csv(tmp_path / "rows.csv")
    (tmp_path / "study.json").write_text(world.draw_up(described("stay ~ age")).to_json())
    assert sh(check).stdout.endswith("Ready to submit.\n")

    screened = described("stay ~ age + arm", columns={"arm": COLUMNS["arm"]}, screen=True)
    (tmp_path / "study.json").write_text(world.draw_up(screened).to_json())
    printed = sh(check).stdout
    (left,) = json.loads(sh(f"{check} --json").stdout)["awaiting_screen"]
    assert "Ready" not in printed
    assert f"Left to the screen:\n  {left}" in printed
    assert "arm = c (1 row)" in left


def test_an_owner_declines_after_the_screen_or_leaves_after_its_sums(sh, world, tmp_path):
    finished, stalled, home = world.draw_up(), world.draw_up(described(screen=True)), f"--home {world.owners[0].path}"
    world.run(finished, DATA)
    world.reply(stalled, 0, DATA[0])
    (tmp_path / "finished.json").write_text(finished.to_json())
    (tmp_path / "stalled.json").write_text(stalled.to_json())

    assert "Add -o decline.json" in sh(f"veilfit decline stalled.json {home}", status=1).stderr
    assert "`departures`" in sh(f"veilfit decline stalled.json -o decline.json {home}").stdout
    unasked = sh(f"veilfit leave finished.json -o leave.json {home}", status=1).stderr
    assert all(text in unasked for text in ("can work out its means", "--yes"))
    assert not (tmp_path / "leave.json").exists()
    assert "`departures`" in sh(f"veilfit leave finished.json -o leave.json --yes {home}").stdout

    signed = [files.load(Decline, tmp_path / name) for name in ("decline.json", "leave.json")]
    assert [(each.study, each.is_leave) for each in signed] == [(stalled.id, False), (finished.id, True)]
    assert {each.signer for each in signed} == {world.owners[0].card.address}
    history = sh(f"veilfit history {home}").stdout
    assert all(f"A study: {what}\n" in history for what in ("sums, round 1", "counts, round 1", "decline", "leave"))


def packages_imported(sh, arguments):
    lines = sh(f"{sys.executable} -X importtime -m veilfit {arguments}").stderr.splitlines()
    return {line.rpartition("|")[2].strip().partition(".")[0] for line in lines}


def test_commands_import_only_what_they_need(sh, world, tmp_path):
    study, drawing = world.draw_up(described()), {"jinja2", "matplotlib", "rich"}
    (tmp_path / "study.json").write_text(study.to_json())
    assert not packages_imported(sh, "--help") & {"pydantic", *drawing}
    assert not packages_imported(sh, f"check study.json {DATA[0]} --sums") & {"web3", "pandas", "scipy", *drawing}
    world.run(study, DATA)
    analyze = f"analyze study.json --home {world.researcher.path}"
    assert packages_imported(sh, analyze) & drawing == {"rich"}
    assert packages_imported(sh, f"{analyze} --report report.html") >= drawing


def test_a_formula_is_linear_beside_the_same_logistic_one(sh, world, tmp_path):
    study = world.draw_up(described("died ~ age", "binomial"))
    (tmp_path / "study.json").write_text(study.to_json())
    linear = world.run(study, hospitals()).fit("died ~ age")
    assert_within_jitter(linear, hospitals())
    printed = sh(f"veilfit analyze study.json --home {world.researcher.path} --formula 'died ~ age'").stdout
    assert "Odds ratio" in printed
    assert "This is a linear model of died" in printed
    assert f"{linear.params['age']:.6g}" in printed


def test_a_long_read_shows_a_bar_at_a_terminal_and_lines_elsewhere(sh, world, tmp_path):
    (tmp_path / "study.json").write_text(world.draw_up().to_json())
    shutil.copy(DATA[0], tmp_path / "[red]rows.csv")
    (tmp_path / "slow.py").write_text(
        "from veilfit.cli.main import main\nfrom veilfit.data import reader\n"
        "reader._PROGRESS_SECONDS = -1\nmain(['check', 'study.json', '[red]rows.csv'])"
    )
    progress, done = "Reading [red]rows.csv: 167 rows so far", "Read [red]rows.csv: 167 rows"
    assert sh(f"{sys.executable} slow.py").stderr.splitlines() == [progress, done]

    screen, terminal = pty.openpty()
    environment, drawn = os.environ | {"TERM": "xterm", "COLUMNS": "100"}, b""
    with subprocess.Popen(
        [sys.executable, "slow.py"], cwd=tmp_path, env=environment, stdout=subprocess.PIPE, stderr=terminal
    ) as check:
        os.close(terminal)
        # Linux ends a terminal's output with an error.
        with contextlib.suppress(OSError):
            while chunk := os.read(screen, 4096):
                drawn += chunk
        assert b"167 rows read" in check.stdout.read()
    os.close(screen)
    bar, after = drawn.decode().split("\x1b[?25h")  # The cursor is shown again.
    assert progress in bar
    assert after.rstrip().endswith(done)


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_demo_runs_when_installed_elsewhere(sh, tmp_path, source):
    if source == "wheel":
        sh(f"uv build --quiet --wheel --out-dir {tmp_path} {ROOT}")
        target = next(tmp_path.glob("*.whl"))
    else:
        # A repository of its own, so that uncommitted work is tested too.
        shutil.copytree(ROOT / "src", tmp_path / "repo" / "src", ignore=shutil.ignore_patterns("__pycache__"))
        for name in ("pyproject.toml", "README.md"):
            shutil.copy(ROOT / name, tmp_path / "repo")
        if not shutil.which("git"):
            pytest.skip("git is not installed")
        for command in ("init -q", "add -A", "-c user.name=test -c user.email=test@example.com commit -qm copy"):
            sh(f"git -C repo {command}")
        target = f"git+{(tmp_path / 'repo').as_uri()}"
    sh(f"{sys.executable} -m venv --without-pip env")
    sh(f"uv pip install --quiet --python env {target}")
    # Without the checkout's Ganache, so that it comes through npx as it would for a user.
    path = os.pathsep.join(
        folder for folder in os.environ["PATH"].split(os.pathsep) if not folder.startswith(str(ROOT))
    )
    done = sh("env/bin/veilfit demo", env=os.environ | {"PATH": path})

    pooled = pd.concat(map(pd.read_csv, PENGUINS)).dropna()
    slope = pooled_fit("body_mass_g ~ flipper_length_mm + bill_depth_mm + sex", [pooled]).params["flipper_length_mm"]
    assert all(text in done.stdout for text in (f"{slope:.6g}", "Gas:", "Who could see what"))
    assert "warning" not in done.stderr
    assert (tmp_path / "veilfit-demo.html").exists()


def test_outsourcing_in_three_commands(sh, tmp_path):
    (tmp_path / "rows.csv").write_text(pd.concat(map(pd.read_csv, DATA)).to_csv())
    sh(f"veilfit outsource prepare {PAPER} rows.csv -o job --home client")
    assert "no answer yet" in sh("veilfit outsource finish job --home client", status=1).stderr
    sh("veilfit outsource solve job --home worker")
    assert estimates(sh("veilfit outsource finish job --json --home client")) == pytest.approx(LINE)
    assert not (tmp_path / "worker").exists()


def test_the_example_in_the_api_page_runs(sh, anvil, tmp_path):
    (tmp_path / "example.py").write_text((ROOT / "docs" / "api.md").read_text().split("```python")[1].split("```")[0])
    assert "n = 150" in sh(f"{sys.executable} example.py", env=os.environ | {"VEILFIT_RPC": anvil[0]}).stdout
