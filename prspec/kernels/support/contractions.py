"""Sums of products whose subscripts may be computed, such as convolutions and their adjoints.

Each array has the samples along its last axis, and counts as a list of such rows. A table says
which row a term reads or writes, or holds -1 if a condition leaves the term out.
"""

from typing import Any

import numpy as np

from prspec.kernels.support.jit import HAS_PRIVATE_API, inline, kernel, primitives
from prspec.kernels.support.products import located

#: The bytes of a cache line, and those that a tile may read past the end of a row.
_LINE, _SLACK = 64, 256
#: So many terms of a dot product keep their rows in the first-level cache.
_DEPTH = 64


@inline
def lined_up(shape: Any, kind: Any) -> Any:
    """An array that a contraction can read."""
    count = 1
    for length in shape:
        count *= length
    room = np.empty(count + (_LINE + _SLACK) // 4, kind)
    start = -np.intp(room.ctypes.data) % _LINE // room.itemsize
    return room[start : start + count].reshape(shape)


@inline
def listed_rows(array: Any, left: int, table: Any, row: int, column: int) -> Any:
    """From sample `left` on, the rows that a column of the table lists, from its `row` on."""
    step = array.itemsize
    entry = np.intp(table.ctypes.data) + (row * table.shape[1] + column) * table.itemsize
    address = np.intp(array.ctypes.data) + left * step
    return address, array.shape[-1] * step, step, entry, table.shape[1] * table.itemsize


@kernel
def tiled_contraction(
    out: Any, out_rows: Any, keep: float, A: Any, B: Any, B_rows: Any, count: int
) -> None:
    """out[out_rows[m, n]] = keep·that + Σ A[k, m]·B[B_rows[k, n]], for `count` samples."""
    (depth, height), (tall, wide) = A.shape, primitives.largest_listed_tile(A)
    address, down, across = located(A, True)
    factors = A.dtype.type(keep), A.dtype.type(1)
    for top in range(0, height, tall):
        for n in range(B_rows.shape[1]):
            for left in range(0, count, wide):
                primitives.multiply_listed_tile(
                    listed_rows(out, left, out_rows, top, n),
                    (address + top * down, down, across),
                    listed_rows(B, left, B_rows, 0, n),
                    (height - top, min(wide, count - left), depth),
                    factors,
                )


@kernel
def tiled_dots(out: Any, A: Any, A_rows: Any, B: Any, B_rows: Any, count: int) -> None:
    """out[m, n] = Σ A[A_rows[k, m]]·B[B_rows[k, n]], over k and `count` samples."""
    (height, width), zeros = out.shape, np.zeros(count, out.dtype)
    tall, wide = primitives.dot_tile_shape()
    out[:, :] = 0
    for first in range(0, len(A_rows), _DEPTH):
        depth = min(_DEPTH, len(A_rows) - first)
        for top in range(0, height, tall):
            for left in range(0, width, wide):
                primitives.add_dot_tile(
                    out[top:, left:],
                    listed_rows(A, 0, A_rows, first, top),
                    listed_rows(B, 0, B_rows, first, left),
                    (depth, count),
                    np.intp(zeros.ctypes.data),
                )


contraction = tiled_contraction if HAS_PRIVATE_API else primitives.contraction
listed_dots = tiled_dots if HAS_PRIVATE_API else primitives.listed_dots
