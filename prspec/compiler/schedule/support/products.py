"""Products of matrices, in vector registers.

One side of each is a block of samples, so they are thin. BLAS copies both operands before it
multiplies, which costs a third of its time here. This copies only a panel of the right one.
"""

from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, register_jitable

from prspec.compiler.schedule.support.lanes import (
    in_each_lane,
    load_lanes,
    store_lanes,
    times_plus,
    transposed_lanes,
)
from prspec.compiler.schedule.support.machine import inline, kernel, start_loading

# A tile's rows, and a panel's: the tile stays in registers, and the panel in the nearest cache.
TILE_HEIGHT = 6
PANEL_DEPTH = 128


def tile_widths(context: Any) -> Any:
    """Any multiples of 8 are right on any processor. The last one fills its registers."""
    return (8, 16, 32) if "+avx512f" in context.codegen().magic_tuple()[2] else (8,)


def pointer_to(builder: Any, matrix: Any, row: Any, column: Any) -> Any:
    """LLVM code for a pointer into a matrix, which is (address, bytes down, bytes across)."""
    address, *strides = cgutils.unpack_tuple(builder, matrix)
    for count, stride in zip((row, column), strides, strict=True):
        count = stride.type(count) if isinstance(count, int) else count
        address = builder.add(address, builder.mul(count, stride))
    return builder.inttoptr(address, cgutils.ir.DoubleType().as_pointer())


@intrinsic
def new_panel(typing_context: Any) -> Any:
    """A matrix on the caller's stack, as wide as a tile."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        wide, whole = tile_widths(context)[-1], cgutils.intp_t
        room = cgutils.alloca_once(builder, cgutils.ir.DoubleType(), PANEL_DEPTH * wide)
        room.align = 64
        matrix = builder.ptrtoint(room, whole), whole(8 * wide), whole(8)
        return cgutils.pack_array(builder, matrix)

    return types.UniTuple(types.intp, 3)(), build


@intrinsic
def copy_square(typing_context: Any, target: Any, source: Any, shape: Any, flipped: Any) -> Any:
    """Fill 8 by 8 elements with a corner of `source` of at most that `shape`, or its transpose."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        height, width = cgutils.unpack_tuple(builder, arguments[2])
        whole, rows = width.type, []
        for row in map(whole, range(8)):
            count = builder.select(builder.icmp_signed("<", row, height), width, whole(0))
            rows.append(load_lanes(builder, pointer_to(builder, arguments[1], row, 0), 8, count))

        def store(rows: Any) -> None:
            for row, value in enumerate(rows):
                store_lanes(builder, pointer_to(builder, arguments[0], row, 0), value, whole(8))

        with builder.if_else(arguments[3]) as cases:
            with cases[0]:
                store(transposed_lanes(builder, rows))
            with cases[1]:
                store(rows)

    return types.void(target, source, shape, types.boolean), build


def write_tile(builder: Any, lanes: int, arguments: Any) -> None:
    """LLVM code for `multiply_tile` at one width."""
    out, A, B, shape, factors = arguments
    height, width, depth = cgutils.unpack_tuple(builder, shape)
    keep, factor = cgutils.unpack_tuple(builder, factors)
    whole, zeros = width.type, cgutils.ir.VectorType(keep.type, lanes)(None)
    # Rows past the edge repeat the first one, and are not stored.
    inside = [builder.icmp_signed("<", whole(row), height) for row in range(TILE_HEIGHT)]
    rows = [builder.select(flag, whole(row), whole(0)) for row, flag in enumerate(inside)]
    sums = [cgutils.alloca_once_value(builder, zeros) for _ in rows]
    # The result, and the next tile's rows of A, may lie in another core's cache.
    for row in rows:
        for column in range(0, lanes, 8):
            start_loading(builder, pointer_to(builder, out, row, column))
    with cgutils.for_range(builder, depth) as step:
        if lanes > 8:
            later = builder.add(builder.and_(step.index, whole(7)), whole(TILE_HEIGHT))
            start_loading(builder, pointer_to(builder, A, later, step.index))
        line = load_lanes(builder, pointer_to(builder, B, step.index, 0), lanes, whole(lanes))
        for row, total in zip(rows, sums, strict=True):
            number = builder.load(pointer_to(builder, A, row, step.index))
            builder.store(times_plus(builder, number, line, builder.load(total)), total)
    # What is not kept is not read either: it may be NaN.
    kept = builder.select(builder.fcmp_ordered("==", keep, keep.type(0)), whole(0), width)
    for row, total in enumerate(sums):
        with builder.if_then(inside[row], True):
            pointer = pointer_to(builder, out, row, 0)
            old = load_lanes(builder, pointer, lanes, kept)
            old = builder.fmul(in_each_lane(builder, keep, lanes), old)
            store_lanes(
                builder, pointer, times_plus(builder, factor, builder.load(total), old), width
            )


@intrinsic
def multiply_tile(typing_context: Any, out: Any, A: Any, B: Any, shape: Any, factors: Any) -> Any:
    """out = keep·out + factor·A·B in the narrowest tile that will do. B must be as wide as that."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        width, widths = builder.extract_value(arguments[3], 1), tile_widths(context)
        for narrower, lanes in zip((0, *widths), widths, strict=False):
            needed = builder.icmp_signed(">", width, width.type(narrower))
            enough = builder.icmp_signed("<=", width, width.type(lanes))
            with builder.if_then(builder.and_(needed, enough)):
                write_tile(builder, lanes, arguments)

    return types.void(out, A, B, shape, factors), build


@inline
def from_element(matrix: Any, row: int, column: int) -> Any:
    address, down, across = matrix
    return address + row * down + column * across, down, across


@kernel
def multiply_matrices(out: Any, keep: float, factor: float, A: Any, B: Any, shape: Any) -> None:
    (height, width, depth), panel = shape, new_panel()
    wide, flipped = panel[1] // 8, B[2] != 8
    for first in range(0, depth, PANEL_DEPTH):
        deep = min(PANEL_DEPTH, depth - first)
        for left in range(0, width, wide):
            across, right = min(wide, width - left), from_element(B, first, left)
            # A copy gives contiguous, padded rows, and pays if many tiles read it.
            if flipped or across < wide or height > 4 * TILE_HEIGHT:
                for n in range(0, across if across <= 16 else wide, 8):
                    for k in range(0, deep, 8):
                        to = from_element(panel, k, n)
                        address, down, along = from_element(right, k, n)
                        if flipped:
                            copy_square(to, (address, along, 8), (across - n, deep - k), True)
                        else:
                            copy_square(to, (address, down, 8), (deep - k, across - n), False)
                right = panel
            for top in range(0, height, TILE_HEIGHT):
                tile, part = from_element(out, top, left), from_element(A, top, first)
                factors = 1.0 if first else keep, factor
                multiply_tile(tile, part, right, (height - top, across, deep), factors)


@register_jitable
def located(array: Any, transposed: bool) -> Any:
    address, down = np.intp(array.ctypes.data), 8 * array.shape[1]
    return (address, 8, down) if transposed else (address, down, 8)


# With `njit`, this would be compiled anew for each value of `transposed`.
@register_jitable
def matrix_product(
    out: Any, keep: float, factor: float, A: Any, B: Any, transposed: Any, shape: Any
) -> None:
    """out = keep·out + factor·A·B, on the top left corner that `shape` gives."""
    left, right = located(A, transposed[0]), located(B, transposed[1])
    multiply_matrices(located(out, False), keep, float(factor), left, right, shape)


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
