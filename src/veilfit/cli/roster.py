"""The roster call at a terminal."""

import re
from collections.abc import Sequence
from pathlib import Path

import veilfit
from veilfit import files
from veilfit.cli.terminal import ask, has_terminal, say
from veilfit.errors import PrivacyError, StudyError
from veilfit.party.roster import CALL_CHECKS, require_seat

_STUDY_HEADER = re.compile(rb'"format"\s*:\s*"veilfit-study"')


def invitation(study: "veilfit.Study") -> str:
    groups = [f"  {number}. {words}" for number, words in enumerate(study.roster_code.split(" / "), 1)]
    advice = "Read this roster code out on one call with every party, while each runs `veilfit trust` on the study:"
    return "\n".join([advice, *groups, "Parties that have pinned this roster before need no call."])


def study_among(paths: Sequence[str]) -> "veilfit.Study | None":
    # A pipe can be read only once, so it is left for the cards.
    regular = (path for path in paths if Path(path).is_file())
    studies = [path for path in regular if _STUDY_HEADER.search(files.read_bytes(path, veilfit.Study.max_bytes))]
    if studies and len(paths) > 1:
        raise StudyError(f"{studies[0]} is a study, which has a code of its own. Name it alone.")
    return files.load(veilfit.Study, studies[0]) if studies else None


def pin(study: "veilfit.Study", home: "veilfit.Home", code: str | None) -> "list[veilfit.Card]":
    """The study's own code is never shown, since copying it from the screen would confirm nothing."""
    say(f"The roster of {study.terms.title!r}")
    for number, (role, card) in enumerate(study.roster, 1):
        # The name comes last, so that it cannot imitate the mark.
        say(f"{number:>4}. {role:<10} {'[you]' if card == home.card else '':<5} {card.address} {card.name}")
    require_seat(study, home)
    say("\n".join(["On one call with all of them, confirm:", *(f"  - {check}" for check in CALL_CHECKS)]))
    if not has_terminal():
        if not code:
            raise PrivacyError("There is no terminal to ask for the code, so nothing was pinned. Pass it in --code.")
        return veilfit.trust_roster(study, code, home=home)
    if code:
        veilfit.match_roster(study, code, home=home)
    code = code or _matching_code(study, home)
    # A match alone proves little: the code that was read out may fit this party's file and nobody else's.
    if ask("It matches; say so on the call. Has every other party said the same? [y/N]").lower() not in ("y", "yes"):
        raise PrivacyError("Nothing was pinned. Run the command again once every party has confirmed the code.")
    return veilfit.trust_roster(study, code, home=home)


def _matching_code(study: "veilfit.Study", home: "veilfit.Home") -> str:
    while code := ask("Type the 20 words as you hear them, on one line:"):
        try:
            veilfit.match_roster(study, code, home=home)
        except StudyError as slip:
            say(slip)
        else:
            return code
    raise PrivacyError("No code was typed, so nothing was pinned. Run the command again on the call.")
