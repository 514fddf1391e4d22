"""Estimators on Dask collections. Dask itself is imported only when one is given."""

import operator
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from itertools import accumulate, pairwise, starmap
from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import validate_data

from prspec import training
from prspec.api.estimators import inputs
from prspec.api.estimators.columns import Columns
from prspec.arrays import Matrix, Vector
from prspec.data.batch import Batch
from prspec.data.labels import encode, ranking, ranks_of
from prspec.data.source import Source
from prspec.errors import DataError
from prspec.kernels.samples import as_matrix
from prspec.language import Spec
from prspec.training.inputs import checked_batch, with_columns

if TYPE_CHECKING:
    from prspec.data.distributed.partitions import Collection
    from prspec.data.distributed.source import Task

#: Marks a spec's column among the collections, and reads well in a message.
_COLUMN = "the column "
_NO_COLUMNS = Columns((), {}, {}, {})


def is_dask(X: object) -> bool:
    return hasattr(X, "__dask_graph__")


def source(
    estimator: BaseEstimator,
    spec: Spec,
    X: "Collection",
    y: "Collection",
    weight: "Collection",
    columns: Columns,
) -> tuple[Source, Any]:
    """The collections as a source, and their classes. The estimator notes the features of X."""
    training.check_streams(spec)
    ranks, y = ranking(y), y if is_dask(y) else inputs.target(estimator, spec, y)
    kind = {"classify": spec.has_classes, "several": spec.several_targets}
    rows, classes = source_of(X, y, weight, ranks=ranks, columns=columns, **kind)
    estimator.__dict__.pop("encoder_", None)
    validate_data(estimator, _features(X, columns), skip_check_array=True)  # for their names
    estimator.n_features_in_ = rows.width
    return rows, classes


def _features(X: "Collection", columns: Columns) -> "Collection":
    """With no rows."""
    return _apart(columns)[0].split(X._meta)[0]


def source_of(
    X: "Collection",
    y: "Collection",
    weight: "Collection",
    *,
    classify: bool,
    several: bool = False,
    ranks: dict[Any, int] | None = None,
    columns: Columns = _NO_COLUMNS,
) -> tuple[Source, Vector | None]:
    """The others may be partitioned otherwise than X, or be in memory."""
    from prspec.data.distributed.partitions import width_of
    from prspec.data.distributed.source import DaskSource, held, task

    width = width_of(X) - (X._meta.shape[1] - _features(X, columns).shape[1])
    columns, given = _apart(columns)
    # A frame's own columns are taken from each partition, and so from the same computation of it.
    convert = partial(_converted, partial(_matrix_and_columns, columns), several)
    parts, found = _aligned(_by_name(X, y, weight) | given, convert, classify=classify)
    classes = (
        encode(np.concatenate([c for c in found if len(c)]), None, ranks)[0] if classify else None
    )
    batches = [
        task(
            partial(_batch, classes, columns, weight if np.isscalar(weight) else None, rows.start),
            own,
        )
        for rows, own in parts
    ]
    labels = [] if classes is None else [*map(str, classes)]
    return DaskSource(held(batches), width, labels), classes


def _by_name(X: "Collection", y: "Collection", weight: "Collection") -> dict[str, "Collection"]:
    one_for_all = weight is None or np.isscalar(weight)
    return {"X": X, "y": y} | ({} if one_for_all else {"sample_weight": weight})


def _apart(columns: Columns) -> tuple[Columns, dict[str, "Collection"]]:
    """What is small enough to go with every task, and the values that are cut into parts."""
    long = {_COLUMN + name: v for name, v in columns.values.items() if not np.isscalar(v)}
    scalars = {name: v for name, v in columns.values.items() if np.isscalar(v)}
    return replace(columns, values=scalars), long


def _columns_in(parts: Mapping[str, Vector]) -> dict[str, Vector]:
    return {name.removeprefix(_COLUMN): v for name, v in parts.items() if name.startswith(_COLUMN)}


def _aligned(
    given: Mapping[str, "Collection"],
    convert: Callable[[str, "Collection", int], Matrix],
    *,
    classify: bool = False,
) -> tuple[list[tuple[range, dict[str, "Task"]]], list[Vector]]:
    """Each partition's rows with their part of every collection, and each part's classes."""
    from prspec.data.distributed.partitions import each, partitions, recut
    from prspec.data.distributed.source import computed

    tasks = partitions(given, convert)
    lengths, found = computed(
        {name: each(_length, own) for name, own in tasks.items()},
        each(_classes, tasks["y"]) if classify else [],
    )
    if not (total := sum(wanted := lengths["X"])):
        raise DataError("X has no rows")
    for name, own in lengths.items():
        if sum(own) != total:
            raise DataError(f"X has {total} rows, but {name} has {sum(own)}")
        tasks[name] = recut(tasks[name], own, wanted)
    spans = enumerate(starmap(range, pairwise([0, *accumulate(wanted)])))
    return [(rows, {n: own[k] for n, own in tasks.items()}) for k, rows in spans if rows], found


def _converted(
    of_X: Callable[["Collection"], Matrix], several: bool, name: str, part: "Collection", start: int
) -> Matrix:
    if name == "X":
        return _placed(of_X, part, start) if part.shape[0] else np.empty(0)
    array = np.asarray(part)
    if name.startswith(_COLUMN) or (several and name == "y"):
        return array
    if array.ndim != 1 and array.shape[1:] != (1,):
        raise DataError(f"{name} must hold one value for each sample")
    return array.reshape(-1)


def _placed(function: Callable[["Collection"], Matrix], X: "Collection", start: int) -> Matrix:
    """An error about a row names its place in the whole."""
    return Batch.of(X, start).given_to(lambda batch: function(batch.X))


def _matrix_and_columns(columns: Columns, part: "Collection") -> Batch:
    part, values = columns.split(part)
    if hasattr(part, "to_numpy") and not all(isinstance(kind, np.dtype) for kind in part.dtypes):
        part = part.to_numpy(object, na_value=np.nan)  # pandas's NA is no float
    return with_columns(Batch.of(as_matrix(part)), values)


def _length(part: Matrix) -> int:
    return len(part) if isinstance(part, Batch) else int(part.shape[0])


def _classes(labels: Vector) -> Vector:
    return encode(labels)[0] if len(labels) else labels


def _batch(
    classes: Vector | None, columns: Columns, weight: object, start: int, parts: Mapping[str, Any]
) -> Batch:
    rows, y, weight = parts["X"], parts["y"], parts.get("sample_weight", weight)
    target = y if classes is None else encode(y, classes, ranks_of(classes))[1]
    batch = checked_batch(rows.X, target, weight, regression=classes is None, start=start)
    values = replace(columns, values=_columns_in(parts)).split(None)[1]
    return with_columns(replace(batch, columns={**rows.columns, **batch.columns}), values)


def like(function: Callable[..., Vector], fitted: training.Fitted) -> Vector:
    """The result for no rows of one of `training`'s functions of a fitted model."""
    classes, decides = fitted.n_classes, function is training.decide
    wide = function is training.log_probabilities or (function is training.scores and classes > 2)
    kind = np.int64 if decides and fitted.spec.task != "regression" else np.float64
    return np.empty((0, fitted.n_targets or classes) if wide or fitted.n_targets else 0, kind)


def applied(
    apply: Callable[..., Vector], X: "Collection", columns: Columns, like: Vector
) -> "Collection":
    """`apply(X, columns)` as a lazy array. Columns apart from X are measured now, to line up."""
    from prspec.data.distributed.partitions import joined, mapped, shared
    from prspec.data.distributed.source import task

    columns, given = _apart(columns)
    if not given:
        return mapped(partial(_placed, partial(_with_columns, apply, columns, {})), X, like)
    parts = _aligned({"X": X} | given, partial(_converted, _as_it_is, False))[0]
    on_part = shared(partial(_on_part, apply, columns))
    results = [task(operator.call, on_part, rows.start, own) for rows, own in parts]
    return joined(results, [len(rows) for rows, _ in parts], like)


def _as_it_is(part: "Collection") -> "Collection":
    return part


def _with_columns(
    apply: Callable[..., Vector], columns: Columns, parts: Mapping[str, Vector], X: "Collection"
) -> Vector:
    return apply(X, columns.of_part(_columns_in(parts)))


def _on_part(
    apply: Callable[..., Vector], columns: Columns, start: int, parts: Mapping[str, Any]
) -> Vector:
    return np.asarray(_placed(partial(_with_columns, apply, columns, parts), parts["X"], start))


def score(
    predict: Callable[..., Vector],
    metric: Callable[..., float],
    X: "Collection",
    y: "Collection",
    weight: "Collection",
    columns: Columns,
    *,
    several: bool,
) -> float:
    """The predictions are computed together with the columns that they are compared to."""
    from prspec.data.distributed.partitions import gathered, partitions, shared
    from prspec.data.distributed.source import task

    (columns, given), compared = _apart(columns), _by_name(X, y, weight)

    def apply(X: "Collection", values: Mapping[str, Vector]) -> Vector:
        return predict(X, columns=values)

    if given:
        parts = _aligned(compared | given, partial(_converted, _as_it_is, several))[0]
        on_part = shared(partial(_on_part, apply, columns))
        tasks = {name: [own[name] for _, own in parts] for name in compared}
        tasks["X"] = [task(operator.call, on_part, rows.start, own) for rows, own in parts]
    else:
        predicted = partial(_converted, partial(_with_columns, apply, columns, {}), several)
        tasks = partitions(compared, predicted, large=True)
    found = gathered(tasks)
    return metric(found["y"], found["X"], sample_weight=found.get("sample_weight", weight))
