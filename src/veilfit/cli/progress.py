"""Shows the `veilfit` logger's records on stderr."""

import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from veilfit.cli.terminal import say

if TYPE_CHECKING:
    from veilfit.views.progress import ReadingBar


class _StderrHandler(logging.Handler):
    """One line for each record, except that at a terminal a run of progress records shares a bar."""

    _bar: "ReadingBar | None" = None

    def emit(self, record: logging.LogRecord) -> None:
        message = record.getMessage()
        if getattr(record, "is_progress", False) and _can_redraw():
            from veilfit.views.progress import ReadingBar

            self._bar = self._bar or ReadingBar()
            self._bar.show(message)
            return
        self.end_bar()
        say(f"warning: {message}" if record.levelno >= logging.WARNING else message)

    def end_bar(self) -> None:
        if self._bar:
            self._bar.close()
            self._bar = None


def _can_redraw() -> bool:
    return sys.stderr.isatty() and os.environ.get("TERM") not in ("dumb", "unknown")


@contextmanager
def log_to_stderr() -> Iterator[None]:
    log, handler = logging.getLogger("veilfit"), _StderrHandler()
    log.handlers, log.propagate = [handler], False
    log.setLevel(logging.INFO)
    try:
        yield
    finally:
        # A bar hides the cursor, and would draw over an error.
        handler.end_bar()
