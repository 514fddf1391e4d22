"""The bits of a float, hints about memory, and calls by address."""

from typing import Any

import numpy as np

from prspec.kernels.support.jit import inline, primitives

borrowed, call_at, entry_point = primitives.borrowed, primitives.call_at, primitives.entry_point
prefetch, prefetch_to_l2 = primitives.prefetch, primitives.prefetch_to_l2


def types_of(*arrays: Any) -> tuple[Any, ...]:
    """Arrays that agree in this can share an `entry_point`. Numba's `typeof` is far slower."""
    return tuple(
        [
            types_of(*a) if isinstance(a, tuple) else (a.dtype, a.ndim, a.flags.c_contiguous)
            for a in arrays
        ]
    )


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


@inline
def prefetch_row(X: Any, row: int) -> None:
    width = X.shape[1]
    last = min(width, 1024) - 1
    for column in range(0, last, 8):
        prefetch(X, row * width + column)
    prefetch(X, row * width + last)
