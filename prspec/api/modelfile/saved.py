"""What a model file holds."""

from dataclasses import dataclass, field
from typing import Any

from prspec.data import Encoder
from prspec.training import Fitted


@dataclass(frozen=True)
class SavedModel:
    fitted: Fitted
    #: The labels, in the order of the scores; empty for regression.
    classes: Any
    #: From a table's columns to the features, if the model was trained on a file.
    encoder: Encoder | None = None
    #: If it was trained on a data frame.
    feature_names: list[str] | None = None
    #: The estimator's parameters but `spec`, as JSON values.
    parameters: dict[str, Any] = field(default_factory=dict)
    #: The names that a data frame had for the spec's columns, where they were not the spec's own.
    frame_columns: dict[str, list[str]] = field(default_factory=dict)
