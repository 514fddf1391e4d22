"""Dask's arrays and frames as tasks that each give some whole rows."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import combinations, pairwise
from typing import Any, TypeAlias

import dask
import dask.array
import numpy as np

from prspec.arrays import Vector
from prspec.data.distributed.source import Task, computed, current_client, held, task
from prspec.errors import DataError

#: An array, frame or series, of Dask or in memory. None of these libraries states a common type.
Collection: TypeAlias = Any

#: How the names of tasks start that read rows, and so keep their order.
_READERS = ("read", "from")


def width_of(X: Collection) -> int:
    width = len(X.columns) if hasattr(X, "columns") else X.shape[-1]
    if X.ndim != 2 or not width > 0:
        raise DataError("X must have a row for each sample, and a known number of columns")
    return int(width)


def _tasks(collection: Collection) -> list[Task]:
    """Tasks that collections share keep their keys, so that one graph computes them once."""
    if isinstance(collection, dask.array.Array):
        whole_rows = collection.rechunk(dict.fromkeys(range(1, collection.ndim), -1))
        return list(whole_rows.to_delayed(optimize_graph=False).ravel())
    # The optimiser reads only the columns in use, but would give each collection its own shuffle.
    if not _named(collection, "shuffle", "join"):
        collection = collection.optimize(fuse=False)
    return list(collection.to_delayed(optimize_graph=False))


def _named(collection: Collection, *words: str) -> set[str]:
    """The names of the collection's tasks that have one of these words in them."""
    keys = collection.__dask_graph__() if dask.is_dask_collection(collection) else ()
    names = {str(key[0] if isinstance(key, tuple) else key) for key in keys}
    return {name for name in names if any(word in name for word in words)}


def partitions(
    given: Mapping[str, Collection], convert: Callable[[str, Any], object]
) -> dict[str, list[Task]]:
    """For each collection, `convert(name, partition)` of its partitions, from one computation.

    One that is in memory is converted at once, as its only partition.
    """
    # Dask's shuffle on disk appends rows as its threads finish; `zpartd` is its store.
    unordered = any(_named(collection, "zpartd") for collection in given.values())
    for (first, left), (second, right) in combinations(given.items(), 2):
        differ = unordered and _named(left, "diskshuffle") != _named(right, "diskshuffle")
        if differ or _persisted_apart(left, right):
            raise DataError(
                f"the rows of {first} and {second} may not be in the same order. After a merge, "
                "shuffle or sort, Dask orders rows anew in each computation, and these two are "
                "computed or persisted apart. Persist the frame that holds both, as in `frame = "
                f"frame.persist()`, and then take {first} and {second} from it."
            )
    lazy = {name: _tasks(c) for name, c in given.items() if dask.is_dask_collection(c)}
    tasks = [task(partial(convert, name), part) for name, own in lazy.items() for part in own]
    if unordered and not current_client():  # every pass must find the rows in the same order
        tasks = dask.persist(*tasks, optimize_graph=False)
    kept = iter(held(tasks))
    return {
        name: [next(kept) for _ in lazy[name]] if name in lazy else [convert(name, collection)]
        for name, collection in given.items()
    }


def _persisted_apart(left: Collection, right: Collection) -> bool:
    """Whether two frames were persisted in this process, and nothing vouches for their order.

    Persisting forgets where rows came from. Their indexes, and the last tasks' names, remain.
    """
    ours, theirs = _persisted_indexes(left), _persisted_indexes(right)
    if len(ours) < 2 or [*map(len, ours.values())] != [*map(len, theirs.values())]:
        return False
    pairs = list(zip(ours.values(), theirs.values(), strict=True))
    if all(a.is_(b) for a, b in pairs) or any(k[0].startswith(_READERS) for k in ours | theirs):
        return False
    # A merge numbers each partition's rows afresh, and a sort may swap rows with equal labels.
    renumbered = all(np.array_equal(a, np.arange(len(a))) for a, _ in pairs)
    tied = any(a.is_monotonic_increasing and not a.is_unique for a, _ in pairs)
    return renumbered or tied or not all(a.equals(b) for a, b in pairs)


def _persisted_indexes(collection: Collection) -> dict[tuple[str, int], Any]:
    graph = collection.__dask_graph__() if dask.is_dask_collection(collection) else {}
    return {key: graph[key].index for key in sorted(k for k in graph if hasattr(graph[k], "iloc"))}


def each(function: Callable[[Any], object], parts: Sequence[Task]) -> list[Task]:
    return [function(p) if isinstance(p, np.ndarray) else task(function, p) for p in parts]


def recut(parts: list[Task], lengths: Sequence[int], wanted: Sequence[int]) -> list[Task]:
    """The same values, in parts of the `wanted` lengths."""
    if list(lengths) == list(wanted):
        return parts
    edges, ends = np.cumsum([0, *lengths]), np.cumsum([0, *wanted])
    if isinstance(parts[0], np.ndarray):
        return np.split(parts[0], ends[1:-1])
    cut = []
    for start, stop in pairwise(ends):
        first, last = np.searchsorted(edges, start, "right") - 1, np.searchsorted(edges, stop)
        rows = slice(start - edges[first], stop - edges[first])
        cut.append(task(partial(_stretch, rows), *parts[first:last]))
    return cut


def _stretch(rows: slice, *parts: Vector) -> Vector:
    return np.concatenate(parts)[rows].copy()


def mapped(function: Callable[[Any, int], Vector], X: Collection, like: Vector) -> Collection:
    """`function(partition, its first row)`, as a lazy array. `like` is its result for no rows."""
    width_of(X)
    parts = _tasks(X)
    lengths = X.chunks[0] if isinstance(X, dask.array.Array) else [np.nan] * len(parts)
    starts = np.nan_to_num(np.cumsum([0, *lengths[:-1]])).astype(int).tolist()
    # One task holds the model, which may be large, so that each worker gets it once.
    shared = task(partial(partial, function))
    pieces = [
        dask.array.from_delayed(
            task(_applied, shared, part, start, like), (length, *like.shape[1:]), meta=like
        )
        for part, length, start in zip(parts, lengths, starts, strict=True)
    ]
    return dask.array.concatenate(pieces)


def _applied(function: Callable[[Any, int], Vector], part: Any, start: int, like: Vector) -> Vector:
    return function(part, start) if part.shape[0] else like


def gathered(parts: Mapping[str, list[Task]]) -> dict[str, Vector]:
    return dict(zip(parts, computed(*(task(_joined, own) for own in parts.values())), strict=True))


def _joined(parts: Sequence[Vector]) -> Vector:
    """An empty partition's type need not be that of the others."""
    return np.concatenate([part for part in parts if len(part)] or parts)
