"""Check what the caller gives to training."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from prspec.arrays import Floats, Integers, Matrix
from prspec.data.batch import Batch
from prspec.data.source import InMemory, Source
from prspec.errors import DataError, RowError
from prspec.kernels.samples import as_matrix
from prspec.language import Spec, WeightedSpec
from prspec.training.records import Fitted, Options


def class_factors(spec: Spec, class_weight: ArrayLike, source: Source) -> Floats:
    """What multiplies the sample weights of each class."""
    totals = source.census.totals
    if not source.labels:
        raise DataError(f"`class_weight` needs classes, and `{spec.name}` is a {spec.task} spec")
    if isinstance(class_weight, str):
        if class_weight != "balanced":
            raise DataError(f"class_weight must be 'balanced' or a dict, not {class_weight!r}")
        class_weight = (
            totals.sum() / np.count_nonzero(totals) / np.where(totals > 0, totals, np.inf)
        )
    return numbers(class_weight, totals.shape, "class_weight", least=0)


def in_memory(
    X: ArrayLike | Matrix,
    target: ArrayLike,
    labels: Sequence[str] = (),
    weight: ArrayLike | None = None,
    columns: Mapping[str, ArrayLike] | None = None,
    groups: ArrayLike | None = None,
) -> InMemory:
    """Arrays as a source. `target` holds indices into `labels`, or values if there are none."""
    batch = checked_batch(as_matrix(X), target, weight, regression=not labels)
    if groups is not None:
        batch = replace(
            batch, columns={**batch.columns, "group": group_numbers(groups, len(batch))}
        )
    return InMemory(with_columns(batch, columns), labels)


def group_numbers(groups: ArrayLike, count: int) -> Integers:
    """Labels of any kind, as numbers from 0."""
    labels = np.asarray(groups)
    if labels.shape != (count,):
        raise DataError(f"X has {count} rows, but the groups have the shape {labels.shape}")
    if labels.dtype.kind == "O":
        numbers: dict[object, int] = {}
        codes = np.array([numbers.setdefault(label, len(numbers)) for label in labels])
        # NaN differs from itself, and pandas's NA cannot say whether it does.
        absent = [
            k for label, k in numbers.items() if label is None or str(label == label) != "True"
        ]
        missing = np.isin(codes, absent)
    elif labels.dtype.kind in "iu" and labels.min() >= 0 and labels.max() < 2 * count:
        return labels.astype(np.int64)
    else:
        codes, missing = np.unique(labels, return_inverse=True)[1], labels != labels
    if missing.any():
        raise DataError(f"row {missing.argmax()} (counted from 0) has no group")
    return codes.astype(np.int64)


def with_columns(batch: Batch, columns: Mapping[str, ArrayLike] | None) -> Batch:
    """Their domains are checked later, where the spec is known."""
    arrays = {}
    for name, values in (columns or {}).items():
        try:
            arrays[name] = np.asarray(values, np.float64)
        except (TypeError, ValueError):
            raise DataError(f"the column `{name}` must hold numbers") from None
        if not arrays[name].ndim:
            arrays[name] = np.full(len(batch), arrays[name])
        if len(arrays[name]) != len(batch):
            raise DataError(
                f"X has {len(batch)} rows, but the column `{name}` has {len(arrays[name])}. "
                "To have scikit-learn split it among folds, give `columns` as a frame or an "
                "array and not as a dict, or make it a column of the frame X."
            )
    return batch.with_named(arrays)


def checked_batch(
    X: Matrix, target: ArrayLike, weight: ArrayLike | None, *, regression: bool, start: int = 0
) -> Batch:
    shape, several = (X.shape[0],), np.shape(target)[1:2] if regression else ()
    target = numbers(target, (*shape, *several), "the target") if regression else np.asarray(target)
    if target.shape != (*shape, *several):
        raise DataError(f"X has {X.shape[0]} rows, but the target has the shape {target.shape}")
    if weight is None:
        return Batch.of(X, start, target=target)
    weight = np.full(shape, weight) if np.isscalar(weight) else weight
    return Batch.of(
        X, start, target=target, weight=numbers(weight, shape, "sample_weight", least=0)
    )


def numbers(values: ArrayLike, shape: tuple[int, ...], what: str, least: float = -np.inf) -> Floats:
    try:
        array = np.asarray(values, np.float64)
    except (TypeError, ValueError):
        raise DataError(f"{what} must hold numbers") from None
    if array.shape != shape:
        raise DataError(f"{what} must have the shape {shape}, not {array.shape}")
    if not np.isfinite(array).all():
        raise DataError(f"{what} holds NaN or infinity")
    if least > -np.inf and (array < least).any():
        raise DataError(f"{what} cannot be negative")
    return array


def check_weights(source: Source) -> None:
    if not source.census.totals.any():
        raise DataError("every sample weight is zero, so no sample is left to train on")


def refuse_options(spec: Spec, options: Options) -> None:
    """For a spec without weights: the options that would otherwise be ignored in silence."""
    for name in ("multiclass", "holdout", "initial_weights"):
        if getattr(options, name) is not None:
            raise DataError(f"`{name}` does not apply to `{spec.name}`, which has no weights")
    if options.average:
        raise DataError(f"averaging does not apply to `{spec.name}`, which has no weights")


def check_width(fitted: Fitted, width: int) -> None:
    if width != fitted.n_features:
        raise DataError(f"X has {width} features, but the model expects {fitted.n_features}")


def rows_for(fitted: Fitted, X: ArrayLike | Matrix | Batch) -> Batch:
    """A batch brings the spec's columns with it."""
    matrix = partial(as_matrix, by_columns=isinstance(fitted.spec, WeightedSpec))
    batch = replace(X, X=matrix(X.X)) if isinstance(X, Batch) else Batch.of(matrix(X))
    check_width(fitted, batch.X.shape[1])
    return batch


def check_target(spec: Spec, batch: Batch) -> int:
    """Returns the number of rows, for a fold."""
    target = batch.target
    if target.ndim != 1 + spec.several_targets:
        raise DataError(
            f"`{spec.name}` has a score for each of several targets, so it needs a matrix of them"
            if spec.several_targets
            else f"`{spec.name}` takes one target, and has been given {target.shape[1]}. For "
            "several, use a `multilabel` spec, or a regression with `g[c]`."
        )
    if spec.task == "multilabel" and (wrong := (target != 0) & (target != 1)).any():
        raise RowError(
            f"the labels of a `multilabel` spec are 0 or 1, but row {{row}} (counted from 0) has "
            f"{target.flat[wrong.argmax()]:g}",
            int(wrong.any(axis=1).argmax()),
        )
    return len(batch)
