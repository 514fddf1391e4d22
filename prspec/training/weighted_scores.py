"""The scores and predictions of a fitted spec with weights."""

import numpy as np

from prspec.arrays import Floats
from prspec.data.batch import Batch
from prspec.kernels.columns import check_columns, columns_of
from prspec.kernels.problem import Problem
from prspec.kernels.samples import Samples, as_matrix, check_finite
from prspec.language import WeightedSpec
from prspec.language.decisions import scores_decide
from prspec.language.model import in_float32
from prspec.language.structure import structure_of
from prspec.training import linear, strategies
from prspec.training.bayes_rule import defined, normalised
from prspec.training.linear import models_of
from prspec.training.problems import problem_for
from prspec.training.records import Fitted

#: A log probability may exceed 0 by this much.
_ROUNDING = {"float64": 1e-9, "float32": 1e-5}


def _prepared(fitted: Fitted, rows: Batch, n_jobs: int | None) -> list[tuple[Problem, Floats]]:
    """For each two-class model or Kesler class: the problem for new rows, and its weights."""
    spec, classes = fitted.spec, fitted.n_targets or fitted.n_classes
    assert isinstance(spec, WeightedSpec)
    if not structure_of(spec).shows_nan:  # or else the first pass is the check
        check_finite(rows.X)
    check_columns(spec.prediction_columns, classes, rows)
    no_target = np.empty((0,) * (1 + spec.several_targets))
    samples = Samples.of(as_matrix(rows.X), no_target, columns=columns_of(spec.columns, rows))
    spec = in_float32(spec) if fitted.precision == "float32" else spec
    problem = problem_for(spec, {**fitted.constants, **fitted.arrays}, samples, classes, n_jobs)
    return [
        (problem.with_constants(own), weights) for own, weights in models_of(fitted, problem.shapes)
    ]


def discriminants(fitted: Fitted, rows: Batch, n_jobs: int | None) -> Floats:
    """g, with a row for each binary subproblem, class or target."""
    if (g := linear.scores(fitted, rows.X, n_jobs)) is not None:
        return defined(g, "finite score").T
    found = [problem.scores(weights) for problem, weights in _prepared(fitted, rows, n_jobs)]
    return defined((np.vstack(found) if found[1:] else found[0]).T, "finite score").T


def scores(fitted: Fitted, rows: Batch, n_jobs: int | None) -> Floats:
    spec = fitted.spec
    assert isinstance(spec, WeightedSpec)
    if not scores_decide(spec, fitted.constants, fitted.strategy):
        if spec.task == "multilabel":
            negative, positive = np.split(_logs(fitted, rows, n_jobs)[0], 2)
            return np.asarray((positive - negative).T)
        return predictions(fitted, rows, n_jobs)
    g = discriminants(fitted, rows, n_jobs)
    return (
        g.T if spec.per_class else strategies.combined_scores(fitted.strategy, fitted.n_classes, g)
    )


def predictions(fitted: Fitted, rows: Batch, n_jobs: int | None) -> Floats:
    """Log probabilities with a column for each class or label, or regression's values."""
    spec = fitted.spec
    if spec.task == "regression":
        assert isinstance(spec, WeightedSpec)
        if spec.predict or (values := linear.scores(fitted, rows.X, n_jobs)) is None:
            ((problem, weights),) = _prepared(fitted, rows, n_jobs)
            values = (problem.predictions if spec.predict else problem.scores)(weights).T
        values = defined(values, "finite value")
        return values if spec.several_targets else values[:, 0]
    logs = _logs(fitted, rows, n_jobs)
    if spec.task == "multilabel":
        return np.asarray(logs[0, fitted.n_targets :].T)
    if spec.task == "multiclass":
        return normalised(logs[0].T)
    return strategies.combined_log_probabilities(fitted.strategy, fitted.n_classes, logs)


def _logs(fitted: Fitted, rows: Batch, n_jobs: int | None) -> Floats:
    models = _prepared(fitted, rows, n_jobs)
    if fitted.strategy == "kesler":
        pairs = strategies.subproblems("one-vs-one", fitted.n_classes)
        problem, blocks = models[0][0], np.array([weights for _, weights in models])
        models = [(problem, blocks[pair.positive] - blocks[pair.negative]) for pair in pairs]
    logs = np.array([problem.predictions(weights) for problem, weights in models])
    return checked_logs(logs, _ROUNDING[fitted.precision])


def checked_logs(logs: Floats, rounding: float = _ROUNDING["float64"]) -> Floats:
    defined(np.vstack([*np.where(logs > rounding, np.nan, logs)]).T, "probability between 0 and 1")
    return logs
