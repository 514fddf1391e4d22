"""A thread pool for kernels that release the GIL.

Work is cut into pieces by its size alone and combined in order, so no result depends on the
number of threads.
"""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import Any, TypeVar

T = TypeVar("T")
R = TypeVar("R")

#: Arithmetic operations: less is not worth a thread, and more would keep Ctrl-C waiting.
_LEAST_WORK, _PIECE_WORK = 750_000, 5_000_000
_state = threading.local()


def thread_count(n_jobs: int | None) -> int:
    """As in scikit-learn, -1 is all cores and -2 all but one. None is all cores too."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    if n_jobs is not None and n_jobs > 0:
        return n_jobs
    return max(1, (cores or 1) + 1 + (n_jobs or -1))


def slices(count: int, work_each: float, least: int = 1) -> list[slice]:
    """Cut `count` items into pieces of equal length, and of at least `least` items."""
    work = count * work_each
    pieces = 1 if work < _LEAST_WORK else 2 * max(1, round(work / _PIECE_WORK / 2))
    length = max(least, -(-count // pieces), 1)
    return [slice(start, min(start + length, count)) for start in range(0, count, length)]


def in_order(function: Callable[[T], R], items: Iterable[T], threads: int) -> Iterator[R]:
    """`map` on the pool, with only a few results waiting at any time."""
    items = list(items)
    if threads == 1 or len(items) <= 1 or getattr(_state, "in_pool", False):
        yield from map(function, items)
        return
    pool = _pool(os.getpid(), threads)
    waiting: deque[Future[R]] = deque()
    try:
        for item in items:
            waiting.append(pool.submit(function, item))
            if len(waiting) > 2 * threads:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
    finally:
        for future in waiting:
            future.cancel()


def beside(threads: int, function: Callable[..., R], *arguments: Any) -> list[Future[R]]:
    """Start a call on the pool, unless this thread is one of the pool's."""
    if getattr(_state, "in_pool", False):
        return []
    return [_pool(os.getpid(), threads).submit(function, *arguments)]


@cache
def _pool(process: int, threads: int) -> ThreadPoolExecutor:
    """Keyed by process, because a forked child has none of its parent's threads."""
    return ThreadPoolExecutor(threads, "prspec", lambda: setattr(_state, "in_pool", True))


class _BlasLimit:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._users = 0
        self._controller: Any = None
        self._limit: Any = None

    @contextmanager
    def __call__(self) -> Iterator[None]:
        """Hold BLAS to one thread: its own threads inside ours would halve the speed."""
        with self._lock:
            if self._controller is None:
                import scipy.linalg  # noqa: F401  (loads the BLAS that kernels call)
                from threadpoolctl import ThreadpoolController

                self._controller = ThreadpoolController().select(user_api="blas")
            if self._users == 0:
                self._limit = self._controller.limit(limits=1)
            self._users += 1
        try:
            yield
        finally:
            with self._lock:
                self._users -= 1
                if self._users == 0:
                    self._limit.restore_original_limits()


one_blas_thread = _BlasLimit()
