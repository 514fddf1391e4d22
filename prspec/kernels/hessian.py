"""The Hessian as a matrix, and as the `H` that a rule sees."""

from dataclasses import dataclass

import numpy as np

from prspec.arrays import Floats
from prspec.errors import TrainingError
from prspec.kernels import linalg, threads
from prspec.kernels.design.grouped import derivatives_of
from prspec.kernels.penalty import Penalty
from prspec.kernels.problem import Problem

#: Such a matrix takes 2 GB.
MAX_ORDER = 16_000


def hessian(problem: Problem, weights: Floats) -> Floats:
    """The Hessian of J, with the weights flattened in declared order."""
    if problem.size > MAX_ORDER:
        raise TrainingError(
            f"the Hessian of {problem.size:,} weights would take "
            f"{problem.size**2 / 2**27:,.0f} GB. "
            "Use `H @ v`, which never forms it, or `update: auto`."
        )
    with threads.one_blas_thread():
        of_loss = (
            _of_loss(problem, weights)
            if problem.spec.coupled
            else problem.merged(_of_loss, weights)
        )
        return Penalty(problem, with_norms=False).added_to(of_loss, weights)


def _of_loss(problem: Problem, weights: Floats) -> Floats:
    return derivatives_of(problem, problem.facts.linear).hessian(weights)


@dataclass(frozen=True)
class RuleHessian:
    """`H` at a step's starting weights."""

    problem: Problem
    weights: Floats
    #: Added to the diagonal. Validation uses it to try `solve` where H is singular.
    shift: float = 0.0

    def times(self, vector: Floats) -> Floats:
        return self.problem.hessian_times(self.weights, np.ascontiguousarray(vector))

    def _times_rows(self, directions: Floats) -> Floats:
        return np.array([self.times(row) + self.shift * row for row in directions])

    def solve(self, vector: Floats) -> Floats:
        matrix = hessian(self.problem, self.weights) + self.shift * np.eye(len(vector))
        if not np.isfinite(matrix).all():
            return np.full_like(vector, np.nan)
        # With a unit diagonal, the test does not depend on the features' units.
        units = linalg.units_of(matrix.diagonal())
        with threads.one_blas_thread():
            values, vectors = np.linalg.eigh(matrix / np.outer(units, units))
            positive = linalg.made_positive(matrix)[0]
            rank = linalg.factorise(positive, self._times_rows if positive is matrix else None).rank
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
