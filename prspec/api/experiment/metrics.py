"""Scores of a fitted model on labelled rows."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from prspec import training
from prspec.api.experiment import ranking
from prspec.arrays import Floats, Vector
from prspec.data.batch import Batch
from prspec.data.source import InMemory, Source
from prspec.errors import DataError
from prspec.language import Spec, WeightedSpec
from prspec.language.invariance import scores_are_relative
from prspec.language.schema import Task
from prspec.training import Fitted
from prspec.training.losses import mean_loss

#: Scores for all classes, or for all pairs of them, can take more room than the rows themselves.
_SCORES_AT_ONCE = 1 << 22
#: Classes are imbalanced if the largest has this many times the weight of the smallest.
_IMBALANCE = 3

_OfRows = Callable[[Fitted, int | None, Batch], Vector]


def rows_at_once(fitted: Fitted, stored: int = 1) -> int:
    """So many can be predicted in little memory, with so many values in a row of X."""
    scores = fitted.n_classes ** (1 if fitted.strategy in (None, "one-vs-rest") else 2)
    return max(1, _SCORES_AT_ONCE // int(scores + fitted.n_targets + stored))


@dataclass(frozen=True)
class Metric:
    title: str
    #: A class that training never saw has the target -1.
    over: Callable[[Fitted, Source], float]
    tasks: tuple[Task, ...] = ("binary", "multiclass", "multilabel")
    #: It is between 0 and 1, and more is better. The others are errors, where less is.
    is_share: bool = False
    format: str = "#.5g"

    def show(self, value: float) -> str:
        return format(value, self.format)

    def cost(self, value: float) -> float:
        return -value if self.is_share else value


def is_imbalanced(totals: Floats) -> bool:
    """From the total weight of each class."""
    present = totals[totals > 0]
    return len(present) > 1 and bool(present.max() >= _IMBALANCE * present.min())


def _summed(of_rows: _OfRows, fitted: Fitted, source: Source) -> Floats:
    length = len(source.batch) if isinstance(source, InMemory) else rows_at_once(fitted)
    sums = source.fold(partial(_sums, partial(of_rows, fitted, source.n_jobs), length))
    if not sums.any():
        raise DataError("every row to score on has a weight of 0")
    return sums


def _sums(of_rows: Callable[[Batch], Floats], length: int, batch: Batch) -> Floats:
    return np.asarray(sum(some.given_to(of_rows) for some in batch.slices(length)))


def _mean(of_rows: _OfRows, fitted: Fitted, source: Source) -> float:
    """Over rows and targets."""
    return float(np.divide(*_summed(partial(_total, of_rows), fitted, source)))


def _total(of_rows: _OfRows, fitted: Fitted, n_jobs: int | None, rows: Batch) -> Floats:
    values = of_rows(fitted, n_jobs, rows)
    values = values.mean(axis=1) if values.ndim > 1 else values
    if (weight := rows.weight) is not None:
        values = np.where(weight > 0, values, 0) * weight
    return np.append(values.sum(), rows.totals(0))


def _tallies(fitted: Fitted, n_jobs: int | None, rows: Batch) -> Floats:
    """For each label, or each class and then an unseen one: the weight that is rightly given it,
    that has it, and that is given it."""
    decided, truth = training.decide(fitted, rows, n_jobs), rows.target
    weight = np.ones(len(rows)) if rows.weight is None else rows.weight
    if fitted.n_targets:
        return np.array([weight @ (decided * truth), weight @ truth, weight @ decided])
    count = partial(np.bincount, minlength=fitted.n_classes + 1)
    truth = truth % (fitted.n_classes + 1)
    right = weight * (decided == truth)
    return np.array([count(truth, right), count(truth, weight), count(decided, weight)])


def recalls(fitted: Fitted, source: Source) -> tuple[Floats, Floats]:
    """For each class and then an unseen one: its recall, or NaN, and its share of the rows."""
    right, true, _ = _summed(_tallies, fitted, source)
    return right / np.where(true > 0, true, np.nan), true / true.sum()


def _balanced_accuracy(fitted: Fitted, source: Source) -> float:
    return float(np.nanmean(recalls(fitted, source)[0]))


def _f1(fitted: Fitted, source: Source) -> float:
    tallies = _summed(_tallies, fitted, source)
    right, true, decided = tallies[:, 1:2] if fitted.n_classes == 2 else tallies
    met = true + decided > 0
    return float(np.mean(2 * right[met] / (true + decided)[met])) if met.any() else 0.0


def _area(of_curve: Callable[[ranking.Curve], float], fitted: Fitted, source: Source) -> float:
    curves = ranking.curves(fitted, source, rows_at_once(fitted))
    return float(np.mean([*map(of_curve, curves.values())]))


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


def _rmse(fitted: Fitted, source: Source) -> float:
    return math.sqrt(_mean(partial(_error, 2), fitted, source))


_percent = partial(Metric, is_share=True, format=".2%")
_fraction = partial(Metric, is_share=True, format=".4f")
#: The first that suits a task is its usual one.
METRICS = {
    "label-accuracy": _percent("label accuracy", partial(_mean, _each_is_right), ("multilabel",)),
    "accuracy": _percent("accuracy", partial(_mean, _is_right)),
    "balanced-accuracy": _percent(
        "balanced accuracy", _balanced_accuracy, ("binary", "multiclass")
    ),
    "auc": _fraction("AUC", partial(_area, ranking.Curve.auc)),
    "average-precision": _fraction(
        "average precision", partial(_area, ranking.Curve.average_precision)
    ),
    "f1": _fraction("F1", _f1),
    "log-loss": Metric("log loss", partial(_mean, _log_loss)),
    "rmse": Metric("RMSE", _rmse, ("regression",)),
    "mae": Metric("MAE", partial(_mean, partial(_error, 1)), ("regression",)),
    "loss": Metric("loss", mean_loss, ()),
}


def metric_name(*specs: Spec, asked: str | None = None) -> str:
    """The metric that was asked for, if it suits the specs, or else their usual one."""
    suitable = [name for name in METRICS if all(name in _suitable(spec) for spec in specs)]
    names = " and ".join(dict.fromkeys(f"`{spec.name}`" for spec in specs))
    # Two losses are compared only on request, unless neither spec has another metric.
    only_loss = suitable == ["loss"] and any(len(_suitable(spec)) > 1 for spec in specs)
    if not suitable or (only_loss and not asked):
        raise DataError(f"no metric suits {names} alike: only some give scores that stand alone")
    if asked is not None and asked not in suitable:
        raise DataError(f"--metric for {names} is one of {', '.join(suitable)}, not `{asked}`")
    for spec in specs:
        if asked == "log-loss" and not training.has_probabilities(spec):
            raise DataError(f"--metric log-loss needs probabilities, and `{spec.name}` gives none")
    usual = [name for name in _suitable(specs[0]) if name in suitable]
    return asked or (suitable if specs[1:] else usual)[0]


def _suitable(spec: Spec) -> list[str]:
    names = [name for name, metric in METRICS.items() if spec.task in metric.tasks]
    if not isinstance(spec, WeightedSpec):
        return names
    if scores_are_relative(spec):
        return ["loss"]
    # A flag that only the loss reads, such as `event`, says that some targets are not as they seem.
    flags = [c for c in spec.columns if c.domain == "flag" and c not in spec.prediction_columns]
    censored = spec.task == "regression" and flags and not spec.coupled
    return ["loss", *names] if censored else [*names, "loss"]
