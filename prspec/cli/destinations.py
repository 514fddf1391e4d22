"""Files that commands write: checked before the work starts, and never one of the inputs."""

import io
import os
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, TextIO

from prspec.cli.common import tell
from prspec.errors import DataError
from prspec.files import replacing

if TYPE_CHECKING:
    from prspec.api.modelfile import SavedModel

Inputs = Iterable[str | Path | None]


def check(path: Path, inputs: Inputs) -> None:
    """Fail now if `path` could not be written later, or is a file that the command reads."""
    from prspec.data.streaming.sizes import DATA_SUFFIXES

    inputs = list(inputs)
    if path.suffix.lower() in DATA_SUFFIXES:
        for given in inputs:
            if given and Path(given).is_dir() and path.resolve().parent == Path(given).resolve():
                raise DataError(f"{path} would be among the data in {given}. Write it elsewhere.")
    if path.exists():
        if not path.is_file():
            raise DataError(f"{path} is a folder or a device. Give a file's name.")
        if any(given and Path(given).is_file() and path.samefile(given) for given in inputs):
            raise DataError(f"{path} is an input of this command. Write to another file.")
        if not os.access(path, os.W_OK):
            raise DataError(f"{path} is read-only. Write to another file.")
    if not (folder := path.resolve().parent).is_dir():
        raise DataError(f"{path} cannot be written: there is no folder {path.parent}.")
    try:
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise DataError(f"{path} cannot be written: {error.strerror}.") from None


def check_for_model(path: Path, inputs: Inputs) -> None:
    """A model replaces only a model: `--out test.csv` is a slip that would cost the data."""
    from prspec.data.archive import starts_like_one

    check(path, inputs)
    if path.exists() and path.stat().st_size and path.suffix != ".prspec":
        with path.open("rb") as stream:
            if not starts_like_one(stream):
                raise DataError(
                    f"{path} exists and is not a model file, so it is left alone. "
                    "--out names the file for the model, such as model.prspec."
                )


def save(path: Path, model: "SavedModel") -> None:
    """Write the model. If its place has gone bad during training, keep it somewhere else."""
    from prspec.api import modelfile

    try:
        modelfile.write(path, model)
    except DataError as error:
        rescued = Path(tempfile.mkdtemp(prefix="prspec-"), "model.prspec")
        modelfile.write(rescued, model)
        raise DataError(f"{error} The model is saved in {rescued} instead.") from None
    tell("note", [f"Saved the model in {path}."])


@contextmanager
def text_output(path: Path | None) -> Iterator[TextIO]:
    """Standard output, or a file that appears only when it is whole."""
    if path is None:
        yield sys.stdout
        return
    with replacing(path.resolve()) as file:
        stream = io.TextIOWrapper(file, encoding="utf-8", newline="")
        try:
            yield stream
        finally:
            stream.detach()
