"""Measure columns from their medians, which changes only the biases.

Where a column's size is r times its spread, the Hessian's condition number grows by r², and the
scores lose digits. Years, coordinates and timestamps are all of that kind.
"""

from dataclasses import dataclass

import numpy as np

from prspec.arrays import Floats, Integers
from prspec.kernels.design.coefficients import Coefficients
from prspec.kernels.penalty import Penalty
from prspec.kernels.problem import Problem
from prspec.language.structure import structure_of

_ROWS_LOOKED_AT = 31
#: Centring a sparse matrix takes a copy, so a column must be this many times its spread from 0.
_FAR_IF_SPARSE = 30

_FAR_IF_DEAR, _MANY_PRODUCTS = 10.0, 1e6


@dataclass(frozen=True, eq=False)
class Centring:
    """A change of variables, between the spec's weights and those of the centred columns."""

    centre: Floats
    coefficients: Coefficients

    @classmethod
    def of(cls, problem: Problem, centre: Floats | None = None) -> "Centring | None":
        """None unless each linear predictor has a bias that is free to change."""
        if not structure_of(problem.spec).in_place:
            return None
        coefficients = Coefficients.of(problem.shapes, problem.constants)
        biases = coefficients.owners[:, -1]
        if centre is None:
            if (biases < 0).any() or not (centre := _centre_for(problem, coefficients)).any():
                return None
            if not Penalty(problem).free[biases].all():
                return None
        return cls(centre, coefficients) if centre is not None and centre.any() else None

    def inward(self, weights: Floats) -> Floats:
        return self._moved(weights, 1, change=False)

    def outward(self, weights: Floats, *, change: bool = False) -> Floats:
        """With `change`, of a direction in place of a point."""
        return self._moved(weights, -1, change)

    def _moved(self, weights: Floats, sign: int, change: bool) -> Floats:
        c, moved = self.coefficients, weights.copy()
        shift = c(weights, change=change)[0][:, :-1] @ self.centre
        moved[c.owners[:, -1]] += sign * shift / c.factors[:, -1]
        return moved

    def uncentred(self, diagonal: Floats) -> Floats:
        """About what a Hessian's diagonal would be for the columns as they are."""
        c = self.coefficients
        of_biases = diagonal[c.owners[:, -1]] / c.factors[:, -1] ** 2
        squares = np.outer(of_biases, np.append(self.centre, 0) ** 2)
        return diagonal + c.pull_back(squares, np.zeros(c.bare), power=2)


def _centre_for(problem: Problem, coefficients: Coefficients) -> Floats:
    X = problem.samples.X
    if not problem.samples.sparse:
        # A product with several vectors would copy the rows, which a slight offset is not worth.
        is_dear = coefficients.linear > 1 and problem.count * coefficients.size > _MANY_PRODUCTS
        medians = far_medians(problem, _FAR_IF_DEAR if is_dear else 1.0)
        return far_medians(problem) if is_dear and medians.any() else medians
    if problem.in_memory and np.abs(X.data[: X.indptr[min(X.shape[0], 8)]]).max(initial=0) <= 1:
        return np.zeros(X.shape[1])  # dummies and shares, which need no closer look
    medians = far_medians(problem, _FAR_IF_SPARSE)
    return np.where(medians == 1, 0.0, medians)


def far_medians(problem: Problem, ratio: float = 1.0, *, varying: bool = False) -> Floats:
    """Each column's median if that is over `ratio` times its spread, and otherwise 0."""
    if not problem.in_memory:
        problem = problem.thinned(max(1, min(32, problem.count // 10_000)))
    low, median, high = problem.merged(_quartiles, combine=_first)
    far = (np.abs(median) > ratio * (high - low)) & np.isfinite(median)
    return np.where(far & (high > low) if varying else far, median, 0.0)


def _quartiles(problem: Problem) -> Floats:
    samples = problem.samples
    some = samples.X[samples.rows_of_X(samples.rows[:: -(-len(samples) // _ROWS_LOOKED_AT)])]
    columns: Integers | slice = slice(None)
    if samples.sparse:  # any other column's quartiles are 0
        columns = np.flatnonzero(4 * np.bincount(some.indices) >= some.shape[0] - 4)
        some = some[:, columns].toarray()
    quartiles = np.zeros((3, samples.X.shape[1]))
    quartiles[:, columns] = np.sort(some, axis=0)[len(some) * np.arange(1, 4) // 4]
    return quartiles


def _first(left: Floats, right: Floats) -> Floats:
    return left
