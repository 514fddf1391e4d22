"""Estimators on Dask collections. Dask itself is imported only when one is given."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import validate_data

from prspec import training
from prspec.api.estimators import inputs
from prspec.arrays import Matrix, Vector
from prspec.data.batch import Batch
from prspec.data.labels import encode, ranking, ranks_of
from prspec.data.source import Source
from prspec.errors import DataError
from prspec.kernels.samples import as_matrix
from prspec.language import Spec
from prspec.training.inputs import checked_batch

if TYPE_CHECKING:
    from prspec.data.distributed.partitions import Collection


def is_dask(X: object) -> bool:
    return hasattr(X, "__dask_graph__")


def source(
    estimator: BaseEstimator, spec: Spec, X: "Collection", y: "Collection", weight: "Collection"
) -> tuple[Source, Any]:
    """The collections as a source, and their classes. The estimator notes the columns of X."""
    training.check_streams(spec)
    ranks, y = ranking(y), y if is_dask(y) else inputs.column(estimator, y)
    rows, classes = source_of(X, y, weight, classify=spec.task != "regression", ranks=ranks)
    estimator.__dict__.pop("encoder_", None)
    validate_data(estimator, X._meta, skip_check_array=True)  # for the columns' names
    estimator.n_features_in_ = rows.width
    return rows, classes


def source_of(
    X: "Collection",
    y: "Collection",
    weight: "Collection",
    *,
    classify: bool,
    ranks: dict[Any, int] | None = None,
) -> tuple[Source, Vector | None]:
    """`y` and `weight` may be partitioned otherwise than X, or be in memory."""
    from prspec.data.distributed.partitions import each, partitions, recut, width_of
    from prspec.data.distributed.source import DaskSource, computed, held, task

    width, tasks = width_of(X), partitions(_by_name(X, y, weight), partial(_converted, _matrix))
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
    classes = (
        encode(np.concatenate([c for c in found if len(c)]), None, ranks)[0] if classify else None
    )
    starts, weights = np.cumsum([0, *wanted]), tasks.get("sample_weight", [weight] * len(wanted))
    batches = [
        task(partial(_batch, classes, int(starts[k])), tasks["X"][k], tasks["y"][k], weights[k])
        for k in np.flatnonzero(wanted)
    ]
    return DaskSource(
        held(batches), width, [] if classes is None else [*map(str, classes)]
    ), classes


def _by_name(X: "Collection", y: "Collection", weight: "Collection") -> dict[str, "Collection"]:
    one_for_all = weight is None or np.isscalar(weight)
    return {"X": X, "y": y} | ({} if one_for_all else {"sample_weight": weight})


def _converted(
    of_features: Callable[["Collection"], Matrix], name: str, part: "Collection", start: int
) -> Matrix:
    if name == "X":
        return _placed(of_features, part, start) if part.shape[0] else np.empty(0)
    array = np.asarray(part)
    if array.ndim != 1 and array.shape[1:] != (1,):
        raise DataError(f"{name} must hold one value for each sample")
    return array.reshape(-1)


def _placed(function: Callable[["Collection"], Matrix], X: "Collection", start: int) -> Matrix:
    """An error about a row names its place in the whole."""
    return Batch.of(X, start).given_to(lambda batch: function(batch.X))


def _matrix(part: "Collection") -> Matrix:
    if hasattr(part, "to_numpy") and not all(isinstance(kind, np.dtype) for kind in part.dtypes):
        part = part.to_numpy(object, na_value=np.nan)  # pandas's NA is no float
    return as_matrix(part)


def _length(part: Matrix) -> int:
    return int(part.shape[0])


def _classes(labels: Vector) -> Vector:
    return encode(labels)[0] if len(labels) else labels


def _batch(
    classes: Vector | None, start: int, X: Matrix, y: Vector, weight: Vector | None
) -> Batch:
    target = y if classes is None else encode(y, classes, ranks_of(classes))[1]
    return checked_batch(X, target, weight, regression=classes is None, start=start)


def applied(
    apply: Callable[..., Vector], function: Callable[..., Vector], X: "Collection", classes: int
) -> "Collection":
    """`apply(function, X)` as a lazy array, for one of `training`'s functions of a fitted model."""
    from prspec.data.distributed.partitions import mapped

    wide = function is training.log_probabilities or (function is training.scores and classes > 2)
    kind = np.int64 if function is training.decide and classes else np.float64
    on_part = partial(_placed, partial(apply, function))
    return mapped(on_part, X, np.empty((0, classes) if wide else 0, kind))


def score(
    predict: Callable[..., Vector],
    metric: Callable[..., float],
    X: "Collection",
    y: "Collection",
    weight: "Collection",
) -> float:
    """The predictions are computed together with the columns that they are compared to."""
    from prspec.data.distributed.partitions import gathered, partitions

    predicted = partial(_converted, predict)
    found = gathered(partitions(_by_name(X, y, weight), predicted, large=True))
    return metric(found["y"], found["X"], sample_weight=found.get("sample_weight", weight))
