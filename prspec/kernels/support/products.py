"""Products of matrices, in vector registers.

One side of each is a block of samples, so they are thin. BLAS copies both operands before it
multiplies, which costs a third of its time here. This copies only a panel of the right one.
"""

from typing import Any

import numpy as np

from prspec.kernels.support.jit import HAS_PRIVATE_API, inline, kernel, primitives


@inline
def from_element(matrix: Any, row: int, column: int) -> Any:
    address, down, across = matrix
    return address + row * down + column * across, down, across


@kernel
def multiply_matrices(out: Any, keep: float, factor: float, A: Any, B: Any, shape: Any) -> None:
    (height, width, depth), panel = shape, primitives.new_panel(keep)
    step = panel[2]
    wide, flipped = panel[1] // step, B[2] != step
    for first in range(0, depth, primitives.PANEL_DEPTH):
        deep = min(primitives.PANEL_DEPTH, depth - first)
        for left in range(0, width, wide):
            across, right = min(wide, width - left), from_element(B, first, left)
            # A copy gives contiguous, padded rows, and pays if many tiles read it.
            if flipped or across < wide or height > 4 * primitives.TILE_HEIGHT:
                for n in range(0, across if 2 * across <= wide else wide, 8):
                    for k in range(0, deep, 8):
                        to = from_element(panel, k, n)
                        address, down, along = from_element(right, k, n)
                        if flipped:
                            primitives.copy_square(
                                keep, to, (address, along, step), (across - n, deep - k), True
                            )
                        else:
                            primitives.copy_square(
                                keep, to, (address, down, step), (deep - k, across - n), False
                            )
                right = panel
            for top in range(0, height, primitives.TILE_HEIGHT):
                tile, part = from_element(out, top, left), from_element(A, top, first)
                factors = type(keep)(1) if first else keep, factor
                primitives.multiply_tile(tile, part, right, (height - top, across, deep), factors)


@inline
def located(array: Any, transposed: bool) -> Any:
    address, step = np.intp(array.ctypes.data), array.itemsize
    down = step * array.shape[1]
    return (address, step, down) if transposed else (address, down, step)


@kernel
def tiled_product(
    out: Any, keep: float, factor: float, A: Any, B: Any, transposed: Any, shape: Any
) -> None:
    """out = keep·out + factor·A·B, on the top left corner that `shape` gives."""
    left, right = located(A, transposed[0]), located(B, transposed[1])
    kind = out.dtype.type
    multiply_matrices(located(out, False), kind(keep), kind(factor), left, right, shape)


matrix_product = tiled_product if HAS_PRIVATE_API else primitives.matrix_product


@kernel
def look_ahead(
    W: Any, transposed: bool, X: Any, rows: Any, first: int, count: int, buffers: Any
) -> None:
    """Copy the next rows to `block`, multiply them by W and by each other, and clear `waiting`."""
    block, WX, XX, waiting = buffers
    units, width = len(WX), X.shape[1]
    for slot in range(count):
        row = rows[first + slot]
        for i in range(width):
            block[slot, i] = X[row, i]
        for j in range(units):
            waiting[slot, j] = 0.0
    matrix_product(WX, 0.0, 1.0, W, block, (transposed, True), (units, count, width))
    matrix_product(XX, 0.0, 1.0, block, block, (False, True), (count, count, width))


@inline
def catch_up(W: Any, decay: float, left: Any, right: Any, count: int) -> None:
    """W = decay·W + the outer products of the first `count` rows on the left and the right."""
    matrix_product(W, decay, 1.0, left, right, (True, False), (*W.shape, count))
