"""Specs as scikit-learn estimators."""

from prspec.estimators.classifier import Classifier
from prspec.estimators.regressor import Regressor

__all__ = ["Classifier", "Regressor"]
