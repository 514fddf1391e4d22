"""A fitted model's own loss on other rows."""

from dataclasses import replace
from functools import partial

import numpy as np

from prspec.arrays import Floats
from prspec.data.batch import Batch
from prspec.data.source import InMemory, Source
from prspec.errors import DataError
from prspec.kernels.statistics import check_means, statistics_of
from prspec.language import WeightedSpec
from prspec.solvers.coupled import CoupledObjective
from prspec.solvers.objective import Objective
from prspec.training import restored, strategies
from prspec.training.records import Fitted


def mean_loss(fitted: Fitted, source: Source) -> float:
    """With no penalty. With several two-class models, it is the mean of theirs."""
    spec = fitted.spec
    assert isinstance(spec, WeightedSpec)
    if spec.grouped or spec.coupled:
        source = InMemory(source.whole())
    totals, weights = source.fold(partial(_sums, fitted, source.n_jobs))
    if not weights.any():
        raise DataError("every row to score on has a weight of 0")
    return float(np.mean(totals[weights > 0] / weights[weights > 0]))


def _sums(fitted: Fitted, n_jobs: int | None, rows: Batch) -> Floats:
    """Each run's summed loss and weight, over the rows whose class training saw."""
    classes = fitted.n_classes
    sums = np.zeros((2, len(strategies.subproblems(fitted.strategy, classes))))
    rows = rows.take(rows.target >= 0) if classes and rows.target.min() < 0 else rows
    if not (len(rows) and rows.totals(0).any()):
        return sums
    source = InMemory(rows, [*map(str, range(classes))])
    for run, problem, weights in rows.given_to(
        lambda _: [*restored.problems(fitted, source, n_jobs)]
    ):
        spec, total = problem.spec, problem.total_weight
        if spec.grouped:  # what only the loss reads, such as a count of pairs, is of these rows
            problem = problem.with_constants({"n": total})
            if own := {formula.name for formula in spec.statistics} - spec.needed_for("g"):
                found = statistics_of(problem)
                problem = problem.with_constants({name: found[name] for name in own})
        # A sum over these rows stands for one over as many as training had.
        size = 1.0 if spec.reduce == "mean" else problem.n
        check_means(problem := replace(problem, scale=size / total))
        objective = CoupledObjective(problem) if spec.coupled else Objective(problem)
        value, _, max_score, _ = objective.loss(weights)
        objective.check_range(max_score, "while scoring")
        sums[:, run] = value / size * total, total
    return sums
