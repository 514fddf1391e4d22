"""From an array of labels to class indices."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from prspec.arrays import Vector
from prspec.errors import DataError


def ranking(y: Any) -> dict[Any, int]:
    """Each label's rank, if `y` is pandas's ordered categorical or Polars's Enum."""
    kind: Any = getattr(y, "dtype", None)
    is_ordered = getattr(kind, "ordered", False) or type(kind).__name__ == "Enum"
    return ranks_of(np.asarray(kind.categories)) if is_ordered else {}


def ranks_of(classes: Vector) -> dict[Any, int]:
    return {label: rank for rank, label in enumerate(classes.tolist())}


def encode(
    y: ArrayLike, classes: ArrayLike | None = None, ranks: Mapping[Any, int] | None = None
) -> tuple[Vector, Vector]:
    """The classes, by their `ranks` or else sorted, and each label's index among them."""
    ranks, y = ranking(y) if ranks is None else ranks, np.asarray(y)
    if y.ndim != 1 or not len(y):
        raise DataError(f"y must hold one label for each sample, not have the shape {y.shape}")
    if y.dtype.kind == "f" and not np.isfinite(y).all():
        raise DataError("y holds NaN or infinity")
    if classes is None and not ranks and y.dtype.kind in "biuf":
        # Two classes need no sorting, which would cost as much as an epoch.
        low, high = y.min(), y.max()
        is_high = y == high
        if low != high and np.count_nonzero(is_high) + np.count_nonzero(y == low) == len(y):
            return np.array([low, high]), is_high.view(np.uint8)
    try:
        classes = np.unique(y if classes is None else classes)
        codes = np.searchsorted(classes, y).clip(max=len(classes) - 1)
    except TypeError:
        raise DataError(
            "the labels cannot be sorted: some are missing, or of mixed types"
        ) from None
    if (unknown := classes[codes] != y).any():
        raise DataError(f"the label `{y[unknown.argmax()]}` is not one of the classes {classes}")
    if not ranks:
        return classes, codes
    order = np.argsort([ranks.get(label, len(ranks)) for label in classes.tolist()], kind="stable")
    return classes[order], np.argsort(order)[codes]
