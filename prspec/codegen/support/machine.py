"""Compiler options, and what Numba has no plain call for."""

from typing import Any

import numpy as np
from numba import njit, types
from numba.core import cgutils
from numba.extending import intrinsic

# Sums may be reordered, which lets them use vector instructions. NaN and infinity stay intact.
kernel = njit(cache=True, nogil=True, error_model="numpy", fastmath={"reassoc", "contract"})

# Reordering only slows down loops that look their operands up.
sparse_kernel = njit(cache=True, nogil=True, error_model="numpy", fastmath={"contract"})

# Evaluated in the order written, and inlined so that the caller's loop can be vectorised.
inline = njit(forceinline=True, error_model="numpy", fastmath={"contract"})


@inline
def to_bits(u: float) -> Any:
    return np.float64(u).view(np.int64)


@inline
def from_bits(bits: int) -> Any:
    return np.int64(bits).view(np.float64)


@inline
def magnitude(u: float) -> Any:
    """An integer that is ordered as |u| is, with NaN above infinity."""
    return to_bits(u) & 0x7FFFFFFFFFFFFFFF


@intrinsic
def borrowed(typing_context: Any, array: Any) -> Any:
    """An argument without its reference count, which would cost 10 ns for each view of a row."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        view = context.make_array(array)(context, builder, arguments[0])
        view.meminfo = view.meminfo.type(None)
        return view._getvalue()

    return array(array), build


@intrinsic
def prefetch(typing_context: Any, array: Any, offset: Any) -> Any:
    """Start loading the element at this offset into the cache. Any offset is safe."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        data = context.make_array(array)(context, builder, arguments[0]).data
        address = builder.bitcast(builder.gep(data, [arguments[1]]), cgutils.voidptr_t)
        hints = [address, *map(cgutils.int32_t, (0, 3, 1))]
        kind = cgutils.ir.FunctionType(cgutils.ir.VoidType(), [hint.type for hint in hints])
        builder.call(builder.module.declare_intrinsic("llvm.prefetch", [address.type], kind), hints)

    return types.void(array, types.intp), build


@inline
def prefetch_row(X: Any, row: int) -> None:
    width = X.shape[1]
    for column in range(0, min(width, 1024) + 7, 8):
        prefetch(X, row * width + column)


# BLAS by the route that np.dot takes, without np.dot's seconds of compilation.
gemm = types.ExternalFunction(
    "numba_xxgemm",
    types.intc(
        *[types.char] * 3,
        *[types.intp] * 3,
        types.voidptr,
        *[types.voidptr, types.intp] * 2,
        *[types.voidptr, types.voidptr, types.intp],
    ),
)


@inline
def matrix_product(
    out: Any, keep: float, factor: float, A: Any, B: Any, transposed: Any, shape: Any
) -> None:
    """out = keep·out + factor·A·B, on the top left corner that `shape` gives."""
    height, width, depth = shape
    numbers = np.empty(2)
    numbers[0], numbers[1] = factor, keep
    double, yes, no = 100, 84, 78  # the letters d, T and N
    flip_a, flip_b = yes if transposed[0] else no, yes if transposed[1] else no
    # BLAS reads by columns, so it is given the transposed problem.
    gemm(
        double, flip_b, flip_a, width, height, depth, numbers.ctypes,
        B.ctypes, B.shape[1], A.ctypes, A.shape[1], numbers[1:].ctypes, out.ctypes, out.shape[1],
    )  # fmt: skip


@kernel
def look_ahead(
    W: Any, X: Any, rows: Any, first: int, count: int, block: Any, WX: Any, XX: Any, waiting: Any
) -> None:
    """Copy the next rows to `block`, multiply them by W and by each other, and clear `waiting`."""
    units, width = W.shape
    for slot in range(count):
        row = rows[first + slot]
        for i in range(width):
            block[slot, i] = X[row, i]
        for j in range(units):
            waiting[slot, j] = 0.0
    matrix_product(WX, 0.0, 1.0, block, W, (False, True), (count, units, width))
    matrix_product(XX, 0.0, 1.0, block, block, (False, True), (count, count, width))


@kernel
def catch_up(W: Any, decay: float, waiting: Any, block: Any, count: int) -> None:
    """W = decay·W + the outer products of the rows of `waiting` and `block`."""
    if count:
        matrix_product(W, decay, 1.0, waiting, block, (True, False), (*W.shape, count))
