import copy
import json
from collections import Counter

import pytest
from eth_account import Account
from eth_account.messages import encode_typed_data
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import ValidationError
from support.clinic import COLUMNS, hospitals
from support.world import World, described, line

import veilfit
from veilfit import Card, Study, StudyError, VeilfitError
from veilfit.protocol.formats import plain
from veilfit.protocol.identity import Identity, _card_digest
from veilfit.protocol.submission import Submission
from veilfit.researcher.bundle import Bundle
from veilfit.researcher.study_file import StudyFile
from veilfit.stats.model.formula import parse_formula
from veilfit.stats.model.spec import Spec

JSON = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.text(max_size=8)
    | st.sampled_from(["x", "AAAA", 2**300]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=4), inner, max_size=2),
    max_leaves=4,
)


def places(value, path=()):
    children = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    for key, child in children:
        yield (*path, key), child
        yield from places(child, (*path, key))


def replaced(document, path, value):
    target = document = copy.deepcopy(document)
    for key in path[:-1]:
        target = target[key]
    target[path[-1]] = value
    return document


def nudged(value):
    if isinstance(value, str):
        middle = len(value) // 2
        return value[:middle] + ("1" if value[middle] != "1" else "2") + value[middle + 1 :]
    return not value if isinstance(value, bool) else (value or 0) * 2 + 1


@pytest.fixture(scope="module")
def documents(tmp_path_factory):
    """Each kind of document, with the function that accepts it."""
    world = World(tmp_path_factory.mktemp("documents"))
    columns = {"sex": COLUMNS["sex"], "age": {"range": [0, 110], "decimals": 0, "unit": "years"}}
    study = world.draw_up(described("stay ~ sex + I(age^2)", columns=columns, missing=["-99"], table_by="sex"))
    reply = world.run(study, hospitals()).posted[0].submission
    bundle = veilfit.export_bundle(study, home=world.researcher)
    kinds = {
        "card": (world.researcher.card, Card.from_json),
        "study": (study, Study.from_json),
        "reply": (reply, lambda text: Submission.from_json(text).check(study)),
        "bundle": (bundle, lambda text: veilfit.verify(Bundle.from_json(text))),
    }
    return {kind: (json.loads(document.to_json()), accept) for kind, (document, accept) in kinds.items()}


KINDS = ["card", "study", "reply", "bundle"]


@pytest.mark.parametrize("kind", KINDS)
def test_a_change_to_any_value_is_caught(documents, kind):
    document, accept = documents[kind]
    accept(json.dumps(document))
    for path, value in places(document):
        if not isinstance(value, dict | list):
            with pytest.raises(StudyError):
                accept(json.dumps(replaced(document, path, nudged(value))))


def reordered(value):
    if isinstance(value, dict):
        return {key: reordered(value[key]) for key in reversed(value)}
    return [reordered(item) for item in value] if isinstance(value, list) else value


@pytest.mark.parametrize("kind", KINDS)
def test_a_harmless_change_is_accepted(documents, kind):
    document, accept = documents[kind]
    expected = repr(accept(json.dumps(document)))
    for text in (
        json.dumps(reordered(document)),
        json.dumps(document, separators=(",", ":")),
        json.dumps(document, indent="\t").replace("\n", "\r\n"),
        json.dumps(document).replace("veilfit", "\\u0076eilfit"),
    ):
        assert repr(accept(text)) == expected


@pytest.mark.parametrize("kind", KINDS)
@given(data=st.data())
def test_fuzzed_documents_are_refused_without_a_crash(documents, kind, data):
    document, accept = documents[kind]
    path, old = data.draw(st.sampled_from(list(places(document))))
    new = data.draw(JSON.filter(lambda value: value != old))
    changed = replaced(document, path, new)
    # With the change undone it passes, so the change is what is refused.
    accept(json.dumps(replaced(changed, path, old)))
    text = json.dumps(changed)
    for damaged in (text, json.dumps(document)[: data.draw(st.integers(0, len(text) // 3))], data.draw(st.binary())):
        with pytest.raises(VeilfitError):
            accept(damaged)


def share_accepted(attempt, examples):
    """Runs `attempt` on fuzzed draws. It returns whether its case got past the refusals, and was checked."""
    outcomes = Counter()

    @settings(max_examples=examples)
    @given(st.data())
    def run(data):
        outcomes[attempt(data.draw)] += 1

    run()
    return outcomes[True] / outcomes.total()


def fuzzed(draw, document):
    """One value gives way to another of its type from the same document, or to any JSON."""
    path, old = draw(st.sampled_from(list(places(document))))
    alike = [value for _, value in places(document) if type(value) is type(old) and value != old]
    values = st.sampled_from(alike) if alike and draw(st.booleans()) else JSON.filter(lambda value: value != old)
    return replaced(document, path, draw(values))


def test_a_fuzzed_formula_is_refused_or_prints_as_itself():
    noise = st.sampled_from([*"yx~+-*:()^`10. ", "I(", "log(", "offset(", "2"]) | st.characters()
    terms = st.sampled_from([" + z", ":w", " * v", " - 1", " + I(x^2)", " + log(x)", " + offset(t)", " + `a b`"])

    def attempt(draw):
        pieces = draw(st.lists(terms, max_size=4) | st.lists(terms | noise, max_size=14))
        try:
            model = parse_formula("y ~ x" + "".join(pieces))
        except StudyError:
            return False
        assert parse_formula(model.formula) == model
        return True

    assert 0.2 < share_accepted(attempt, 200) < 0.9


def test_a_fuzzed_study_file_is_refused_or_whole():
    written = described("y ~ x + g", columns={"g": {"levels": ["a", "b"]}, "x": {"range": [0, 1], "decimals": 2}})
    written |= {"guardians": ["g.card"], "quorum": 3, "deadline": "2h", "missing": ["."], "max_rows": 5000}
    assert StudyFile.load(reordered(written)).spec == StudyFile.load(written).spec

    def attempt(draw):
        try:
            spec = StudyFile.load(fuzzed(draw, written)).spec
        except StudyError:
            return False
        assert Spec.model_validate(spec.model_dump(mode="json")) == spec
        return True

    assert 0.1 < share_accepted(attempt, 200) < 0.9


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[" * 5000, "not JSON"),
        ("1" * 5000, "not JSON"),
        (" " * 9000, "larger than"),
        ('{"format": "veilfit-study", "version": 1}', "not a veilfit card"),
        ('{"format": "veilfit-card", "version": 2}', "Upgrade veilfit"),
    ],
)
def test_what_is_not_a_card(text, cause):
    with pytest.raises(StudyError, match=cause):
        Card.from_json(text)


def test_a_card_is_standard_eip_712():
    identity = Identity()
    card = identity.card("St Mary")
    fields = [
        {"name": name, "type": kind} for name, kind in (("name", "string"), ("account", "address"), ("key", "bytes32"))
    ]
    message = {"name": card.name, "account": card.address, "key": card.key}
    typed = encode_typed_data({"name": "veilfit", "version": "1"}, {"Card": fields}, message)
    signed = Account.sign_message(typed, identity.account_key)
    assert card.signature == signed.r.to_bytes(32) + (signed.s | (signed.v - 27) << 255).to_bytes(32)


@pytest.mark.parametrize("name", ["", " ", "a\nb", "\x1b[2J", "abc\u202edef", "x" * 201])
def test_a_name_cannot_disturb_a_terminal(name):
    with pytest.raises(StudyError, match="one line"):
        Identity().card(name)


def test_a_roster_cannot_hold_a_copied_or_useless_key(world):
    def card_with(key):
        identity = Identity()
        signature = identity.sign(_card_digest("Odd", identity.address, key))
        return Card(name="Odd", address=identity.address, key=key, signature=signature)

    terms = plain(world.draw_up().terms)
    cards = [home.card for home in world.owners]
    for owners, cause in (
        ([*cards, card_with(cards[0].key)], "share an address or a key"),
        (cards * 2, "listed twice"),
    ):
        with pytest.raises(ValueError, match=cause):
            type(world.draw_up().terms).model_validate(terms | {"owners": owners})
    weak = type("Party", (), {"card": card_with(bytes(32))})
    with pytest.raises(StudyError, match="keeps no secret"):
        world.reply(world.draw_up(owners=[*world.owners, weak]), 0, line())


def test_a_short_key_is_refused(world):
    with pytest.raises(StudyError, match="2048 or 3072"):
        world.draw_up(modulus=b"\xff" * 128)


@pytest.fixture(scope="module")
def hostile(tmp_path_factory):
    world = World(tmp_path_factory.mktemp("hostile"))
    columns = COLUMNS | {"age": {"range": [0, 110], "decimals": 0}}
    settings = described(
        "died ~ arm * sex + I(age^2) + offset(log(years))", "binomial", columns=columns, table_by="sex"
    )
    return world, world.draw_up(settings).terms, hospitals()[0]


def test_a_fuzzed_study_that_its_researcher_signed_is_refused_or_checked(hostile):
    world, terms, rows = hostile
    original = terms.spec.model_dump(mode="json")

    def review_of(spec):
        return world.check(Study.signed(terms.model_copy(update={"spec": spec}), world.researcher.identity), rows)

    renamed = Spec.model_validate(replaced(original, ("models", 0, "name"), "another name"))
    assert review_of(renamed).rows_used == len(rows)

    def attempt(draw):
        try:
            spec = Spec.model_validate(fuzzed(draw, original))
        except ValidationError:
            return False
        try:
            review = review_of(spec)
        except VeilfitError:
            return False
        assert json.loads(json.dumps(review.to_dict(), allow_nan=False))["ok"] == review.ok
        return True

    assert 0.02 < share_accepted(attempt, 300) < 0.9
