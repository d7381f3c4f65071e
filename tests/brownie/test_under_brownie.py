"""The contract as Brownie builds and deploys it, and the package on the web3 that Brownie pins."""

import brownie
import numpy as np
import pytest
from brownie import Aggregator, accounts, web3

import veilfit
from veilfit.chain.contract import artifact


def test_brownie_compiles_the_shipped_code():
    shipped = artifact()["runtime"].removeprefix("0x")
    built = Aggregator._build["deployedBytecode"].removeprefix("0x")
    assert built.startswith(shipped)


def test_an_unknown_study_is_refused():
    contract = Aggregator.deploy({"from": accounts[0]})
    with pytest.raises(brownie.exceptions.VirtualMachineError, match="UnknownStudy"):
        contract.close.call(b"\1" * 32, [])


def test_a_study_runs_on_the_contract_that_the_script_deploys(tmp_path):
    contract, rpc = brownie.run("scripts/deploy.py"), web3.provider.endpoint_uri
    homes = [tmp_path / name for name in "rabc"]
    cards = [veilfit.init(home.name, home=home) for home in homes]
    described = {"title": "Line", "models": {"main": {"formula": "y ~ x"}}}
    study = veilfit.open_study(described, home=homes[0], rpc=rpc, contract=contract.address, owners=cards[1:])
    x, y = np.random.default_rng(0).normal(size=(2, 3, 20))
    for home, xs, ys in zip(homes[1:], x, y, strict=True):
        veilfit.trust(cards, home=home)
        veilfit.submit(study, {"x": xs, "y": ys}, consent=True, home=home, rpc=rpc)

    fit = veilfit.analyze(study, home=homes[0], rpc=rpc)["main"]
    assert list(fit.params) == pytest.approx(np.polyfit(x.ravel(), y.ravel(), 1)[::-1], rel=1e-12)
    assert contract.states(study.id)["owners"] == 3
