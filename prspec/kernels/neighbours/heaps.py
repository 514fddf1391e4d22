"""Loops that find and count neighbours.

A query's nearest samples so far are a heap of (value, row) with the farthest on top. Of two
samples at one distance, the earlier row is the nearer. Distances are summed exactly as written,
so that none depends on where in a block its pair happens to lie.
"""

from typing import Any

import numpy as np

from prspec.kernels.support import exact_kernel, inline, kernel

#: Samples that are screened at once, and queries that meet them at once: both fit the cache.
TILE, BAND = 512, 128
#: Squares beyond these are too large, or too small, to trust to float32.
HUGE, TINY = 1e30, 1e-30


@inline
def is_nearer(value: float, row: int, other: float, other_row: int) -> bool:
    return (value < other) | ((value == other) & (row < other_row))


@inline
def sift(values: Any, rows: Any, query: int, size: int, value: float, row: int) -> None:
    """Put a sample in place of the top of a heap that has `size` entries."""
    place = 0
    while 2 * place + 1 < size:
        child = 2 * place + 1
        if child + 1 < size:
            left, right = values[query, child], values[query, child + 1]
            child += is_nearer(left, rows[query, child], right, rows[query, child + 1])
        if not is_nearer(value, row, values[query, child], rows[query, child]):
            break
        values[query, place], rows[query, place] = values[query, child], rows[query, child]
        place = child
    values[query, place], rows[query, place] = value, row


@inline
def replace_farthest(values: Any, rows: Any, query: int, value: float, row: int) -> None:
    sift(values, rows, query, values.shape[1], value, row)


@exact_kernel
def sort_heaps(values: Any, rows: Any) -> None:
    for query in range(len(values)):
        for last in range(values.shape[1] - 1, 0, -1):
            value, row = values[query, last], rows[query, last]
            values[query, last], rows[query, last] = values[query, 0], rows[query, 0]
            sift(values, rows, query, last, value, row)


@exact_kernel
def keep_nearest(block: Any, first: int, values: Any, rows: Any) -> int:
    """Offer each query its row of `block`. Returns a query with a NaN there, or -1."""
    for query in range(len(block)):
        farthest, nearer = values[query, 0], False
        for column in range(block.shape[1]):
            nearer |= not block[query, column] >= farthest
        for column in range(block.shape[1] if nearer else 0):
            if np.isnan(block[query, column]):
                return query
            if block[query, column] < values[query, 0]:
                replace_farthest(values, rows, query, block[query, column], first + column)
    return -1


@inline
def shrink(X: Any, row: int, centre: Any, scale: float, out: Any, place: int) -> float:
    """A row, centred and scaled, in float32. Returns its square, or infinity if it is unfit."""
    for i in range(len(centre)):
        out[place, i] = (X[row, i] - centre[i]) * scale
    square = squared_length(out, place, len(centre))
    if square < HUGE:
        return square  # type: ignore[no-any-return]
    for i in range(len(centre)):
        out[place, i] = 0.0
    return np.inf


@kernel
def squared_length(X: Any, row: int, width: int) -> Any:
    total = 0.0
    for i in range(width):
        total += np.float64(X[row, i]) ** 2
    return total


@inline
def any_above(block: Any, row: int, start: int, count: int, bar: Any) -> bool:
    found = False
    for column in range(count):
        found |= block[row, np.uint64(start + column)] >= bar
    return found


@exact_kernel
def measure(X: Any, query: int, U: Any, row: int, values: Any, rows: Any) -> None:
    total = 0.0
    for i in range(X.shape[1]):
        total += (X[query, i] - U[row, i]) ** 2
    if is_nearer(total, row, values[query, 0], rows[query, 0]):
        replace_farthest(values, rows, query, total, row)


@exact_kernel
def keep_euclidean(
    X: Any, U: Any, first: int, last: int, centre: Any, scale: float, values: Any, rows: Any
) -> None:
    """Offer each query the samples U[first:last], with ‖x − u‖² summed directly as the value.

    A float32 matrix product rules out nearly all pairs. It gives 2x·u − keep·u·u, where `keep` is
    so far below 1 that keep·x·x minus this is a lower bound on ‖x − u‖², whatever was rounded.
    """
    count, width = X.shape
    keep = 1.0 - 4.0 * (width + 8) * 2.0**-24
    bands = -(-count // BAND)
    band = -(-count // bands)
    queries, squares = np.zeros((bands * band, width + 1), np.float32), np.empty(count)
    for query in range(count):
        squares[query] = shrink(X, query, centre, 2.0 * scale, queries, query) / 4.0
        queries[query, width] = 1.0
    tile = min(TILE, (last - first + 63) // 64 * 64)
    samples, block = np.zeros((tile, width + 1), np.float32), np.empty((band, tile), np.float32)
    for start in range(first, last, TILE):
        length = min(TILE, last - start)
        for place in range(length):
            square = shrink(U, start + place, centre, scale, samples, place)
            samples[place, width] = -keep * square if square < np.inf else 1e38
        for top in range(0, count, band):
            np.dot(queries[top : top + band], samples.T, block)
            for query in range(top, min(top + band, count)):
                # Where measuring is dear, the likeliest go first and set the bar for the others.
                for _ in range(min(values.shape[1], length) if start == 0 and width > 100 else 0):
                    best = 0
                    for place in range(length):
                        if not block[query - top, place] <= block[query - top, best]:
                            best = best if np.isnan(block[query - top, place]) else place
                    measure(X, query, U, best, values, rows)
                    block[query - top, best] = np.nan
                own = keep * squares[query] - TINY if squares[query] < np.inf else -np.inf
                bar = np.float32(min(own - values[query, 0] * scale * scale / keep, 1e37))
                if not any_above(block, query - top, 0, tile, bar):
                    continue
                for group in range(0, length, 64):
                    if not any_above(block, query - top, group, 64, bar):
                        continue
                    for place in range(group, min(group + 64, length)):
                        if block[query - top, place] >= bar:
                            measure(X, query, U, start + place, values, rows)
                            farthest = values[query, 0] * scale * scale / keep
                            bar = np.float32(min(own - farthest, 1e37))


@exact_kernel
def tally(log_votes: Any, labels: Any, weights: Any, k: float, shares: Any) -> None:
    """Each class's share of the votes of the nearest samples, which have the weight k in all.

    Each argument has a row for each query, nearest first. Infinite votes outvote all others, and
    if all votes are 0, the nearest sample decides.
    """
    ranks = np.empty(shares.shape[1], np.int64)
    for query in range(len(shares)):
        count, left, top = 0, k, -np.inf
        while count < labels.shape[1] and left > 1e-12 * k:
            top = max(top, log_votes[query, count])
            left -= weights[query, count]
            count += 1
        ranks[:] = -1
        left, seen, total = k, 0, 0.0
        for place in range(1 if top == -np.inf else count):
            c, log_vote = labels[query, place], log_votes[query, place]
            if ranks[c] < 0:
                ranks[c], seen = seen, seen + 1
            vote = min(left, weights[query, place]) * (
                1.0 if log_vote == top else np.exp(log_vote - top)
            )
            # A tie goes to the class with the nearer sample, by a margin that rounding cannot undo.
            vote *= 1.0 - 1e-13 * ranks[c]
            shares[query, c] += vote
            left, total = left - weights[query, place], total + vote
        for c in range(shares.shape[1]):
            shares[query, c] /= total
