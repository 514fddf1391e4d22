"""Sums over rows of X. Load this with `cache.native`, not `import`.

The last column of each result belongs to a constant feature 1 that follows those of X.
"""

from typing import Any

import numpy as np
from numba import njit

kernel = njit(cache=True, nogil=True, error_model="numpy", fastmath={"contract"})


@kernel
def scale_by_sign(X: Any, rows: Any, factors: Any, out: Any) -> tuple[int, int]:
    """Rows times √|factor|: those with a positive factor from the top, others from the bottom."""
    top, bottom = 0, len(out)
    for position in range(len(rows)):
        factor, row = factors[position], rows[position]
        if factor == 0.0:
            continue
        if factor < 0.0:
            bottom -= 1
            place = np.uint64(bottom)
        else:
            place = np.uint64(top)
            top += 1
        root = np.sqrt(abs(factor))
        for column in range(X.shape[1]):
            out[place, column] = root * X[row, column]
        out[place, X.shape[1]] = root
    return top, bottom


@kernel
def add_rows(X: Any, rows: Any, factors: Any, squared: bool, total: Any) -> None:
    for position in range(len(rows)):
        factor, row = factors[position], rows[position]
        if factor == 0.0:
            continue
        if squared:
            for column in range(X.shape[1]):
                total[column] += factor * X[row, column] * X[row, column]
        else:
            for column in range(X.shape[1]):
                total[column] += factor * X[row, column]
        total[-1] += factor


@kernel
def add_sparse_rows(X: Any, rows: Any, factors: Any, squared: bool, total: Any) -> None:
    values, columns, offsets = X
    for position in range(len(rows)):
        factor, row = factors[position], rows[position]
        if factor == 0.0:
            continue
        for place in range(offsets[row], offsets[row + 1]):
            value = np.float64(values[place])
            total[columns[place]] += factor * (value * value if squared else value)
        total[-1] += factor


@kernel
def add_sparse_products(X: Any, rows: Any, factors: Any, half: Any) -> None:
    """Add to `half` a matrix that, plus its transpose, is the sum of the outer products."""
    values, columns, offsets = X
    last = len(half) - 1
    for position in range(len(rows)):
        factor, row = factors[position], rows[position]
        if factor == 0.0:
            continue
        for place in range(offsets[row], offsets[row + 1]):
            column, scaled = columns[place], factor * values[place]
            for other in range(offsets[row], place):
                half[column, columns[other]] += scaled * values[other]
            half[column, column] += 0.5 * scaled * values[place]
            half[column, last] += scaled
        half[last, last] += 0.5 * factor


@kernel
def arrange(blocks: Any, down: Any, across: Any, positions: Any, columns: Any, out: Any) -> None:
    """The symmetric matrix over the weights, from the lower triangles for pairs of scores."""
    for pair in range(len(blocks)):
        block, own, other = blocks[pair], positions[down[pair]], positions[across[pair]]
        for i in range(len(columns)):
            for j in range(len(columns)):
                value = block[max(columns[i], columns[j]), min(columns[i], columns[j])]
                out[own[i], other[j]] = out[other[j], own[i]] = value


@njit(cache=True, nogil=True)
def precise_product(A: Any, vector: Any, out: Any) -> None:
    """A·vector as if in twice the precision: Dekker's exact products, Knuth's exact sums."""
    for row in range(A.shape[0]):
        total, error = 0.0, 0.0
        for column in range(A.shape[1]):
            u, v = A[row, column], vector[column]
            big_u, big_v = 134217729.0 * u, 134217729.0 * v
            u1, v1 = big_u - (big_u - u), big_v - (big_v - v)
            u2, v2, term = u - u1, v - v1, u * v
            error += u1 * v1 - term + u1 * v2 + u2 * v1 + u2 * v2
            after = total + term
            taken = after - total
            error += (total - (after - taken)) + (term - taken)
            total = after
        out[row] = total + error
