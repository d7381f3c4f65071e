"""Pinning a whole roster, by the code that was read out on a call."""

from veilfit import files
from veilfit.errors import StudyError
from veilfit.names import name_key, repeated
from veilfit.party.home import Home, HomeLike
from veilfit.party.setup import trust
from veilfit.protocol.identity import Card
from veilfit.protocol.roster import require_same_code
from veilfit.protocol.study import Study

CALL_CHECKS = (
    "Your own card is listed, under your name.",
    "Every listed party is on the call, and answers for its own line in a voice that you know.",
    "One code is read out to all, and every party says that it matches.",
)


def require_seat(study: Study, home: Home) -> None:
    """Refuses a roster that no call could confirm for this party."""
    cards = dict.fromkeys(seat.card for seat in study.roster)
    if home.card not in cards:
        raise StudyError(
            f"The card of {home.card.label} is not on this roster, so nothing was pinned. Check --home. If your name "
            "is listed, someone else holds that place: tell the other parties."
        )
    if twice := repeated(name_key(card.name) for card in cards):
        raise StudyError(
            f"Two parties on this roster are named {twice!r}, so a call cannot tell them apart. Ask the researcher for "
            "a study with one card for each name."
        )


def match_roster(study: Study | files.PathLike, code: str, *, home: HomeLike = None) -> None:
    """Raises unless the home's own card is listed and the code is this roster's. Pins nothing."""
    study = files.load(Study, study)
    require_seat(study, Home.of(home))
    require_same_code(code, study.roster_code)


def trust_roster(study: Study | files.PathLike, code: str, *, home: HomeLike = None) -> list[Card]:
    """Pins every party, or none. Call it only once every party has said that the same code matches."""
    study, home = files.load(Study, study), Home.of(home)
    match_roster(study, code, home=home)
    return trust(dict.fromkeys(seat.card for seat in study.roster), home=home)
