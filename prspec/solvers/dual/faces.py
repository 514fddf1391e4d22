"""The maximum over the variables that are between their bounds, from one linear system."""

import math
from typing import Any

import numpy as np

from prspec.kernels.support import exact_kernel, kernel

#: With more free variables than this, solving for them exactly is not worth its time.
LARGEST = 600


@exact_kernel
def maximise(H: Any, G: Any, beta: Any, lower: Any, upper: Any, biased: bool) -> None:
    """Change β, and G where β is free. Any that reach a bound stay. H has the free ones' rows."""
    table, slots, diagonal = H[:3]
    free = np.empty(len(beta), np.uint32)
    for _ in range(5):
        size, shift, mean = 0, 0.0, 0.0
        for p in range(len(beta)):
            if lower[p] < beta[p] < upper[p]:
                free[size], size, shift, mean = p, size + 1, shift + diagonal[p], mean + G[p]
        if size <= biased:
            return
        # Changes that sum to 0 do not feel a constant, and with it, the system is regular.
        shift, mean = biased * shift / size, biased * mean / size
        system, rise = np.empty((size + 2, size)), 1e-13
        change, to_ones = system[size], system[size + 1]
        while True:
            for j in range(size):
                row = table[slots[free[j]]]
                for i in range(j + 1):
                    system[j, i] = row[free[i]] + shift
                system[j, j] *= 1 + rise
                change[j], to_ones[j] = G[free[j]] - mean, 1.0
            if _solve(system):
                break
            if (rise := 100 * rise) > 1:
                return
        total = ones = 0.0
        for j in range(size):
            total, ones = total + change[j], ones + to_ones[j]
        length, excess, freest = 1.0, 0.0, 0
        for j in range(size):
            change[j] -= biased * to_ones[j] * (total / ones)
            excess, freest = (
                excess + change[j],
                j if abs(change[j]) > abs(change[freest]) else freest,
            )
        change[freest] -= biased * excess
        room = to_ones
        for j in range(size):
            bound = upper[free[j]] if change[j] > 0 else lower[free[j]]
            room[j] = (bound - beta[free[j]]) / change[j] if change[j] != 0 else math.inf
            length = min(length, room[j])
        for j in range(size):
            p, step = free[j], length * change[j]
            blocked, row = room[j] <= length * (1 + 1e-12), table[slots[p]]
            beta[p] = (upper[p] if step > 0 else lower[p]) if blocked else beta[p] + step
            for i in range(size if length < 1 else 0):
                G[free[i]] -= step * row[free[i]]
        if length == 1:
            return


@kernel
def _solve(system: Any) -> bool:
    """By Cholesky's method on a lower triangle, for the right sides in the rows below it.

    LAPACK is faster on large systems, but Numba can reach it only through calls that raise.
    """
    height, size = system.shape
    for first in range(0, height, 4):  # four rows share each reading of the factor
        a, b = system[first], system[min(first + 1, height - 1)]
        c, d = system[min(first + 2, height - 1)], system[min(first + 3, height - 1)]
        for j in range(min(first, size)):
            pivot, s, t, u, v = system[j], a[j], b[j], c[j], d[j]
            for k in range(j):
                x = pivot[k]
                s, t, u, v = s - a[k] * x, t - b[k] * x, u - c[k] * x, v - d[k] * x
            a[j], b[j], c[j], d[j] = s * pivot[j], t * pivot[j], u * pivot[j], v * pivot[j]
        for i in range(first, min(first + 4, height)):
            row = system[i]
            for j in range(first, min(i + 1, size)):
                pivot, s = system[j], row[j]
                for k in range(j):
                    s -= row[k] * pivot[k]
                if i == j and not s > 0.0:
                    return False
                row[j] = 1 / math.sqrt(s) if i == j else s * pivot[j]  # pivots are kept inverted
    for i in range(size, height):
        row = system[i]
        for j in range(size - 1, -1, -1):
            pivot = system[j]
            row[j] = s = row[j] * pivot[j]
            for k in range(j):
                row[k] -= s * pivot[k]
    return True
