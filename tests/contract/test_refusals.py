import re
from pathlib import Path

import pytest
from eth_keys.constants import SECPK1_N
from support.raw import RELEASE, ZERO, Raw, RawStudy, accounts, page_hash, refused

from veilfit.chain.contract import artifact


@pytest.fixture
def raw(anvil):
    return Raw(*anvil)


@pytest.fixture
def study(raw):
    return RawStudy(raw).open()


@pytest.fixture
def fleet(raw):
    fleet = RawStudy(raw, owners=5, guardians=2).open()
    for owner in fleet.owners[:2]:
        fleet.submit(owner)
    return fleet


def test_every_error_has_a_test_here():
    tested = set(re.findall(r'"([A-Z][A-Za-z]+)"', Path(__file__).read_text()))
    assert {each["name"] for each in artifact()["abi"] if each["type"] == "error"} <= tested


@pytest.mark.parametrize(
    ("error", "terms"),
    [
        ("BadModulus", {"n": (1 << 1023) + 1}),
        ("BadModulus", {"n": (1 << 2046) + 1}),
        ("BadModulus", {"n": (1 << 2047) + 2}),
        ("BadModulus", {"n": (1 << 4095) + 1}),
        ("BadSchedule", {"rounds": 0}),
        ("BadSchedule", {"rounds": 255, "sizes": [1, 1, 1]}),
        ("BadSchedule", {"rounds": 2}),
        ("BadSchedule", {"sizes": [241, 0, 0]}),
        ("BadSchedule", {"deadline": 2**39}),
        ("BadSchedule", {"guardians": 1, "quorum": 2}),
        ("BadSchedule", {"guardians": 1, "rounds": 2, "sizes": [1, 1, 0]}),
        ("BadRoster", {"owners": 2}),
        ("BadRoster", {"roster": ["0x" + "11" * 20] * 3}),
        ("BadRoster", {"roster": ["0x" + each * 40 for each in "012"]}),
        ("BadRoster", {"roster": ["0x" + "11" * 20] * 2001}),
        ("BadRoster", {"guardians": 17}),
        ("BadRoster", {"guardians": 1, "quorum": 4}),
        ("BadRoster", {"quorum": 3, "deadline": 2**39}),
        ("PastDeadline", {"guardians": 1, "deadline": 1}),
        ("BadSignature", {"researcher": "0x" + "11" * 20}),
        ("WrongPage", {"firstPage": ZERO}),
    ],
)
def test_bad_terms(raw, error, terms):
    with refused(error):
        RawStudy(raw, **terms).open()


def test_a_study_opens_once(study):
    with refused("AlreadyOpen"):
        study.open()


def test_pages_come_in_order_and_before_any_submission(raw):
    late = accounts(1)[0]
    second = ([late.address], b"the rest", ZERO)
    study = RawStudy(raw, following=page_hash(second))
    with refused("UnknownStudy"):
        study.submit(study.owners[0])
    study.open()
    with refused("NotPublished"):
        study.submit(study.owners[0])
    with refused("WrongPage"):
        raw.send("publish", study.id, (second[0], b"other text", ZERO))
    raw.send("publish", study.id, second)
    with refused("WrongPage"):
        raw.send("publish", study.id, second)
    assert study.submit(late).logs


def test_only_the_roster_submits(study):
    with refused("NotOnRoster"):
        study.submit(study.researcher)


@pytest.mark.parametrize("numbers", [(5,), (6,)])
def test_only_the_first_submission_counts(study, numbers):
    study.submit(study.owners[0], (5,))
    with refused("AlreadySubmitted"):
        study.submit(study.owners[0], numbers)


def test_a_batch_passes_over_what_is_in(study):
    batch = [study.signed(owner) for owner in study.owners]
    study.send(batch[0])
    assert len(study.raw.send("submitMany", study.id, [*batch, batch[1]], b"").logs) == 2


@pytest.mark.parametrize("numbers", [(), (5, 5)])
def test_the_length_is_exact(study, numbers):
    with refused("WrongLength"):
        study.submit(study.owners[0], numbers)


def test_ciphertexts_lie_strictly_between_zero_and_n_squared(raw):
    study = RawStudy(raw, sizes=[2, 0, 0]).open()
    for bad in (0, study.n**2, study.n**2 + 1, 2**4096 - 1):
        submission = study.signed(study.owners[0], (5, bad))
        with refused("CiphertextOutOfRange"):
            study.send(submission)
        with refused("CiphertextOutOfRange"):
            raw.send("submitMany", study.id, [submission], study.modulus)
    with refused("WrongModulus"):
        raw.send("submitMany", study.id, [study.signed(study.owners[0], (5, study.n**2))], b"\xff" * 256)
    assert raw.send("submitMany", study.id, [study.signed(study.owners[0], (1, study.n**2 - 1))], study.modulus).logs


def test_rounds_come_in_turn_each_with_its_own_length(raw):
    study = RawStudy(raw, rounds=4, sizes=[1, 2, 3]).open()
    owner = study.owners[0]
    for number, round_input in ((0, ZERO), (2, ZERO), (1, b"\1" * 32)):
        with refused("WrongRound"):
            study.submit(owner, round=number, input=round_input)
    with refused("NotOnRoster"):
        study.submit(study.researcher, (5, 5), round=2)
    for number, size in ((1, 1), (2, 2), (3, 3), (4, 3)):
        with refused("WrongLength"):
            study.submit(owner, (5,) * (size + 1), round=number)
        study.submit(owner, (5,) * size, round=number)
    with refused("AlreadySubmitted"):
        study.submit(owner, (6,) * 3, round=3)
    with refused("WrongRound"):
        study.submit(owner, (5,) * 3, round=5)


def test_a_signature_cannot_be_replayed(raw):
    study = RawStudy(raw, rounds=2, sizes=[1, 1, 0]).open()
    owner = study.owners[0]
    twin = RawStudy(raw, roster=study.page[0]).open()
    first = study.signed(owner)
    study.send(first)
    for target, submission in (
        (twin, first),
        (study, (2, *first[1:])),
        (twin, twin.signed(owner, chainId=1)),
        (twin, twin.signed(owner, verifyingContract="0x" + "11" * 20)),
    ):
        with refused("NotOnRoster"):
            target.send(submission)


def test_a_malleated_or_empty_signature_is_refused(study):
    *message, (r, parity_and_s) = study.signed(study.owners[0])
    parity, s = divmod(int.from_bytes(parity_and_s), 2**255)
    # The twin of a low s does not fit ERC-2098's 255 bits, and what is left of it names a stranger.
    twin = ((SECPK1_N - s) % 2**255 | (1 - parity) << 255).to_bytes(32)
    with refused("NotOnRoster"):
        study.send((*message, (r, twin)))
    for signature in ((r, (SECPK1_N // 2 + 1).to_bytes(32)), (ZERO, ZERO)):
        with refused("BadSignature"):
            study.send((*message, signature))


def test_declining_and_submitting_exclude_each_other(study):
    first, second, _ = study.owners
    study.decline(first)
    study.submit(second)
    for error, step, party in (
        ("AlreadyDeclined", study.submit, first),
        ("AlreadyDeclined", study.decline, first),
        ("AlreadySubmitted", study.decline, second),
        ("NotOnRoster", study.decline, study.researcher),
    ):
        with refused(error):
            step(party)


def test_aggregate_takes_only_what_was_submitted(study):
    first, second, third = study.owners
    study.submit(first, (5,))
    study.submit(second, (7,))
    assert study.aggregate([first, second], [(5,), (7,)]) == [35]
    for error, arguments in (
        ("NotAsSubmitted", ([first, second], [(5,), (8,)])),
        ("NotAsSubmitted", ([first, third], [(5,), (7,)])),
        ("NotAscending", ([first, first], [(5,), (5,)])),
        ("WrongLength", ([], [])),
        ("WrongLength", ([first, second], [(5,)])),
        ("WrongLength", ([first], [(5,)], b"\1")),
        ("CiphertextOutOfRange", ([first], [(5,)], study.blob([study.n**2]))),
        ("WrongModulus", ([first], [(5,)], b"", b"\xff" * 256)),
    ):
        with refused(error):
            study.aggregate(*arguments)


def test_a_chain_without_modexp_gives_no_product(study):
    raw = study.raw
    study.submit(study.owners[0])
    chunk = (1, ZERO, [study.owners[0].address], [study.blob([5])])
    call = {
        "to": raw.contract.address,
        "data": raw.contract.encode_abi("aggregate", [study.id, study.modulus, chunk, b""]),
    }
    # Too little gas for the precompile is the one way to make it fail on a real node.
    replies = [
        raw.web3.provider.make_request("eth_call", [call | {"gas": hex(gas)}, "latest"])
        for gas in range(36_000, 56_000, 250)
    ]
    with refused("ModExpFailed"):
        raise RuntimeError(replies)


def test_only_a_quorum_study_closes(study):
    with refused("WrongRound"):
        study.close([])


def test_a_round_below_its_quorum_never_closes(fleet):
    fleet.raw.skip(2000)
    with refused("PastDeadline"):
        fleet.submit(fleet.owners[2])
    with refused("BelowQuorum"):
        fleet.close(fleet.owners[:2])


def test_a_round_closes_once_when_due_with_exactly_those_who_submitted(fleet):
    owners, guardian = fleet.owners, fleet.guardians[0]
    fleet.submit(owners[2])
    with refused("NotDue"):
        fleet.close(owners[:3])
    with refused("WrongSet"):
        fleet.submit(guardian, round=RELEASE)
    fleet.raw.skip(2000)
    for error, included in (("WrongSet", owners[:2]), ("WrongSet", owners[1:4]), ("NotAscending", owners[:1] * 3)):
        with refused(error):
            fleet.close(included)
    closed = fleet.close(owners[:3])
    with refused("AlreadyClosed"):
        fleet.close(owners[:3])
    with refused("WrongSet"):
        fleet.submit(guardian, round=RELEASE, input=b"\1" * 32)
    with refused("NotOnRoster"):
        fleet.submit(owners[0], round=RELEASE, input=closed)
    fleet.submit(guardian, round=RELEASE, input=closed)
    with refused("AlreadySubmitted"):
        fleet.submit(guardian, (6,), round=RELEASE, input=closed)


def test_a_round_closes_early_when_all_have_answered(fleet):
    fleet.submit(fleet.owners[2])
    for owner in fleet.owners[3:]:
        fleet.decline(owner)
    assert fleet.close(fleet.owners[:3]) != ZERO
