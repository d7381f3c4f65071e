import os
import pty
import re

import pytest
from support.world import line

import veilfit
from veilfit.cli.arguments import build_parser
from veilfit.cli.main import _MODULES


def test_help_lists_every_command_under_a_role():
    listed = re.findall(r"^  ([a-z]+) ", build_parser().format_help(), re.MULTILINE)
    assert sorted(listed) == sorted(command for commands in _MODULES.values() for command in commands)


@pytest.mark.parametrize(("others_agree", "pins"), [("y", 5), ("n", 0)])
def test_the_call_at_a_terminal(sh, world, tmp_path, others_agree, pins):
    home = world.party("St Mary")
    study = world.draw_up(owners=[*world.owners, home])
    (tmp_path / "study.json").write_text(study.to_json())
    keyboard, terminal = pty.openpty()
    os.write(keyboard, f"{study.roster_code}x\n{study.roster_code}\n{others_agree}\n".encode())
    done = sh(f"veilfit trust study.json --home {home.path}", int(not pins), stdin=terminal)
    assert f"[you] {home.card.address} St Mary" in done.stderr
    assert "mistyped in group 4" in done.stderr
    assert not any(group in done.stdout + done.stderr for group in study.roster_code.split(" / "))
    assert len(home.recall_all("pin")) == pins


def test_from_opening_to_a_note(sh, online, tmp_path):
    home = online.party("St Mary")
    for number, owner in enumerate([*online.owners, home]):
        (tmp_path / f"{number}.card").write_text(owner.card.to_json())
    (tmp_path / "study.toml").write_text('title = "T"\nowners = ["*.card"]\n[models.main]\nformula = "y ~ x"')
    line().to_csv(tmp_path / "rows.csv")
    chain = f"--rpc {online.rpc} --contract {online.contract}"
    opened = sh(f"veilfit open study.toml --fund --home {online.researcher.path} {chain}").stderr
    assert opened.index("4 transfers") < opened.index("Funded")

    sh(f"veilfit check study.json rows.csv --note note.txt --home {home.path}", 1)
    assert "- pins:" in (tmp_path / "note.txt").read_text()
    assert "--code" in sh(f"veilfit trust study.json --home {home.path}", 1).stderr
    heard = " ".join(re.findall(r"^  \d\. (.*)", opened, re.MULTILINE))
    assert sh(f"veilfit trust study.json --code {heard} --home {home.path}").stdout.count("Pinned") == 5
    sh(f"veilfit trust study.json --remove --home {home.path}")
    assert not home.recall_all("pin")


def test_a_script_sets_a_passphrase(sh, tmp_path):
    card = veilfit.init("St Mary", home=tmp_path / "home")
    assert "VEILFIT_NEW_PASSPHRASE" in sh("veilfit passphrase --home home", 1).stderr
    sh("veilfit passphrase --home home", env=os.environ | {"VEILFIT_NEW_PASSPHRASE": "new"})
    home = veilfit.Home(tmp_path / "home", "new")
    assert (home.is_protected, home.identity.address) == (True, card.address)
