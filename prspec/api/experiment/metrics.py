"""Scores of a fitted model on labelled rows."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from prspec import training
from prspec.arrays import Floats, Vector
from prspec.data.batch import Batch
from prspec.data.source import InMemory, Source
from prspec.errors import DataError
from prspec.language import Spec, WeightedSpec
from prspec.language.invariance import ignores_common_shift
from prspec.language.schema import Task
from prspec.training import Fitted
from prspec.training.losses import mean_loss

#: Scores for all classes, or for all pairs of them, can take more room than the rows themselves.
_SCORES_AT_ONCE = 1 << 22


def rows_at_once(fitted: Fitted, stored: int = 1) -> int:
    """So many can be predicted in little memory, with so many values in a row of X."""
    scores = fitted.n_classes ** (1 if fitted.strategy in (None, "one-vs-rest") else 2)
    return max(1, _SCORES_AT_ONCE // int(scores + fitted.n_targets + stored))


@dataclass(frozen=True)
class Metric:
    """A mean over rows and targets. A class that training never saw has the target -1."""

    title: str
    #: None for the spec's own loss over groups, which takes all the rows at once.
    of_rows: Callable[[Fitted, int | None, Batch], Vector] | None
    tasks: tuple[Task, ...] = ("binary", "multiclass", "multilabel")
    #: A share of the rows, where more is better. The others are errors, where less is.
    is_share: bool = False
    #: Each class counts equally, whatever its size.
    by_class: bool = False
    finish: Callable[[float], float] = float

    def over(self, fitted: Fitted, source: Source) -> float:
        if self.of_rows is None:
            return mean_loss(fitted, source.whole())
        length = len(source.batch) if isinstance(source, InMemory) else rows_at_once(fitted)
        totals, counts = source.fold(partial(self._sums, fitted, source.n_jobs, length))
        if not counts.any():
            raise DataError("every row to score on has a weight of 0")
        return self.finish(np.mean(totals[counts > 0] / counts[counts > 0]))

    def _sums(self, fitted: Fitted, n_jobs: int | None, length: int, batch: Batch) -> Floats:
        """The sum of the rows' values and their count, for each class or for all."""
        assert self.of_rows
        of_rows = partial(self.of_rows, fitted, n_jobs)
        values = np.concatenate([some.given_to(of_rows) for some in batch.slices(length)])
        values = values.mean(axis=1) if values.ndim > 1 else values
        if (weight := batch.weight) is not None:
            values = np.where(weight > 0, values, 0) * weight
        if not self.by_class:
            return np.array([[values.sum()], batch.totals(0)], np.float64)
        count = partial(np.bincount, batch.target + 1, minlength=fitted.n_classes + 1)
        return np.array([count(values), count(weight)], np.float64)

    def show(self, value: float) -> str:
        return f"{value:.2%}" if self.is_share else f"{value:#.5g}"

    def cost(self, value: float) -> float:
        return -value if self.is_share else value


def _is_right(fitted: Fitted, n_jobs: int | None, rows: Batch) -> Vector:
    right = _each_is_right(fitted, n_jobs, rows)
    return np.asarray(right.all(axis=1)) if fitted.n_targets else right


def _each_is_right(fitted: Fitted, n_jobs: int | None, rows: Batch) -> Vector:
    return np.asarray(training.decide(fitted, rows, n_jobs) == rows.target)


def _log_loss(fitted: Fitted, n_jobs: int | None, rows: Batch) -> Vector:
    logs = training.log_probabilities(fitted, rows, n_jobs)
    if fitted.n_targets:
        with np.errstate(divide="ignore"):
            return -np.where(rows.target > 0, logs, np.log(-np.expm1(np.minimum(logs, 0))))
    return np.where(rows.target >= 0, -logs[np.arange(len(rows)), rows.target], np.inf)


def _error(power: int, fitted: Fitted, n_jobs: int | None, rows: Batch) -> Vector:
    return np.asarray(np.abs(training.decide(fitted, rows, n_jobs) - rows.target) ** power)


#: The first that suits a task is its usual one.
METRICS = {
    "label-accuracy": Metric("label accuracy", _each_is_right, ("multilabel",), is_share=True),
    "accuracy": Metric("accuracy", _is_right, is_share=True),
    "balanced-accuracy": Metric(
        "balanced accuracy", _is_right, ("binary", "multiclass"), is_share=True, by_class=True
    ),
    "log-loss": Metric("log loss", _log_loss),
    "rmse": Metric("RMSE", partial(_error, 2), ("regression",), finish=math.sqrt),
    "mae": Metric("MAE", partial(_error, 1), ("regression",)),
    "loss": Metric("loss", None, ()),
}


def metric_name(*specs: Spec, asked: str | None = None) -> str:
    """The metric that was asked for, if it suits the specs, or else their usual one."""
    suitable = [name for name in METRICS if all(name in _suitable(spec) for spec in specs)]
    names = " and ".join(dict.fromkeys(f"`{spec.name}`" for spec in specs))
    if not suitable:
        raise DataError(f"no metric suits {names} alike: only some give scores that stand alone")
    if asked is not None and asked not in suitable:
        raise DataError(f"--metric for {names} is one of {', '.join(suitable)}, not `{asked}`")
    for spec in specs:
        if asked == "log-loss" and not training.has_probabilities(spec):
            raise DataError(f"--metric log-loss needs probabilities, and `{spec.name}` gives none")
    return asked or suitable[0]


def _suitable(spec: Spec) -> list[str]:
    names = [name for name, metric in METRICS.items() if spec.task in metric.tasks]
    if not (isinstance(spec, WeightedSpec) and spec.grouped):
        return names
    # Scores that the loss only compares have no origin, unless a statistic gives them one.
    anchored = spec.needed_for("g") & {formula.name for formula in spec.statistics}
    return ["loss"] if ignores_common_shift(spec) and not anchored else [*names, "loss"]
