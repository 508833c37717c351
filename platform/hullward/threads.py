"""Threads for kernels that release the GIL. Unlike OpenMP threads, they are safe across a fork."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")


def thread_count(threads: int | None = None) -> int:
    """`threads` if given; else NUMBA_NUM_THREADS, else OMP_NUM_THREADS, else every core we may run on."""
    if threads is not None:
        return max(1, threads)
    for name in ("NUMBA_NUM_THREADS", "OMP_NUM_THREADS"):
        if os.environ.get(name, "").isdigit():
            return max(1, int(os.environ[name]))
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@cache
def _pool(threads: int, process: int) -> ThreadPoolExecutor:
    """A forked child inherits no threads, hence one pool per process."""
    return ThreadPoolExecutor(threads, thread_name_prefix="hullward")


def threaded_map(function: Callable[[T], R], items: Iterable[T], threads: int) -> Iterator[R]:
    """`map`, in order, holding only a few items at a time. `function` must itself run on one thread."""
    if threads == 1:
        yield from map(function, items)
        return
    pool = _pool(threads, os.getpid())
    running: deque[Future[R]] = deque()
    for item in items:
        running.append(pool.submit(function, item))
        if len(running) > threads:
            yield running.popleft().result()
    while running:
        yield running.popleft().result()


def side_by_side(function: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """One thread per item. The caller takes the first, so it need not sleep and be woken."""
    others = [_pool(len(items), os.getpid()).submit(function, item) for item in items[1:]]
    return [function(items[0]), *(other.result() for other in others)]
