"""Of all the weights that give the same scores, the shortest.

Those that the penalty names come first, so a penalty of 0 gives the limit of ever smaller ones.
With no penalty, it is the pseudoinverse's solution.
"""

from dataclasses import replace

import numpy as np

from prspec.arrays import Floats
from prspec.kernels import linalg
from prspec.solvers.hessians import MOST_IF_NEEDED
from prspec.solvers.objective import Objective

#: Conjugate gradients for the projection take at most so many products, to reach this residual.
_MOST_PRODUCTS, _RESIDUAL = 1000, 1e-13
#: Each bias costs a projection. It has no part in the null space if that leaves less than this.
_MOST_BIASES, _NO_PART = 20, 1e-6
#: A ridge below this share of the curvature leaves rounding a say along a null direction.
_DROWNED = 1e-8


class NullSpace:
    """The changes of the weights that the data cannot see."""

    def __init__(self, objective: Objective, weights: Floats, diagonal: Floats | None) -> None:
        """`diagonal` is the Hessian's, beside which a ridge may be too slight to have counted."""
        self._objective, self._weights, penalty = objective, weights, objective.penalty
        #: False if the space is too large to be found.
        self.known = True
        drowned = penalty.ridge <= (0 if diagonal is None else _DROWNED * diagonal)
        self._movable, self._factor = penalty.quadratic & drowned, None
        count = int(self._movable.sum())
        usable = objective.linear and objective.has_metric
        #: Whether a projection must stand in for a basis.
        self._large = usable and count > MOST_IF_NEEDED and bool(penalty.free.all())
        if usable and objective.bias_count < count <= MOST_IF_NEEDED:
            only = None if self._movable.all() else np.flatnonzero(self._movable)
            metric = not (objective.quadratic and objective.problem.facts.one_score)
            self._factor = self._factorised(only, metric)

    def _factorised(self, only: np.ndarray | None, metric: bool) -> linalg.Factor:
        objective, movable = self._objective, self._movable

        def times(directions: Floats) -> Floats:
            whole = self._whole(directions)
            return objective.loss_product(self._weights, whole, metric=metric)[:, movable]

        matrix = objective.loss_matrix(self._weights, only, metric=metric)
        sizes = objective.column_sizes(self._whole(matrix.diagonal()))[movable]
        return linalg.factorise(matrix, times, sizes, objective.resolution)

    def _whole(self, vectors: Floats) -> Floats:
        whole = np.zeros((*vectors.shape[:-1], self._objective.size))
        whole[..., self._movable] = vectors
        return whole

    @property
    def dimension(self) -> int:
        return 0 if self._factor is None else len(self._factor.null)

    @property
    def may_move(self) -> bool:
        return self._large or self.dimension > 0

    def shortest(self, weights: Floats) -> Floats:
        """`weights` and the result are the spec's own."""
        objective, ridge = self._objective, self._objective.penalty.ridge
        if self._large:
            return self._by_projection(weights)
        if self._factor is None or not self.dimension:
            return weights
        null = np.array(
            [objective.outward(row, change=True) for row in self._whole(self._factor.null)]
        )
        for scale in (np.sqrt(ridge), 1.0 * objective.penalty.named, np.ones(len(weights))):
            weights, null = _least(weights, null, scale)
        return weights

    def _by_projection(self, weights: Floats) -> Floats:
        """From the pseudoinverse's solution, the biases take over what they can."""
        named, weights = self._objective.penalty.named, self._projected(weights)
        if not 0 < np.sum(~named) <= _MOST_BIASES:
            return weights
        units = (1.0 * (np.arange(len(named)) == place) for place in np.flatnonzero(~named))
        null = np.array([unit - self._projected(unit) for unit in units])
        return _least(weights, null[np.linalg.norm(null, axis=1) > _NO_PART], 1.0 * named)[0]

    def _projected(self, weights: Floats) -> Floats:
        """Without a preconditioner, conjugate gradients never leave the span of the samples."""

        def times(vector: Floats) -> Floats:
            return np.asarray(uncentred.loss_product(weights, vector[None], metric=True)[0])

        uncentred = replace(self._objective, centring=None, journal=None)
        found, residual = np.zeros(len(weights)), times(weights)
        direction, size = residual.copy(), float(residual @ residual)
        goal = _RESIDUAL**2 * size
        for _ in range(_MOST_PRODUCTS):
            if size <= goal:
                return found
            product = times(direction)
            length = size / float(direction @ product)
            found, residual = found + length * direction, residual - length * product
            size, before = float(residual @ residual), size
            direction = residual + size / before * direction
        self.known = False
        return weights


def _least(weights: Floats, null: Floats, scale: Floats) -> tuple[Floats, Floats]:
    """Move along the rows of `null` to the least ‖scale·weights‖; and the rows that keep it so."""
    seen = null * scale
    idle = ~seen.any(axis=1)
    if idle.all():
        return weights, null
    # Weights of very different sizes need rows in falling order, and pivoting.
    order = np.argsort(-np.abs(seen).max(axis=0), kind="stable")
    active, matrix = null[~idle], seen[~idle].T[order]
    factor = linalg.of_root(matrix, np.zeros(len(active)))
    for _ in range(3):  # the normal equations, refined
        weights = weights - factor.solve((scale * weights)[order] @ matrix) @ active
    return weights, np.vstack([null[idle], factor.null @ active])
