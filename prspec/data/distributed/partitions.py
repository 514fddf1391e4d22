"""Dask's arrays and frames as tasks that each give some whole rows."""

import operator
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import combinations, pairwise
from typing import Any, TypeAlias

import dask
import dask.array
import numpy as np

from prspec.arrays import Matrix, Vector
from prspec.data.distributed.source import Task, computed, current_client, held, task
from prspec.errors import DataError

#: An array, frame or series, of Dask or in memory. None of these libraries states a common type.
Collection: TypeAlias = Any
#: Tasks, or persisted results, by their keys.
Graph: TypeAlias = dict[Any, Any]

#: How the names of tasks start that read rows, and so keep their order.
_READERS = ("read", "from")


def width_of(X: Collection) -> int:
    width = len(X.columns) if hasattr(X, "columns") else X.shape[-1]
    if X.ndim != 2 or not width > 0:
        raise DataError("X must have a row for each sample, and a known number of columns")
    return int(width)


def _on_partitions(
    function: "Task | Callable[..., Matrix]", collection: Collection, *inputs: str
) -> list[Task]:
    """`function(*inputs, partition, its first row)`. A row that is not known is given as 0.

    Tasks that collections share keep their keys, so that one graph computes them once.
    """
    if isinstance(collection, dask.array.Array):
        whole_rows = collection.rechunk(dict.fromkeys(range(1, collection.ndim), -1))
        parts = whole_rows.to_delayed(optimize_graph=False).ravel()
        starts = np.nan_to_num(np.cumsum([0, *collection.chunks[0][:-1]])).astype(int).tolist()
    else:
        # The optimiser reads only the columns in use, but gives each collection its own shuffle.
        if not _named(_graph(collection), "shuffle", "join"):
            collection = collection.optimize(fuse=False)
        parts = collection.to_delayed(optimize_graph=False)
        starts = [0] * len(parts)
    return [task(operator.call, function, *inputs, *own) for own in zip(parts, starts, strict=True)]


def shared(function: Callable[..., Matrix]) -> Task:
    """One task that gives a function which holds a model, so that each worker gets that once."""
    return task(partial(partial, function))


def _graph(collection: Collection) -> Graph:
    return dict(collection.__dask_graph__()) if dask.is_dask_collection(collection) else {}


def _named(graph: Graph, *words: str) -> set[str]:
    """The names of the tasks that have one of these words in them."""
    names = {str(key[0] if isinstance(key, tuple) else key) for key in graph}
    return {name for name in names if any(word in name for word in words)}


def partitions(
    given: Mapping[str, Collection],
    convert: Callable[[str, Collection, int], Matrix],
    *,
    large: bool = False,
) -> dict[str, list[Task]]:
    """For each collection, `convert(name, partition, its first row)`, from one computation.

    One that is in memory is converted at once, as its only partition. A `large` function
    holds a model.
    """
    graphs = {name: _graph(collection) for name, collection in given.items()}
    # Dask's shuffle on disk appends rows as its threads finish; `zpartd` is its store.
    unordered = any(_named(graph, "zpartd") for graph in graphs.values())
    for (first, left), (second, right) in combinations(graphs.items(), 2):
        differ = unordered and _named(left, "diskshuffle") != _named(right, "diskshuffle")
        if differ or _persisted_apart(left, right):
            raise DataError(
                f"the rows of {first} and {second} may not be in the same order. After a merge, "
                "shuffle or sort, Dask orders rows anew in each computation, and these two are "
                "computed or persisted apart. Persist the frame that holds both, as in `frame = "
                f"frame.persist()`, and then take {first} and {second} from it."
            )
    function = shared(convert) if large else convert
    lazy = {n: _on_partitions(function, c, n) for n, c in given.items() if graphs[n]}
    tasks = [part for own in lazy.values() for part in own]
    if unordered and not current_client():  # every pass must find the rows in the same order
        tasks = dask.persist(*tasks, optimize_graph=False)
    kept = iter(held(tasks))
    return {
        name: [next(kept) for _ in lazy[name]] if name in lazy else [convert(name, collection, 0)]
        for name, collection in given.items()
    }


def _persisted_apart(left: Graph, right: Graph) -> bool:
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


def _persisted_indexes(graph: Graph) -> Graph:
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


def mapped(
    function: Callable[[Collection, int], Vector], X: Collection, like: Vector
) -> Collection:
    """`function` of each partition, as a lazy array. `like` is its result for no rows."""
    width_of(X)
    on_part = shared(lambda part, start: function(part, start) if part.shape[0] else like)
    parts = _on_partitions(on_part, X)
    lengths = X.chunks[0] if isinstance(X, dask.array.Array) else [np.nan] * len(parts)
    return joined(parts, lengths, like)


def joined(parts: Sequence[Task], lengths: Sequence[float], like: Vector) -> Collection:
    pieces = [
        dask.array.from_delayed(part, (length, *like.shape[1:]), meta=like)
        for part, length in zip(parts, lengths, strict=True)
    ]
    return dask.array.concatenate(pieces)


def gathered(parts: Mapping[str, list[Task]]) -> dict[str, Vector]:
    return dict(zip(parts, computed(*(task(_joined, own) for own in parts.values())), strict=True))


def _joined(parts: Sequence[Vector]) -> Vector:
    """An empty partition's type need not be that of the others."""
    return np.concatenate([part for part in parts if len(part)] or parts)
