"""J and its derivatives over a table that fits in the cache, for calls from compiled code.

A `task` holds the table, the map from the weights to the predictors' coefficients, the spec's
`loss_terms` with its arguments, and the penalty. The table is Yᵀ, or else sparse rows.
"""

from typing import Any

import numpy as np

from prspec.kernels.design.loops import add_entries, add_sparse_rows, sparse_dots
from prspec.kernels.support import call_at, kernel

#: The places in what `evaluate` returns.
VALUE, LOSS, MAX_SCORE, MOMENTS = 0, 1, 2, 3


@kernel
def dot(left: Any, right: Any) -> float:
    total = 0.0
    for i in range(len(left)):
        total += left[i] * right[i]
    return total


@kernel
def along(start: Any, length: float, step: Any) -> Any:
    out = np.empty(len(start))
    for i in range(len(start)):
        out[i] = start[i] + length * step[i]
    return out


@kernel
def _transposed(matrix: Any) -> Any:
    if min(matrix.shape) == 1:
        return matrix.reshape(matrix.shape[1], matrix.shape[0])
    out = np.empty((matrix.shape[1], matrix.shape[0]))
    for i in range(matrix.shape[0]):
        for j in range(matrix.shape[1]):
            out[j, i] = matrix[i, j]
    return out


@kernel
def predictors(task: Any, weights: Any, fixed: Any) -> Any:
    """With zeros for the `fixed` part of the coefficients, their change along `weights`."""
    (Y, X, rows), (place, weight, factor, _), (_, _, _, mix), _ = task
    C = add_entries(fixed, place, factor, weights, weight).reshape(len(mix), -1)
    if len(mix) == 1 and Y.size:
        return np.dot(C[0], Y).reshape(1, -1)
    if Y.size:
        return np.dot(C, Y)
    out = np.empty((len(rows), len(mix)))
    sparse_dots(X, rows, _transposed(C), out)
    return _transposed(out)


@kernel
def _pulled_back(task: Any, slopes: Any, weights: Any) -> Any:
    """From each sample's slopes in its predictors to those in the weights, with the ridge's."""
    (Y, X, rows), (place, weight, factor, fixed), (_, _, shares, _), (ridge, _) = task
    for row in slopes:
        for s in range(len(row)):
            row[s] *= shares[s]
    if len(slopes) == 1 and Y.size:
        total = np.dot(Y, slopes[0])
    elif Y.size:
        total = np.dot(slopes, Y.T).reshape(-1)
    else:
        sums = np.zeros((len(fixed) // len(slopes), len(slopes)))
        add_sparse_rows(X, rows, _transposed(slopes), False, sums)
        total = _transposed(sums).reshape(-1)
    out = np.empty(len(weights))
    for i in range(len(weights)):
        out[i] = ridge[i] * weights[i]
    return add_entries(out, weight, factor, total, place)


@kernel
def _terms(task: Any, at: Any, direction: Any) -> Any:
    address, given, _, _ = task[2]
    found = np.empty((1, at.shape[1])), np.empty(at.shape), np.empty(at.shape)
    call_at(address, None, (*given, at, direction, *found))
    return found


@kernel
def evaluate(task: Any, weights: Any) -> Any:
    """Sums, the gradient of the smooth part, the predictors, and each sample's curvature."""
    _, (_, _, _, fixed), (_, _, shares, mix), (ridge, l1) = task
    at = predictors(task, weights, fixed.copy())
    losses, slopes, bends = _terms(task, at, mix)
    slope, bend, sums = np.zeros(len(shares)), np.zeros(len(shares)), np.zeros(6)
    largest = size = square = curvature = penalty = 0.0
    for k in range(len(at)):
        for s in range(len(shares)):
            slope[s] += mix[k, s] * slopes[k, s]
            bend[s] += mix[k, s] * bends[k, s] * shares[s]
        for s in range(len(shares)):
            largest = max(largest, abs(at[k, s]))
    for s in range(len(shares)):
        size += shares[s] * abs(slope[s])
        square += shares[s] * slope[s] * slope[s]
        curvature += abs(bend[s])
    for i in range(len(weights)):
        penalty += ridge[i] / 2 * weights[i] * weights[i] + l1[i] * abs(weights[i])
    sums[LOSS], sums[MAX_SCORE] = dot(shares, losses[0]), largest
    sums[VALUE], sums[MOMENTS], sums[4], sums[5] = sums[LOSS] + penalty, size, square, curvature
    return sums, _pulled_back(task, slopes, weights), at, bend


@kernel
def product(task: Any, at: Any, bend: Any, direction: Any) -> Any:
    shares = task[2][2]
    moved = predictors(task, direction, np.zeros(len(task[1][3])))
    if len(at) > 1:
        return _pulled_back(task, _terms(task, at, moved)[2], direction)
    for s in range(len(bend)):
        moved[0, s] *= bend[s] / shares[s]
    return _pulled_back(task, moved, direction)


@kernel
def loss_hessian(task: Any, at: Any, bend: Any) -> Any:
    """For a dense table."""
    (Y, _, _), (place, weight, factor, _), (_, _, shares, _), (ridge, _) = task
    (count, length), width = at.shape, len(Y)
    blocks, scaled = np.empty((count, count, width, width)), np.empty(Y.shape)
    for a in range(count):
        D = bend.reshape(1, -1)
        if count > 1:
            unit = np.zeros(at.shape)
            for s in range(length):
                unit[a, s] = shares[s]
            D = _terms(task, at, unit)[2]
        for b in range(a + 1):
            for i in range(width):
                for s in range(length):
                    scaled[i, s] = D[b, s] * Y[i, s]
            np.dot(scaled, Y.T, blocks[a, b])
    matrix, row = np.zeros((len(ridge), len(ridge))), np.empty(len(place), np.int64)
    for e in range(len(place)):
        row[e] = place[e] // width
    for e in range(len(place)):
        for f in range(len(place)):
            block = blocks[max(row[e], row[f]), min(row[e], row[f])]
            entry = block[place[e] - width * row[e], place[f] - width * row[f]]
            matrix[weight[e], weight[f]] += factor[e] * factor[f] * entry
    return matrix
