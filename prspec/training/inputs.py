"""Check what the caller gives to training."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from prspec.arrays import Floats, Matrix
from prspec.data.batch import Batch
from prspec.data.source import InMemory, Source
from prspec.errors import DataError
from prspec.kernels.samples import as_matrix
from prspec.language import Spec
from prspec.training.records import Fitted, Options


def class_factors(spec: Spec, class_weight: ArrayLike, source: Source) -> Floats:
    """What multiplies the sample weights of each class."""
    totals = source.census.totals
    if not source.labels:
        raise DataError(f"`class_weight` needs classes, and `{spec.name}` is a regression")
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
) -> InMemory:
    """Arrays as a source. `target` holds indices into `labels`, or values if there are none."""
    return InMemory(checked_batch(as_matrix(X), target, weight, regression=not labels), labels)


def checked_batch(
    X: Matrix, target: ArrayLike, weight: ArrayLike | None, *, regression: bool, start: int = 0
) -> Batch:
    shape = (X.shape[0],)
    target = numbers(target, shape, "the target") if regression else np.asarray(target)
    if target.shape != shape:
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


def features_for(fitted: Fitted, X: ArrayLike | Matrix) -> Matrix:
    matrix = as_matrix(X)
    check_width(fitted, matrix.shape[1])
    return matrix
