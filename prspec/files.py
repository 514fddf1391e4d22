"""Writing files so that a crash leaves the old content or the new, never a part."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from prspec.errors import DataError


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path`, and its permissions, once the block has succeeded."""
    temporary = path.with_name(f".{uuid.uuid4().hex}.part")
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
