"""How names, headers and levels are compared."""

import re
import unicodedata
from collections.abc import Iterable

NUMERAL = re.compile(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)(e[+-]?[0-9]+)?|[+-]?[0-9]+,[0-9]{1,2}")


def name_key(name: str) -> str:
    """A name as it is compared: without regard to case or stray spaces."""
    return " ".join(unicodedata.normalize("NFC", name).casefold().split())


def header_key(name: str) -> str:
    """A header as it is compared: like a name, and `Body Mass` is `body_mass`."""
    return name_key(name.replace("_", " ")) or name_key(name)


def level_key(label: str) -> str:
    """A level as it is compared: like a name, and `1.0` is `1`."""
    key = name_key(label)
    if NUMERAL.fullmatch(key):
        return repr(float(key.replace(",", ".")) + 0.0).removesuffix(".0")
    return key


def repeated(keys: Iterable[str]) -> str | None:
    seen = set()
    for key in keys:
        if key in seen:
            return key
        seen.add(key)
    return None
