"""NumPy's .npy and .npz files. Pickled objects are never loaded."""

import zipfile
import zlib
from dataclasses import replace
from pathlib import Path

import numpy as np

from prspec.arrays import Vector
from prspec.data.frames import column_of
from prspec.data.table import Column, Origin, Table, Text, column_names
from prspec.errors import DataError
from prspec.wording import listed, quoted


def read_arrays(path: Path) -> Table:
    """One matrix, a matrix with a vector of labels, or named vectors."""
    arrays = _load(path)
    if len(arrays) == 1:
        (array,) = arrays.values()
        if array.dtype.names:
            arrays = {name: array[name] for name in array.dtype.names}
    for name, array in arrays.items():
        if array.ndim not in (1, 2):
            raise DataError(
                f"{path}: {quoted(name)} has shape {array.shape}. Save a matrix with one row a "
                "sample, such as X.reshape(len(X), -1), and a vector of labels."
            )
    matrices = [name for name, array in arrays.items() if array.ndim == 2 and array.shape[1] != 1]
    if len({len(array) for array in arrays.values()}) != 1 or len(matrices) > 1:
        shapes = listed(f"{name} {array.shape}" for name, array in arrays.items())
        raise DataError(
            f"{path} holds {shapes or 'no arrays'}. Save one matrix and one vector of labels, of "
            "the same length: numpy.savez(file, X=X, y=y)."
        )
    # The features come first whatever the order of saving, since the last column is the target.
    blocks = matrices or [name for name, array in arrays.items() if array.ndim == 2][:1]
    vectors = sorted((name for name in arrays if name not in blocks), key=lambda name: name == "y")
    unnamed = [_column(path, vector) for name in blocks for vector in arrays[name].T]
    columns = unnamed + [_column(path, arrays[name].ravel()) for name in vectors]
    names = column_names([""] * len(unnamed) + vectors, len(columns))
    table = Table.of(str(path), names, columns)
    return replace(table, origin=Origin(names, has_header=not blocks and len(vectors) > 1))


def _load(path: Path) -> dict[str, Vector]:
    try:
        with path.open("rb") as stream:
            loaded = np.load(stream, allow_pickle=False)
            if isinstance(loaded, np.ndarray):
                return {"column1": loaded}
            return {name: np.asarray(loaded[name]) for name in loaded.files}
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise DataError(
            f"{path} is damaged, or holds pickled objects, which could run code and are not "
            "loaded. Save arrays of numbers, or of text with astype(str)."
        ) from error


def _column(path: Path, vector: Vector) -> Column:
    if vector.dtype.kind in "fiu":
        return column_of(vector)
    if vector.dtype.kind in "bUM":
        return Text.of(vector.astype(str).tolist())
    if vector.dtype.kind == "S":
        return Text.of(np.char.decode(vector, "utf-8", "backslashreplace").tolist())
    raise DataError(f"{path} holds {vector.dtype} values, which are neither real numbers nor text.")
