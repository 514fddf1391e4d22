"""Check what the caller gives to training."""

from dataclasses import replace
from typing import Any

import numpy as np

from prspec.arrays import Floats, Matrix
from prspec.errors import DataError
from prspec.kernels.samples import as_matrix
from prspec.language import Spec
from prspec.training.records import Data, Fitted, Options


def class_factors(spec: Spec, class_weight: Any, totals: Floats) -> Floats | None:
    """What multiplies the sample weights of each class."""
    if class_weight is None:
        return None
    if not len(totals):
        raise DataError(f"`class_weight` needs classes, and `{spec.name}` is a regression")
    if isinstance(class_weight, str):
        if class_weight != "balanced":
            raise DataError(f"class_weight must be 'balanced' or a dict, not {class_weight!r}")
        class_weight = (
            totals.sum() / np.count_nonzero(totals) / np.where(totals > 0, totals, np.inf)
        )
    return numbers(class_weight, totals.shape, "class_weight", least=0)


def class_totals(data: Data) -> Floats:
    if not data.labels:
        return np.empty(0)
    if len(data.labels) == 2 and data.weight is None:  # much faster than bincount
        positives = np.count_nonzero(data.target)
        return np.array([len(data.target) - positives, positives], np.float64)
    return np.bincount(data.target, data.weight, len(data.labels)).astype(np.float64)


def checked(spec: Spec, data: Data, class_weight: Any = None) -> Data:
    """The data in the kernels' forms, with class weights folded into the sample weights."""
    X, weight = as_matrix(data.X), data.weight
    target = np.asarray(data.target)
    if not data.labels:
        target = numbers(target, (X.shape[0],), "the target")
    if target.shape != (X.shape[0],):
        raise DataError(f"X has {X.shape[0]} rows, but the target has the shape {target.shape}")
    if weight is not None:
        weight = np.full(len(target), weight) if np.isscalar(weight) else weight
        weight = numbers(weight, target.shape, "sample_weight", least=0)
    data = Data(X, target, data.labels, weight)
    if class_weight is not None:
        factors = np.asarray(class_factors(spec, class_weight, class_totals(data)))[target]
        data = replace(data, weight=factors if weight is None else factors * weight)
    if data.weight is not None and not data.weight.any():
        raise DataError("every sample weight is zero, so no sample is left to train on")
    return data


def numbers(values: Any, shape: tuple[int, ...], what: str, least: float = -np.inf) -> Floats:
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


def refuse_options(spec: Spec, options: Options) -> None:
    """For a spec without weights: the options that would otherwise be ignored in silence."""
    for name in ("multiclass", "holdout", "initial_weights"):
        if getattr(options, name) is not None:
            raise DataError(f"`{name}` does not apply to `{spec.name}`, which has no weights")


def features_for(fitted: Fitted, X: Any) -> Matrix:
    X = as_matrix(X)
    if X.shape[1] != fitted.n_features:
        raise DataError(f"X has {X.shape[1]} features, but the model expects {fitted.n_features}")
    return X
