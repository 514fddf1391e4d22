"""Specs as scikit-learn estimators."""

from prspec.api.estimators.classifier import Classifier
from prspec.api.estimators.regressor import Regressor

__all__ = ["Classifier", "Regressor"]
