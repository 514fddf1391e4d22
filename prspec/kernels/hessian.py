"""The Hessian as a matrix, and as the `H` that a rule sees."""

from dataclasses import dataclass

import numpy as np

from prspec.arrays import Floats
from prspec.errors import TrainingError
from prspec.kernels import threads
from prspec.kernels.design import Design
from prspec.kernels.problem import Problem

#: Such a matrix takes 2 GB.
MAX_ORDER = 16_000


def hessian(problem: Problem, weights: Floats) -> Floats:
    """The Hessian of J, with the weights flattened in declared order."""
    return problem.merged(loss_hessian, weights) + penalty_hessian(problem, weights)


def loss_hessian(problem: Problem, weights: Floats) -> Floats:
    if problem.size > MAX_ORDER:
        raise TrainingError(
            f"the Hessian of {problem.size:,} weights would take "
            f"{problem.size**2 / 2**27:,.0f} GB. "
            "Use `H @ v`, which never forms it, or `update: auto`."
        )
    if not problem.kernels.has("hessian_product"):
        return np.zeros((problem.size, problem.size))
    if not problem.kernels.has("design"):
        columns = np.array([problem.loss_product(weights, unit) for unit in np.eye(problem.size)])
        return (columns + columns.T) / 2
    return Design(problem).hessian(weights)


def penalty_hessian(problem: Problem, weights: Floats) -> Floats:
    if problem.facts.separable_penalty or not problem.kernels.has("penalty_product"):
        return np.diag(problem.penalty_product(weights, np.ones(problem.size)))
    return np.array([problem.penalty_product(weights, unit) for unit in np.eye(problem.size)])


@dataclass(frozen=True)
class RuleHessian:
    """`H` at a step's starting weights."""

    problem: Problem
    weights: Floats
    #: Added to the diagonal. Validation uses it to try `solve` where H is singular.
    shift: float = 0.0

    def times(self, vector: Floats) -> Floats:
        return self.problem.hessian_times(self.weights, np.ascontiguousarray(vector))

    def solve(self, vector: Floats) -> Floats:
        matrix = hessian(self.problem, self.weights) + self.shift * np.eye(len(vector))
        if not np.isfinite(matrix).all():
            return np.full_like(vector, np.nan)
        # With a unit diagonal, the test does not depend on the features' units.
        units = np.sqrt(np.abs(np.diag(matrix)))
        units[units == 0] = 1
        with threads.one_blas_thread():
            values, vectors = np.linalg.eigh(matrix / np.outer(units, units))
        rank = int(np.sum(np.abs(values) > 1e-14 * np.abs(values).max()))
        if rank < len(values):
            raise TrainingError(
                f"`solve(H, ...)` has no answer: H is singular, with rank {rank} for {len(values)} "
                "weights. Some change of the weights leaves J's slope as it is: a feature is "
                "constant or repeats others, the step has too few samples, the classes are "
                "separable, or (as in softmax) all scores can shift together. Add a penalty on "
                "every weight, the biases too, or use `update: auto`, which copes with this."
            )
        solution: Floats = vectors @ (vectors.T @ (vector / units) / values) / units
        return solution
