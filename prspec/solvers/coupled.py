"""J with means of weights, as the solvers see it. Its sums are those of the Lagrangian."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from prspec.arrays import Floats, Integers
from prspec.kernels.design.derivatives import LossSums
from prspec.kernels.means import Coupling, Evaluation
from prspec.kernels.problem import Problem
from prspec.kernels.shapes import Shapes
from prspec.solvers.centring import Centring
from prspec.solvers.objective import Journal, Objective, Point


def objective_of(problem: Problem, journal: Journal | None = None) -> Objective:
    if not problem.spec.coupled:
        return Objective(problem, Centring.of(problem), journal=journal)
    plain = CoupledObjective(problem, journal=journal)
    centring = Centring.of(problem.coupling.inner)
    biases = centring.coefficients.owners[:, -1] if centring else np.empty(0, np.int64)
    free = (biases < plain.size).all() and plain.penalty.free[biases].all()
    return replace(plain, centring=centring) if free else plain


@dataclass(frozen=True)
class _Sums:
    """The Lagrangian's objective, in the form that a coupling takes."""

    objective: Objective

    @property
    def shapes(self) -> Shapes:
        return self.objective.problem.shapes

    def loss(self, weights: Floats, *, with_gradient: bool = True) -> Evaluation:
        return self.objective.loss(weights.copy())[:3]

    def penalty(self, weights: Floats) -> Evaluation:
        return self.objective.problem.penalty(weights)

    def loss_product(self, weights: Floats, direction: Floats) -> Floats:
        return np.asarray(self.objective.loss_product(weights, direction[None].copy())[0])

    def penalty_product(self, weights: Floats, direction: Floats) -> Floats:
        return self.objective.problem.penalty_product(weights, direction)


@dataclass(frozen=True, eq=False)
class CoupledObjective(Objective):
    """Its `centring` is that of the Lagrangian, whose weights begin with its own."""

    @cached_property
    def _inner(self) -> Objective:
        original = self.original and self.original.coupling.inner
        return Objective(
            self.problem.coupling.inner, self.centring, original=original, journal=self.journal
        )

    @cached_property
    def _coupling(self) -> Coupling[_Sums]:
        return Coupling(self.problem.spec, _Sums(self._inner))

    def _padded(self, vectors: Floats) -> Floats:
        return np.pad(vectors, [(0, 0)] * (vectors.ndim - 1) + [(0, self._inner.size - self.size)])

    def loss(self, weights: Floats) -> LossSums:
        return LossSums(*self._coupling.loss(weights))

    def loss_matrix(
        self, weights: Floats, only: Integers | None = None, *, metric: bool = False
    ) -> Floats:
        own = np.arange(self.size) if only is None else only
        whole, inner = self._coupling.completed(weights), self._inner
        if metric:
            return inner.loss_matrix(whole, own, metric=True)
        places = np.append(own, np.arange(self.size, inner.size))
        over_rows, of_means = np.zeros((2, inner.size, inner.size))
        over_rows[np.ix_(places, places)] = inner.loss_matrix(
            whole, None if only is None else places
        )
        of_means = inner.penalty.added_to(of_means, whole)
        units = np.eye(self.size)[own]
        matrix = np.array(
            [self._coupling.reduced(u, over_rows.dot, of_means.dot)[own] for u in units]
        )
        return np.asarray((matrix + matrix.T) / 2)

    def loss_product(self, weights: Floats, directions: Floats, *, metric: bool = False) -> Floats:
        if metric:
            whole = self._coupling.completed(weights)
            return self._inner.loss_product(whole, self._padded(directions), metric=True)[
                :, : self.size
            ]
        return np.array([self._coupling.product(weights, row) for row in directions])

    def loss_diagonal(self, weights: Floats, *, metric: bool = False) -> Floats:
        """The means add a few directions of curvature to the diagonal that the rows give."""
        whole = self._coupling.completed(weights)
        of_metric = self._inner.loss_diagonal(whole, metric=True)[: self.size]
        own = of_metric if metric else self._inner.loss_diagonal(whole)[: self.size]
        return own if own.any() else of_metric

    def _moments(self, weights: Floats) -> Floats:
        return np.zeros(3)  # J is no sum of losses, so their slopes say nothing of its scale

    def gradient_noise(self, point: Point) -> Floats:
        whole = point._replace(weights=self._coupling.completed(point.weights))
        return self._inner.gradient_noise(whole)[: self.size]

    @cached_property
    def limit(self) -> float:
        return self._inner.limit

    def column_sizes(self, diagonal: Floats) -> Floats:
        return self._inner.column_sizes(self._padded(diagonal))[: self.size]

    def outward(self, weights: Floats, *, change: bool = False) -> Floats:
        return self._inner.outward(self._padded(weights), change=change)[: self.size]

    def inward(self, weights: Floats) -> Floats:
        return self._inner.inward(self._padded(weights))[: self.size]

    def thinned(self, stride: int) -> Objective:
        return self  # some of the rows would have other means

    @property
    def pass_work(self) -> float:
        return 2 * max(len(self._coupling.places), 1) * self._inner.pass_work

    @property
    def matrix_work(self) -> float:
        return self._inner.matrix_work
