"""`prspec.summary`."""

from collections.abc import Mapping
from copy import copy
from dataclasses import replace
from typing import Any

from prspec.api.inspection import ModelView, unwrapped
from prspec.api.summary.findings import Findings
from prspec.api.summary.table import Summary
from prspec.errors import DataError
from prspec.training.inputs import class_factors


def summary(
    model: Any,
    X: Any,
    y: Any,
    errors: str = "robust",
    *,
    sample_weight: Any = None,
    columns: Any = None,
    groups: Any = None,
    reference: Mapping[str, object] | None = None,
) -> Summary:
    """A fitted model's coefficients, with errors, intervals and p-values. Give the training data.

    `errors` is "robust", for any smooth loss, and clustered if there are `groups`; "model", for a
    negative log-likelihood; or "least-squares". `reference` maps a column of categories to the
    level that the others are shown against, and the target's name to such a class.
    """
    return findings_of(model, X, y, sample_weight, columns, groups, reference).summary(errors)


def findings_of(
    model: Any,
    X: Any,
    y: Any,
    sample_weight: Any,
    columns: Any,
    groups: Any,
    reference: Mapping[str, object] | None = None,
) -> Findings:
    view, (estimator, before) = ModelView.of(model, need_rows=False), unwrapped(model)
    spec, classes = view.fitted.spec, getattr(estimator, "classes_", None)
    X = X if before is None else before.transform(X)
    given = X, y, sample_weight, columns, groups
    # A copy, since Dask's rows leave their names on it.
    source, _ = copy(estimator)._source(spec, *given, resume=True, whole=True, classes=classes)
    if source.labels != tuple(view.labels):
        raise DataError(f"y must have the classes of training, {view.labels}")
    factors = estimator._class_factors(classes) if spec.has_classes else None
    factors = None if factors is None else class_factors(spec, factors, source)
    encoder = getattr(estimator, "encoder_", None)
    name = (encoder and encoder.rules.target) or getattr(y, "name", None) or "target"
    names = [*map(str, getattr(y, "columns", ()))] if spec.several_targets else []
    view = replace(view, target_name=str(name), target_names=names)
    how = reference or {}, estimator.n_jobs, bool(estimator.holdout)
    return Findings(view, source, encoder, factors, *how)
