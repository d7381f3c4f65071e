"""Each role is killed at its start and after each of its writes, and then run again."""

import contextlib
import itertools

import pytest
from support.clinic import assert_within_jitter
from support.killing import was_killed
from support.world import described, line, polyfit

import veilfit
from veilfit import ChainError, PrivacyError

SITES = [line(seed) for seed in range(3)]
SETTINGS = {"release": described(guardians=["unused"], quorum=3, deadline="1h"), "last round": described(robust=True)}


@pytest.mark.parametrize("role", ["deploy", "open", "submit", "offline", "relay", "release", "analyze", "last round"])
def test_a_rerun_after_a_kill_ends_in_the_pooled_fit(make_world, anvil, role):
    for step in itertools.count():
        world = make_world(*anvil, guardians=int(role == "release"))
        was_hit = run_study(world, role, step)
        fit = world.analyze(world.folder / "study.json")["main"]
        if role == "last round":
            assert_within_jitter(fit, SITES)
        else:
            assert list(fit.params) == pytest.approx(polyfit(SITES), rel=1e-12)
        assert len(world.researcher.recall_all("study")) == 1
        if not was_hit:
            break
    assert step >= 2


def run_study(world, role, step):
    path, rpc, hits = world.folder / "study.json", world.rpc, []

    def run(stage, name, *arguments, home, **options):
        options |= {"home": home.path, "rpc": rpc}
        if stage == role:
            hits.append(was_killed(step, name, *arguments, **options))
        if stage == role and name == "submit" and (signed := veilfit.history(home=home)):
            with pytest.raises(PrivacyError, match="Other rows"):
                world.submit(path, 0, line(9))
            assert veilfit.history(home=home) == signed
        return getattr(veilfit, name)(*arguments, **options)

    contract = run("deploy", "deploy", home=world.researcher) if role == "deploy" else world.contract
    cards = {"owners": [each.card for each in world.owners], "guardians": [each.card for each in world.guardians]}
    run("open", "open_study", SETTINGS.get(role, described()), path, home=world.researcher, contract=contract, **cards)
    if role in ("offline", "relay"):
        run("offline", "submit", path, SITES[0], home=world.owners[0], consent=True, output=world.folder / "reply.json")
        replies = [world.folder / "reply.json", *(world.reply(path, i, SITES[i]) for i in (1, 2))]
        run("relay", "relay", path, replies, home=world.researcher)
        return hits[0]
    for i in (0, 1, 2, 0, 1, 2) if role == "last round" else (1, 2):
        with contextlib.suppress(ChainError):
            world.submit(path, i, SITES[i], timeout=0)
    run(
        "last round" if role == "last round" else "submit", "submit", path, SITES[0], home=world.owners[0], consent=True
    )
    for home in world.guardians:
        run("release", "release", path, home=home)
    run("analyze", "analyze", path, home=world.researcher)
    return hits[0]


def test_init_and_decline_survive_a_kill(online):
    for step in itertools.count():
        home, card = online.folder / f"new-{step}", online.folder / f"new-{step}.card"
        hits = [was_killed(step, "init", "New", home=home, output=card)]
        assert veilfit.init("New", home=home, output=card).address == veilfit.Home(home).identity.address
        study = online.open()
        hits.append(was_killed(step, "decline", study, home=online.owners[0].path, rpc=online.rpc))
        veilfit.decline(study, home=online.owners[0], rpc=online.rpc)
        assert veilfit.status(study, rpc=online.rpc).declined == [online.owners[0].card]
        if not any(hits):
            break
