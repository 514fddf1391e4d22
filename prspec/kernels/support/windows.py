"""Sums of windows, each kept as exp(top)·total so that it neither overflows nor vanishes."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from prspec.kernels.support.elementary import exp
from prspec.kernels.support.jit import inline, kernel
from prspec.kernels.support.machine import (
    borrowed,
    call_at,
    entry_point,
    from_bits,
    to_bits,
    types_of,
)
from prspec.kernels.support.products import matrix_product

#: The rows and columns of a block of windows that stays in the second-level cache.
_HEIGHT, _WIDTH = 128, 256


@inline
def bounded_exp(u: float) -> Any:
    """exp(u) to 13 digits, with u held within ±700, in two thirds of the time of `exp`."""
    u = -700.0 if u < -700.0 else u
    u = 700.0 if u > 700.0 else u
    rounder = 6755399441056767.0  # 1.5·2^52 + 1023: it leaves a biased exponent in the low bits
    shifted = u * 1.4426950408889634 + rounder
    r = u - (shifted - rounder) * 0.6931471805599453
    p = 1 / 40320 + r * (1 / 362880 + r * (1 / 3628800 + r * (1 / 39916800)))
    p = 1 / 24 + r * (1 / 120 + r * (1 / 720 + r * (1 / 5040 + r * p)))
    return (1.0 + r * (1.0 + r * (1 / 2 + r * (1 / 6 + r * p)))) * from_bits(to_bits(shifted) << 52)


@kernel
def sum_of_exponentials(first: Any, second: Any, shift: float) -> Any:
    """Σ exp(first + second − shift), for a sum in which a term below 1e-300 does not count."""
    total = 0.0
    for place in range(len(first)):
        total += bounded_exp(first[place] + second[place] - shift)
    return total


@kernel
def largest_sum(first: Any, second: Any) -> Any:
    largest = first[0] + second[0]
    for place in range(len(first)):
        largest = max(largest, first[place] + second[place])
    return largest


@kernel
def add_exponentials(logs: Any, log_weights: Any, tops: Any, totals: Any) -> None:
    """Add each row's weighted windows, given as logarithms, to its running sum."""
    logs, log_weights = borrowed(logs), borrowed(log_weights)
    for row in range(len(logs)):
        # Σ weight·window = exp(top)·Σ exp(log_window + log_weight − top)
        top = tops[row]
        total = sum_of_exponentials(logs[row], log_weights, top) if top > -math.inf else math.inf
        if not total < 1e100:
            top = max(top, largest_sum(logs[row], log_weights))
            shift = top if top > -math.inf else 0.0
            total = sum_of_exponentials(logs[row], log_weights, shift)
            totals[row], tops[row] = totals[row] * exp(tops[row] - shift), top
        totals[row] += total


def radial_window_sums(log_windows: Any) -> Callable[..., None]:
    """The kernel `add_radial_windows`, from the one that maps ‖x − u‖² to the window's log."""
    entries: dict[tuple[Any, ...], Any] = {}

    def add(queries: Any, samples: Any, log_weights: Any, constants: Any, *sums: Any) -> None:
        vectors = queries[2], samples[2], constants
        if (key := types_of(*vectors)) not in entries:
            entries[key] = entry_point(log_windows, None, *np.empty((2, 1, 1)), *vectors)
        add_in_blocks(entries[key], queries, samples, log_weights, constants, *sums)

    return add


@kernel
def add_in_blocks(
    log_windows: Any,
    queries: Any,
    samples: Any,
    log_weights: Any,
    constants: Any,
    tops: Any,
    totals: Any,
) -> None:
    (X, X_centred, x_squares), (U, U_centred, u_squares) = queries, samples
    memory = np.empty(_HEIGHT * _WIDTH + 8)
    space = memory[-(np.int64(memory.ctypes.data) // 8) % 8 :]  # from the start of a cache line
    for left in range(0, len(U), _WIDTH):
        across = slice(left, min(left + _WIDTH, len(U)))
        for top in range(0, len(X), _HEIGHT):
            down = slice(top, min(top + _HEIGHT, len(X)))
            height, width = down.stop - top, across.stop - left
            block, squares = space[: height * width].reshape(height, width), u_squares[across]

            # ‖x − u‖² = x·x + u·u − 2x·u, or the plain sum where that would lose four digits
            A, B, shape = X_centred[down], U_centred[across], (height, width, X.shape[1])
            matrix_product(block, 0.0, -2.0, A, B, (False, True), shape)
            for row in range(height):
                x_square, cancels = x_squares[top + row], False
                for column in range(width):
                    size = x_square + squares[column]
                    block[row, column] += size
                    cancels |= not block[row, column] > 1e-4 * size
                for column in range(width if cancels else 0):
                    if not block[row, column] > 1e-4 * (x_square + squares[column]):
                        total = 0.0
                        for i in range(X.shape[1]):
                            total += (X[top + row, i] - U[left + column, i]) ** 2
                        block[row, column] = total

            call_at(log_windows, None, (block, block, x_squares[down], squares, constants))
            add_exponentials(block, log_weights[across], tops[down], totals[down])
