"""Works on the next few blocks while the current one is used."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")

# More would mostly wait for the interpreter's lock, and each holds a block in memory.
_THREADS = min(os.cpu_count() or 1, 3)
_SPARE_HEAP = 16 << 20


def ahead(work: Callable[[T], R], items: Iterable[T]) -> Iterator[tuple[T, R]]:
    """Each item with its result, in order. Unlike Executor.map, it takes only a few items at a time."""
    # Once it has freed this much at a time, glibc keeps spare pages instead of faulting them in again for every block.
    # See M_MMAP_THRESHOLD in mallopt(3).
    bytes(_SPARE_HEAP)
    waiting: deque[tuple[T, Future[R]]] = deque()
    with ThreadPoolExecutor(_THREADS) as pool:
        for item in items:
            waiting.append((item, pool.submit(work, item)))
            if len(waiting) > _THREADS:
                yield waiting[0][0], waiting.popleft()[1].result()
        yield from ((item, result.result()) for item, result in waiting)
