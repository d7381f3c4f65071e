"""The page's words for things, as filters for its templates."""

import os
import re
from datetime import UTC, datetime
from pathlib import Path
from urllib.parse import quote

from veilfit.errors import counted, listing
from veilfit.owner.ledger import Entry
from veilfit.stats.model.columns import Column
from veilfit.views.numbers import number

_SENT_IN_A_ROUND = {"screen": "counts", "moments": "sums", "steps": "weighted sums"}
_PAGE_WORDS = {
    r"\n +To accept the risk: --waive .*": "",
    r"map it under \[columns\] in a --site file": "match it under Columns",
    r"Map the spelling in a --site file": "Match the spelling under Codes",
    r"list it under \[missing\] in a --site file": "mark it as missing under Codes",
    r"The site file reads (.*) Correct its \[columns\]": r"That would read \1 Give each its own",
    r"encoding with --encoding": "encoding under Columns",
    r": --decimal \. or --decimal ,": " under Columns.",
    r"with --sheet\b": "under Columns",
    r"Check --home\. ": "",
    r"say in a --site file (whether .*): row_names = true or row_names = false": r"say under Columns \1",
    r"Get the cards from the parties themselves, and pin them with `veilfit trust`": "Confirm the roster first",
    r"with `veilfit trust --remove`": "under This site",
    r"To stand aside: `veilfit decline -o FILE`": "You can still decline",
    r"`veilfit decline` the study": "decline the study",
    r"Check --home, or send": "Send",
    r"with --dataset\b": "as a data set, under Check",
    r"\bRun (the command|it) again": "Try again",
    r"\brun (the command|it) again": "try again",
    r"use another --rpc": "start `veilfit serve` with another --rpc",
}


def for_page(message: str) -> str:
    """Messages name a command or an option as the next step. Here they name a screen instead."""
    for pattern, words in _PAGE_WORDS.items():
        message = re.sub(pattern, words, message)
    return message


def described(entry: Entry) -> str:
    sent = _SENT_IN_A_ROUND.get(entry.kind)
    return f"Round {entry.round}: {sent}" if sent else entry.kind.capitalize()


def expected(column: Column) -> str:
    """What the study expects a column to hold."""
    limits = column.range and f"{column.range[0]:.15g} to {column.range[1]:.15g}"
    values = listing(column.levels) if column.levels else " ".join(filter(None, [limits, column.unit]))
    return ": ".join(filter(None, [column.label, values]))


def moment(time: str | int) -> str:
    when = datetime.fromisoformat(time) if isinstance(time, str) else datetime.fromtimestamp(time, UTC)
    return f"{when:%Y-%m-%d %H:%M} UTC"


def in_address(path: Path) -> str:
    return quote(os.fsencode(path))


FILTERS = {
    "counted": counted,
    "described": described,
    "expected": expected,
    "for_page": for_page,
    "grouped": "{:,}".format,
    "in_address": in_address,
    "moment": moment,
    "number": number,
}
