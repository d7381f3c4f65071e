"""The errors that veilfit expects. Each message names the cause and the next step."""

import difflib
from collections.abc import Iterable


class VeilfitError(Exception):
    """The base of every refusal."""


class StudyError(VeilfitError):
    """A study file, formula, card, reply or bundle is malformed or has been altered."""


class DataError(VeilfitError):
    """The rows cannot be read as the study defines them."""


class PrivacyError(VeilfitError):
    """A privacy rule, or the owner, stopped something from leaving."""


class HomeError(VeilfitError):
    """A party's home is missing, locked or damaged, or a file cannot be written."""


class ChainError(VeilfitError):
    """The node or the contract refused, or did not answer."""


class FitError(VeilfitError):
    """The totals are incomplete, or cannot be the sums of real rows."""


def suggestion(word: str, choices: Iterable[str]) -> str:
    """A sentence that offers the nearest choice, or nothing."""
    by_case = {choice.casefold(): choice for choice in choices}
    nearest = difflib.get_close_matches(word.casefold(), by_case, n=1)
    return f" Did you mean {by_case[nearest[0]]!r}?" if nearest else ""


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listing(items: Iterable[object], most: int = 8) -> str:
    names = [str(item) for item in items]
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more
