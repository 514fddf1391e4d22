"""The training samples that a model keeps in its `memory`, to compare new rows with."""

import math

import numpy as np

from prspec.arrays import Matrix, Vector, is_sparse
from prspec.data.batch import Batch
from prspec.data.source import Source
from prspec.errors import DataError
from prspec.kernels.pairwise import Pairwise
from prspec.kernels.samples import as_matrix, check_finite
from prspec.language.neighbours import NeighbourSpec, WindowSpec
from prspec.training.build import kernels_of
from prspec.training.inputs import refuse_options
from prspec.training.records import Fitted, Options, Report

#: A feature with this share of the variance decides Euclidean distances alone.
_DOMINANT, _LEAST_ROWS, _ROWS_LOOKED_AT, _VALUES_LOOKED_AT = 0.99, 32, 200, 1 << 16


def fit(
    spec: WindowSpec | NeighbourSpec, source: Source, options: Options, previous: Fitted | None
) -> tuple[Fitted, Pairwise]:
    """A model that is its samples, and their pairs with the first, for the family to check."""
    refuse_options(spec, options)
    constants, kept = spec.constants_with(options.constants), _kept_from(source.whole(), previous)
    n = float(kept.columns["weight"].sum())
    pairs = Pairwise(
        kernels_of(spec), spec.pair.function, constants, n, kept.X, np.zeros(1, np.uint32)
    )
    report = Report(math.nan, converged=True, stop_reason="the samples are the model")
    report.warnings += [] if options.in_pieces else _scaling_advice(kept.X, pairs)
    memory = {**kept.columns, **rows_to_store(kept.X, "samples")}
    return Fitted(spec, constants, source.width, None, {}, report, memory, n), pairs


def _kept_from(batch: Batch, previous: Fitted | None) -> Batch:
    """A copy of the rows whose weight is not 0: the caller may change X, or reuse its buffer."""
    check_finite(batch.X)
    weight = np.ones(len(batch)) if batch.weight is None else batch.weight
    new = Batch.of(batch.X, target=batch.target.astype(np.int64), weight=weight)
    new = new if weight.all() else new.take(np.flatnonzero(weight))
    if previous is None:
        return Batch(new.X.copy(), {k: v.copy() for k, v in new.columns.items()}, new.places)
    return Batch.joined([kept_by(previous), new])


def kept_by(fitted: Fitted) -> Batch:
    memory = fitted.memory
    X = stored_rows(fitted, "samples", len(memory["target"]))
    return Batch.of(X, target=memory["target"], weight=memory["weight"])


def rows_to_store(X: Matrix, name: str) -> dict[str, Vector]:
    """Arrays for a model's `memory`: X under `name`, or if it is sparse, its three parts."""
    if is_sparse(X):
        return {"values": X.data, "columns": X.indices, "offsets": X.indptr}
    return {name: X}


def stored_rows(fitted: Fitted, name: str, count: int) -> Matrix:
    memory = fitted.memory
    if name in memory:
        return memory[name]
    from scipy.sparse import csr_array

    parts = memory["values"], memory["columns"], memory["offsets"]
    return csr_array(parts, shape=(count, fitted.n_features))


def _scaling_advice(X: Matrix, pairs: Pairwise) -> list[str]:
    """A warning if the features' units leave only one of them a say."""
    if is_sparse(X) or X.shape[0] < _LEAST_ROWS or not pairs.is_euclidean:
        return []
    rows = max(_LEAST_ROWS, min(_ROWS_LOOKED_AT, _VALUES_LOOKED_AT // X.shape[1]))
    some = X[:: -(-X.shape[0] // rows)]
    with np.errstate(all="ignore"):
        variances = some.var(axis=0, dtype=np.float64)
        share = variances.max() / variances.sum()
    if not (share > _DOMINANT and np.count_nonzero(np.ptp(some, axis=0)) > 1):
        return []
    return [
        f"Column {variances.argmax()} (counted from 0) has {share:.1%} of the variance, so "
        "distances all but ignore the others. Unless that is meant, this spec needs "
        "--standardize, or a StandardScaler in Python."
    ]


def check_stored(fitted: Fitted) -> None:
    """Whether samples from a file are safe to hand to kernels, which check no bounds."""
    try:
        kept = kept_by(fitted)
        X, count, weight = kept.X, len(kept.target), kept.columns["weight"]
        sound = (
            not fitted.weights
            and (X.shape, kept.target.shape) == ((count, fitted.n_features), (count,))
            and kept.target.dtype == np.int64
            and weight.dtype == np.float64
            and X.dtype in (np.float32, np.float64)
            and 0 <= kept.target.min() <= kept.target.max() < fitted.n_classes
            and (weight > 0).all()
            and np.allclose(np.bincount(kept.target, weight, fitted.n_classes), fitted.class_totals)
        )
    except (IndexError, KeyError, TypeError, ValueError):
        sound = False
    if not sound:
        raise DataError("its samples do not fit its features and classes.")
    check_finite(as_matrix(X))
