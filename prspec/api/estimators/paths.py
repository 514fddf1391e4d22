"""`prspec.path`."""

from collections.abc import Iterator
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np
from sklearn import model_selection
from sklearn.base import clone

from prspec.api.estimators import lazy
from prspec.api.estimators.base import Estimator, warn
from prspec.api.experiment.metrics import metric_name
from prspec.api.experiment.paths import Fold, Folds, Path, checked_values, follow
from prspec.data.source import InMemory, Source
from prspec.errors import DataError
from prspec.language import Spec
from prspec.training import Fitted, Options, Report
from prspec.training.paths import checked


def path(
    estimator: Any,
    X: Any,
    y: Any,
    over: str = "lambda",
    values: Any = None,
    cv: Any = None,
    *,
    metric: str = "loss",
    sample_weight: Any = None,
    columns: Any = None,
    groups: Any = None,
) -> Path:
    """Fit a `Classifier` or `Regressor`, which is left as it is, for many values of a constant.

    `cv` is a number of folds, a scikit-learn splitter, pairs of rows to train on and to score, or
    "loo" for leave-one-out from one fit.
    """
    if not isinstance(estimator, Estimator):
        raise DataError(
            "a path needs a prspec.Classifier or Regressor, not a "
            f"{type(estimator).__name__}. Apply any other steps to X first."
        )
    if lazy.is_dask(X):
        raise DataError("a path is not supported with Dask: it needs the rows in memory")
    model, found = clone(estimator), list[Path]()
    given = None if values is None else checked_values(values)

    def train(spec: Spec, source: Source, options: Options, _: Fitted | None) -> Fitted:
        assert isinstance(source, InMemory)
        name = metric_name(checked(spec, over), asked=metric or "loss")
        folds = (
            cv
            if cv is None or (isinstance(cv, str) and cv == "loo")
            else _folds(cv, source, options)
        )
        found.append(result := follow(spec, source, options, over, given, folds, name))
        return result.chosen or replace(result.fits[0], report=Report(0.0, True, ""))

    model._fit(X, y, sample_weight, columns, groups=groups, train=train)
    (result,) = found
    for sentence in result.warnings:
        warn(sentence)
    if result.chosen:
        result.estimator = model.set_params(**{f"constants__{over}": result.best})
    return result


def _splitter(count: int, source: InMemory, seed: int) -> Any:
    """Shuffled, with each class spread evenly and each group whole."""
    if source.batch.group is not None:
        kind = model_selection.StratifiedGroupKFold if source.labels else model_selection.GroupKFold
        return kind(count)
    kind = model_selection.StratifiedKFold if source.labels else model_selection.KFold
    return kind(count, shuffle=True, random_state=seed)


def _folds(cv: Any, source: InMemory, options: Options) -> Folds:
    rows = source.batch
    try:
        splitter = _splitter(int(cv), source, options.seed) if isinstance(cv, Integral) else cv
        if hasattr(splitter, "split") and not isinstance(cv, str):
            splitter = splitter.split(rows.X, rows.target, rows.group)
        pairs = [(rows.place_array[rest], rows.place_array[held]) for rest, held in splitter]
    except (TypeError, ValueError, IndexError) as error:
        pairs, cause = [], "" if isinstance(cv, str) else f": {error}"
    else:
        cause = ""
    if not pairs:
        raise DataError(f'`cv` must be a number of folds, a splitter or "loo", that suits X{cause}')

    def each() -> Iterator[Fold]:
        for rest, held in pairs:
            # The other rows get a weight of 0, so that X is not copied.
            weight = np.bincount(rest, minlength=len(rows)) * (
                1.0 if rows.weight is None else rows.weight
            )
            kept = replace(rows, columns={**rows.columns, "weight": weight})
            yield Fold(
                InMemory(kept, source.labels), InMemory(rows.take(held), source.labels), options
            )

    return Folds(len(pairs), each())
