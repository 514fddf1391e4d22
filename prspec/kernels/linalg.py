"""Factorisations of symmetric matrices, with the one rule for rank.

A combination of columns counts as zero if it lies within `RESOLUTION` of its terms. A Gram matrix
cannot show that: it has half the digits, and loses more as rows are added. So where it is nearly
singular, the doubtful combinations are measured on the rows themselves, at any number of rows.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import lapack

from prspec.arrays import Floats, Integers
from prspec.errors import TrainingError
from prspec.kernels.design.loops import delete_columns

EPSILON = float(np.finfo(np.float64).eps)
#: Numbers that were printed to 15 digits, and sums of some hundred of them, are this exact.
RESOLUTION = 1e-13
#: Pivots of a matrix with a unit diagonal. Above the first, their order does not matter. Above the
#: second, a sum over many rows still has some digits; above the third, enough to build on.
_AMPLE, _TRUSTED, _FIRM = 1e-6, 1e-10, 1e-8
#: A product with the rows settles the pivots that are at least this share of the largest left.
_SETTLED, _MOST_ROUNDS = 1e-4, 12
#: An entry of a null vector that is smaller than this, in the columns' units, is rounding.
_NO_PART = 1e-10

#: Multiplies each row of its argument by the matrix, from the data.
Product = Callable[[Floats], Floats]


@dataclass(frozen=True, eq=False)
class Factor:
    """RᵀR is the matrix, with its rows and columns divided by `units` and put in `order`."""

    #: Upper triangular, with as many rows as the rank.
    R: Floats
    order: Integers
    units: Floats

    @property
    def rank(self) -> int:
        return len(self.R)

    @cached_property
    def least(self) -> float:
        """The least pivot."""
        return float(np.abs(self.R.diagonal()).min(initial=1.0)) ** 2

    @property
    def is_trusted(self) -> bool:
        """Whether the matrix alone has the digits for this factor."""
        return self.rank == len(self.units) and self.least >= _TRUSTED

    @property
    def is_narrow(self) -> bool:
        """Whether some columns are nearly dependent, and yet told apart."""
        return self.least < _TRUSTED

    @cached_property
    def root(self) -> Floats:
        """A matrix whose transpose, times itself, is the one that was factorised."""
        root = np.empty(self.R.shape)
        root[:, self.order] = np.triu(self.R)
        return root * self.units

    @property
    def inverse_root(self) -> Floats:
        """Rows Z, which are 0 outside the pivots, such that Z·matrix·Zᵀ is the identity."""
        return self._in_place(self._back(np.eye(self.rank)))

    @cached_property
    def _square(self) -> Floats:
        return np.asfortranarray(self.R[:, : self.rank])

    def _back(self, right: Floats, *, transposed: bool = False) -> Floats:
        if not (self.rank and right.size):
            return right.copy()
        return np.asarray(lapack.dtrtrs(self._square, right, trans=int(transposed))[0])

    def _in_place(self, leading: Floats, trailing: Floats | float = 0.0) -> Floats:
        """Rows in the matrix's own order and units, from columns over the pivots and the rest."""
        vectors = np.empty((leading.shape[1], len(self.units)))
        vectors[:, self.order[: self.rank]] = leading.T
        vectors[:, self.order[self.rank :]] = trailing
        return vectors / self.units

    @cached_property
    def _combinations(self) -> Floats:
        """For each column that is no pivot, how it is nearest to being cancelled by the pivots."""
        leading = -self._back(self.R[:, self.rank :])
        return self._in_place(leading, np.eye(leading.shape[1]))

    @cached_property
    def null(self) -> Floats:
        """Rows that span the null space."""
        return np.where(np.abs(self._combinations * self.units) < _NO_PART, 0.0, self._combinations)

    def whitened(self, rows: Floats) -> Floats:
        """R⁻ᵀ times those of the `rows` that belong to the pivots."""
        return self._back((rows / self.units[:, None])[self.order[: self.rank]], transposed=True)

    def without(self, dropped: np.ndarray) -> "Factor":
        """A factor of full rank, less the rows and columns of a mask, by Givens rotations."""
        R, stays = np.triu(self.R), ~dropped[self.order]
        delete_columns(R, stays)
        count, numbers = int(stays.sum()), np.cumsum(~dropped) - 1
        return Factor(np.triu(R[:count, :count]), numbers[self.order[stays]], self.units[~dropped])

    def solve(self, right: Floats, noise: Callable[[], Floats] | None = None) -> Floats:
        """A solution that is 0 outside the pivots. `noise` gives the rounding errors of `right`.

        Along a nearly null direction they would make a long step, so none is taken for them.
        """
        inner = self._back((right / self.units)[self.order[: self.rank]], transposed=True)
        if noise and self.is_narrow:
            narrow = np.flatnonzero(self.R.diagonal() ** 2 < _TRUSTED)
            directions = self._in_place(self._back(1.0 * (np.arange(self.rank)[:, None] == narrow)))
            inner[narrow] *= np.abs(inner[narrow]) > np.abs(directions) @ noise()
        return np.asarray(self._in_place(self._back(inner)[:, None])[0])


def units_of(diagonal: Floats, sizes: Floats | None = None) -> Floats:
    """What gives a unit diagonal, but for columns that are all rounding beside their `sizes`."""
    units = np.sqrt(np.abs(diagonal))
    units = units if sizes is None else np.maximum(units, _FIRM * sizes)
    return np.where(units > 0, units, 1.0)


def _scaled(matrix: Floats, units: Floats) -> Floats:
    """In Fortran's order."""
    scaled = matrix * (1 / units)
    scaled *= 1 / units[:, None]
    return scaled.T


def _pivoted(matrix: Floats, units: Floats, least: float) -> Factor:
    scaled = _scaled(matrix, units)
    if not scaled.diagonal().max(initial=0) > least:  # LAPACK takes any first pivot
        return Factor(scaled[:0], np.arange(len(units)), units)
    R, order, rank, _ = lapack.dpstrf(scaled, least, overwrite_a=1)
    return Factor(R[:rank], order - 1, units)


def cholesky(matrix: Floats, sizes: Floats | None = None) -> Factor:
    """As far as the matrix has digits for. `sizes` are the columns' norms before any centring."""
    units = units_of(matrix.diagonal(), sizes)
    R, failed = lapack.dpotrf(_scaled(matrix, units), clean=0, overwrite_a=1)
    factor = Factor(R, np.arange(len(units)), units)
    return factor if not failed and factor.least > _AMPLE else _pivoted(matrix, units, _TRUSTED)


def factorise(
    matrix: Floats,
    times: Product | None,
    sizes: Floats | None = None,
    resolution: float = RESOLUTION,
) -> Factor:
    """With the rank that the rows show, if there are `times` to ask them."""
    factor = cholesky(matrix, sizes)
    if factor.is_trusted or times is None:
        return factor
    return refined(factor, times, factor.units if sizes is None else sizes, resolution)


def refined(
    factor: Factor, times: Product, sizes: Floats, resolution: float = RESOLUTION
) -> Factor:
    """Finish a factor by computing its Schur complement from the rows, until the rest is null."""
    firm = np.append(factor.R.diagonal() ** 2 < _FIRM, True).argmax()
    factor = Factor(np.triu(factor.R[:firm]), factor.order, factor.units)
    for _ in range(_MOST_ROUNDS):
        rank, R, order, units = factor.rank, factor.R, factor.order, factor.units
        if rank == len(units):
            break
        Z = factor._combinations
        HZ = times(Z)
        inside = factor._back((HZ / units).T[order[:rank]], transposed=True)
        R[:, rank:] += inside
        terms = np.linalg.norm(Z * np.maximum(sizes, units), axis=1)
        gram = Z @ HZ.T
        largest = float(np.abs(gram.diagonal() / terms**2).max())
        if not largest > resolution**2:
            return Factor(R, order, units)
        schur = (gram + gram.T) / 2 - inside.T @ inside
        # What was subtracted is only as exact as the matrix, so a pivot must stand out from it.
        corrected = float(np.square(inside / terms).sum(axis=0).max())
        found = _pivoted(schur, terms, max(_SETTLED * largest, corrected / 4, resolution**2))
        more = np.hstack([np.zeros((found.rank, rank)), found.root[:, found.order]])
        columns = np.append(np.arange(rank), rank + found.order)
        factor = Factor(np.vstack([R[:, columns], more]), order[columns], units)
        if not found.rank and corrected < _SETTLED * largest:
            break  # what is left curves down
    return factor


def of_root(root: Floats, sizes: Floats, resolution: float = RESOLUTION) -> Factor:
    """The factor of rootᵀ·root, by QR, which squares nothing."""
    units = units_of(np.maximum(sizes**2, np.square(root).sum(axis=0)))
    if not root.size:
        return Factor(root[:0], np.arange(len(units)), units)
    R, order = lapack.dgeqp3(root / units, lwork=64 * (len(units) + 1))[:2]
    return Factor(np.triu(R[: np.sum(np.abs(R.diagonal()) > resolution)]), order - 1, units)


def square_root(matrix: Floats) -> Floats:
    """X with X·Xᵀ equal to a semi-definite matrix up to rounding, and as few columns as can be."""
    factor = _pivoted(matrix, np.ones(len(matrix)), 8 * EPSILON * float(matrix.diagonal().max()))
    return np.ascontiguousarray(factor.root.T) if factor.rank else np.zeros((len(matrix), 1))


def solve_definite(matrix: Floats, right: Floats) -> Floats:
    """Where rank is of no interest: the diagonal is raised, in place, until Cholesky succeeds."""
    diagonal = matrix.diagonal().copy()
    for rise in 10.0 ** np.arange(-15, 2, 2):
        np.fill_diagonal(matrix, diagonal * (1 + rise))
        _, solution, failed = lapack.dposv(matrix.T, right)
        if not failed:
            return np.ascontiguousarray(solution)
    return np.zeros_like(right)


def made_positive(matrix: Floats) -> tuple[Floats, Floats | None]:
    """The matrix with any plainly negative curvature turned round, and a direction that has it."""
    if not np.isfinite(matrix).all():
        raise TrainingError(
            "J has no finite curvature at the weights reached. Either they grow without limit, "
            "and need a penalty on every weight, or the features need to be standardised."
        )
    units = units_of(matrix.diagonal())
    values, vectors = np.linalg.eigh(_scaled(matrix, units))
    if values[0] > -_FIRM:
        return matrix, None
    root = vectors * np.sqrt(np.maximum(np.abs(values), _FIRM)) * units[:, None]
    return root @ root.T, vectors[:, 0] / units
