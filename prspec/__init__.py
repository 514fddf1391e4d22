"""A compiler for classifiers: formulas in YAML, derived gradients, validated Numba kernels."""

import importlib
from typing import TYPE_CHECKING, Any

from prspec.errors import (
    DataError,
    PrspecError,
    SpecError,
    TrainingError,
    TrainingWarning,
    ValidationError,
)

if TYPE_CHECKING:
    from prspec.api.estimators import Classifier, Regressor
    from prspec.api.estimators.paths import path
    from prspec.api.estimators.saving import load_model, save_model
    from prspec.api.export import export
    from prspec.api.separable import separability
    from prspec.api.summary.estimators import summary
    from prspec.api.tracing import trace
    from prspec.model import load
    from prspec.report import save_report

#: Imported on first use: scikit-learn alone takes longer to import than most commands take to run.
_LAZY = {
    "Classifier": "api.estimators",
    "Regressor": "api.estimators",
    "export": "api.export",
    "load": "model",
    "load_model": "api.estimators.saving",
    "path": "api.estimators.paths",
    "save_model": "api.estimators.saving",
    "save_report": "report",
    "separability": "api.separable",
    "summary": "api.summary.estimators",
    "trace": "api.tracing",
}

__all__ = [
    "Classifier",
    "DataError",
    "PrspecError",
    "Regressor",
    "SpecError",
    "TrainingError",
    "TrainingWarning",
    "ValidationError",
    "export",
    "load",
    "load_model",
    "path",
    "save_model",
    "save_report",
    "separability",
    "summary",
    "trace",
]


def __getattr__(name: str) -> Any:
    if name == "plot":  # not in `__all__`, since it needs an extra
        return importlib.import_module("prspec.plot")
    if name not in _LAZY:
        raise AttributeError(f"module 'prspec' has no attribute {name!r}")
    return getattr(importlib.import_module(f"prspec.{_LAZY[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
