"""Compiler options, and what Numba has no plain call for."""

from typing import Any

import numpy as np
from numba import njit, types
from numba.core import cgutils
from numba.extending import intrinsic

# Sums may be reordered, which lets them use vector instructions. NaN and infinity stay intact.
# No kernel is passed to another, and the wrapper for that would take a tenth of the compiling.
kernel = njit(
    cache=True,
    nogil=True,
    error_model="numpy",
    fastmath={"reassoc", "contract"},
    no_cfunc_wrapper=True,
)

# Reordering only slows down loops that look their operands up.
sparse_kernel = njit(
    cache=True, nogil=True, error_model="numpy", fastmath={"contract"}, no_cfunc_wrapper=True
)

# Evaluated in the order written, and inlined so that the caller's loop can be vectorised.
inline = njit(forceinline=True, error_model="numpy", fastmath={"contract"}, no_cfunc_wrapper=True)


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


def start_loading(builder: Any, pointer: Any) -> None:
    """LLVM code for a prefetch."""
    address = builder.bitcast(pointer, cgutils.voidptr_t)
    hints = [address, *map(cgutils.int32_t, (0, 3, 1))]
    kind = cgutils.ir.FunctionType(cgutils.ir.VoidType(), [hint.type for hint in hints])
    builder.call(builder.module.declare_intrinsic("llvm.prefetch", [address.type], kind), hints)


@intrinsic
def prefetch(typing_context: Any, array: Any, offset: Any) -> Any:
    """Start loading the element at this offset into the cache. Any offset is safe."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        data = context.make_array(array)(context, builder, arguments[0]).data
        start_loading(builder, builder.gep(data, [arguments[1]]))

    return types.void(array, types.intp), build


@inline
def prefetch_row(X: Any, row: int) -> None:
    width = X.shape[1]
    last = min(width, 1024) - 1
    for column in range(0, last, 8):
        prefetch(X, row * width + column)
    prefetch(X, row * width + last)
