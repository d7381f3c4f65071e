"""Timing, data and formatting that the benchmarks share."""

import contextlib
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from support import ANVIL
from support.world import World, described

import veilfit

PEERS = Path(__file__).with_name("peers")
DECLARED = {"range": [-1000, 1000], "decimals": 4}


def seconds(work):
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def side_by_side(*works, repeats=5):
    """The median of each, taking turns after one warm-up, so that drift favours neither."""
    turns = [[seconds(work) for work in works] for _ in range(repeats + 1)]
    return [statistics.median(each) for each in zip(*turns[1:], strict=True)]


def run(*command, allowed=(0,)):
    done = subprocess.run([*map(str, command)], capture_output=True, text=True, stdin=subprocess.DEVNULL, check=False)
    if done.returncode not in allowed:
        raise RuntimeError(f"{command} failed:\n{done.stdout}{done.stderr}")
    return done.stdout


def cost(*command):
    """Seconds and peak megabytes. Through a small parent, since a child's peak starts from its parent's size."""
    parent = (
        "import resource, subprocess, sys, time; started = time.perf_counter();"
        "subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL);"
        "print(time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    took, peak = map(float, run(sys.executable, "-c", parent, *command).split())
    return took, peak / (1e6 if sys.platform == "darwin" else 1e3)


def peak_megabytes(*command):
    return cost(*command)[1]


def names(predictors):
    return [f"x{i}" for i in range(predictors)] + ["y"]


def numbers(rows, predictors=10, seed=0, decimals=4):
    values = np.random.default_rng(seed).normal(0, 150, (rows, predictors + 1)).clip(-1000, 1000)
    return pd.DataFrame(values if decimals is None else values.round(decimals), columns=names(predictors))


def study_of(predictors, declared=False, **settings):
    columns = dict.fromkeys(names(predictors), DECLARED) if declared else {}
    return described("y ~ " + " + ".join(names(predictors)[:-1]), **({"key_bits": 3072, "columns": columns} | settings))


@contextlib.contextmanager
def scratch():
    with tempfile.TemporaryDirectory(prefix="veilfit-bench-") as folder:
        yield Path(folder)


@contextlib.contextmanager
def chain(command=ANVIL):
    """Gives a function that makes fresh parties on one node, with the contract deployed."""
    with scratch() as folder, veilfit.local_node(command=command) as url:
        veilfit.init("Deployer", home=folder)
        contract = veilfit.deploy(home=folder, rpc=url)
        yield lambda **sizes: World(Path(tempfile.mkdtemp(dir=folder)), url, contract, **sizes)


def reference(name):
    folder = Path(os.environ.get("VEILFIT_REFERENCE_DATA", PEERS.parents[2] / "shared" / "data"))
    if not (folder / name).exists():
        raise FileNotFoundError(f"the reference data {name} is absent (see docs/development.md)")
    return folder / name


def table(header, rows):
    return "\n".join("| " + " | ".join(map(str, row)) + " |" for row in [header, ["---"] * len(header), *rows])


def verdict(is_met, target):
    return f"{target}: {'met' if is_met else '**missed**'}"


def timed(value):
    return f"{value:.2f} s" if value >= 0.1 else f"{value * 1000:.0f} ms"
