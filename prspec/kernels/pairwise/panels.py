"""Loops that feed the generated pairwise kernels.

Sparse rows are a CSR triple: values, columns and offsets. A row's columns need not be sorted.
"""

from typing import Any

import numpy as np

from prspec.kernels.support import kernel

#: x·x + u·u − 2x·u has lost four digits when it is this much smaller than x·x + u·u.
CANCELLED = 1e-4


@kernel
def gather(X: Any, rows: Any, centre: Any, plain: Any, centred: Any, squares: Any) -> None:
    """Without a centre, `centred` is not written."""
    for place in range(len(rows)):
        x, y, total = X[rows[place]], plain[place], 0.0
        for i in range(len(x)):
            y[i] = value = np.float64(x[i])
            total += value * value
        if len(centre):
            about, total = centred[place], 0.0
            for i in range(len(x)):
                about[i] = value = y[i] - centre[i]
                total += value * value
        squares[place] = total


@kernel
def gather_sparse(X: Any, rows: Any, squares: Any) -> Any:
    values, columns, offsets = X
    starts = np.empty(len(rows) + 1, np.int64)
    starts[0] = 0
    for place, row in enumerate(rows):
        starts[place + 1] = starts[place] + np.int64(offsets[row + 1] - offsets[row])
    kept_values, kept_columns = np.empty(starts[-1]), np.empty(starts[-1], np.int64)
    for place, row in enumerate(rows):
        shift, total = np.int64(offsets[row]) - starts[place], 0.0
        for kept in range(starts[place], starts[place + 1]):
            kept_values[kept], kept_columns[kept] = values[kept + shift], columns[kept + shift]
            total += kept_values[kept] ** 2
        squares[place] = total
    return kept_values, kept_columns, starts


@kernel
def expand_square(dots: Any, x_square: float, u_squares: Any) -> int:
    """Turn one row of x·u into ‖x − u‖², with −1 where it cancels. Returns how often it does."""
    doubtful = 0
    for column in range(len(dots)):
        size = x_square + u_squares[column]
        square = size - 2.0 * dots[column]
        sound = square > CANCELLED * size
        dots[column] = square if sound else -1.0
        doubtful += not sound
    return doubtful


@kernel
def squared_distances(out: Any, X: Any, U: Any, x_squares: Any, u_squares: Any) -> None:
    """From x·u in `out`, about any centre. Close pairs are summed afresh from X and U."""
    for row in range(out.shape[0]):
        if expand_square(out[row], x_squares[row], u_squares):
            for column in range(out.shape[1]):
                if out[row, column] < 0.0:
                    total = 0.0
                    for i in range(X.shape[1]):
                        total += (X[row, i] - U[column, i]) ** 2
                    out[row, column] = total


@kernel
def renumber(X: Any, U: Any, slots: Any) -> Any:
    """Both matrices with the columns that either uses counted from 0, and the count of those.

    `slots` has a 0 for each column, and is left so.
    """
    count = 0
    renumbered = np.empty(len(X[1]), np.int64), np.empty(len(U[1]), np.int64)
    for columns, new in ((U[1], renumbered[1]), (X[1], renumbered[0])):
        for stored, column in enumerate(columns):
            if slots[column] == 0:
                count += 1
                slots[column] = count
            new[stored] = slots[column] - 1
    for columns in (X[1], U[1]):
        for column in columns:
            slots[column] = 0
    return (X[0], renumbered[0], X[2]), (U[0], renumbered[1], U[2]), count


@kernel
def scatter(X: Any, out: Any, row_step: int, column_step: int) -> None:
    """Write sparse rows into a flat array of zeros."""
    values, columns, offsets = X
    for row in range(len(offsets) - 1):
        for stored in range(offsets[row], offsets[row + 1]):
            out[row * row_step + columns[stored] * column_step] = values[stored]


@kernel
def sparse_dots(out: Any, X: Any, U: Any, width: int) -> None:
    """x·u for each pair. U is indexed by column, so only features that both have cost anything."""
    values, columns, offsets = U
    starts = np.zeros(width + 2, np.int64)
    for column in columns:
        starts[column + 2] += 1
    for column in range(width):
        starts[column + 2] += starts[column + 1]
    holders, held = np.empty(len(values), np.uint32), np.empty(len(values))
    for u in range(len(offsets) - 1):
        for stored in range(offsets[u], offsets[u + 1]):
            place = starts[columns[stored] + 1]
            holders[place], held[place] = u, values[stored]
            starts[columns[stored] + 1] += 1
    values, columns, offsets = X
    for row in range(out.shape[0]):
        dots = out[row]
        for u in range(len(dots)):
            dots[u] = 0.0
        for stored in range(offsets[row], offsets[row + 1]):
            value, column = values[stored], columns[stored]
            for place in range(np.uint64(starts[column]), np.uint64(starts[column + 1])):
                dots[holders[place]] += value * held[place]


@kernel
def sparse_squared_distances(
    out: Any, X: Any, U: Any, x_squares: Any, u_squares: Any, width: int
) -> None:
    difference = np.zeros(width)
    for row in range(out.shape[0]):
        if not expand_square(out[row], x_squares[row], u_squares):
            continue
        for column in range(out.shape[1]):
            if out[row, column] < 0.0:
                both, total = ((X, row, 1.0), (U, column, -1.0)), 0.0
                for (values, columns, offsets), sample, sign in both:
                    for stored in range(offsets[sample], offsets[sample + 1]):
                        difference[columns[stored]] += sign * values[stored]
                for (_, columns, offsets), sample, _sign in both:
                    for stored in range(offsets[sample], offsets[sample + 1]):
                        total += difference[columns[stored]] ** 2
                        difference[columns[stored]] = 0.0
                out[row, column] = total
