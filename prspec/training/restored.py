"""A fitted model's criterion again, on its training rows or on others."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from prspec.arrays import Floats
from prspec.data.source import InMemory, Source
from prspec.kernels.columns import check_columns
from prspec.kernels.problem import Problem
from prspec.kernels.shapes import Shapes
from prspec.language import WeightedSpec
from prspec.language.model import Value
from prspec.training import strategies
from prspec.training.fitting import check_streams
from prspec.training.inputs import check_target, check_weights, check_width
from prspec.training.linear import models_of
from prspec.training.partitioned.problem import PartitionedProblem
from prspec.training.problems import kesler_of, problem_for, selection_for
from prspec.training.records import Fitted


def problems(
    fitted: Fitted, source: Source, n_jobs: int | None = None
) -> Iterator[tuple[int, Problem, Floats]]:
    """Each run's number, problem and weights. Its statistics and its `n` are those of training."""
    spec, classes = fitted.spec, fitted.n_targets or fitted.n_classes
    assert isinstance(spec, WeightedSpec)
    check_width(fitted, source.width)
    check_weights(source)
    check_target(spec, source.census.examples)
    if spec.columns:
        source.without_features().fold(partial(check_columns, spec.columns, classes))
    constants: dict[str, Value] = {**fitted.constants, **fitted.arrays}
    if fitted.strategy == "kesler":
        spec = kesler_of(spec)
    shapes = Shapes.of(spec, constants, source.width, classes)
    if fitted.strategy == "kesler":
        own: dict[str, Value] = {**constants, **fitted.statistics}
        runs = [(selection_for(spec, None, classes - 1), (own, shapes.join(fitted.weights)))]
    else:
        pairs = strategies.subproblems(fitted.strategy, classes)
        selections = [selection_for(spec, p if spec.task == "binary" else None) for p in pairs]
        runs = list(zip(selections, models_of(fitted, shapes), strict=True))
    for run, (selection, (own, weights)) in enumerate(runs):
        if isinstance(source, InMemory):
            if not len(samples := selection.samples(source.batch)):
                continue
            problem = problem_for(spec, own, samples, classes, n_jobs)
        else:
            check_streams(spec)
            problem = problem_for(spec, own, selection.examples(source.census), classes, n_jobs)
            extent = selection.extent_in(source, source.census)
            problem = PartitionedProblem.over(problem, source, selection, extent)
        # A pair of classes trained on a part of the rows, which these are taken to be like.
        share = problem.total_weight / float(source.census.totals.sum())
        yield run, problem.with_constants({"n": share * fitted.total_weight}), weights


def class_weighted(source: Source, factors: Floats | None, problem: Problem) -> Problem:
    """The weight of each of a source's rows is multiplied, and J's scale stays."""
    if factors is None:
        return problem
    if isinstance(problem, PartitionedProblem):
        return replace(problem, source=problem.source.class_weighted(factors))
    weight = problem.samples.weight * factors[source.whole().target]
    return replace(problem, samples=replace(problem.samples, weight=weight))
