"""YᵀDY for a narrow Y, in vector registers.

BLAS spends about half its time on such a product in copying, and cannot fetch the next rows
while it multiplies. Nor can it take a D with negative entries.
"""

from typing import Any

import numpy as np

from prspec.arrays import aligned
from prspec.kernels.support import exact_kernel, from_element, located, prefetch_to_l2, primitives

#: The rows taken at once, which stay in the nearest cache, and the values in a line of that cache.
_DEPTH, _LINE = 48, 8


def workspace(pairs: int, columns: int) -> tuple[Any, Any, Any]:
    """Zeroed `totals`, `A` and `B` for `add_products`, whose rows start on cache lines."""
    width = -(-columns // _LINE) * _LINE
    rows = aligned((pairs * width + 2 * _DEPTH) * width).reshape(-1, width)
    return rows[2 * _DEPTH :].reshape(pairs, width, width), rows[:_DEPTH], rows[_DEPTH : 2 * _DEPTH]


@exact_kernel
def add_products(X: Any, rows: Any, centre: Any, factors: Any, totals: Any, A: Any, B: Any) -> None:
    """For each row of `factors`, add Σ factor·y·yᵀ to the lower triangle of one of `totals`.

    y is a row of X less `centre`, followed by 1.
    """
    columns, width = X.shape[1], A.shape[1]
    height, widest = primitives.largest_triangle_tile()
    left, right = located(B, True), located(A, False)
    for start in range(0, len(rows), _DEPTH):
        depth = min(_DEPTH, len(rows) - start)
        for k in range(depth):
            row = rows[start + k]
            for column in range(columns):
                A[k, column] = X[row, column] - centre[column]
            A[k, columns] = 1.0
        ahead, last = start + depth, min(start + 2 * depth, len(rows))
        for pair in range(len(factors)):
            C, idle = located(totals[pair], False), True
            for k in range(depth):
                factor = factors[pair, start + k]
                idle &= factor == 0.0
                for column in range(width):
                    B[k, column] = factor * A[k, column]
            for i in range(0, 0 if idle else width, height):
                j = 0
                while j <= i:
                    # A little of the next block before each tile keeps memory and arithmetic busy.
                    for _ in range(min(2, last - ahead)):
                        for column in range(0, columns + 7, 8):
                            prefetch_to_l2(X, np.int64(rows[ahead]) * columns + column)
                        ahead += 1
                    # Two middling tiles are faster than the widest and the narrowest.
                    remaining = (i - j) // _LINE * _LINE + _LINE
                    across = min(widest, 2 * _LINE if remaining == 4 * _LINE else remaining)
                    out, shape = from_element(C, i, j), (height, across, depth)
                    down, along = from_element(left, i, 0), from_element(right, 0, j)
                    primitives.multiply_triangle_tile(out, down, along, shape, (1.0, 1.0))
                    j += across
