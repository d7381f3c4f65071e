import pytest
from support import ANVIL, faults
from support.proxy import Proxy

import veilfit


@pytest.fixture
def proxy(monkeypatch):
    """A proxy in front of an Anvil of its own, with the client's patience scaled down."""
    monkeypatch.setattr("veilfit.chain.node.RETRY_SECONDS", 0.002)
    monkeypatch.setattr("veilfit.chain.wallet.RAISE_FEE_SECONDS", 0.5)
    monkeypatch.setattr("veilfit.chain.wallet.WAIT_SECONDS", 20)
    with veilfit.local_node(command=ANVIL) as url, Proxy(url).serving() as serving:
        yield serving


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr("veilfit.chain.node.REQUEST_SECONDS", faults.TIMEOUT)
    monkeypatch.setattr("veilfit.chain.wallet.WAIT_SECONDS", 3)


@pytest.fixture
def proxied(make_world, proxy):
    def make(**sizes):
        world = make_world(proxy.url, **sizes)
        world.contract = veilfit.deploy(home=world.researcher, rpc=proxy.url)
        return world

    return make
