"""How long a node may keep a command waiting. Imports nothing heavy, since offline commands set it too."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

LEAST_SECONDS = 5.0
"""A timeout of 0 means "send, and do not wait for the others", so a sound node still needs time to answer."""

_timeout: ContextVar[float | None] = ContextVar("timeout", default=None)


@contextmanager
def waiting_at_most(seconds: float | None) -> Iterator[None]:
    """Bounds each request made inside, with all its retries."""
    token = _timeout.set(seconds)
    try:
        yield
    finally:
        _timeout.reset(token)


def seconds_allowed() -> float:
    timeout = _timeout.get()
    return math.inf if timeout is None else max(LEAST_SECONDS, timeout)
