"""How the gradient varies among the rows, for robust errors. Each result is a sum over them."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial, reduce

import numpy as np

from prspec.arrays import Floats, Integers
from prspec.kernels import interface
from prspec.kernels.design.derivatives import Derivatives
from prspec.kernels.design.design import Design
from prspec.kernels.problem import Problem

#: Takes some samples, and for each direction their losses' slopes along it.
_Sum = Callable[[slice, Floats], Floats]


class _Outer(Design):
    """Its Hessian is Σ share·s·sᵀ, for each sample's gradient s."""

    def _curvatures(self, part: slice, weights: Floats, metric: bool) -> Floats:
        slope = self.terms(part, self.predictors(part, weights)).slope
        return np.asarray(slope[:, None] * (slope * self.shares(part)))

    def in_predictors(self, weights: Floats) -> Floats:
        parts = self._parts(slice(0, len(self._rows)), self._count**2)
        return np.asarray(sum(self._curvatures(p, weights, False).sum(axis=2) for p in parts))

    def along(self, weights: Floats, directions: Floats, total: _Sum) -> Floats:
        changes = [self.coefficients(direction, change=True) for direction in directions]
        W, bare = (np.array(arrays) for arrays in zip(*changes, strict=True))
        stacked, linear = W.reshape(-1, W.shape[2]), W.shape[1]

        def block(part: slice) -> Floats:
            slope = self.terms(part, self.predictors(part, weights)).slope
            Y, rows = self.matrix(part, weights)
            moved = Y.times(rows, stacked).reshape(len(W), linear, -1)
            return total(
                part, np.einsum("rks,ks->rs", moved, slope[:linear]) + bare @ slope[linear:]
            )

        def over(piece: slice) -> Floats:
            return reduce(joined, map(block, self._parts(piece, W.shape[2] + 2 * len(stacked))))

        return reduce(joined, self._over(over, len(W) * self.problem.row_work, len(W) ** 2))


def outer_products(batch: Derivatives, weights: Floats, only: Integers | None) -> Floats:
    """For a design. Like any Gram matrix, it has half the digits of the rows."""
    return _Outer(batch.problem, batch.centre).hessian(weights, only)


def slope_products(batch: Derivatives, weights: Floats) -> Floats:
    """The same for the slopes in the predictors."""
    return _Outer(batch.problem, batch.centre).in_predictors(weights)


def along(batch: Derivatives, weights: Floats, directions: Floats, by_group: bool) -> Floats:
    """With u a sample's slopes along the directions: Σ share·u·uᵀ.

    `by_group`, each group has the row of its number: Σ share·u, and then Σ share.
    """
    total = partial(_summed, batch, by_group)
    if isinstance(batch, Design):
        return _Outer(batch.problem, batch.centre).along(weights, directions, total)
    if batch.problem.spec.grouped:
        return total(slice(None), _through_scores(batch.problem, weights, directions))
    return total(
        slice(None), np.array([directions @ s for s in _one_by_one(batch.problem, weights)]).T
    )


def joined(left: Floats, right: Floats) -> Floats:
    """A batch knows only the groups up to its own last one."""
    left, right = (left, right) if len(left) >= len(right) else (right, left)
    total = left.copy()
    total[: len(right)] += right
    return total


def _summed(batch: Derivatives, by_group: bool, part: slice, slopes: Floats) -> Floats:
    samples, shares = batch.problem.samples, batch.shares(part)
    if not by_group:
        return np.asarray(slopes * shares @ slopes.T)
    groups = samples.groups_of(samples.rows[part])
    sums = [np.bincount(groups, row) for row in (*(slopes * shares), shares)]
    return np.array(sums, np.float64).T


def _through_scores(problem: Problem, weights: Floats, directions: Floats) -> Floats:
    """A row's part in its group's gradient. Only their sum has a meaning."""
    slopes = problem.groups.at(problem.scores(weights)[0]).slopes / problem.groups.shares
    points = (np.append(weights, direction) for direction in directions)
    changes = [problem.outputs(interface.SCORE_CHANGES, point, 1)[0][0] for point in points]
    return np.asarray(slopes * changes)


def _one_by_one(problem: Problem, weights: Floats) -> Iterator[Floats]:
    unweighted = replace(problem.samples, weight=np.empty(0))
    for row in unweighted.rows[:, None]:
        yield replace(problem, samples=unweighted.only(row), scale=1.0).loss(weights).gradient
