"""Dask's arrays and frames as blocks to train on, and predictions as Dask arrays."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import dask
import dask.array
import numpy as np

from prspec.data.distributed.parts import DaskParts, computed, held, task
from prspec.data.parts import rows_counted_in
from prspec.errors import DataError
from prspec.kernels.samples import as_matrix
from prspec.training.api import numbers
from prspec.training.labels import encode
from prspec.training.partitioned import Block


def _partitions(collection: Any) -> list[Any]:
    """Tasks that each give some whole rows."""
    if not isinstance(collection, dask.array.Array):
        return list(collection.to_delayed())
    whole_rows = collection.rechunk(dict.fromkeys(range(1, collection.ndim), -1))
    return list(whole_rows.to_delayed().ravel())


def _row_partitions(X: Any) -> list[Any]:
    if X.ndim != 2 or not width_of(X) > 0:
        raise DataError("X must have a row for each sample, and a known number of columns")
    return _partitions(X)


def width_of(X: Any) -> Any:
    return len(X.columns) if hasattr(X, "columns") else X.shape[1]


def parts_of(X: Any, y: Any, weight: Any, *, classify: bool) -> tuple[DaskParts, Any]:
    """The blocks and the sorted classes. `y` and `weight` may be cut otherwise, or be in memory."""
    matrices = held([task(_matrix, part) for part in _row_partitions(X)])
    targets = _Column(y, "y")
    weights = None if weight is None or np.isscalar(weight) else _Column(weight, "sample_weight")
    lengths, of_targets, of_weights, found = computed(
        [task(_length, matrix) for matrix in matrices],
        targets.each(len),
        weights.each(len) if weights else [],
        targets.each(_classes) if classify else [],
    )
    if not sum(lengths):
        raise DataError("X has no rows")
    cut = targets.cut(of_targets, lengths)
    cut_weights = weights.cut(of_weights, lengths) if weights else [weight] * len(lengths)
    classes = encode(np.concatenate([c for c in found if len(c)]))[0] if classify else None
    starts = np.cumsum([0, *lengths]).tolist()
    blocks = [
        task(partial(_block, classes, start), *own)
        for start, length, *own in zip(starts, lengths, matrices, cut, cut_weights, strict=False)
        if length
    ]
    labels = () if classes is None else tuple(map(str, classes))
    return DaskParts(held(blocks), width_of(X), labels), classes


class _Column:
    """A value for each row."""

    def __init__(self, values: Any, name: str) -> None:
        self._name, self._lazy = name, dask.is_dask_collection(values)
        if self._lazy:
            self._parts = held([task(partial(_vector, name), part) for part in _partitions(values)])
        else:
            self._parts = [_vector(name, values)]

    def each(self, function: Callable[[Any], Any]) -> list[Any]:
        return [task(function, part) if self._lazy else function(part) for part in self._parts]

    def cut(self, own: Sequence[int], wanted: Sequence[int]) -> list[Any]:
        """Parts of the `wanted` lengths, from parts of their `own`."""
        if sum(own) != sum(wanted):
            raise DataError(f"X has {sum(wanted)} rows, but {self._name} has {sum(own)}")
        if list(own) == list(wanted):
            return self._parts
        edges, ends = np.cumsum([0, *own]), np.cumsum([0, *wanted])
        if not self._lazy:
            return np.split(self._parts[0], ends[1:-1])
        cut = []
        for start, stop in pairwise(ends):
            first, last = np.searchsorted(edges, start, "right") - 1, np.searchsorted(edges, stop)
            rows = slice(start - edges[first], stop - edges[first])
            cut.append(task(partial(_stretch, rows), *self._parts[first:last]))
        return cut


def _stretch(rows: slice, *parts: Any) -> Any:
    return np.concatenate(parts)[rows].copy()


def _vector(name: str, values: Any) -> Any:
    array = np.asarray(values)
    if array.ndim != 1 and array.shape[1:] != (1,):
        raise DataError(f"{name} must hold one value for each sample")
    return array.reshape(-1)


def _matrix(part: Any) -> Any:
    if not part.shape[0]:
        return None
    if hasattr(part, "to_numpy") and not all(isinstance(kind, np.dtype) for kind in part.dtypes):
        part = part.to_numpy(object, na_value=np.nan)  # pandas's NA is no float
    return as_matrix(part)


def _length(matrix: Any) -> int:
    return 0 if matrix is None else int(matrix.shape[0])


def _classes(labels: Any) -> Any:
    return encode(labels)[0] if len(labels) else labels


def _block(classes: Any, start: int, X: Any, y: Any, weight: Any) -> Block:
    target = numbers(y, y.shape, "the target") if classes is None else encode(y, classes)[1]
    if weight is not None:
        weight = numbers(np.broadcast_to(weight, y.shape), y.shape, "sample_weight", least=0)
    return Block(X, target, weight, range(start, start + len(y)))


def mapped(function: Callable[[Any], Any], X: Any, like: Any) -> Any:
    """`function` of each partition, as a lazy array. `like` is its result for no rows."""
    parts = _row_partitions(X)
    lengths = X.chunks[0] if isinstance(X, dask.array.Array) else [np.nan] * len(parts)
    # One task holds the model, which may be large, so that each worker gets it once.
    shared = task(partial(_same, function))
    pieces = [
        dask.array.from_delayed(
            task(partial(_applied, like, start), shared, part), (length, *like.shape[1:]), meta=like
        )
        for part, length, start in zip(parts, lengths, np.cumsum([0, *lengths]), strict=False)
    ]
    return dask.array.concatenate(pieces)


def gathered(*values: Any) -> tuple[Any, ...]:
    arrays = (v.to_dask_array() if hasattr(v, "to_dask_array") else v for v in values)
    return tuple(dask.compute(*arrays))


def _same(value: Any) -> Any:
    return value


def _applied(like: Any, start: float, function: Callable[[Any], Any], part: Any) -> Any:
    if not (length := part.shape[0]):
        return like
    first = 0 if np.isnan(start) else int(start)
    with rows_counted_in(range(first, first + length)):
        return function(part)
