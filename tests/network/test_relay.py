import json

import numpy as np
import pandas as pd
import pytest
from support.clinic import assert_same_terms, assert_within_jitter, hospitals, pooled_fit
from support.world import described, line, polyfit

import veilfit
from veilfit import FitError, StudyError

SITES = [line(seed) for seed in range(3)]


def test_offline_owners_need_no_node_and_no_ether(proxied, proxy):
    world = proxied()
    study, courier = world.open(), world.party("Courier")
    proxy.seen.clear()
    replies = [world.reply(study, i, site) for i, site in enumerate(SITES)]
    assert proxy.seen == []

    paths = sorted(world.folder.glob("reply-*.json"))
    (world.folder / "bad.json").write_text(json.dumps(json.loads(paths[1].read_text()) | {"signer": replies[0].signer}))
    first = veilfit.relay(study, [paths[0], world.folder / "bad.json", paths[0]], home=courier, rpc=world.rpc)
    assert (first.sent, first.skipped) == (1, 1)
    assert "bad.json" in first.refused[0]
    second = veilfit.relay(study, paths, home=courier, rpc=world.rpc)
    assert (second.sent, second.skipped, second.refused, len(second.transactions)) == (2, 1, [], 1)
    assert list(world.analyze(study)["main"].params) == pytest.approx(polyfit(SITES))
    assert {proxy.ask("eth_getBalance", home.card.address, "latest") for home in world.owners} == {"0x0"}


def test_a_decline_can_be_relayed_and_only_to_its_own_study(online):
    study, other = online.open(), online.open()
    veilfit.decline(study, home=online.owners[2], output=online.folder / "no.json")
    sent = [
        veilfit.relay(each, [online.folder / "no.json"], home=online.researcher, rpc=online.rpc)
        for each in (other, study, study)
    ]
    assert [(each.sent, each.skipped, len(each.refused)) for each in sent] == [(0, 0, 1), (1, 0, 0), (0, 1, 0)]
    assert veilfit.status(study, rpc=online.rpc).declined == [online.owners[2].card]


def test_several_rounds_by_files(online):
    sites, study = hospitals(), online.open(described("died ~ age", "binomial"))
    files, after = [], None
    while all(
        replies := [online.reply(study, i, site, after=after, consent=not files) for i, site in enumerate(sites)]
    ):
        assert online.reply(study, 0, sites[0], after=after) == replies[0]
        veilfit.relay(study, replies[:2], home=online.researcher, rpc=online.rpc)
        with pytest.raises(FitError, match="awaits Owner 2"):
            veilfit.export_round(study, rpc=online.rpc)
        veilfit.relay(study, replies, home=online.researcher, rpc=online.rpc)
        files.append(after := online.folder / f"round-{len(files) + 1}.json")
        veilfit.export_round(study, after, rpc=online.rpc)
    assert_within_jitter(online.analyze(study)["main"], sites)
    with pytest.raises(StudyError, match="another study"):
        online.reply(online.open(described("died ~ age", "binomial")), 0, sites[0], after=files[0])


def test_the_largest_submission_fits_the_caps(proxied, proxy):
    """52 undeclared columns take the full 160 ciphertexts."""
    names = [f"x{i}" for i in range(51)]
    world = proxied()
    study = world.open(described("y ~ " + "+".join(names), key_bits=3072))
    assert study.outline.sizes[0] >= 155
    sites = [
        pd.DataFrame(each.round(2), columns=[*names, "y"])
        for each in np.random.default_rng(0).normal(size=(3, 200, 52))
    ]
    world.submit(study, 0, sites[0])
    veilfit.relay(study, [world.reply(study, i, sites[i]) for i in (1, 2)], home=world.researcher, rpc=world.rpc)
    assert_same_terms(world.analyze(study)["main"], pooled_fit("y ~ " + "+".join(names), sites))
    assert max(len(params[0]) // 2 for method, params in proxy.seen if method == "eth_sendRawTransaction") < 128 * 1024
