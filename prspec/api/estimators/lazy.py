"""Estimators on Dask collections. Dask itself is imported only when one is given."""

from collections.abc import Callable
from copy import copy
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn.utils.validation import validate_data

from prspec import training
from prspec.api.estimators import inputs
from prspec.language import Spec
from prspec.training import partitioned

if TYPE_CHECKING:
    from prspec.api.estimators.base import Estimator


def is_dask(X: Any) -> bool:
    return hasattr(X, "__dask_graph__")


def parts(
    estimator: "Estimator", spec: Spec, X: Any, y: Any, weight: Any
) -> tuple[partitioned.Parts, Any]:
    """The collection's blocks, and its classes. The estimator notes its columns."""
    from prspec.data.distributed.arrays import parts_of

    partitioned.check_supported(spec)
    y = y if is_dask(y) else inputs.column(estimator, y)
    blocks, classes = parts_of(X, y, weight, classify=spec.task != "regression")
    estimator.__dict__.pop("encoder_", None)
    validate_data(estimator, X._meta, skip_check_array=True)  # for the columns' names
    estimator.n_features_in_ = blocks.width
    return blocks, classes


def applied(estimator: "Estimator", function: Callable[..., Any], X: Any) -> Any:
    """One of `training`'s functions of a fitted model, as a lazy array."""
    from prspec.data.distributed.arrays import mapped

    classes = estimator.fitted_.n_classes
    wide = function is training.log_probabilities or (function is training.scores and classes > 2)
    kind = np.int64 if function is training.decide and classes else np.float64
    own = copy(estimator)
    own.n_jobs = 1  # Dask has threads of its own
    return mapped(partial(own._apply, function), X, np.empty((0, classes)[: 1 + wide], kind))


def score(estimator: Any, metric: Callable[..., float], X: Any, y: Any, weight: Any) -> float:
    """The predictions are computed together with the columns that they are compared to."""
    from prspec.data.distributed.arrays import gathered

    predicted, y, weight = gathered(estimator.predict(X), y, weight)
    return metric(y, predicted, sample_weight=weight)
