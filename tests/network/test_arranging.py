"""Funding, and what `status` and the relay say comes next."""

import itertools

import pytest
from support.clinic import hospitals
from support.world import described, line

import veilfit
from veilfit.chain.node import Node
from veilfit.party.status import Status
from veilfit.protocol.submission import RoundFile

FLEET = described(guardians=["*.card"], quorum=3, deadline="1h")


def balances(world):
    node = Node(world.rpc)
    return [node.number("eth_getBalance", home.card.address, "latest") for home in world.owners + world.guardians]


@pytest.fixture
def without_gifts(monkeypatch):
    """Leaves only the researcher with ether, as on a public chain."""

    def stop(world):
        Node(world.rpc).request("anvil_setBalance", world.researcher.card.address, hex(10**19))
        monkeypatch.setattr(Node, "is_development", False)

    return stop


def test_funding_carries_owners_and_guardians_through_a_study(make_world, anvil, without_gifts):
    world = make_world(*anvil, guardians=1)
    without_gifts(world)
    study, options = world.open(FLEET), {"home": world.researcher, "rpc": world.rpc}
    shown = []
    assert not veilfit.fund(study, approve=shown.append, **options).amounts
    assert balances(world) == [0] * 4
    assert veilfit.fund(study, **options).amounts == shown[0].amounts
    assert balances(world) == list(shown[0].amounts.values())
    for index in range(3):
        world.submit(study, index, line(index))
    veilfit.release(study, home=world.guardians[0], rpc=world.rpc, confirmations=0)
    assert veilfit.status(study, rpc=world.rpc).is_over
    assert not veilfit.fund(study, **options).amounts


def test_funding_tops_up_and_pays_nobody_twice(online, without_gifts, monkeypatch):
    without_gifts(online)
    study, node = online.open(), Node(online.rpc)
    first, second, third = (home.card for home in online.owners)
    node.request("anvil_setBalance", third.address, hex(10**18))
    request = Node.request

    def stop_after_sending(node, method, *params):
        answer = request(node, method, *params)
        if method == "eth_sendRawTransaction":
            node.eth.wait_for_transaction_receipt(answer, poll_latency=0.02)
            raise KeyboardInterrupt
        return answer

    with monkeypatch.context() as patch:
        patch.setattr(Node, "request", stop_after_sending)
        with pytest.raises(KeyboardInterrupt):
            veilfit.fund(study, home=online.researcher, rpc=online.rpc)
    assert balances(online)[0]
    node.request("anvil_setBalance", first.address, "0x0")
    assert list(veilfit.fund(study, home=online.researcher, rpc=online.rpc).amounts) == [second]
    assert not veilfit.fund(study, home=online.researcher, rpc=online.rpc).amounts


def test_the_relay_knows_the_last_round_before_the_owners_do(online):
    study, sites, after = online.open(described("died ~ age", "binomial")), hospitals(), None
    researcher = {"home": online.researcher, "rpc": online.rpc}
    for number in itertools.count(1):
        replies = [online.reply(study, index, rows, after=after) for index, rows in enumerate(sites)]
        veilfit.relay(study, replies, **researcher)
        after = veilfit.export_round(study, **researcher)
        assert ("is_last" in after.to_json()) == after.is_last
        if after.is_last:
            break
        if number == 1:
            assert veilfit.status(study, **researcher).must_act == list(study.terms.owners)
            # A relay's false word stops no owner.
            after = after.model_copy(update={"is_last": True})
    assert number < study.outline.schedule.rounds
    assert online.reply(study, 0, sites[0], after=RoundFile.from_json(after.to_json())) is None
    assert veilfit.status(study, home=online.owners[1], rpc=online.rpc).is_over
    assert veilfit.status(study, rpc=online.rpc).is_over is None
    assert not veilfit.export_round(study, rpc=online.rpc).is_last
    assert not veilfit.export_round(study, number=1, **researcher).is_last


@pytest.mark.parametrize(
    ("has_quorum", "submitted", "declined", "facts", "actor", "words"),
    [
        (False, 2, 0, {}, "Owner 2", "veilfit submit"),
        (False, 2, 0, {"round": 3}, "Owner 2", "the file of round 2"),
        (False, 1, 1, {}, "Researcher", "open it again"),
        (False, 3, 0, {"is_over": None}, "Researcher", "more rounds follow"),
        (False, 3, 0, {"is_over": True}, "Researcher", "the study is over"),
        (True, 2, 0, {}, "Owner 2", "UTC"),
        (True, 2, 0, {"is_past_deadline": True}, "Researcher", "failed"),
        (True, 1, 1, {}, "Researcher", "failed"),
        (True, 3, 0, {}, "Guardian 0", "is due"),
        (True, 3, 0, {"is_closed": True}, "Guardian 0", "is closed"),
    ],
)
def test_status_names_who_must_act(make_world, has_quorum, submitted, declined, facts, actor, words):
    study = make_world(guardians=1).draw_up(FLEET if has_quorum else None)
    cards, answered = list(study.terms.owners), submitted + declined
    groups = {"submitted": cards[:submitted], "declined": cards[submitted:answered], "pending": cards[answered:]}
    status = Status(study, **{"round": 1, "released": []} | groups | facts)
    assert [party["name"] for party in status.to_dict()["must_act"]] == [actor]
    assert actor in status.next_step
    assert words in status.next_step
