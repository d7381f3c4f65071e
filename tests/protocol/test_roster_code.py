import pytest
from support import ROOT
from support.world import described

import veilfit
from veilfit import files
from veilfit.protocol.identity import Identity
from veilfit.protocol.roster import Seat, code_of


@pytest.fixture
def newcomer(world):
    """An owner who has pinned nobody."""
    world.owners.append(world.party("St Mary"))
    return world.owners[-1]


def test_a_code_stays_the_same_between_releases():
    study = files.load(veilfit.Study, ROOT / "tests" / "stored" / "v1" / "study.json")
    assert study.roster_code == (
        "top diet age during cram / seek pumpkin chicken impose myself / fashion team recycle salt crane / "
        "sound loud maze spy reduce"
    )


def test_the_code_covers_every_seat_and_nothing_else(world):
    study, identity = world.draw_up(), world.owners[0].identity
    assert world.draw_up(described("x ~ y", title="Later"), world.owners[::-1]).roster_code == study.roster_code

    card = world.owners[0].card
    others = [seat for seat in study.roster if seat.card != card]
    replacements = [
        [],
        [Seat("guardian", card)],
        [Seat("owner", card), Seat("guardian", card)],
        [Seat("owner", identity.card("Another name"))],
        [Seat("owner", Identity(account_key=identity.account_key).card(card.name))],
        [Seat("owner", Identity(exchange_key=identity.exchange_key).card(card.name))],
    ]
    assert len({study.roster_code, *(code_of(others + seats) for seats in replacements)}) == 1 + len(replacements)


@pytest.mark.parametrize(
    "retype", [str.upper, lambda code: code.replace(" ", ""), lambda code: code.replace("/", "\n2.")]
)
def test_typing_the_code_pins_everyone(world, newcomer, retype):
    study = world.draw_up()
    veilfit.match_roster(study, retype(study.roster_code), home=newcomer)
    assert not newcomer.recall_all("pin")
    cards = veilfit.trust_roster(study, retype(study.roster_code), home=newcomer)
    assert newcomer.pinned(cards) == [seat.card for seat in study.roster]


def test_a_slip_is_named_alike_for_the_right_roster_and_a_wrong_one(world, newcomer):
    study, other = world.draw_up(), world.draw_up(owners=world.owners[1:])
    for code in (study.roster_code, other.roster_code):
        words = code.replace("/", "").split()
        words[14] = "xyz"
        with pytest.raises(veilfit.StudyError, match=r"^The code is mistyped in group 3\. Nothing was pinned"):
            veilfit.trust_roster(study, " ".join(words), home=newcomer)
    for code in ("", study.roster_code.rpartition("/")[0]):
        with pytest.raises(veilfit.StudyError, match="4 groups of 5 words"):
            veilfit.trust_roster(study, code, home=newcomer)
    assert not newcomer.recall_all("pin")


def test_a_roster_made_for_one_owner_does_not_match_the_call(world, newcomer):
    puppets = [veilfit.Home(world.folder / f"puppet-{number}") for number in range(3)]
    for puppet, owner in zip(puppets, world.owners, strict=False):
        veilfit.init(owner.card.name, home=puppet)
    honest, forged = world.draw_up(), world.draw_up(owners=[newcomer, *puppets])
    with pytest.raises(veilfit.PrivacyError, match="another roster"):
        veilfit.trust_roster(forged, honest.roster_code, home=newcomer)
    with pytest.raises(veilfit.StudyError, match="someone else holds that place"):
        veilfit.trust_roster(forged, forged.roster_code, home=world.owners[0])
    doubled = world.draw_up(owners=[*world.owners, puppets[0]])
    with pytest.raises(veilfit.StudyError, match="cannot tell them apart"):
        veilfit.trust_roster(doubled, doubled.roster_code, home=newcomer)
    assert not newcomer.recall_all("pin")
