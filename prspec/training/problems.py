"""From a spec with weights, its constants and some samples to the problem that solvers take."""

from collections.abc import Mapping

import numpy as np

from prspec.errors import DataError, SpecError
from prspec.kernels import interface
from prspec.kernels.constants import given_arrays
from prspec.kernels.problem import Problem
from prspec.kernels.samples import Samples
from prspec.kernels.shapes import Shapes, with_arrays
from prspec.kernels.threads import thread_count
from prspec.language import WeightedSpec
from prspec.language.kesler import kesler
from prspec.language.model import Value
from prspec.training.build import kernels_of
from prspec.training.selection import Selection
from prspec.training.strategies import Subproblem


def constants_for(
    spec: WeightedSpec, overrides: Mapping[str, object] | None, features: int, classes: int
) -> dict[str, Value]:
    """The plain constants, and the arrays at the shapes that such data give them."""
    given: dict[str, Value] = {**spec.constants_with(overrides), **given_arrays(spec, overrides)}
    return with_arrays(spec, given, Shapes.of(spec, given, features, classes).sizes)


def selection_for(
    spec: WeightedSpec, subproblem: Subproblem | None = None, rivals: int = 1
) -> Selection:
    return Selection(subproblem, rivals, columns=spec.columns, multilabel=spec.task == "multilabel")


def problem_for(
    spec: WeightedSpec,
    constants: Mapping[str, Value],
    samples: Samples,
    classes: int,
    n_jobs: int | None = None,
) -> Problem:
    shapes = Shapes.of(spec, constants, samples.X.shape[1], classes)
    if spec.reads_row and len(samples.weight) and np.ptp(samples.weights_of(samples.rows)):
        raise DataError(
            f"`{spec.name}` reads `row`, the position of a single row, so a weight cannot stand "
            "for repeats: unequal sample or class weights are not supported. Repeat the rows, or "
            "state a loss without `row`, such as Breslow's for ties in a Cox model."
        )
    return Problem.of(kernels_of(spec), shapes, constants, samples, thread_count(n_jobs))


def kesler_of(spec: WeightedSpec) -> WeightedSpec:
    if not kernels_of(spec).table(interface.FACTS)["linear"]:
        raise SpecError(
            f"Kesler's construction needs a score that is linear in the weights, and that of "
            f"`{spec.name}` is not. Use `one-vs-rest`, or give the spec a score for each class."
        )
    return kesler(spec)
