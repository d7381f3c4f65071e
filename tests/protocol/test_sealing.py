"""The chain learns nothing of what is studied, or by whom, and a study fixes the layout of its sums."""

import base64

import pytest
from support.clinic import hospitals
from support.world import World, described

import veilfit
from veilfit import Study, StudyError
from veilfit.chain.node import Node
from veilfit.stats.statistics.moments import Moments


def everything_since(node, first_block):
    raw = b""
    for number in range(first_block, node.number("eth_blockNumber") + 1):
        for transaction in node.request("eth_getBlockByNumber", hex(number), True)["transactions"]:
            logs = node.request("eth_getTransactionReceipt", transaction["hash"])["logs"]
            parts = [transaction["input"], *(part for log in logs for part in (log["data"], *log["topics"]))]
            raw += b"".join(bytes.fromhex(part[2:]) for part in parts)
    return raw


def test_no_transaction_or_log_holds_a_title_variable_name_or_key(tmp_path, either_node):
    world, node = World(tmp_path, *either_node), Node(either_node[0])
    first_block = node.number("eth_blockNumber") + 1
    columns = {"treatment": {"levels": ["placebo", "aspirin"]}}
    study = world.open(described("length_of_stay ~ treatment", title="Secret trial", columns=columns, screen=True))
    sites = [
        site.assign(length_of_stay=site.stay, treatment=site.sex.map({"f": "placebo", "m": "aspirin"}))
        for site in hospitals()
    ]
    after = None
    for _ in range(2):
        replies = [world.reply(study, i, site, after=after) for i, site in enumerate(sites)]
        veilfit.relay(study, replies, home=world.researcher, rpc=world.rpc)
        after = veilfit.export_round(study, rpc=world.rpc)
    assert world.analyze(study)["main"].nobs == 480

    public, terms = everything_since(node, first_block), study.terms
    assert all(part in public for part in (terms.modulus, replies[0].ciphertexts, study.outline.digest))
    cards = [terms.researcher, *terms.owners]
    texts = [terms.title, "length_of_stay", "treatment", "placebo", "aspirin", *(card.name for card in cards)]
    keys = [terms.salt, *terms.sealed_keys, *(card.key for card in cards), *(card.signature for card in cards)]
    secrets = [text.encode() for text in texts] + keys
    spellings = [form for raw in secrets for form in (raw, raw.hex().encode(), base64.b64encode(raw)[:-4])]
    assert [form for form in spellings if form in public] == []


def test_a_guess_at_the_study_cannot_be_confirmed_without_its_salt(world):
    study = world.draw_up()
    again = Study.signed(study.terms.model_copy(update={"salt": None}), world.researcher.identity)
    assert again.terms.model_dump(exclude={"salt"}) == study.terms.model_dump(exclude={"salt"})
    assert again.outline.pages[0].text != study.outline.pages[0].text


def test_a_release_with_two_slots_swapped_refuses_the_study(world, monkeypatch):
    text, true_layout = world.draw_up().to_json(), Moments.layout.func

    def swapped(moments):
        rows, first, second, *rest = true_layout(moments).items()
        assert first[1].radix == second[1].radix
        return dict([rows, second, first, *rest])

    monkeypatch.setattr(Moments, "layout", property(swapped))
    with pytest.raises(StudyError, match="other sums than this veilfit would send"):
        Study.from_json(text)


def test_cards_may_be_paths(online):
    paths = [online.folder / f"{i}.card" for i in range(3)]
    for path, home in zip(paths, online.owners, strict=True):
        path.write_text(home.card.to_json())
    options = {"home": online.researcher, "rpc": online.rpc, "contract": online.contract}
    study = veilfit.open_study(described(), owners=[str(paths[0]), paths[1], online.owners[2].card], **options)
    assert list(study.terms.owners) == [home.card for home in online.owners]
