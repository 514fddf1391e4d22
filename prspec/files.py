"""The cache folder, and writing so that a crash leaves a file's old content or its new."""

import atexit
import os
import shutil
import sys
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import BinaryIO

from platformdirs import user_cache_dir

from prspec.errors import DataError


@contextmanager
def writing(path: Path, stand_in: Path | None = None) -> Iterator[None]:
    """An error names `path`: that of a full disk has no name, and a stand-in's means nothing."""
    try:
        yield
    except OSError as error:
        if error.filename is None or error.filename == str(stand_in):
            error.filename = str(path)
        raise


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path`, and its permissions, once the block has succeeded."""
    temporary = path.with_name(f".{uuid.uuid4().hex}.part")
    with writing(path, temporary):
        try:
            with temporary.open("xb") as file:
                with suppress(OSError):
                    shutil.copymode(path, temporary)
                yield file
                file.flush()
                os.fsync(file.fileno())
            temporary.replace(path)
        finally:
            temporary.unlink(missing_ok=True)


def write_atomically(path: Path, content: bytes) -> None:
    with replacing(path) as file:
        file.write(content)


def write_result(path: str | Path, content: bytes) -> None:
    """To a path that the user gave, whose faults are the user's to correct."""
    try:
        if Path(path).exists() and not Path(path).is_file():
            raise DataError(f"{path} is a folder or a device. Give a file's name.")
        write_atomically(Path(path).resolve(), content)
    except OSError as error:
        raise DataError(f"{path} cannot be written: {error.strerror}.") from error


def cache_root() -> str:
    return os.environ.get("PRSPEC_CACHE_DIR") or user_cache_dir("prspec")


def cache_folder(*parts: str) -> Path:
    """A folder in the cache, or a temporary one if the cache cannot be written or locked."""
    path = Path(cache_root()).absolute().joinpath(*parts)
    try:
        path.mkdir(parents=True, exist_ok=True)
        with (path / "probe").open("a") as probe:
            if sys.platform != "win32":
                import fcntl

                fcntl.flock(probe, fcntl.LOCK_SH)  # some network drives have no locks
    except OSError:
        path = _temporary_root().joinpath(*parts)
        path.mkdir(parents=True, exist_ok=True)
    return path


def scratch_folder() -> Path:
    """For large temporary files. The system's own temporary folder is often held in memory."""
    return Path(tempfile.gettempdir()) if os.environ.get("TMPDIR") else cache_folder("spills")


@cache
def _temporary_root() -> Path:
    path = tempfile.mkdtemp(prefix="prspec-")
    atexit.register(shutil.rmtree, path, ignore_errors=True)
    return Path(path)
