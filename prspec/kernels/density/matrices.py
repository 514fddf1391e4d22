"""Covariance matrices: the functions of one that formulas read, and its null space."""

from functools import cached_property
from typing import Any

import numpy as np

from prspec.arrays import Floats
from prspec.kernels.support import kernel

#: The relative error of a summed second moment. Sorted one-hot columns, the worst, reach 7e-15.
_MOMENT_ERROR = 5e-14


def rounding_floor(matrix: Floats) -> Floats:
    """A diagonal that exceeds the matrix's rounding error in every direction (Gershgorin)."""
    spread = np.sqrt(matrix.diagonal(0, -2, -1))
    sums = abs(matrix) @ (1 / np.where(spread > 0, spread, 1))[..., None]
    floor: Floats = _MOMENT_ERROR * spread * sums[..., 0]
    return floor


def less_diagonal(matrix: Floats, diagonal: Floats) -> Floats:
    less = matrix.copy()
    np.einsum("...ii->...i", less)[...] -= diagonal
    return less


def is_singular(matrix: Floats) -> bool:
    """Whether it, or one of a stack, has a direction with no more variance than rounding gives."""
    if (size := matrix.shape[-1]) > 256 and is_singular(matrix[..., : size // 4, : size // 4]):
        return True
    if not (np.isfinite(matrix).all() and matrix.diagonal(0, -2, -1).min() > 0):
        return True
    try:
        np.linalg.cholesky(less_diagonal(matrix, rounding_floor(matrix)))
    except np.linalg.LinAlgError:
        return True
    return False


def null_space(matrix: Floats, floor: Floats, among: Floats | None = None) -> Floats:
    """Columns that span the v with vᵀ·matrix·v < vᵀ·diag(floor)·v, within the span of `among`."""
    root = np.sqrt(floor)[:, None]
    scaled, basis = matrix / root / root.T, None
    if among is not None:
        basis = np.linalg.qr(root * among)[0]
        scaled = basis.T @ scaled @ basis
    sizes, vectors = np.linalg.eigh(scaled)
    vectors = vectors[:, sizes <= 1]
    null: Floats = (vectors if basis is None else basis @ vectors) / root
    return null


def thin_root(matrix: Floats) -> Floats | None:
    """R with R·Rᵀ = matrix, if that is large and its rank is clearly half its size at most."""
    from scipy.linalg.lapack import dpstrf

    if len(matrix) <= 64:
        return None
    spread = np.sqrt(matrix.diagonal())
    inverse = 1 / np.where(spread > 0, spread, 1)
    scaled = matrix * inverse
    scaled *= inverse[:, None]
    lower, order, rank, _ = dpstrf(scaled.T, 2 * _MOMENT_ERROR, lower=1, overwrite_a=1)
    if not (0 < rank <= len(matrix) / 2 and lower[rank - 1, rank - 1] > 1e-4):
        return None
    return np.asarray(np.tril(lower[:, :rank])[order.argsort()] * spread[:, None])


def part_along(null: Floats, root: Floats) -> Floats:
    """The least matrix that gives the combinations `null` the covariance that root·rootᵀ does."""
    part: Floats = root @ np.linalg.qr(root.T @ null)[0]
    return part @ part.T


@kernel
def _inverted(lower: Any) -> Any:
    """Many small triangular matrices, for which a call of LAPACK costs more than the work."""
    out = np.zeros_like(lower)
    for m in range(len(lower)):
        for i in range(lower.shape[1]):
            out[m, i, i] = 1.0
            for k in range(i):
                for j in range(k + 1):
                    out[m, i, j] -= lower[m, i, k] * out[m, k, j]
            for j in range(i + 1):
                out[m, i, j] /= lower[m, i, i]
    return out


class Factored:
    """A matrix, or an array of them. Raises LinAlgError if one is not positive definite."""

    def __init__(self, matrix: Floats) -> None:
        if not np.isfinite(matrix).all():
            raise np.linalg.LinAlgError
        self.matrix = matrix
        self.lower: Floats = np.asarray(np.linalg.cholesky(matrix))

    @cached_property
    def inverse_root(self) -> Any:
        from scipy.linalg.lapack import dtrtri

        each = np.ascontiguousarray(self.lower).reshape(-1, *self.lower.shape[-2:])
        if each.shape[-1] <= 20:
            return _inverted(each).reshape(self.lower.shape)
        # Transposed, they lie as LAPACK wants them.
        return np.array([dtrtri(lower.T)[0].T for lower in each]).reshape(self.lower.shape)

    @cached_property
    def inverse(self) -> Any:
        return self.inverse_root.mT @ self.inverse_root

    def view(self, function: str) -> Any:
        match function:
            case "logdet":
                return 2 * np.log(self.lower.diagonal(axis1=-2, axis2=-1)).sum(axis=-1)
            case "root":
                return self.lower.mT
        return getattr(self, function or "matrix")

    def pulled_back(self, function: str, slope: Any) -> Any:
        """The gradient by the matrix, given that by one of its views.

        A root R is read only through RᵀR, so its gradient is 2R times the gradient by RᵀR.
        """
        match function:
            case "logdet":
                slope = np.asarray(slope)[..., None, None] * self.inverse
            case "inverse":
                slope = -self.inverse @ slope @ self.inverse
            case "root":
                slope = self.inverse_root.mT @ slope / 2
            case "inverse_root":
                slope = (
                    -self.inverse_root.mT @ (slope @ self.inverse_root.mT) @ self.inverse_root / 2
                )
        return (slope + slope.mT) / 2
