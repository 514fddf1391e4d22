"""The curvature of a quadratic model of J, as a matrix or as products with vectors."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import lapack

from prspec.runtime.arrays import Floats

#: With a unit diagonal, less curvature than this cannot be told from none.
_FLAT = 1e-14
#: Below this, the rounding of a sum over many samples may be a large part of it.
_DOUBTFUL = 1e-12
#: From a triangle, less than this cannot be told from none.
_FLAT_ROOT = 1e-25
_MOST_PRODUCTS = 400
#: With a preconditioner that is nearly exact, this accuracy takes only a few products.
_CHEAP_ACCURACY = 1e-3


class Solution(NamedTuple):
    vector: Floats
    #: False if an iteration was cut short, so that the true decrease may be larger.
    complete: bool = True
    #: Whether it was cut short for taking too long.
    exhausted: bool = False


def square_root(matrix: Floats) -> Floats | None:
    """R with RᵀR = `matrix`, or None if that has negative curvature."""
    units = np.sqrt(np.abs(matrix.diagonal()))
    if np.count_nonzero(matrix) == np.count_nonzero(matrix.diagonal() > 0):
        return np.diag(units)[units > 0]
    units[units == 0] = 1
    values, vectors = np.linalg.eigh(matrix / units / units[:, None])
    noise = 100 * np.finfo(np.float64).eps * np.abs(values).max()
    kept = values > noise
    return None if values[0] < -100 * noise else (vectors[:, kept] * values[kept] ** 0.5).T * units


class Factors:
    """A positive definite stand-in for a symmetric matrix, which ignores the units of its rows."""

    def __init__(self, matrix: Floats, *, convex: bool, root: Floats | None = None) -> None:
        """With `root`, R such that RᵀR is the matrix, twice as many digits of it are known."""
        self.units = np.sqrt(np.abs(matrix.diagonal()))
        self.units[self.units == 0] = 1
        scaled = matrix / self.units / self.units[:, None]
        #: A direction in which the matrix is plainly negative, if there is one.
        self.downhill: Floats | None = None
        self._eigen: tuple[Floats, Floats] | None = None
        self._flat = _FLAT if root is None else _FLAT_ROOT
        least = self._flat * len(matrix) ** 0.5
        if root is None:
            factor, order, rank, _ = lapack.dpstrf(scaled.T, tol=least, lower=1)
        else:
            upper, order = lapack.dgeqp3(root / self.units)[:2]
            factor, rank = np.triu(upper).T, np.count_nonzero(upper.diagonal() ** 2 > least)
        self._kept, self._rest = order[:rank] - 1, order[rank:] - 1
        self._lower, self._below = np.asfortranarray(factor[:rank, :rank]), factor[rank:, :rank]
        #: Whether rounding may hide the curvature in some direction.
        self.doubtful = rank < np.count_nonzero(matrix.diagonal()) or bool(
            rank and self._lower[-1, -1] ** 2 < _DOUBTFUL
        )
        if len(self._rest) and not convex and root is None:
            remainder = scaled[np.ix_(self._rest, self._rest)] - self._below @ self._below.T
            if not np.abs(remainder).max() < 100 * _FLAT:
                values, vectors = np.linalg.eigh(scaled)
                self._eigen = np.maximum(np.abs(values), _FLAT * np.abs(values).max()), vectors
                self.downhill = vectors[:, 0] / self.units if values[0] < -1e-6 else None

    @cached_property
    def _null(self) -> Floats:
        """A basis of the directions with no curvature, in the scaled units."""
        basis = np.zeros((len(self.units), len(self._rest)))
        basis[self._rest, np.arange(len(self._rest))] = 1
        if len(self._kept):
            basis[self._kept] = -lapack.dtrtrs(self._lower, self._below.T, lower=1, trans=1)[0]
        return np.where(np.abs(basis) < 1e-9, 0.0, basis)

    @cached_property
    def _orthonormal_null(self) -> Floats:
        return np.linalg.qr(self._null / self.units[:, None])[0]

    def solve(self, right: Floats, negligible: float) -> Floats:
        """Directions with no curvature are left alone, if the gain in them is `negligible`."""
        scaled, solution = right / self.units, np.zeros(len(right))
        if self._eigen:
            values, vectors = self._eigen
            return np.asarray(vectors @ (scaled @ vectors / values) / self.units)
        if len(self._kept):
            solution[self._kept] = lapack.dpotrs(self._lower, scaled[self._kept], lower=1)[0]
        solution /= self.units
        if not len(self._rest):
            return solution
        slopes = scaled @ self._null
        if slopes @ slopes > self._flat * negligible:
            return np.asarray(solution + self._null @ slopes / self._flat / self.units)
        return np.asarray(solution - self._orthonormal_null @ (solution @ self._orthonormal_null))


class Matrix:
    def __init__(self, matrix: Floats, *, convex: bool, root: Floats | None = None) -> None:
        self.matrix, self.convex, self._root = matrix, convex, root
        self.diagonal = matrix.diagonal()

    @cached_property
    def factors(self) -> Factors:
        return Factors(self.matrix, convex=self.convex, root=self._root)

    def times(self, vector: Floats) -> Floats:
        return self.matrix @ vector

    def damped(self, damping: float, metric: Floats) -> "Matrix":
        return Matrix(self.matrix + damping * metric, convex=self.convex)

    def positive(self) -> "Matrix":
        """The same, with any negative curvature turned round."""
        if self.convex or self.factors._eigen is None:
            return self
        values, vectors = self.factors._eigen
        vectors = vectors * self.factors.units[:, None]
        return Matrix(vectors * values @ vectors.T, convex=True)

    def solve(
        self, right: Floats, accuracy: float, negligible: float, free: Any = None
    ) -> Solution:
        """With `free`, a mask, the other entries of the solution are held at 0."""
        if free is None or free.all():
            return Solution(self.factors.solve(right, negligible))
        solution = np.zeros(len(right))
        face = Factors(self.matrix[free][:, free], convex=self.convex)
        solution[free] = face.solve(right[free], negligible)
        return Solution(solution)


class Products:
    """Solves by conjugate gradients, preconditioned by `inverse` or else by `diagonal`."""

    def __init__(
        self,
        times: Callable[[Floats], Floats],
        diagonal: Floats,
        most: int = _MOST_PRODUCTS,
        inverse: Callable[[Floats], Floats] | None = None,
    ) -> None:
        self.times, self.diagonal, self._most, self.inverse = times, diagonal, most, inverse

    def damped(self, damping: float, metric: Floats) -> "Products":
        extra = damping * metric
        return Products(lambda v: self.times(v) + extra * v, self.diagonal + extra, self._most)

    def positive(self) -> "Products":
        return self

    def solve(
        self, right: Floats, accuracy: float, negligible: float, free: Any = None
    ) -> Solution:
        """Stops when the residual has shrunk by `accuracy`, or the curvature is not positive."""
        inverse = 1 / np.where(self.diagonal > 0, self.diagonal, 1.0)
        inverse = inverse if free is None else inverse * free
        better = self.inverse if free is None else None
        precondition = better or (lambda vector: inverse * vector)
        accuracy = min(accuracy, _CHEAP_ACCURACY) if better else accuracy
        solution, residual = np.zeros(len(right)), right.copy()
        direction = precondition(residual)
        size = first = float(residual @ direction)
        for _ in range(self._most if free is None else min(self._most, int(free.sum()) + 10)):
            if size <= accuracy**2 * first or size <= _FLAT * negligible:
                return Solution(solution)
            product = self.times(direction)
            curvature = float(direction @ product)
            least = _FLAT * float(direction**2 @ self.diagonal) or _FLAT * size
            # With `inverse`, the penalty gives true curvature, however slight beside the diagonal.
            if not curvature > (0 if better else least):
                return Solution(solution + size / max(least, -curvature) * direction, False)
            solution += size / curvature * direction
            residual -= size / curvature * product
            preconditioned = precondition(residual)
            size, before = float(residual @ preconditioned), size
            direction = preconditioned + size / before * direction
        return Solution(solution, False, exhausted=True)


Model = Matrix | Products


class Secants:
    """Recent steps and the changes of the gradient over them: the memory of BFGS."""

    def __init__(self, most: int) -> None:
        self._most = most
        self.pairs: list[tuple[Floats, Floats, float]] = []

    def add(self, step: Floats, change: Floats) -> None:
        if (curvature := float(step @ change)) > 1e-10 * float(np.abs(step) @ np.abs(change)):
            self.pairs = [*self.pairs[1 - self._most :], (step, change, curvature)]

    def solve(self, right: Floats, base: Callable[[Floats], Floats]) -> Floats:
        """Apply the inverse Hessian that `base` approximates, as corrected by the pairs."""
        shares = []
        for step, change, curvature in reversed(self.pairs):
            shares.append(step @ right / curvature)
            right = right - shares[-1] * change
        solution = base(right)
        for (step, change, curvature), share in zip(self.pairs, reversed(shares), strict=True):
            solution = solution + (share - change @ solution / curvature) * step
        return solution

    def corrected(self, model: Matrix) -> Matrix:
        matrix = model.matrix
        for step, change, curvature in self.pairs:
            if (expected := step @ (image := matrix @ step)) > 0:
                matrix = matrix + np.outer(change / curvature, change)
                matrix -= np.outer(image / expected, image)
        return Matrix(matrix, convex=True) if self.pairs else model
