"""Reads a range of blocks' logs in queries as wide as an endpoint allows."""

import logging
import re
import time
from collections.abc import Callable, Iterator
from typing import Any

from veilfit.chain.transport import Refused

log = logging.getLogger("veilfit")

PROGRESS_SECONDS = 2.0
_UNLIMITED = 2**64
_FIRST_STREAK = 8
# A number that is not surely of blocks, such as one of results or seconds, must not become a lasting cap.
_STATED_CAPS = (
    r"(?:up to|limited to) an? {} (?:blocks? )?range",
    r"range \d+ exceeds limit of {}",
    r"ranges over {} blocks",
    r"(?:max block range|number of requested blocks is) {}",
)
_NUMBER = r"(\d[\d,]{0,14})(k?)"


def stated_cap(words: str) -> int | None:
    """The blocks in one query, if the refusal says how many are allowed."""
    for wording in _STATED_CAPS:
        if match := re.search(wording.format(_NUMBER), words, re.IGNORECASE):
            return int(match[1].replace(",", "")) * (1000 if match[2] else 1)
    return None


class LogSearch:
    """Remembers, from one search to the next, how wide a query the endpoint serves."""

    def __init__(self) -> None:
        self._cap = self._span = _UNLIMITED
        self._streak, self._streak_to_widen = 0, _FIRST_STREAK
        self._refusals_shown: set[str] = set()

    def entries(self, query: Callable[[int, int], object], first: int, last: int) -> Iterator[dict[str, Any]]:
        start, shown_at, has_bar = first, time.monotonic(), False
        try:
            while start <= last:
                entries, start = self._widest(query, start, last)
                if start <= last and time.monotonic() - shown_at > PROGRESS_SECONDS:
                    progress = f"{start - first:,} of {last - first + 1:,} blocks, {self._span:,} to a query"
                    log.info("Searching the node's logs: %s", progress, extra={"is_progress": True})
                    shown_at, has_bar = time.monotonic(), True
                if isinstance(entries, list):
                    yield from (entry for entry in entries if isinstance(entry, dict))
        finally:
            # A plain record ends the bar.
            if has_bar:
                log.info("Searched the logs of %s blocks", f"{start - first:,}")

    def _widest(self, query: Callable[[int, int], object], start: int, last: int) -> tuple[object, int]:
        """One query's answer, and the block after its end."""
        span = self._span
        while True:
            width = min(span, last - start + 1)
            try:
                entries = query(start, start + width - 1)
            except Refused as refusal:
                if width == 1:
                    self._show_once(refusal)
                    raise
                cap = stated_cap(refusal.detail)
                if cap and cap < width:
                    span = self._cap = cap
                else:
                    # Endpoints cap ranges and results, each in its own words, so any refusal halves the range.
                    span = width // 2
                continue
            self._learn(span, width)
            return entries, start + width

    def _learn(self, span: int, width: int) -> None:
        """A cap on results binds only where logs are dense, so wider queries are tried again, ever more rarely."""
        if span < self._span:
            was_widened = self._streak >= self._streak_to_widen
            self._streak_to_widen = min(self._streak_to_widen * 2, 64) if was_widened else _FIRST_STREAK
            self._span, self._streak = span, 0
        elif width == span:
            self._streak += 1
            if self._streak >= self._streak_to_widen:
                self._span = min(2 * span, self._cap)

    def _show_once(self, refusal: Refused) -> None:
        """A caller may go on with narrower questions, and the node's reason would then be lost."""
        if str(refusal) not in self._refusals_shown:
            self._refusals_shown.add(str(refusal))
            log.warning("Even one block's logs were refused. %s", refusal)
