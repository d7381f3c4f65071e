import os
import select
import subprocess
import sys
import time

import pytest
from support import ANVIL

import veilfit
from veilfit.chain.contract import is_deployed
from veilfit.chain.node import Node


def test_a_chain_in_a_folder_outlives_its_node(tmp_path):
    for name in "ab":
        veilfit.init(name, home=tmp_path / name)
    with subprocess.Popen(
        ["veilfit", "node", "--port", "0", "--data", "chain"], cwd=tmp_path, stdout=subprocess.PIPE, text=True
    ) as command:
        try:
            contract = veilfit.deploy(home=tmp_path / "a", rpc=command.stdout.readline().strip())
        finally:
            command.terminate()
    with veilfit.local_node(data=tmp_path / "chain") as url:
        assert is_deployed(Node(url), contract)
        with pytest.raises(veilfit.ChainError, match="Another node"), veilfit.local_node(data=tmp_path / "chain"):
            pass
        # The node can still fund a newcomer.
        assert veilfit.deploy(home=tmp_path / "b", rpc=url) != contract


def test_a_node_and_its_files_go_when_its_starter_is_killed(tmp_path):
    (scratch := tmp_path / "scratch").mkdir()
    os.mkfifo(lifeline := tmp_path / "lifeline")
    # As under npx, the node is a grandchild. It holds the pipe open for as long as it lives.
    node = ["sh", "-c", f'"$@" 3>{lifeline}; true', "sh", *ANVIL]
    script = f"import veilfit\nwith veilfit.local_node(command={node}):\n print(flush=True)\n input()"
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "env": os.environ | {"TMPDIR": str(scratch)}}
    with subprocess.Popen([sys.executable, "-c", script], **options) as starter, lifeline.open("rb") as pipe:
        starter.stdout.readline()
        assert any(scratch.iterdir())
        starter.kill()
        assert select.select([pipe], [], [], 60)[0]
    for _ in range(6000):
        if not any(scratch.iterdir()):
            return
        time.sleep(0.01)
    pytest.fail("The node's folder was left behind")


def test_a_node_that_cannot_start_says_why():
    with pytest.raises(veilfit.ChainError, match="no-such-node: No such file"), veilfit.local_node(0, ["no-such-node"]):
        pass
