"""Sums of products whose subscripts may be computed, such as convolutions and their adjoints.

Each array has the samples along its last axis, and counts as a list of such rows. A table says
which row a term reads or writes, or holds -1 if a condition leaves the term out.
"""

from typing import Any

import numpy as np

from prspec.kernels.support.jit import HAS_PRIVATE_API, inline, kernel, primitives
from prspec.kernels.support.machine import borrowed
from prspec.kernels.support.products import from_element, located

#: The bytes of a cache line, and those that a tile may read past the end of a row.
_LINE, _SLACK = 64, 256
#: So many terms of a contraction, and of a dot product, keep their rows in the first-level cache.
_TERMS, _DEPTH = 128, 32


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
    low, kind, top = primitives.LOW_TILE, A.dtype.type, 0
    panel, terms = np.empty((_TERMS, tall), A.dtype), tile_count(depth, tile_count(depth, _TERMS))
    while top < height:
        # Two low tiles waste less than a tall one and a low one.
        rows = height - top
        rows = low if tall < rows <= 2 * low else min(rows, tall)
        for first in range(0, depth, terms):
            deep = min(terms, depth - first)
            for k in range(deep):
                for m in range(rows):
                    panel[k, m] = A[first + k, top + m]
            part, factors = located(panel, True), (kind(1 if first else keep), kind(1))
            for n in range(B_rows.shape[1]):
                for left in range(0, count, wide):
                    tile = listed_rows(out, left, out_rows, top, n)
                    right = listed_rows(B, left, B_rows, first, n)
                    shape = rows, min(wide, count - left), deep
                    if rows > low:
                        primitives.multiply_listed_tile(tile, part, right, shape, factors)
                    else:
                        primitives.multiply_low_tile(tile, part, right, shape, factors)
        top += rows


@inline
def tile_count(length: int, side: int) -> int:
    return -(-length // side)


@inline
def find_rows(addresses: Any, array: Any, table: Any, zeros: Any) -> None:
    """A row that is absent reads `zeros`."""
    (start, step, _), absent = located(array, False), np.intp(zeros.ctypes.data)
    for k in range(len(table)):
        for m in range(table.shape[1]):
            addresses[k, m] = start + step * table[k, m] if table[k, m] >= 0 else absent


@kernel
def tiled_dots(out: Any, A: Any, A_rows: Any, B: Any, B_rows: Any, count: int) -> None:
    """out[m, n] = Σ A[A_rows[k, m]]·B[B_rows[k, n]], over k and `count` samples."""
    tall, wide = primitives.dot_tile_shape()
    result, zeros = borrowed(out)[:, :], np.zeros(count, out.dtype)
    height, width = out.shape
    if tile_count(width, tall) * tile_count(height, wide) < tile_count(height, tall) * tile_count(
        width, wide
    ):
        result, A, A_rows, B, B_rows, height, width = out.T, B, B_rows, A, A_rows, width, height
    out[:, :] = 0
    down = np.full((_DEPTH, height + tall), np.intp(zeros.ctypes.data))
    across = np.full((_DEPTH, width + wide), np.intp(zeros.ctypes.data))
    for first in range(0, len(A_rows), _DEPTH):
        depth = min(_DEPTH, len(A_rows) - first)
        find_rows(down, A, A_rows[first : first + depth], zeros)
        find_rows(across, B, B_rows[first : first + depth], zeros)
        for top in range(0, height, tall):
            for left in range(0, width, wide):
                primitives.add_dot_tile(
                    result[top:, left:],
                    from_element(located(down, False), 0, top),
                    from_element(located(across, False), 0, left),
                    (depth, count),
                )


contraction = tiled_contraction if HAS_PRIVATE_API else primitives.contraction
listed_dots = tiled_dots if HAS_PRIVATE_API else primitives.listed_dots
