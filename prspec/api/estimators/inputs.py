"""scikit-learn's checks of X and y, with its messages.

They take longer than a small fit, so a plain array or frame that is sure to pass goes around them.
"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.utils import check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, column_or_1d, validate_data

from prspec.api.estimators.columns import Columns
from prspec.arrays import is_sparse
from prspec.errors import DataError
from prspec.language import Spec
from prspec.wording import listed


@contextmanager
def _as_data_error() -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise DataError(str(error)) from None


@contextmanager
def _naming_text(X: Any) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        pandas = sys.modules.get("pandas")
        is_frame = pandas and isinstance(X, pandas.DataFrame)
        if not (is_frame and len(words := X.select_dtypes(exclude=["number", "bool"]).columns)):
            raise
        raise ValueError(
            f"{error}. An estimator takes numbers, unlike {listed(map(str, words))}. Encode "
            "categories first, as with pandas.get_dummies or scikit-learn's OneHotEncoder."
        ) from None


def _is_plain(values: Any, ndim: int, kinds: str) -> bool:
    """A subclass, such as a masked array, is not plain."""
    is_array = type(values) is np.ndarray and values.size > 0
    return is_array and values.ndim == ndim and values.dtype.kind in kinds


def rows(estimator: Any, X: Any, columns: Columns, *, reset: bool) -> tuple[Any, dict[str, Any]]:
    """X as numbers, and the spec's columns. With `reset` the estimator notes X's features."""
    features, values = columns.split(X)
    if reset:
        estimator.__dict__.pop("encoder_", None)
    elif encoder := getattr(estimator, "encoder_", None):
        table = encoder.table_for(X)
        stated = {n: values[n] for n in values.keys() & {*columns.values, *columns.sources}}
        rest = {column.name for column in columns.wanted} - stated.keys()
        return encoder.transform(table), stated | encoder.named(table, rest)
    return _features(estimator, features, reset=reset), values


def _plain_features(X: Any) -> tuple[Any, list[str] | None]:
    """X's values if they are plain, or else None; and the names of its columns."""
    names = None
    if (pandas := sys.modules.get("pandas")) and type(X) is pandas.DataFrame:
        names = X.columns.tolist()
        distinct = {*map(type, names)} == {str} and X.columns.is_unique
        X = X.to_numpy() if distinct and _is_plain(X.iloc[:1].to_numpy(), 2, "biuf") else None
    elif is_sparse(X) and X.format == "csr" and X.dtype.kind == "f" and X.ndim == 2 and X.nnz:
        return X, None
    return X if _is_plain(X, 2, "biuf") else None, names


def _features(estimator: Any, X: Any, *, reset: bool) -> Any:
    values, names = _plain_features(X)
    if values is not None and reset:
        estimator.n_features_in_ = values.shape[1]
        estimator.__dict__.pop("feature_names_in_", None)
        if names:
            estimator.feature_names_in_ = np.array(names, object)
    if values is not None and values.shape[1] == estimator.n_features_in_:
        known = getattr(estimator, "feature_names_in_", None)
        if names == (None if known is None else known.tolist()):
            return values
    with _as_data_error(), _naming_text(X):
        # Kernels find a NaN during their first pass; a pass of its own would cost an epoch.
        checks: dict[str, Any] = {"accept_sparse": "csr", "ensure_all_finite": False}
        checks["dtype"] = [np.float64, np.float32]
        names = getattr(X, "columns", None)
        if not (isinstance(names, list) and all(isinstance(name, str) for name in names)):
            return validate_data(estimator, X, reset=reset, **checks)
        X = check_array(X, estimator=estimator, input_name="X", **checks)
    # scikit-learn before 1.9 does not see the column names of Polars 2.
    if reset:
        estimator.feature_names_in_, estimator.n_features_in_ = np.array(names, object), len(names)
    elif names != (known := list(getattr(estimator, "feature_names_in_", names))):
        raise DataError(
            "The feature names should match those that were passed during fit, in the same order: "
            f"X has {listed(names)}, and the model takes {listed(known)}."
        )
    return X


def target(estimator: Any, spec: Spec, y: Any) -> Any:
    if (
        (pandas := sys.modules.get("pandas"))
        and type(y) is pandas.Series
        and isinstance(y.dtype, np.dtype)
    ):
        y = y.to_numpy()
    if _is_plain(y, 1, "biufU"):
        return y
    if y is None:
        name = type(estimator).__name__
        raise DataError(f"{name} requires y to be passed, but the target y is None")
    if spec.several_targets:
        return y.toarray() if is_sparse(y) else np.asarray(y)
    if len(shape := getattr(y, "shape", (0,))) == 2 and shape[-1] > 1:
        raise DataError(
            f"y should be a 1d array, and has the shape {shape}: `{spec.name}` takes one target. "
            "For several, use a `multilabel` spec, or a regression with `g[c]`."
        )
    with _as_data_error():
        return column_or_1d(y, warn=True)


def check_discrete(classes: Any) -> None:
    if isinstance(classes[0], bytes):
        raise DataError("labels cannot be bytes. Decode them, as with y.astype(str)")
    if not _is_plain(classes, 1, "biuU"):
        with _as_data_error():
            check_classification_targets(np.repeat(classes, 3))


def seed_of(random_state: Any) -> int:
    if random_state is None or isinstance(random_state, Integral):
        return int(random_state or 0)
    with _as_data_error():
        return int(check_random_state(random_state).randint(2**31 - 1))
