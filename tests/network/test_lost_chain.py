"""A study is published again on a new chain, and finished with the bytes already signed."""

import contextlib
import time

import pytest
from support import ANVIL
from support.clinic import assert_within_jitter
from support.world import described, line, polyfit

import veilfit
from veilfit import ChainError, FitError
from veilfit.chain.node import Node

SITES = [line(seed) for seed in range(3)]


def pass_round(world, study):
    for index, site in enumerate(SITES):
        with contextlib.suppress(ChainError):
            world.submit(study, index, site, timeout=0)


def test_several_rounds_from_a_later_nonce_and_a_later_block(make_world, proxy):
    world, settings = make_world(proxy.url), described(robust=True)
    path = world.folder / "study.json"
    proxy.ask("anvil_setNonce", world.researcher.card.address, "0x2")
    proxy.ask("anvil_mine", hex(170))
    contract = veilfit.deploy(home=world.researcher, rpc=world.rpc)
    study = world.open(settings, output=path)
    world.open(settings, output=world.folder / "another.json")
    pass_round(world, study)
    with pytest.raises(FitError):
        world.analyze(study)
    signed = veilfit.history(home=world.owners[2])

    with veilfit.local_node(command=ANVIL) as world.rpc:
        with pytest.raises(ChainError, match="run `veilfit deploy`"):
            world.open(settings, output=path)
        assert veilfit.deploy(home=world.researcher, rpc=world.rpc) == contract
        assert world.open(settings, output=path).id == study.id
        for _ in range(3):
            pass_round(world, study)
        Node(world.rpc).request("anvil_mine", hex(study.terms.first_block))
        assert_within_jitter(world.analyze(study)["main"], SITES)
        veilfit.verify(veilfit.export_bundle(study, home=world.researcher), rpc=world.rpc)
    assert veilfit.history(home=world.owners[2])[: len(signed)] == signed


def test_a_quorum_study_past_its_deadline_and_half_released(make_world, monkeypatch):
    yesterday, settings = time.time() - 86_400, described(guardians=["unused"], quorum=3, deadline="2h")
    first_chain = [*ANVIL, "--chain-id", "1337", "--timestamp", str(int(yesterday))]
    with veilfit.local_node(command=first_chain) as url:
        world = make_world(url, owners=4, guardians=2)
        path = world.folder / "study.json"
        veilfit.deploy(home=world.researcher, rpc=url)
        with monkeypatch.context() as patch:
            patch.setattr(time, "time", lambda: yesterday)
            study = world.open(settings, output=path)
        pass_round(world, study)
        # The clock moves on, but an idle node mines no block that shows it.
        Node(url).request("evm_increaseTime", 3 * 3600)
        veilfit.release(study, home=world.guardians[0], rpc=url)

    with veilfit.local_node() as world.rpc:
        veilfit.deploy(home=world.researcher, rpc=world.rpc)
        assert world.open(settings, output=path).id == study.id
        for index in range(3):
            with pytest.raises(ChainError, match="cannot be closed"):
                veilfit.release(study, home=world.guardians[0], rpc=world.rpc)
            world.submit(study, index, None)
        for home in world.guardians:
            veilfit.release(study, home=home, rpc=world.rpc)
        assert list(world.analyze(study)["main"].params) == pytest.approx(polyfit(SITES), rel=1e-12)
        assert Node(world.rpc).head().timestamp > yesterday + 86_000
    assert [len(veilfit.history(home=home)) for home in (*world.owners[:3], *world.guardians)] == [1] * 5
