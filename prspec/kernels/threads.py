"""A thread pool for kernels that release the GIL.

Work is cut into pieces by its size alone and combined in order, so no result depends on the
number of threads.
"""

import math
import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

T = TypeVar("T")
R = TypeVar("R")

#: Arithmetic operations: less is not worth a thread, and more would keep Ctrl-C waiting.
_LEAST_WORK, _PIECE_WORK = 750_000, 5_000_000
_CGROUP = Path("/sys/fs/cgroup")
_state, _blas_lock = threading.local(), threading.Lock()


def thread_count(n_jobs: int | None) -> int:
    """As in scikit-learn, -1 is all cores and -2 all but one. None is all cores too."""
    if n_jobs is not None and n_jobs > 0:
        return n_jobs
    return max(1, _cores() + 1 + (n_jobs or -1))


def _cores() -> int:
    """Those that this process may use. joblib tells its workers through OMP_NUM_THREADS."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    stated = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    limits = cores or 1, int(stated) if stated.isdecimal() else 0, _quota(_CGROUP)
    return min(filter(None, limits))


@cache
def _quota(cgroup: Path) -> int:
    """A container's CPU quota in cores, under either version of cgroups. 0 if it has none."""
    for files in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        with suppress(OSError, ValueError):
            quota, period = map(int, " ".join((cgroup / f).read_text() for f in files).split())
            return max(0, math.ceil(quota / period))
    return 0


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
    waiting: deque[Future[R]] = deque()
    try:
        for item in items:
            waiting.append(_submit(threads, function, item) or _finished(function(item)))
            if len(waiting) > 2 * threads:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
    finally:
        for future in waiting:
            future.cancel()


def beside(threads: int, function: Callable[..., R], *arguments: Any) -> list[Future[R]]:
    """Start a call on the pool, if this thread can."""
    future = None if getattr(_state, "in_pool", False) else _submit(threads, function, *arguments)
    return [future] if future else []


def _submit(threads: int, function: Callable[..., R], *arguments: Any) -> Future[R] | None:
    """None if the pool takes no work, as it does not once the main script has ended."""
    # Some BLAS libraries have a limit for each thread.
    limit = one_blas_thread if getattr(_state, "limits", 0) else nullcontext

    def call() -> R:
        with limit():
            return function(*arguments)

    try:
        return _pool(os.getpid(), threads).submit(call)
    except RuntimeError:
        return None


def _finished(result: R) -> Future[R]:
    future = Future[R]()
    future.set_result(result)
    return future


@cache
def _pool(process: int, threads: int) -> ThreadPoolExecutor:
    """Keyed by process, because a forked child has none of its parent's threads."""
    return ThreadPoolExecutor(threads, "prspec", lambda: setattr(_state, "in_pool", True))


@cache
def _blas() -> Any:
    import scipy.linalg  # noqa: F401  (loads SciPy's own BLAS)
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Hold BLAS to one thread: its own threads inside ours would halve the speed.

    A limit may be the process's or the thread's. Either way, whoever sets it lifts it.
    """
    if getattr(_state, "limits", 0):
        yield
        return
    limit, blas = ExitStack(), _blas()
    with _blas_lock:
        if any((library.num_threads or 1) > 1 for library in blas.lib_controllers):
            limit.enter_context(blas.limit(limits=1))
    _state.limits = getattr(_state, "limits", 0) + 1
    try:
        yield
    finally:
        _state.limits -= 1
        with _blas_lock:
            limit.close()
