"""A roster's code: twenty words that the parties compare on one call, in place of exchanging cards."""

import functools
import hashlib
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from veilfit.errors import PrivacyError, StudyError
from veilfit.protocol.formats import canonical
from veilfit.protocol.identity import Card

ROLES = ("researcher", "owner", "guardian")
GROUPS = 4
GROUP_WORDS = 5
"""Four carry 11 bits of the roster's hash each, which makes 176 in all. The fifth checks those four."""


class Seat(NamedTuple):
    role: str
    card: Card


def in_roll_order(seats: Iterable[Seat]) -> list[Seat]:
    return sorted(seats, key=lambda seat: (ROLES.index(seat.role), seat.card.name, seat.card.address))


def code_of(seats: Iterable[Seat]) -> str:
    roster = [[role, card.name, card.address, card.key.hex()] for role, card in in_roll_order(seats)]
    words = _hashed_words(["veilfit/1/roster", roster], GROUPS * (GROUP_WORDS - 1))
    groups = _grouped(words, GROUP_WORDS - 1)
    return " / ".join(" ".join([*group, _check_word(number, group)]) for number, group in enumerate(groups, 1))


def require_same_code(typed: str, code: str) -> None:
    """A slip is found from the typed words alone, so no message gives a word away or calls a wrong roster close."""
    words = re.findall(r"[^\W\d_]+", typed.casefold())
    if "".join(words) == re.sub("[ /]", "", code):
        return
    again = "Nothing was pinned. Ask for it to be read out again on the call."
    if len(words) != GROUPS * GROUP_WORDS:
        raise StudyError(
            f"A roster code has {GROUPS} groups of {GROUP_WORDS} words, and this has {len(words)} in all. {again}"
        )
    groups = enumerate(_grouped(words, GROUP_WORDS), 1)
    if mistyped := [str(number) for number, group in groups if group[-1] != _check_word(number, group[:-1])]:
        raise StudyError(f"The code is mistyped in group {' and '.join(mistyped)}. {again}")
    raise PrivacyError(
        "That is the code of another roster: your study file lists other parties or keys than the reader's. Nothing "
        "was pinned. Tell everyone on the call, and accept no other code until all have the same file."
    )


def _grouped(words: Sequence[str], size: int) -> list[Sequence[str]]:
    return [words[start : start + size] for start in range(0, len(words), size)]


def _check_word(group_number: int, words: Sequence[str]) -> str:
    return _hashed_words(["veilfit/1/roster-group", group_number, words], 1)[0]


def _hashed_words(value: object, count: int) -> list[str]:
    digest, words = int.from_bytes(hashlib.sha256(canonical(value)).digest()), _word_list()
    return [words[digest // len(words) ** place % len(words)] for place in range(count)]


@functools.cache
def _word_list() -> Sequence[str]:
    """BIP-39's 2,048 English words. eth-account is slow to import, and most commands need no code."""
    from eth_account.hdaccount.mnemonic import Mnemonic

    return Mnemonic().wordlist
