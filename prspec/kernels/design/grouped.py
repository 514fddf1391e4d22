"""The derivatives of a loss over groups, for a score that reads X in place. H is YᵀLY."""

from functools import cached_property

import numpy as np

from prspec.arrays import Floats, Integers
from prspec.kernels.design.derivatives import Derivatives, LossSums
from prspec.kernels.design.design import Design, has_design
from prspec.kernels.problem import Problem

#: The values of Y that are made dense at once.
_DENSE_VALUES = 1 << 22
#: So many rows show the size of the curvature.
_ENOUGH_ROWS = 2000


def derivatives_of(
    problem: Problem, designed: bool, centre: Floats | None = None, radius: float | None = None
) -> Derivatives:
    if not (designed and has_design(problem)):
        return Derivatives(problem)
    return (GroupedDesign if problem.spec.grouped else Design)(problem, centre, radius)


class GroupedDesign(Design):
    """What it inherits takes L's diagonal for L, which serves for preconditioners."""

    _scores: tuple[Floats, Floats] | None = None
    _diagonal: tuple[Floats, Floats] | None = None

    def scores(self, weights: Floats) -> Floats:
        if self._scores is None or not np.array_equal(self._scores[0], weights):
            self._scores = weights.copy(), self.all_predictors(weights)[0]
        return self._scores[1]

    def loss(self, weights: Floats) -> LossSums:
        scores = self.scores(weights)
        _, value, slopes = self.problem.groups.at(scores)
        return LossSums(value, self._pulled_back(slopes[None])[0], float(np.abs(scores).max()))

    def _pulled_back(self, slopes: Floats) -> Floats:
        def over(piece: slice) -> Floats:
            Y, rows = self.matrix(piece, np.empty(0))
            return Y.combine(rows, slopes[:, piece])

        return self.coefficients.pull_back_rows(sum(self._over(over), np.zeros((1, 1))))

    def product(self, weights: Floats, directions: Floats, metric: bool = False) -> Floats:
        groups = self.problem.groups
        W = np.vstack([self.coefficients(direction, change=True)[0] for direction in directions])

        def changes(piece: slice) -> Floats:
            Y, rows = self.matrix(piece, weights)
            return Y.times(rows, W)

        times = groups.metric if metric else groups.curvature(self.scores(weights))
        return self._pulled_back(np.array([*map(times, np.hstack([*self._over(changes)]))]))

    def hessian(
        self, weights: Floats, only: Integers | None = None, metric: bool = False
    ) -> Floats:
        groups, (Y, rows) = self.problem.groups, self.matrix(slice(None), weights)
        times = groups.metric if metric else groups.curvature(self.scores(weights))
        places = np.arange(len(weights)) if only is None else only
        if len(rows) * Y.width <= _DENSE_VALUES:
            columns = groups.within(
                np.ascontiguousarray(self.jacobian(slice(None), weights).T[places])
            )
            matrix = np.array([*map(times, columns)]) @ columns.T
        else:
            units = (places[:, None] == np.arange(len(weights))).astype(np.float64)
            parts = np.array_split(units, -(-len(places) * len(rows) // _DENSE_VALUES))
            matrix = np.vstack(
                [self.product(weights, part, metric)[:, places] for part in parts if len(part)]
            )
            matrix *= matrix.any(axis=1)  # a change that the loss ignores has no curvature at all
        return np.asarray((matrix + matrix.T) / 2)

    def own_curvatures(self, part: slice, weights: Floats, damping: float = 0) -> Floats:
        return (np.abs(self._curvatures_at(weights)[part]) + damping * self.shares(part))[None]

    def diagonal(self, weights: Floats, metric: bool = False) -> Floats:
        if not metric:
            self._curvatures_at(weights)  # before the threads ask for it
        return super().diagonal(weights, metric)

    def diagonal_blocks(self, weights: Floats, columns: Integers | None, damping: float) -> Floats:
        self._curvatures_at(weights)
        return super().diagonal_blocks(weights, columns, damping)

    def _curvatures_at(self, weights: Floats) -> Floats:
        if self._diagonal is None or not np.array_equal(self._diagonal[0], weights):
            self._diagonal = weights.copy(), self.problem.groups.diagonal(self.scores(weights), 1)
        return self._diagonal[1]

    @cached_property
    def _few(self) -> "GroupedDesign":
        stride = self.problem.count // _ENOUGH_ROWS
        return self if stride < 2 else GroupedDesign(self.problem.thinned(stride), self.centre)

    def moments(self, weights: Floats) -> Floats:
        few = self._few
        groups = few.problem.groups
        slopes = groups.at(few.scores(weights)).slopes
        curvature = abs(few._curvatures_at(weights).sum())
        return np.array([np.abs(slopes).sum(), (slopes**2 / groups.shares).sum(), curvature])

    def gram_work(self, width: int) -> float:
        """A column of the Hessian costs as much as the loss does."""
        return super().gram_work(width) + width * self.problem.group_work
