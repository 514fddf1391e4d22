"""Train a random spec on a small table, at sizes that validation did not choose."""

import warnings
from random import Random
from typing import Any

import numpy as np
from scipy import sparse

from prspec import DataError, TrainingError, training
from prspec.language import WeightedSpec


def table_for(spec: WeightedSpec, width: int, classes: int, rows: int = 12) -> tuple[Any, ...]:
    """The arguments of `training.in_memory`."""
    rng = np.random.default_rng(width)
    X = rng.uniform(-1, 1, (rows, width)) * (rng.random((rows, width)) < 0.7)
    classes = 2 if spec.task == "binary" else classes
    labels = tuple(map(str, range(classes))) if spec.has_classes else ()
    target = np.arange(rows) % classes
    if spec.several_targets:
        target = 1.0 * ((target[:, None] + np.arange(classes)) % 3 == 0)
    columns = {}
    for column in spec.columns:
        values = rng.uniform(0.1, 0.9, (rows, classes) if column.per_class else rows)
        columns[column.name] = np.arange(rows) // 3 % 2 if column.domain == "flag" else values
    weight = None if spec.reads_row else rng.uniform(0.5, 2, rows)
    return X, target, labels, weight, columns, np.arange(rows) // 5 if spec.grouped else None


def check_fits(spec: WeightedSpec) -> None:
    """It trains or says why not. Under a stated rule, sparse rows give what dense ones do."""
    random, values = Random(spec.digest), []
    X, *rest = table_for(spec, random.choice([1, 2, 3, 5]), random.choice([2, 3]))
    for rows in (X, sparse.csr_array(X)):
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("error", RuntimeWarning)
                source = training.in_memory(rows, *rest)
                fitted = training.fit(spec, source, training.Options(epochs=2))
        except (DataError, TrainingError):
            return
        values.append(fitted.report.criterion)
    if spec.rule and not {"H"} & spec.rule.reads:
        assert np.isclose(*values, rtol=1e-6, equal_nan=True), f"dense and sparse differ: {values}"
