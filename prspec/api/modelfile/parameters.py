"""An estimator's parameters as JSON values."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from prspec.errors import DataError


def stored(parameters: Mapping[str, Any]) -> dict[str, Any]:
    return {name: _plain(name, value) for name, value in parameters.items()}


def _plain(name: str, value: Any) -> Any:
    if isinstance(value, np.random.RandomState):
        return {"generator": _plain(name, value.get_state())}
    if isinstance(value, Mapping):
        # As pairs, since JSON's keys are text and the labels in `class_weight` need not be.
        return {"items": _plain(name, list(value.items()))}
    if hasattr(value, "__array__"):
        return _plain(name, np.asarray(value).tolist())
    if isinstance(value, list | tuple):
        return [_plain(name, item) for item in value]
    if value is None or isinstance(value, str | int | float):
        return value
    raise DataError(f"a model file cannot hold the {type(value).__name__} in `{name}`")


def restored(parameters: Mapping[str, Any]) -> dict[str, Any]:
    return {name: _restored(value) for name, value in parameters.items()}


def _restored(value: Any) -> Any:
    match value:
        case {"items": pairs}:
            return dict(pairs)
        case {"generator": state}:
            generator = np.random.RandomState()
            generator.set_state(tuple(state))
            return generator
    return value
