"""Estimators to model files and back."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from prspec.api import modelfile
from prspec.api.estimators import Classifier, Regressor
from prspec.api.modelfile import parameters
from prspec.data.rules import Rules
from prspec.errors import DataError
from prspec.language import Spec, library, load_spec


def save_model(estimator: Classifier | Regressor, path: str | Path) -> None:
    """Write a fitted estimator to one file, which `load_model` and `prspec predict` read."""
    if not isinstance(estimator, Classifier | Regressor):
        raise DataError(
            f"save_model takes a prspec.Classifier or Regressor, not a {type(estimator).__name__}. "
            "Save a search's `best_estimator_`; a whole pipeline needs pickle."
        )
    if not hasattr(estimator, "fitted_"):
        raise DataError("this estimator is not fitted yet, so there is nothing to save")
    encoder = getattr(estimator, "encoder_", None)
    names = None if encoder else getattr(estimator, "feature_names_in_", None)
    own = {
        name: value for name, value in estimator.get_params(deep=False).items() if name != "spec"
    }
    model = modelfile.SavedModel(
        estimator.fitted_,
        vars(estimator)["classes_"] if estimator.fitted_.n_classes else np.empty(0, object),
        encoder,
        None if names is None else list(names),
        parameters.stored(own),
        getattr(estimator, "frame_columns_", {}),
    )
    modelfile.write(path, model)


def load_model(path: str | Path) -> Classifier | Regressor:
    """Read a model file. One from `prspec train` takes the table's own columns, text and all."""
    model = modelfile.read(path)
    fitted, names = model.fitted, model.feature_names
    kind = Regressor if fitted.spec.task == "regression" else Classifier
    try:
        estimator = kind(_as_parameter(fitted.spec), **parameters.restored(model.parameters))
    except (TypeError, ValueError, LookupError, OverflowError) as error:
        raise DataError(f"{path} is damaged: its parameters do not fit ({error}).") from None
    estimator.fitted_, estimator.n_features_in_ = fitted, fitted.n_features
    estimator.frame_columns_ = model.frame_columns
    if model.encoder:
        estimator.encoder_, rules = model.encoder, model.encoder.rules
        estimator.n_features_in_, names = len(rules.columns) or fitted.n_features, _names(rules)
    if names is not None:
        estimator.feature_names_in_ = np.array(names, object)
    if isinstance(estimator, Classifier) and fitted.n_targets:
        estimator.classes_ = np.arange(fitted.n_targets)
    elif isinstance(estimator, Classifier):
        estimator.classes_ = _as_values(model.classes) if model.encoder else model.classes
    return estimator


def _as_parameter(spec: Spec) -> Any:
    """The spec's name if it is a shipped one, else its text: its file may be gone or edited."""
    is_shipped = spec.name in library.shipped() and load_spec(spec.name).digest == spec.digest
    return spec.name if is_shipped else spec.document


def _names(rules: Rules) -> list[str] | None:
    return [rule.name for rule in rules.columns] if rules.has_header and rules.columns else None


def _as_values(labels: Any) -> Any:
    """Labels from a file as the numbers or booleans that print as they were typed, if all do."""
    for read in (int, float, "True".__eq__):
        with suppress(ValueError, TypeError):
            values = np.array([read(label) for label in labels])
            if values.dtype.kind in "bif" and [*map(str, values)] == [*labels]:
                return values
    return labels
