"""Loops over rows of X.

Dense rows are measured from `centre`. A constant feature 1 follows the columns of X.
"""

from typing import Any

import numpy as np

from prspec.kernels.support import (
    borrowed,
    exact_kernel,
    inline,
    kernel,
    prefetch_row,
    unreordered_kernel,
)

#: A row is asked for this many places before it is read.
AHEAD = 8


@inline
def less(value: float, centre: float) -> float:
    """A function of its own, so that no reordering can part the two large numbers."""
    return value - centre


@inline
def row_at(X: Any, rows: Any, place: int) -> Any:
    prefetch_row(X, rows[min(place + AHEAD, len(rows) - 1)])
    return X[rows[place]]


@kernel
def dots(X: Any, rows: Any, centre: Any, w: Any, out: Any) -> None:
    X, rows = borrowed(X), borrowed(rows)
    for place in range(len(rows)):
        x, total = row_at(X, rows, place), 0.0
        for i in range(len(x)):
            total += less(x[i], centre[i]) * w[i]
        out[place] = total + w[-1]


@kernel
def dots_of_rows(matrix: Any, rows: Any, vector: Any) -> Any:
    """The rows may be longer than the vector."""
    out = np.empty(len(rows))
    for place in range(len(rows)):
        row, total = matrix[rows[place]], 0.0
        for i in range(len(vector)):
            total += row[i] * vector[i]
        out[place] = total
    return out


@kernel
def add_rows(X: Any, rows: Any, centre: Any, factors: Any, squared: bool, total: Any) -> None:
    X, rows = borrowed(X), borrowed(rows)
    for place in range(len(rows)):
        x, factor = row_at(X, rows, place), factors[place]
        if factor != 0.0:
            for i in range(len(x)):
                value = less(x[i], centre[i])
                total[i] += factor * (value * value if squared else value)
            total[-1] += factor


@kernel
def add_rows_and_dots(
    X: Any, rows: Any, centre: Any, factors: Any, total: Any, ahead: Any, w: Any, out: Any
) -> None:
    """`add_rows` on `rows`, which are in the cache, while `dots` waits for as many rows `ahead`."""
    X, ahead, constant = borrowed(X), borrowed(ahead), 0.0
    for place in range(0, len(rows) - 1, 2):
        a, b = X[rows[place]], X[rows[place + 1]]
        u, v = row_at(X, ahead, place), row_at(X, ahead, place + 1)
        of_a, of_b, at_u, at_v = factors[place], factors[place + 1], 0.0, 0.0
        for i in range(len(a)):
            c = centre[i]
            total[i] += of_a * less(a[i], c) + of_b * less(b[i], c)
            at_u += less(u[i], c) * w[i]
            at_v += less(v[i], c) * w[i]
        constant += of_a + of_b
        out[place], out[place + 1] = at_u + w[-1], at_v + w[-1]
    total[-1] += constant


@kernel
def gather(X: Any, rows: Any, centre: Any, factors: Any, out: Any) -> None:
    """Each row times its factor, with the constant if there is room for it."""
    X, rows, out = borrowed(X), borrowed(rows), borrowed(out)
    for place in range(len(rows)):
        x, y, factor = row_at(X, rows, place), out[place], factors[place]
        for i in range(len(x)):
            y[i] = factor * less(x[i], centre[i])
        if len(y) > len(x):
            y[len(x)] = factor


@exact_kernel
def are_adjacent(rows: Any) -> bool:
    adjacent = True
    for place in range(1, len(rows)):
        adjacent &= rows[place] == rows[place - 1] + 1
    return adjacent


@exact_kernel
def add_entries(out: Any, places: Any, factors: Any, values: Any, sources: Any) -> Any:
    """The product of a sparse matrix and `values`."""
    for entry in range(len(places)):
        out[np.uint64(places[entry])] += factors[entry] * values[np.uint64(sources[entry])]
    return out


def copy_matrix(out: Any, source: Any) -> None:
    """NumPy is slow between a wide matrix that is stored by rows and one stored by columns."""
    if len(out) == 1 or (out.strides[1] == 8) == (source.strides[1] == 8):
        out[...] = source
    elif out.strides[1] == 8:
        _transpose(out, source.T)
    else:
        _transpose(out.T, source)


@exact_kernel
def _transpose(out: Any, source: Any) -> None:
    height, width = out.shape
    for top in range(0, height, 32):
        for left in range(0, width, 32):
            for i in range(top, min(top + 32, height)):
                for j in range(left, min(left + 32, width)):
                    out[np.uint64(i), np.uint64(j)] = source[np.uint64(j), np.uint64(i)]


@exact_kernel
def centre_columns(vector: Any, places: Any) -> Any:
    """Take their mean from the entries that each column of `places` names."""
    means = np.zeros(places.shape[1])
    for row in places:
        for column in range(len(row)):
            means[column] += vector[np.uint64(row[column])]
    for column in range(len(means)):
        means[column] /= len(places)
    for row in places:
        for column in range(len(row)):
            vector[np.uint64(row[column])] -= means[column]
    return vector


@kernel
def weighted_sums(shares: Any, loss: Any, slope: Any, curvature: Any) -> Any:
    """Of the loss, and of the slope's size, its square and the curvature's size."""
    value = size = square = bend = 0.0
    for s in range(len(loss)):
        value += shares[s] * loss[s]
        size += shares[s] * abs(slope[s])
        square += shares[s] * slope[s] * slope[s]
        bend += shares[s] * abs(curvature[s])
    return np.array([value, size, square, bend])


@unreordered_kernel
def sparse_dots(X: Any, rows: Any, W: Any, out: Any) -> None:
    """W and `out` have a column for each product, so that a stored value is read once."""
    values, columns, offsets = X
    W, out = borrowed(W), borrowed(out)
    count, last, flat = W.shape[1], len(W) - 1, W.reshape(-1)
    for place in range(len(rows)):
        start, stop = offsets[rows[place]], offsets[rows[place] + 1]
        if count == 1:
            sums = W[last, 0], 0.0, 0.0, 0.0  # they take turns, so that no addition waits
            for stored in range(start, stop):
                sums = sums[1], sums[2], sums[3], sums[0] + values[stored] * flat[columns[stored]]
            out[place, 0] = (sums[0] + sums[1]) + (sums[2] + sums[3])
            continue
        own, fours = out[place], np.int64(stop) - np.int64(stop - start) % 4
        for k in range(count):
            own[k] = W[last, k]
        for at in range(
            np.int64(start), fours, 4
        ):  # a loop over so few has to do more in each turn
            for ahead in range(at + 2 * AHEAD, min(at + 2 * AHEAD + 4, len(columns))):
                prefetch_row(W, columns[ahead])
            a, b, c, d = W[columns[at]], W[columns[at + 1]], W[columns[at + 2]], W[columns[at + 3]]
            p, q, r, s = values[at], values[at + 1], values[at + 2], values[at + 3]
            for k in range(count):
                own[k] += (p * a[k] + q * b[k]) + (r * c[k] + s * d[k])
        for at in range(fours, np.int64(stop)):
            p, a = values[at], W[columns[at]]
            for k in range(count):
                own[k] += p * a[k]


@unreordered_kernel
def add_sparse_rows(X: Any, rows: Any, factors: Any, squared: bool, total: Any) -> None:
    """`factors` and `total` have a column for each sum."""
    values, columns, offsets = X
    factors, total = borrowed(factors), borrowed(total)
    count, last, flat = total.shape[1], len(total) - 1, total.reshape(-1)
    for place in range(len(rows)):
        start, stop = offsets[rows[place]], offsets[rows[place] + 1]
        for k in range(count):
            total[last, k] += factors[place, k]
        if count == 1:
            factor = factors[place, 0]
            for stored in range(start, stop if factor != 0.0 else start):
                value = np.float64(values[stored])
                flat[columns[stored]] += factor * (value * value if squared else value)
            continue
        for stored in range(start, stop):
            prefetch_row(total, columns[min(np.int64(stored) + 2 * AHEAD, len(columns) - 1)])
            value, sums, own = np.float64(values[stored]), total[columns[stored]], factors[place]
            value = value * value if squared else value
            for k in range(count):
                sums[k] += value * own[k]


@unreordered_kernel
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


@exact_kernel
def mirror(blocks: Any) -> None:
    """Copy the lower triangle of each matrix to its upper one."""
    for k in range(len(blocks)):
        for i in range(blocks.shape[1]):
            for j in range(i):
                blocks[k, j, i] = blocks[k, i, j]


@exact_kernel
def set_columns_and_rows(matrix: Any, places: Any, columns: Any) -> None:
    for first in range(0, len(columns), 16):  # a few rows at a time, which stay in the cache
        last = min(first + 16, len(columns))
        for k in range(len(places)):
            for i in range(first, last):
                matrix[i, places[k]] = matrix[places[k], i] = columns[i, k]


@unreordered_kernel
def delete_columns(R: Any, stays: Any) -> None:
    """Take columns out of the triangle at the top left of R, and rotate it into one again."""
    size, rank = len(stays), 0
    for column in range(size):
        if not stays[column]:
            continue
        top = R[rank, column:size]
        for row in range(rank + 1, column + 1):
            other = R[row, column:size]
            if other[0] != 0.0:
                length = np.hypot(top[0], other[0])
                cosine, sine = top[0] / length, other[0] / length
                for k in range(len(top)):
                    u, v = top[k], other[k]
                    top[k], other[k] = cosine * u + sine * v, cosine * v - sine * u
        rank += 1
    gaps, spare = np.flatnonzero(~stays), np.empty(size)
    for row in range(rank):
        for gap in range(len(gaps)):
            stop = gaps[gap + 1] if gap + 1 < len(gaps) else size
            start = max(gaps[gap] + 1, row + gap + 1)
            source, to = R[row, start:stop], R[row, start - gap - 1 :]
            for k in range(len(source)):  # two loops, since one that overlaps is not vectorised
                spare[k] = source[k]
            for k in range(len(source)):
                to[k] = spare[k]


@exact_kernel
def smoothed_hinges(scores: Any, kinks: Any, slopes: Any, radius: float, out: Any) -> None:
    """Add to the rows of `out`: the loss, slope, curvature and duality gap of each sample.

    Each |u| of the loss becomes √(u² + radius²), in forms that keep their digits for any u.
    """
    for k in range(len(kinks)):
        for s in range(len(scores)):
            u, jump = scores[s] - kinks[k, s], slopes[k + 1, s] - slopes[k, s]
            root = np.sqrt(u * u + radius * radius)
            excess = jump / 2 * radius * radius / (root + abs(u))
            before = slopes[0, s] if k == 0 else 0.0
            beyond = slopes[1, s] if k == 0 else jump
            out[0, s] += (beyond if u > 0 else before) * u + excess
            out[1, s] += beyond - excess / root if u > 0 else before + excess / root
            out[2, s] += jump / 2 * (radius / root) ** 2 / root
            out[3, s] += excess / root * abs(u)
