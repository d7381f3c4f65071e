"""Gas, pages, batches and log queries under the limits of real chains."""

import contextlib
import re

import pytest
from support import faults
from support.proxy import error
from support.world import described, line, polyfit

import veilfit
from veilfit import ChainError
from veilfit.protocol.identity import Identity
from veilfit.protocol.study import NO_INPUT
from veilfit.protocol.submission import Submission

SITES = [line(seed) for seed in range(3)]


def wide(columns):
    return described("y ~ " + "+".join(f"x{i}" for i in range(columns)), key_bits=3072)


def open_fleet(world, count):
    devices = [Identity() for _ in range(count)]
    cards = [device.card(f"Device {i}") for i, device in enumerate(devices)]
    shared = {"home": world.researcher, "rpc": world.rpc, "contract": world.contract}
    return veilfit.open_study(described(), owners=cards, **shared), devices


@pytest.mark.parametrize("chain", ["anvil", "hardhat"])
def test_the_consent_page_bounds_every_round(make_world, request, chain):
    world, pages = make_world(*request.getfixturevalue(chain)), []
    study = world.open(described(robust=True))

    def agree(page):
        pages.append(page.cost)
        return True

    for index in [0, 1, 2] * 3:
        with contextlib.suppress(ChainError):
            world.submit(study, index, SITES[index], consent=agree, timeout=0)
    most = int(re.search(r"at most ([\d,]+) gas", pages[0])[1].replace(",", ""))
    used = max(post.gas for post in world.analyze(study).posted)
    assert used <= most < 2.5 * used


def test_150_owners_at_the_next_forks_prices(make_world, hardhat):
    study, _ = open_fleet(make_world(*hardhat, owners=0), 150)
    assert len(veilfit.status(study, rpc=hardhat[0]).pending) == 150


def test_pages_and_batches_fit_the_blocks_of_a_qbft_genesis(make_world):
    with veilfit.local_node(command=["anvil", "--silent", "--gas-limit", str(0x47B760)]) as url:
        world = make_world(url, owners=0)
        veilfit.deploy(home=world.researcher, rpc=url)
        study, devices = open_fleet(world, 220)
        assert study.terms.page_owners < 220
        assert veilfit.Study.from_json(study.to_json()).id == study.id
        replies = [blank_reply(study, device) for device in devices]
        assert veilfit.relay(study, replies, home=world.researcher, rpc=url).sent == 220
        assert veilfit.status(study, rpc=url).is_complete


def blank_reply(study, device):
    """Signed and in range, which is all that the contract checks."""
    size, width = study.packing(1).size, study.outline.key.width
    ciphertexts = (b"\0" + b"\7" * (width - 1)) * size
    fields = {"study": study.id, "round": 1, "input": NO_INPUT, "signer": device.address, "ciphertexts": ciphertexts}
    unsigned = Submission(**fields, signature=bytes(64))
    return unsigned.model_copy(update={"signature": device.sign(unsigned.digest(study))})


@pytest.mark.parametrize("shows_itself", [True, False])
def test_arbitrum_takes_95000_bytes(proxied, proxy, shows_itself):
    world, refused = proxied(), []

    def sequencer(method, params, forward):
        if method == faults.SEND and len(params[0]) // 2 - 1 > 95_000:
            refused.append(params)
            return error("oversized data")
        return forward()

    proxy.faults = [sequencer]
    if shows_itself:
        proxy.ask("anvil_setCode", "0x" + "64".zfill(40), "0xfe")
        with pytest.raises(ChainError, match="does not fit in a transaction"):
            world.open(wide(51))
    study = world.open(wide(27))
    replies = [blank_reply(study, home.identity) for home in world.owners]
    assert 95_000 < 3 * len(replies[0].ciphertexts) < 128_000
    assert veilfit.relay(study, replies, home=world.researcher, rpc=world.rpc).sent == 3
    assert bool(refused) != shows_itself
    assert veilfit.status(study, rpc=world.rpc).is_complete


def test_submissions_are_found_without_a_scan_and_a_refusal_keeps_its_words(proxied, proxy):
    world = proxied()
    study = world.open()
    for index, site in enumerate(SITES):
        proxy.ask("anvil_mine", hex(120))
        world.submit(study, index, site)

    proxy.faults = [faults.answering("eth_getLogs", error("eth_getLogs is disabled on this plan"))]
    with pytest.raises(ChainError, match="disabled on this plan") as caught:
        world.analyze(study)
    assert "pruned" not in str(caught.value)

    proxy.faults = [faults.capped_ranges(proxy, None, None, most=10)]
    proxy.seen.clear()
    assert list(world.analyze(study)["main"].params) == pytest.approx(polyfit(SITES))
    assert sum(method == "eth_getLogs" for method, _ in proxy.seen) <= 10


def test_products_are_split_to_the_nodes_cap_on_calls(proxied, proxy):
    world = proxied()
    study = world.open()
    for index, site in enumerate(SITES):
        world.submit(study, index, site)
    proxy.faults = [
        lambda method, params, forward: (
            error("out of gas") if method == "eth_call" and len(params[0]["data"]) > 4600 else forward()
        )
    ]
    proxy.seen.clear()
    assert list(world.analyze(study)["main"].params) == pytest.approx(polyfit(SITES))
    assert any(method == "eth_call" and len(params[0]["data"]) > 4600 for method, params in proxy.seen)
