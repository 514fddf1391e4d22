"""The gradient of one large mini-batch after another, spread over threads."""

import numpy as np

from prspec.runtime import threads
from prspec.runtime.arrays import Floats, Rows
from prspec.runtime.problem import Evaluation, Problem

_PIECE_WORK, _MOST_PIECES = 10_000_000, 16


class SplitBatches:
    """A step may take only a millisecond, so its buffers and bindings are made once."""

    def __init__(self, problem: Problem, batch_size: int) -> None:
        self._problem = problem
        self._kernel = problem.kernel("loss_gradient")
        pairs = round(batch_size * problem.row_work / _PIECE_WORK / 2)
        self._gradients = np.empty((min(2 * max(pairs, 1), _MOST_PIECES), problem.size))

    def evaluate(self, weights: Floats, rows: Rows) -> Evaluation:
        """The step's loss, and the gradient of that and its penalty, valid until the next call."""
        problem, kernel, gradients = self._problem, self._kernel, self._gradients
        scale, share = problem.step_factors(rows)
        fixed = problem.constant_array, problem.shapes.array
        length = -(-len(rows) // len(gradients))

        def piece(number: int) -> list[tuple[float, float]]:
            gradient = gradients[number]
            gradient.fill(0)
            if number == 0 and problem.kernels.has("penalty_gradient"):
                problem.kernels.get("penalty_gradient")(weights, *fixed, share, gradient)
            some = rows[number * length : (number + 1) * length]
            calls = problem.samples.arguments(some, dense=kernel.dense)
            return [kernel.call(*data, weights, *fixed, scale, True, gradient) for _, data in calls]

        pieces = threads.together(piece, len(gradients), problem.threads)
        costs, reaches = zip(*(result for results in pieces for result in results), strict=True)
        with np.errstate(all="ignore"):
            for other in gradients[1:]:
                np.add(gradients[0], other, out=gradients[0])
        return Evaluation(sum(costs), gradients[0], float(np.max(reaches)))
