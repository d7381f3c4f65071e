from fractions import Fraction

import numpy as np
import pytest
from support import faults
from support.proxy import error
from support.world import described, line, polyfit, products

import veilfit
from veilfit import ChainError, FitError, PrivacyError, StudyError
from veilfit.protocol.identity import Identity
from veilfit.protocol.study import NO_INPUT
from veilfit.protocol.submission import make_release, make_submission
from veilfit.stats.model.design import ONE, Atom
from veilfit.stats.sums.pooled import Product
from veilfit.stats.sums.slots import from_units

SITES = [line(seed) for seed in range(5)]
FLEET = described(guardians=["unused"], quorum=3, deadline="2h")


def skip_deadline(proxy):
    proxy.ask("evm_increaseTime", 3 * 3600)
    proxy.ask("evm_mine")


def release(world, study, index=0, **options):
    return veilfit.release(study, home=world.guardians[index], rpc=world.rpc, **options)


@pytest.fixture
def fleet(proxied):
    world = proxied(owners=5, guardians=2)
    study = world.open(FLEET)
    for i in range(3):
        world.submit(study, i, SITES[i])
    return world, study


def rows_in(world, study, submissions, owners):
    key = world.key(study)
    units = study.packing(1).unpack(
        key.decrypt(key.public.multiply([each.ciphertexts for each in submissions])), owners
    )
    return from_units(study.outline.schedule.cohorts[0].moments.layout, units, owners)[Product(ONE)]


def test_the_fit_is_of_those_present_and_a_late_submission_stays_noise(fleet, proxy):
    world, study = fleet
    late = world.reply(study, 3, SITES[3])
    with pytest.raises(ChainError, match="awaits Owner 3, Owner 4, until"):
        release(world, study)
    skip_deadline(proxy)
    with pytest.raises(ChainError, match="deadline has passed"):
        world.submit(study, 4, SITES[4])
    assert "deadline" in veilfit.relay(study, [late], home=world.researcher, rpc=world.rpc).refused[0]
    assert len(release(world, study).transactions) == 2
    with pytest.raises(FitError, match="awaits `veilfit release` from Guardian 1"):
        world.analyze(study)
    assert [len(release(world, study, 1).transactions) for _ in range(2)] == [1, 0]

    analysis = world.analyze(study)
    assert (analysis.owners, list(analysis["main"].params)) == (3, pytest.approx(polyfit(SITES[:3]), rel=1e-12))
    assert veilfit.verify(veilfit.export_bundle(study, home=world.researcher), rpc=world.rpc).owners == 3
    everything = [each.submission for each in analysis.posted]
    assert rows_in(world, study, everything, 3) == 90
    for subset, owners in (
        ([late], 1),
        ([*everything, late], 4),
        ([late, *everything[1:]], 3),
        (everything[1:], 2),
        (everything[:-1], 3),
    ):
        with pytest.raises(FitError, match="noise"):
            rows_in(world, study, subset, owners)


def test_two_releases_would_expose_an_owner_so_no_guardian_makes_them(fleet, proxy):
    world, study = fleet
    extra = world.reply(study, 3, SITES[3])
    releases = [make_release(study, each.identity, [extra.signer]) for each in world.guardians]
    assert rows_in(world, study, [extra, *releases], 1) == 30

    before = proxy.ask("evm_snapshot")
    skip_deadline(proxy)
    release(world, study)
    proxy.ask("evm_revert", before)
    proxy.ask("evm_setNextBlockTimestamp", study.terms.deadline - 60)
    proxy.ask("evm_mine")
    world.submit(study, 3, SITES[3])
    skip_deadline(proxy)
    with pytest.raises(PrivacyError, match="released for another set"):
        release(world, study)
    assert len(veilfit.history(home=world.guardians[0])) == 1
    assert not veilfit.status(study, rpc=world.rpc).is_closed


def test_a_guardian_waits_for_finality(fleet, proxy):
    world, study = fleet
    skip_deadline(proxy)
    proxy.faults = [lambda method, params, forward: {"result": "Geth"} if method == "web3_clientVersion" else forward()]
    proxy.ask("anvil_setBalance", world.guardians[0].card.address, hex(10**18))
    for options in ({}, {"confirmations": 3}):
        with pytest.raises(ChainError, match="not final yet"):
            release(world, study, timeout=0, **options)
    proxy.faults.append(lambda method, params, forward: error("unknown block") if "finalized" in params else forward())
    with pytest.raises(ChainError, match="--confirmations"):
        release(world, study, timeout=0)
    assert veilfit.history(home=world.guardians[0]) == []
    proxy.faults.pop()
    proxy.ask("anvil_mine", hex(70))
    assert release(world, study, timeout=0).owners == 3


def test_a_release_needs_no_state_at_the_finalized_block(fleet, proxy):
    world, study = fleet
    skip_deadline(proxy)
    proxy.ask("anvil_setBalance", world.guardians[0].card.address, hex(10**18))
    proxy.faults = [faults.answering("web3_clientVersion", {"result": "Geth"}), faults.pruned_states(proxy, kept=16)]
    with pytest.raises(ChainError, match="not final yet"):
        release(world, study, timeout=0)
    proxy.ask("anvil_mine", hex(70))
    assert release(world, study, timeout=0).owners == 3


def test_a_guardian_releases_only_for_a_quorum_that_it_has_pinned(fleet, proxy):
    world, study = fleet
    skip_deadline(proxy)
    veilfit.trust([world.owners[0].card], home=world.guardians[0], remove=True)
    with pytest.raises(PrivacyError, match="2 are pinned"):
        release(world, study)
    with pytest.raises(StudyError, match="not a guardian"):
        veilfit.release(study, home=world.researcher, rpc=world.rpc)


def test_below_the_quorum_nothing_is_released(proxied, proxy):
    world = proxied(owners=5, guardians=1)
    study = world.open(FLEET)
    world.submit(study, 0, SITES[0])
    skip_deadline(proxy)
    with pytest.raises(ChainError, match="The study failed: 1 of a quorum of 3"):
        release(world, study)


def test_an_owner_needs_a_guardian_other_than_itself_and_the_researcher(world):
    world.guardians = [world.researcher, world.owners[0]]
    study = world.draw_up(FLEET)
    with pytest.raises(PrivacyError, match="No guardian but you and the researcher"):
        world.reply(study, 0, SITES[0])
    replies = [world.reply(study, i, SITES[i], waive=["pins"]) for i in range(3)]
    releases = [make_release(study, each.identity, list(study.owners)) for each in world.guardians]
    assert rows_in(world, study, replies + releases, 3) == 90


def test_a_thousand_owners_with_three_in_ten_absent(fleet, proxy):
    world, small = fleet
    devices = [Identity() for _ in range(999)]
    cards = [world.owners[4].card, *(device.card(f"Device {i}") for i, device in enumerate(devices))]
    guardians = [each.card for each in world.guardians]
    study = veilfit.open_study(
        FLEET | {"quorum": 500}, home=world.researcher, rpc=world.rpc, owners=cards, guardians=guardians
    )
    frames, replies = [line(seed, rows=12) for seed in range(700)], []
    x, y = Atom("x"), Atom("y")
    for device, frame in zip(devices, frames[1:], strict=False):
        xs, ys = (np.array([Fraction(str(value)) for value in frame[name]]) for name in "xy")
        sums = {ONE: Fraction(12), ((x, 1),): xs.sum(), ((y, 1),): ys.sum(), ((x, 2),): xs @ xs, ((y, 2),): ys @ ys}
        replies.append(make_submission(study, device, 1, NO_INPUT, products(sums | {((x, 1), (y, 1)): xs @ ys})))
    assert veilfit.relay(study, replies, home=world.researcher, rpc=world.rpc).sent == 699
    (among_many,) = world.submit(study, 4, frames[0]).transactions
    (among_few,) = world.submit(small, 3, SITES[3]).transactions
    assert among_many.gas == pytest.approx(among_few.gas, abs=300)

    skip_deadline(proxy)
    for index, home in enumerate(world.guardians):
        veilfit.trust(cards, home=home)
        release(world, study, index)
    analysis = world.analyze(study)
    assert (analysis.owners, analysis["main"].nobs) == (700, 8400)
    assert list(analysis["main"].params) == pytest.approx(polyfit(frames), rel=1e-12)
    assert max(len(params[0]) // 2 for method, params in proxy.seen if method == "eth_sendRawTransaction") < 128 * 1024
