"""Long work, done in a thread so that the page can show how far it is."""

import logging
import secrets
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Generic, TypeVar

from veilfit.errors import VeilfitError

T = TypeVar("T")
log = logging.getLogger("veilfit")

_BRIEF_SECONDS = 0.7


class Job(threading.Thread, Generic[T]):
    def __init__(self, progress: str, work: Callable[[], T]) -> None:
        super().__init__(daemon=True)
        self.id = secrets.token_hex(8)
        self.progress = progress
        self.result: T | None = None
        self.error: str | None = None
        self._work = work
        self.start()

    def run(self) -> None:
        try:
            self.result = self._work()
        except VeilfitError as error:
            self.error = str(error)
        except OSError as error:
            self.error = f"Cannot use {error.filename or 'a file'}: {error.strerror}. Put that right, and try again."
        except BaseException:
            self.error = "veilfit met a fault of its own. The window in which it runs has details to report."
            raise

    def ends_soon(self) -> bool:
        """Waits a moment, so that quick work needs no screen of its own."""
        self.join(_BRIEF_SECONDS)
        return not self.is_alive()


class _ProgressHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if isinstance(job := threading.current_thread(), Job):
            job.progress = record.getMessage()


@contextmanager
def reporting_progress() -> Iterator[None]:
    """Whatever a job logs becomes its line of progress."""
    handler, level = _ProgressHandler(), log.level
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    try:
        yield
    finally:
        log.removeHandler(handler)
        log.setLevel(level)
