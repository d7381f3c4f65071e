"""Shells that expand nothing, disks that are full, and files that are not what they should be."""

import errno
import json
import os
import socket
import subprocess
import sys
from argparse import Namespace
from pathlib import Path

import pytest
from support.world import described

from veilfit import StudyError
from veilfit.cli.patterns import expand_patterns
from veilfit.protocol.formats import MAX_JSON_DEPTH, parse_json


def run_all(sh, tmp_path, commands, setup=""):
    """In one process, to import once. Gives the exit statuses and stderr."""
    script = f"from veilfit.cli.main import main\n{setup}\nprint([main(command.split()) for command in {commands}])"
    (tmp_path / "commands.py").write_text(script)
    done = sh(f"{sys.executable} commands.py")
    return json.loads(done.stdout.splitlines()[-1]), done.stderr


def test_trust_expands_its_own_pattern(sh, world, tmp_path):
    (tmp_path / "cards [2030]").mkdir()
    for i, home in enumerate(world.owners):
        (tmp_path / "cards [2030]" / f"{i}.card").write_text(home.card.to_json())
    assert sh(f"veilfit trust 'cards [2030]/*.card' --home {world.researcher.path}").stdout.count("Pinned") == 3


def test_data_patterns(tmp_path, monkeypatch):
    def expanded(data):
        expand_patterns(arguments := Namespace(data=data))
        return arguments.data

    monkeypatch.chdir(tmp_path)
    for name in ("b.csv", "a.csv", "why?.txt", "whys.txt"):
        Path(name).touch()
    assert expanded(["*.csv", "why?.txt", "absent.csv"]) == ["a.csv", "b.csv", "why?.txt", "absent.csv"]
    assert expanded("a.*") == "a.csv"
    for data, cause in (("*.csv", "takes one file"), (["*.xlsx"], "No file matches")):
        with pytest.raises(StudyError, match=cause):
            expanded(data)


def test_deep_brackets_kill_no_command(sh, tmp_path):
    (tmp_path / "deep").write_text("[" * 100_000)
    (tmp_path / "wide").write_text("[" * 100_000, encoding="utf-16")
    commands = ["status deep", "status wide", "relay deep", "verify deep", "predict deep deep", "open deep"]
    # Importing eth_account is what raises the recursion limit.
    setup = "import os, eth_account\nos.environ['VEILFIT_KEYSTORE_PASSWORD'] = 'x'"
    statuses, said = run_all(sh, tmp_path, [*commands, "init A --keystore deep"], setup)
    assert statuses == [1] * 7
    assert "deep is not a veilfit study" in said


def test_only_brackets_outside_strings_nest():
    deepest = "[" * MAX_JSON_DEPTH + json.dumps('\\"[{' * 100 + "\\") + "]" * MAX_JSON_DEPTH
    assert parse_json(deepest) == json.loads(deepest)
    for text in (f"[{deepest}]", f'["]]\\\\", {deepest}]'):
        with pytest.raises(ValueError, match="nest"):
            parse_json(text)


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
@pytest.mark.parametrize("option", ["--version", "--help"])
def test_a_full_stdout_is_one_line(option):
    buffered = {name: value for name, value in os.environ.items() if name != "PYTHONUNBUFFERED"}
    with Path("/dev/full").open("w") as full:
        done = subprocess.run(["veilfit", option], stdout=full, stderr=subprocess.PIPE, text=True, env=buffered)
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert os.strerror(errno.ENOSPC) in done.stderr


def test_an_unreadable_home_is_named(sh, tmp_path):
    # Unlike a folder's permissions, a name that is too long stops root too.
    commands = [f"{command} --home {'h' * 300}" for command in ("history", "trust", "init A")]
    statuses, said = run_all(sh, tmp_path, [*commands, "history --home ~no-such-user"])
    assert (statuses, said.count("--home")) == ([1] * 4, 4)


def test_the_timeout_bounds_a_node_that_never_answers(sh, make_world, tmp_path):
    world = make_world(guardians=1)
    settings = described(guardians=["unused"], quorum=3, deadline="1h")
    (tmp_path / "study.json").write_text(world.draw_up(settings).to_json())
    with socket.create_server(("127.0.0.1", 0)) as stalled:
        where = f"--home {world.guardians[0].path} --rpc http://127.0.0.1:{stalled.getsockname()[1]}"
        setup = "from veilfit.chain import patience\npatience.LEAST_SECONDS = 0"
        statuses, said = run_all(sh, tmp_path, [f"release study.json --timeout 0.2 {where}"], setup)
    assert statuses == [1]
    # Left to itself the command would go on, and say so.
    assert "did not answer" in said
    assert "still trying" not in said
