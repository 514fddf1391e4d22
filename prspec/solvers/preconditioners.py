"""Approximate inverses of a Hessian that is too large to form, for conjugate gradients.

Each also bounds the gain that a residual may hide. A ridge penalty gives a true bound, r²/2λ.
Without one, only a residual near rounding rules out columns that nearly repeat each other.
"""

import math
from collections.abc import Callable
from copy import copy
from functools import cached_property

import numpy as np
from scipy import linalg

from prspec.arrays import Floats, Integers
from prspec.kernels.design.design import Design
from prspec.kernels.design.loops import centre_columns
from prspec.solvers.biases import Biases
from prspec.solvers.objective import Objective

#: The condition number that is allowed for: with no penalty; for a network, whose minimum is only
#: local; between a block and the rest; and within a block that is singular to rounding.
_UNBOUNDED, _LOCAL, _COUPLED, _SINGULAR = 1e16, 10.0, 1e4, 1e10
#: Columns go into the block if there are few, or their curvature is this many times the penalty's.
_FEW_COLUMNS, _STIFF = 128, 1e4
#: The multiply-adds that the blocks' decompositions may take, and the least eigenvalue kept.
_BLOCK_WORK, _LEAST_EIGENVALUE = 3e7, 1e-13
#: The values of Y that may be held at once (128 MB), and in a block that is only measured.
_MOST_VALUES, _BLOCK_VALUES = 1 << 24, 1 << 20
#: Weights without a penalty, such as a bias, are given this share of the loss's curvature as one.
_SLIGHT, _MOST_FREE = 1e-6, 10
#: Rows of Y are read as dense, which on sparse data must not cost more than so many passes.
_MOST_PASSES = 50


class Jacobi:
    """The diagonal."""

    def __init__(self, objective: Objective, weights: Floats, diagonal: Floats) -> None:
        self._objective, self._weights = objective, weights
        self._diagonal = diagonal if diagonal.min() > 0 else np.where(diagonal > 0, diagonal, 1.0)

    @cached_property
    def _inverse(self) -> Floats:
        return 1 / self._diagonal

    @cached_property
    def _least(self) -> Floats:
        """The least curvature that each weight is taken to have, however the others move."""
        objective, least = self._objective, self._diagonal / _LOCAL
        if not objective.linear:
            return least
        return np.maximum(objective.penalty.diagonal(self._weights), least / _UNBOUNDED)

    def on(self, reduced: Callable[[Floats], Floats]) -> "Jacobi":
        """For other variables, whose curvatures `reduced` gives."""
        other = copy(self)
        other._inverse, other._least = 1 / reduced(self._diagonal), reduced(self._least)
        return other

    def __call__(self, residual: Floats) -> Floats:
        return self._inverse * residual

    def most_gain(self, residual: Floats, size: float) -> float:
        """`size` is the residual times its image under the preconditioner."""
        return float(residual @ (residual / self._least)) / 2


class BlockJacobi(Jacobi):
    """For each linear predictor, the exact block of its bias and its stiffest columns.

    The other columns are measured from their means.
    """

    def __init__(
        self, objective: Objective, weights: Floats, diagonal: Floats, damping: float
    ) -> None:
        super().__init__(objective, weights, diagonal)
        self._biases = Biases.at(objective, weights)
        self._places, self._shifts = np.empty((0, 0), np.int64), objective.shifts
        design = objective.design
        if not (design and objective.has_metric and design.coefficients.one_to_one):
            return
        c, ridge = design.coefficients, objective.penalty.diagonal(weights)
        columns = _stiffest(c.owners, diagonal, ridge)
        if not len(columns):
            return
        measured = columns[columns < c.width - 1]
        whole = len(measured) == c.width - 1
        given = weights, None if whole else measured, damping
        blocks = np.zeros((c.linear, 1, 1))
        if len(columns) > 1:
            blocks = objective.total("blocks", Design.diagonal_blocks, *given)
        self._places, factors = c.owners[:, columns], c.factors[:, columns]
        blocks = blocks[:, : len(columns), : len(columns)] * factors[:, None] * factors[:, :, None]
        np.einsum("kii->ki", blocks)[...] = diagonal[self._places]
        units = np.sqrt(self._diagonal[self._places])
        roots = np.array([*map(_inverse_root, blocks / units[:, None] / units[:, :, None])])
        singular = np.square(roots).sum(axis=(1, 2)).max() > 0.01 / _LEAST_EIGENVALUE
        self._root, self._doubt = roots / units[:, :, None], _SINGULAR if singular else _COUPLED
        if self._biases:
            self._biases = self._biases.apart_from(self._places)
            self._centred = self._biases.inverse_diagonal(diagonal)
            self._centred[self._places] = 0

    def _without_shift(self, vector: Floats) -> Floats:
        """A common shift of the classes has only the penalty's curvature, and needs no step.

        It is taken out in place: in a residual it is only rounding.
        """
        return np.asarray(centre_columns(vector, self._shifts)) if self._shifts.size else vector

    def __call__(self, residual: Floats) -> Floats:
        residual, biases = self._without_shift(residual), self._biases
        if not self._places.size:
            return self._without_shift(self._inverse * residual)
        inner = residual[self._places][:, None] @ self._root
        in_blocks = (self._root @ inner.swapaxes(1, 2))[..., 0]
        if biases:
            result = biases.scaled(residual, self._centred)
            result[self._places] += in_blocks
        else:
            result = self._inverse * residual
            result[self._places] = in_blocks
        return self._without_shift(result)

    def most_gain(self, residual: Floats, size: float) -> float:
        if self._biases and self._objective.has_ridge_bound and self._places.shape[1] < 2:
            return self._biases.most_gain(residual)
        residual = self._without_shift(residual)
        gains = residual / self._least
        if not self._places.size:
            return float(gains @ residual) / 2
        gains[self._places] = 0
        inner = residual[self._places][:, None] @ self._root
        return float(gains @ residual + self._doubt * np.square(inner).sum()) / 2


def _inverse_root(block: Floats) -> Floats:
    """R with RRᵀ = |block|⁻¹, for a block with a unit diagonal."""
    factor, failed = linalg.lapack.dpotrf(block)
    if not failed:
        root: Floats = linalg.lapack.dtrtri(factor, overwrite_c=True)[0]
        if np.square(root).sum() < 1 / _LEAST_EIGENVALUE:
            return root
    values, vectors = np.linalg.eigh(block)
    return np.asarray(vectors / np.sqrt(np.maximum(np.abs(values), _LEAST_EIGENVALUE)))


def _stiffest(owners: Integers, diagonal: Floats, ridge: Floats) -> Integers:
    most = math.floor((_BLOCK_WORK / len(owners)) ** (1 / 3))
    is_plain = owners.min(axis=0) >= 0
    if len(columns := np.flatnonzero(is_plain)) <= min(_FEW_COLUMNS, most):
        return columns
    stiff = np.flatnonzero(is_plain & (diagonal / _STIFF > ridge)[owners].any(axis=0))
    places = owners[:, stiff]
    stiffness = (diagonal[places] / np.maximum(ridge[places], 1e-100)).max(axis=0)
    return np.sort(stiff[np.argsort(-stiffness, kind="stable")[:most]])


class LowRank:
    """For fewer samples than weights: H = P + YᵀDY, with the samples that add most to it.

    They are few enough to be factorised, and H without the others is inverted exactly.
    """

    @staticmethod
    def applies(objective: Objective) -> bool:
        problem, penalty = objective.problem, objective.penalty
        plain = problem.in_memory and problem.facts.one_score and not objective.proximal
        dense_enough = objective.count * objective.size <= _MOST_PASSES * objective.pass_work
        held = not penalty.general and np.sum(penalty.ridge <= 0) <= _MOST_FREE
        return bool(plain and held and dense_enough and objective.count < objective.size)

    @staticmethod
    def cost_in_passes(objective: Objective) -> int:
        held = min(objective.count, _MOST_VALUES // objective.size)
        return int(held**2 * objective.size / objective.pass_work / 16)

    def __init__(
        self, objective: Objective, weights: Floats, diagonal: Floats, damping: float
    ) -> None:
        design, ridge, count = objective.design, objective.penalty.ridge, objective.count
        assert design is not None
        # A column far from zero can stand in for a bias, at no more than that column's penalty.
        slight = min(_SLIGHT, 0.01 * np.min(ridge / diagonal, where=ridge > 0, initial=np.inf))
        units = np.sqrt(np.where(ridge > 0, ridge, np.where(diagonal > 0, slight * diagonal, 1.0)))
        roots = np.sqrt(design.own_curvatures(slice(0, count), weights, damping)[0])

        def scaled(places: slice | Integers) -> Floats:
            Y = design.jacobian(places, weights)
            Y *= roots[places, None]
            Y /= units
            return Y

        length = max(1, _BLOCK_VALUES // objective.size)
        blocks = (scaled(slice(start, start + length)) for start in range(0, count, length))
        sizes = np.concatenate([np.square(block, out=block) @ (ridge > 0) for block in blocks])
        order = np.argsort(-sizes, kind="stable")
        # A sample that adds less than the penalty does is no trouble to conjugate gradients.
        chosen = order[: max(1, min(int(np.sum(sizes > 1)), _MOST_VALUES // objective.size))]
        # Woodbury's formula would subtract numbers that agree in all their digits. QR does not.
        self._basis, R = linalg.qr(scaled(chosen).T, True, mode="economic", check_finite=False)
        self._triangle = np.linalg.qr(np.vstack([R.T, np.eye(len(R))]), mode="r")
        self._units = units

    def __call__(self, residual: Floats) -> Floats:
        basis, scaled = self._basis, residual / self._units
        inside = scaled @ basis
        outside = scaled - basis @ inside
        outside -= basis @ (outside @ basis)  # H would magnify what rounding left inside
        inside = linalg.cho_solve((self._triangle, False), inside, check_finite=False)
        return np.asarray((outside + basis @ inside) / self._units)

    def most_gain(self, residual: Floats, size: float) -> float:
        """The samples left out only add curvature."""
        return _LOCAL * abs(size) / 2


Preconditioner = Jacobi | LowRank
