"""The Euclidean neighbours of sparse rows, from a list of the samples that hold each feature."""

from typing import Any

import numpy as np

from prspec.arrays import Floats, Integers, Matrix
from prspec.kernels.neighbours.heaps import replace_farthest
from prspec.kernels.samples import kernel_form
from prspec.kernels.support import exact_kernel, inline

#: The samples whose sums stay in the cache.
_BAND = 1 << 15


class Postings:
    def __init__(self, U: Matrix) -> None:
        self._bands = []
        for first in range(0, U.shape[0], _BAND):
            band = _ordered(U[first : first + _BAND] if U.shape[0] > _BAND else U)
            rows, columns = kernel_form(band), kernel_form(band.tocsc())
            self._bands.append((first, rows, columns, *squares_of(rows)))

    def keep_nearest(self, X: Matrix, values: Floats, rows: Integers) -> None:
        """Fill each query's heap with ‖x − u‖², summed from left to right."""
        queries = kernel_form(_ordered(X))
        own, whole = squares_of(queries)
        # Below 1 by more than rounding can move a sum of so many terms. Whole numbers are exact.
        keep = 1 - (X.shape[1] + 8) * 2.0**-50
        for first, U, by_column, squares, also_whole in self._bands:
            share, least = (1.0, 0.0) if whole and also_whole else (keep, 1e-300)
            bounds = share * own - least, share * squares
            offer(queries, U, by_column, *bounds, not least, first, values, rows)


def _ordered(X: Matrix) -> Matrix:
    from scipy.sparse import csr_array

    X = X if getattr(X, "format", "") == "csr" and X.dtype == float else csr_array(X, dtype=float)
    return X if X.has_sorted_indices else X.sorted_indices()


@exact_kernel
def squares_of(X: Any) -> Any:
    """Each row's x·x, and whether all values are whole numbers whose sums are exact."""
    values, _, offsets = X
    squares, whole = np.zeros(len(offsets) - 1), True
    for row in range(len(squares)):
        for stored in range(offsets[row], offsets[row + 1]):
            squares[row] += values[stored] ** 2
            whole &= values[stored] == np.floor(values[stored])
        whole &= squares[row] < 2.0**50
        if not squares[row] < 1e300:
            squares[row] = np.nan  # it bounds nothing
    return squares, whole


@inline
def squared_distance(X: Any, query: int, U: Any, sample: int) -> float:
    (x, x_columns, x_offsets), (u, u_columns, u_offsets) = X, U
    a, a_stop = np.int64(x_offsets[query]), np.int64(x_offsets[query + 1])
    b, b_stop = np.int64(u_offsets[sample]), np.int64(u_offsets[sample + 1])
    total = 0.0
    while a < a_stop or b < b_stop:
        left = b == b_stop or (a < a_stop and x_columns[a] <= u_columns[b])
        right = a == a_stop or (b < b_stop and u_columns[b] <= x_columns[a])
        total += ((x[a] if left else 0.0) - (u[b] if right else 0.0)) ** 2
        a, b = a + left, b + right
    return total


@exact_kernel
def offer(
    X: Any,
    U: Any,
    by_column: Any,
    x_squares: Any,
    u_squares: Any,
    exact: bool,
    first: int,
    values: Any,
    rows: Any,
) -> None:
    """x·x + u·u − 2x·u, with the squares as given, is at most ‖x − u‖²; if `exact`, just that."""
    (x, columns, offsets), (held, holders, starts) = X, by_column
    count = len(u_squares)
    sums = np.full(count + 32, np.inf)
    for query in range(len(values)):
        for sample in range(count):
            sums[sample] = x_squares[query] + u_squares[sample]
        for stored in range(offsets[query], offsets[query + 1]):
            twice, column = 2.0 * x[stored], columns[stored]
            for place in range(starts[column], starts[column + 1]):
                sums[holders[place]] -= twice * held[place]
        for group in range(0, count, 32):
            farthest, nearer = values[query, 0], False
            for place in range(32):
                nearer |= not sums[np.uint64(group + place)] >= farthest
            for sample in range(group, min(group + 32, count) if nearer else 0):
                if not sums[sample] >= values[query, 0]:
                    total = sums[sample] if exact else squared_distance(X, query, U, sample)
                    if total < values[query, 0]:
                        replace_farthest(values, rows, query, total, first + sample)
