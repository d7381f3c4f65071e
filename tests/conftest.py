import itertools
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import settings
from support import ANVIL, ROOT

# Brownie's older hypothesis reads this file too.
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")
# The tests already fill every core, so more threads would only spin.
for _name in ("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS"):
    os.environ.setdefault(_name, "1")
_TOOLS = [ROOT / "node_modules" / ".bin", Path(sys.executable).parent]
os.environ["PATH"] = os.pathsep.join([*map(str, _TOOLS), os.environ["PATH"]])


@pytest.fixture(autouse=True)
def _no_real_home(monkeypatch, tmp_path):
    for name in [name for name in os.environ if name.startswith("VEILFIT_") and name != "VEILFIT_REFERENCE_DATA"]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("VEILFIT_HOME", str(tmp_path / "nobody"))


def _chain(folder, command):
    import veilfit

    with veilfit.local_node(command=command) as url:
        veilfit.init("Deployer", home=folder)
        yield url, veilfit.deploy(home=folder, rpc=url)


@pytest.fixture(scope="session")
def anvil(tmp_path_factory):
    """The node's URL and a contract on it."""
    yield from _chain(tmp_path_factory.mktemp("anvil"), ANVIL)


@pytest.fixture(scope="session")
def ganache(tmp_path_factory):
    yield from _chain(tmp_path_factory.mktemp("ganache"), None)


@pytest.fixture(scope="session")
def hardhat(tmp_path_factory):
    """At the draft rules of Ethereum's next fork."""
    node = shutil.which(os.environ.get("HARDHAT_NODE", "node"))
    version = subprocess.check_output([node, "--version"], text=True)
    if tuple(map(int, version.lstrip("v").split(".")[:2])) < (22, 13):
        pytest.skip("Hardhat needs Node.js 22.13 or later: put it on PATH, or name it in HARDHAT_NODE")
    config = ROOT / "tests" / "support" / "hardhat" / "hardhat.config.js"
    command = [node, str(ROOT / "node_modules" / ".bin" / "hardhat"), "--config", str(config), "node"]
    yield from _chain(tmp_path_factory.mktemp("hardhat"), [*command, "--hostname", "127.0.0.1"])


@pytest.fixture(params=["ganache", "anvil"])
def either_node(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def make_world(tmp_path):
    from support.world import World

    counter = itertools.count()
    return lambda *chain, **sizes: World(tmp_path / f"world-{next(counter)}", *chain, **sizes)


@pytest.fixture
def world(make_world):
    return make_world()


@pytest.fixture
def online(make_world, anvil):
    return make_world(*anvil)


@pytest.fixture
def fit(make_world):
    """Runs a study offline, with fresh owners, and does not enforce the privacy rules."""

    def run(settings, data, **options):
        world = make_world(owners=len(data))
        return world.run(world.draw_up(settings), data, **options)

    return run
