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


@kernel
def lined_up(count: int, kind: Any) -> Any:
    """Memory that a contraction can read."""
    room = np.empty(count + (_LINE + _SLACK) // 4, kind)
    start = -np.intp(room.ctypes.data) % _LINE // room.itemsize
    return room[start : start + count]


@kernel
def stepped(rows: Any, count: int, stride: int) -> Any:
    """Each of `rows`, followed by those that one more letter steps through from there."""
    out = np.empty(len(rows) * count, np.int32)
    for place in range(len(rows)):
        line = out[place * count : (place + 1) * count]
        for step in range(count):
            line[step] = rows[place] + step * stride
    return out


@inline
def first_row(row: int) -> Any:
    rows = np.empty(1, np.int32)
    rows[0] = row
    return rows


@inline
def as_rows(array: Any) -> Any:
    return array.reshape(-1, array.shape[-1])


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


@inline
def tile_count(length: int, side: int) -> int:
    return -(-length // side)


@kernel
def tiled_dots(out: Any, A: Any, A_rows: Any, B: Any, B_rows: Any, count: int) -> None:
    """out[m, n] = Σ A[A_rows[k, m]]·B[B_rows[k, n]], over k and `count` samples."""
    tall, wide = primitives.dot_tile_shape()
    result, zeros = out[:, :], np.zeros(count, out.dtype)
    height, width = out.shape
    if tile_count(width, tall) * tile_count(height, wide) < tile_count(height, tall) * tile_count(
        width, wide
    ):
        result, A, A_rows, B, B_rows, height, width = out.T, B, B_rows, A, A_rows, width, height
    out[:, :] = 0
    for first in range(0, len(A_rows), _DEPTH):
        depth = min(_DEPTH, len(A_rows) - first)
        for top in range(0, height, tall):
            for left in range(0, width, wide):
                primitives.add_dot_tile(
                    result[top:, left:],
                    listed_rows(A, 0, A_rows, first, top),
                    listed_rows(B, 0, B_rows, first, left),
                    (depth, count),
                    np.intp(zeros.ctypes.data),
                )


contraction = tiled_contraction if HAS_PRIVATE_API else primitives.contraction
listed_dots = tiled_dots if HAS_PRIVATE_API else primitives.listed_dots
