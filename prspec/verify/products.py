"""The shared matrix product, at sizes that the reference interpreter could not afford."""

import itertools
from collections.abc import Callable

import numpy as np

from prspec.arrays import Floats
from prspec.errors import ValidationError

#: Height, width and depth. They reach each width of tile, whole and partial, with the right
#: operand copied and read in place, and more than one panel in depth.
_SHAPES = ((1, 1, 1), (6, 8, 8), (7, 13, 9), (5, 16, 3), (13, 53, 131), (25, 64, 17), (31, 37, 259))


def check_products(multiply: Callable[..., None]) -> int:
    """On whole numbers, so that the result is exact in any order. Returns the cases' count."""
    rng = np.random.default_rng(0)
    cases = [*itertools.product(_SHAPES, (False, True), (False, True), (0.0, 0.5))]

    def operand(height: int, width: int, *, transposed: bool) -> tuple[Floats, Floats]:
        """A matrix, and the corner of it that is multiplied."""
        shape = (width, height) if transposed else (height, width)
        whole = rng.integers(-9, 10, np.add(shape, 3)).astype(np.float64)
        return whole, (whole.T if transposed else whole)[:height, :width]

    for shape, flip_a, flip_b, keep in cases:
        height, width, depth = shape
        A, left = operand(height, depth, transposed=flip_a)
        B, right = operand(depth, width, transposed=flip_b)
        out = np.full((height + 3, width + 3), 4.0 if keep else np.nan)
        expected = out.copy()
        expected[:height, :width] = 4 * keep - 2 * np.einsum("ik,kj", left, right)
        multiply(out, keep, -2.0, A, B, (flip_a, flip_b), shape)
        if not np.array_equal(out, expected, equal_nan=True):
            raise ValidationError(
                f"prspec multiplies a {height} by {depth} matrix and a {depth} by {width} one "
                "wrongly on this processor."
            )
    return len(cases)
