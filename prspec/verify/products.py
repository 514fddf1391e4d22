"""The shared matrix product, at sizes that the reference interpreter could not afford."""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from prspec.arrays import Vector
from prspec.errors import ValidationError

#: Height, width and depth. They reach each width of tile, whole and partial, with the right
#: operand copied and read in place, and more than one panel in depth.
_SHAPES = ((1, 1, 1), (6, 8, 8), (7, 13, 9), (5, 16, 3), (13, 53, 131), (25, 64, 17), (31, 77, 259))


def check_products(multiply: Callable[..., None], kind: type[np.floating[Any]] = np.float64) -> int:
    """On whole numbers, so that the result is exact in any order. Returns the cases' count."""
    rng = np.random.default_rng(0)
    cases = [*itertools.product(_SHAPES, (False, True), (False, True), (0.0, 0.5))]

    def operand(height: int, width: int, *, transposed: bool) -> tuple[Vector, Vector]:
        """A matrix, and the corner of it that is multiplied."""
        shape = (width, height) if transposed else (height, width)
        whole = rng.integers(-9, 10, np.add(shape, 3)).astype(kind)
        return whole, (whole.T if transposed else whole)[:height, :width]

    for shape, flip_a, flip_b, keep in cases:
        height, width, depth = shape
        A, left = operand(height, depth, transposed=flip_a)
        B, right = operand(depth, width, transposed=flip_b)
        out = np.full((height + 3, width + 3), 4.0 if keep else np.nan, kind)
        expected = out.copy()
        expected[:height, :width] = 4 * keep - 2 * np.einsum("ik,kj", left, right)
        multiply(out, keep, -2.0, A, B, (flip_a, flip_b), shape)
        if not np.array_equal(out, expected, equal_nan=True):
            raise ValidationError(
                f"prspec multiplies a {height} by {depth} matrix and a {depth} by {width} one "
                "wrongly on this processor."
            )
    return len(cases)


def check_contractions(
    contract: Callable[..., None], dots: Callable[..., None], kind: type[np.floating[Any]]
) -> int:
    """With rows that repeat, rows that are left out, and rubbish past the last sample."""
    rng = np.random.default_rng(0)
    for (height, width, depth), count in zip(_SHAPES, (1, 8, 13, 16, 32, 37, 70), strict=True):
        room = np.full((2, 60, count + 3), np.nan, kind)
        room[:, :, :count] = rng.integers(-4, 5, (2, 60, count))
        (out, B), A = room[:, :20], rng.integers(-4, 5, (depth, height)).astype(kind)
        shapes = (height, width), (depth, width), (depth, height)
        out_rows, B_rows, A_rows = (rng.integers(-1, 20, shape, np.int32) for shape in shapes)
        expected, rows = (np.vstack([a[:, :count], np.zeros(count)]) for a in (out, B))
        wanted = np.einsum("kms,kns->mn", expected[A_rows], rows[B_rows])
        dots(found := np.full((height, width), np.nan, kind), out, A_rows, B, B_rows, count)
        np.add.at(expected, out_rows, np.einsum("km,kns->mns", A, rows[B_rows]))
        contract(out, out_rows, 1.0, A, B, B_rows, count)
        untouched = np.isnan(out[:, count:]).all()
        if not (untouched and (out[:, :count] == expected[:-1]).all() and (found == wanted).all()):
            raise ValidationError("prspec computes a convolution wrongly on this processor.")
    return len(_SHAPES)
