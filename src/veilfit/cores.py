"""Spreads work over the machine's cores. NumPy and GMP let go of the interpreter's lock while they compute."""

import contextvars
import functools
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from typing import TypeVar, cast

from threadpoolctl import ThreadpoolController

T = TypeVar("T")
R = TypeVar("R")

BLOCK_ROWS = 16_384
"""A dozen columns of this many rows stay in a core's cache."""
# More would mostly wait for the interpreter's lock.
_MOST_ARRAY_THREADS = 4


def on_all_cores(work: Callable[[T], R], items: Sequence[T], most_threads: int | None = None) -> list[R]:
    threads = min(os.cpu_count() or 1, len(items), most_threads or len(items))
    if threads < 2:
        return list(map(work, items))
    # The context holds NumPy's handling of overflow.
    contexts = [contextvars.copy_context() for _ in items]
    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(lambda context, item: context.run(work, item), contexts, items))


def over_arrays(work: Callable[[T], R], items: Sequence[T], rows: int) -> list[R]:
    """For items that cover this many rows between them, or each. Threads do not pay for few."""
    if rows <= BLOCK_ROWS:
        return list(map(work, items))
    with one_blas_thread():
        return on_all_cores(work, items, _MOST_ARRAY_THREADS)


def by_blocks(work: Callable[[slice], R], rows: int, block_rows: int = BLOCK_ROWS) -> list[R]:
    """At least one result, even for no rows."""
    return over_arrays(work, [slice(start, start + block_rows) for start in range(0, rows or 1, block_rows)], rows)


def one_blas_thread() -> AbstractContextManager[object]:
    """With work on every core, BLAS's own threads would only spin."""
    return cast(AbstractContextManager[object], _libraries().limit(limits=1, user_api="blas"))


@functools.cache
def _libraries() -> ThreadpoolController:
    return ThreadpoolController()
