"""A fitted model's own loss on other rows."""

from functools import partial

from prspec.data.batch import Batch
from prspec.errors import DataError
from prspec.kernels.columns import check_columns
from prspec.kernels.shapes import Shapes
from prspec.kernels.statistics import statistics_of
from prspec.language import WeightedSpec
from prspec.training import strategies
from prspec.training.records import Fitted
from prspec.training.weighted import models_of, problem_for, selection_for


def mean_loss(fitted: Fitted, rows: Batch) -> float:
    """For a loss over groups. With several two-class models, it is the mean of theirs.

    The scores keep the statistics of training. Those of the loss alone are of these rows.
    """
    spec, classes = fitted.spec, fitted.n_classes
    assert isinstance(spec, WeightedSpec) and spec.grouped
    rows.given_to(partial(check_columns, spec.columns, classes))
    rows = rows.take(rows.target >= 0) if classes else rows
    shapes = Shapes.of(spec, {**fitted.constants, **fitted.arrays}, fitted.n_features, classes)
    subproblems = strategies.subproblems(fitted.strategy, classes) if classes else [None]
    losses, in_scores = [], spec.needed_for("g")
    for subproblem, (constants, weights) in zip(
        subproblems, models_of(fitted, shapes), strict=True
    ):
        if len(samples := selection_for(spec, subproblem).samples(rows)):
            problem = problem_for(spec, constants, samples, classes)
            if own := {f.name for f in spec.statistics} - in_scores:
                found = statistics_of(problem)
                problem = problem.with_constants({name: found[name] for name in own})
            total = problem.loss(weights, with_gradient=False).value / problem.scale
            losses.append(total / problem.total_weight)
    if not losses:
        raise DataError("every row to score on has a weight of 0")
    return sum(losses) / len(losses)
