"""A module's matrix product, at sizes that the reference interpreter could not afford."""

import itertools
from typing import Any

import numpy as np

from prspec.errors import ValidationError
from prspec.kernels.module import Kernels

#: Height, width and depth. They reach each width of tile, whole and partial, with the right
#: operand copied and read in place, and more than one panel in depth.
_SHAPES = ((1, 1, 1), (6, 8, 8), (7, 13, 9), (5, 16, 3), (13, 53, 131), (25, 64, 17), (31, 37, 259))


def _located(matrix: Any) -> tuple[int, ...]:
    return matrix.ctypes.data, *matrix.strides


def check_products(kernels: Kernels) -> None:
    """On whole numbers, so that the result must be exact in any order of summation."""
    if not kernels.has("multiply_matrices"):
        return
    multiply, rng = kernels.get("multiply_matrices"), np.random.default_rng(0)
    both = False, True

    def corner(height: int, width: int, *, transposed: bool) -> Any:
        shape = (width, height) if transposed else (height, width)
        whole = rng.integers(-9, 10, np.add(shape, 3)).astype(np.float64)
        return (whole.T if transposed else whole)[:height, :width]

    for shape, flip_a, flip_b, keep in itertools.product(_SHAPES, both, both, (0.0, 0.5)):
        height, width, depth = shape
        A, B = corner(height, depth, transposed=flip_a), corner(depth, width, transposed=flip_b)
        out = np.full((height + 3, width + 3), 4.0 if keep else np.nan)
        expected = out.copy()
        expected[:height, :width] = 4 * keep - 2 * np.einsum("ik,kj", A, B)
        multiply(_located(out), keep, -2.0, _located(A), _located(B), shape)
        if not np.array_equal(out, expected, equal_nan=True):
            raise ValidationError(
                f"the code for `{kernels.spec.name}` multiplies a {height} by {depth} matrix and a "
                f"{depth} by {width} one wrongly on this processor."
            )
