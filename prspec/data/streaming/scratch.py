"""Temporary storage, and reading ahead."""

import shutil
import tempfile
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import numpy as np

from prspec.arrays import Vector
from prspec.errors import DataError
from prspec.files import scratch_folder

T = TypeVar("T")
R = TypeVar("R")


def ahead(function: Callable[[T], R], items: Iterable[T], threads: int = 1) -> Iterator[R]:
    """`map`, with the next `threads` results being made while the caller uses this one."""
    waiting: deque[Future[R]] = deque()
    with ThreadPoolExecutor(threads, "prspec-reader") as pool:
        for item in items:
            waiting.append(pool.submit(function, item))
            if len(waiting) > threads:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()


def _no_room(why: str) -> DataError:
    return DataError(
        f"Streaming keeps a binary copy of the data in {scratch_folder()} while it runs, but "
        f"{why}. Set TMPDIR to a folder with more room."
    )


def check_room(size: int) -> None:
    if size > (free := shutil.disk_usage(scratch_folder()).free):
        raise _no_room(f"that takes {size / 1e9:,.1f} GB and {free / 1e9:,.1f} GB are free")


class Scratch:
    """A file without a name, which the system removes however the process ends."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile(dir=scratch_folder(), buffering=0)  # noqa: SIM115
        self._lock = threading.Lock()
        self.size = 0

    def append(self, content: bytes | Vector) -> int:
        """Returns where it starts."""
        start, rest = self.size, np.frombuffer(content, np.uint8).data
        with self._lock:
            self._file.seek(start)
            self.size += len(rest)
            try:
                while rest:
                    rest = rest[self._file.write(rest) :]
            except OSError as error:
                raise _no_room(f"it cannot be written ({error.strerror})") from None
        return start

    def read_into(self, start: int, buffer: Vector) -> None:
        rest = buffer.reshape(-1).view(np.uint8).data
        with self._lock:
            self._file.seek(start)
            while rest:
                count = self._file.readinto(rest)
                assert count, "only what was written is read"
                rest = rest[count:]

    def clear(self) -> None:
        self.size = self._file.truncate(0)

    def close(self) -> None:
        self._file.close()
