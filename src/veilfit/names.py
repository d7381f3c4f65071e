"""How names, headers and levels are compared."""

import re
import unicodedata
from collections.abc import Iterable

NUMERAL = re.compile(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)(e[+-]?[0-9]+)?|[+-]?[0-9]+,[0-9]{1,2}")
_SEPARATING_UNDERSCORES = re.compile(r"(?<!_)__?(?!_)")
NEGLIGIBLE = 1e-64
"""A value below this counts as zero. SAS's transport files hold 5.4e-79 for it."""
FLAG_PAIRS = (("0", "1"), ("false", "true"), ("unchecked", "checked"), ("falsch", "wahr"), ("faux", "vrai"))
"""How programs write no and yes."""
FLAGS = {word: value for pair in FLAG_PAIRS[1:] for value, word in enumerate(pair)}


def name_key(name: str) -> str:
    """A name as it is compared: without regard to case or stray spaces."""
    return " ".join(unicodedata.normalize("NFC", name).casefold().split())


def header_key(name: str) -> str:
    """A header as it is compared: like a name, and `Body Mass` is `body_mass`.

    Longer runs of underscores stay, since REDCap's `hx___1` and `hx____1` are the choices 1 and -1.
    """
    return name_key(_SEPARATING_UNDERSCORES.sub(" ", name) if "_" in name else name) or name_key(name)


def loose_header_key(name: str) -> str:
    """Without regard to any underscores, as older ledger entries hold a header."""
    return name_key(name.replace("_", " ")) or name_key(name)


def level_key(label: str) -> str:
    """A level as it is compared: like a name, and `1.0` is `1`."""
    key = name_key(label)
    if NUMERAL.fullmatch(key):
        value = float(key.replace(",", "."))
        return "0" if abs(value) < NEGLIGIBLE else repr(value).removesuffix(".0")
    return key


def repeated(keys: Iterable[str]) -> str | None:
    seen = set()
    for key in keys:
        if key in seen:
            return key
        seen.add(key)
    return None
