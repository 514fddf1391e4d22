"""Factorisations of a symmetric matrix that ignore the units of its rows."""

from functools import cached_property

import numpy as np
from scipy.linalg import lapack

from prspec.arrays import Floats, Integers

#: With a unit diagonal, less curvature than this cannot be told from none.
FLAT = 1e-14
#: Below this, the rounding of a sum over many samples may be a large part of it.
_DOUBTFUL = 1e-12
#: Above this, the order of elimination does not matter.
_AMPLE = 1e-5
#: From a triangle, less than this cannot be told from none.
_FLAT_ROOT = 1e-25


def units_of(matrix: Floats) -> Floats:
    """What to divide the rows and columns by for a unit diagonal."""
    units = np.sqrt(np.abs(matrix.diagonal()))
    units[units == 0] = 1
    return np.asarray(units)


def root_of(matrix: Floats) -> Floats | None:
    """R with RᵀR = `matrix`, or None if that has negative curvature."""
    if np.count_nonzero(matrix) == np.count_nonzero(matrix.diagonal() > 0):
        return np.sqrt(matrix[matrix.diagonal() > 0])
    units = units_of(matrix)
    values, vectors = np.linalg.eigh(in_units(matrix, units))
    noise = 100 * np.finfo(np.float64).eps * np.abs(values).max()
    kept = values > noise
    return None if values[0] < -100 * noise else (vectors[:, kept] * values[kept] ** 0.5).T * units


def in_units(matrix: Floats, units: Floats) -> Floats:
    scaled = matrix * (1 / units)
    scaled *= 1 / units[:, None]
    return scaled


def _cholesky(matrix: Floats, units: Floats) -> tuple[Floats, Integers, int]:
    """The lower factor, the order of its rows, and the rank. Pivoting takes twice the time."""
    factor, failed = lapack.dpotrf(in_units(matrix, units).T, lower=1, clean=0, overwrite_a=1)
    if not failed and factor.diagonal().min(initial=1) ** 2 > _AMPLE:
        return factor, np.arange(len(matrix)), len(matrix)
    least = FLAT * len(matrix) ** 0.5
    factor, order, rank, _ = lapack.dpstrf(in_units(matrix, units).T, least, 1, overwrite_a=1)
    return factor, order - 1, rank


class Factors:
    """A positive definite stand-in for a symmetric matrix, which ignores the units of its rows."""

    def __init__(self, matrix: Floats, *, convex: bool, root: Floats | None = None) -> None:
        """With `root`, R such that RᵀR is the matrix, twice as many digits of it are known."""
        self.units = units_of(matrix)
        #: A direction in which the matrix is plainly negative, if there is one.
        self.downhill: Floats | None = None
        self._eigen: tuple[Floats, Floats] | None = None
        self._flat = FLAT if root is None else _FLAT_ROOT
        if root is None:
            factor, order, rank = _cholesky(matrix, self.units)
        else:
            upper, order = lapack.dgeqp3(root / self.units)[:2]
            rank = int(np.sum(upper.diagonal() ** 2 > _FLAT_ROOT * len(matrix) ** 0.5))
            factor, order = np.triu(upper).T, order - 1
        self._kept, self._rest = order[:rank], order[rank:]
        self._lower, self._below = np.asfortranarray(factor[:rank, :rank]), factor[rank:, :rank]
        #: The least curvature that was told from none, with a unit diagonal.
        self.rank, self.least = rank, float(self._lower[-1, -1] ** 2) if rank else 1.0
        #: Whether the matrix has too few digits for that.
        self.needs_root = self.least < _DOUBTFUL
        #: Whether rounding may hide the curvature in some direction.
        self.doubtful = rank < np.count_nonzero(matrix.diagonal()) or self.needs_root
        if len(self._rest) and not convex and root is None:
            scaled = in_units(matrix, self.units)
            remainder = scaled[np.ix_(self._rest, self._rest)] - self._below @ self._below.T
            if not np.abs(remainder).max() < 100 * FLAT:
                values, vectors = np.linalg.eigh(scaled)
                self._eigen = np.maximum(np.abs(values), FLAT * np.abs(values).max()), vectors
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

    def turned(self) -> Floats | None:
        """The matrix with its negative curvature turned round, if it has any."""
        if self._eigen is None:
            return None
        values, vectors = self._eigen
        vectors = vectors * self.units[:, None]
        return np.asarray(vectors * values @ vectors.T)
