"""Scores of a fitted model on labelled rows."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from prspec import training
from prspec.errors import DataError
from prspec.language import Spec
from prspec.training import Fitted


@dataclass(frozen=True)
class Metric:
    title: str
    #: Takes the model, X, and each row's value or class. A class that training never saw is -1.
    of: Callable[[Fitted, Any, Any], float]
    regression: bool = False
    #: A share of the rows, where more is better. The others are errors, where less is.
    is_share: bool = False

    def show(self, value: float) -> str:
        return f"{value:.2%}" if self.is_share else f"{value:#.5g}"

    def cost(self, value: float) -> float:
        return -value if self.is_share else value


def _accuracy(fitted: Fitted, X: Any, codes: Any) -> float:
    return float(np.mean(training.decide(fitted, X) == codes))


def _balanced_accuracy(fitted: Fitted, X: Any, codes: Any) -> float:
    right = training.decide(fitted, X) == codes
    return float(np.mean([right[codes == code].mean() for code in np.unique(codes)]))


def _log_loss(fitted: Fitted, X: Any, codes: Any) -> float:
    logs = training.log_probabilities(fitted, X)[np.arange(len(codes)), codes]
    return -float(np.where(codes >= 0, logs, -np.inf).mean())


def _rmse(fitted: Fitted, X: Any, target: Any) -> float:
    return float(np.sqrt(np.mean((training.decide(fitted, X) - target) ** 2)))


def _mae(fitted: Fitted, X: Any, target: Any) -> float:
    return float(np.mean(np.abs(training.decide(fitted, X) - target)))


METRICS = {
    "accuracy": Metric("accuracy", _accuracy, is_share=True),
    "balanced-accuracy": Metric("balanced accuracy", _balanced_accuracy, is_share=True),
    "log-loss": Metric("log loss", _log_loss),
    "rmse": Metric("RMSE", _rmse, regression=True),
    "mae": Metric("MAE", _mae, regression=True),
}


def metric_name(spec: Spec, asked: str | None = None) -> str:
    """The metric that was asked for, if it suits the spec, or else the task's usual one."""
    regression = spec.task == "regression"
    suitable = [name for name, metric in METRICS.items() if metric.regression == regression]
    if asked is not None and asked not in suitable:
        raise DataError(
            f"--metric for `{spec.name}` is one of {', '.join(suitable)}, not `{asked}`"
        )
    if asked == "log-loss" and not training.has_probabilities(spec):
        raise DataError(f"--metric log-loss needs probabilities, and `{spec.name}` gives none")
    return asked or suitable[0]
