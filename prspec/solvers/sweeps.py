"""Sweeps of coordinate descent."""

from typing import Any

from prspec.kernels.support import exact_kernel


@exact_kernel
def sweep(matrix: Any, l1: Any, weights: Any, slopes: Any, sweeps: int) -> None:
    """Coordinate descent on a quadratic plus Σ l1·|weight|. `slopes` follows the quadratic's."""
    quiet = 0
    for _ in range(sweeps):
        settled = True
        for j in range(len(weights)):
            curvature = matrix[j, j]
            if curvature <= 0.0:
                continue
            free, pull = weights[j] - slopes[j] / curvature, l1[j] / curvature
            moved = free - pull if free > pull else free + pull if free < -pull else 0.0
            if moved != weights[j]:
                settled &= moved * weights[j] > 0.0
                for k in range(len(weights)):
                    slopes[k] += (moved - weights[j]) * matrix[j, k]
                weights[j] = moved
        quiet = quiet + 1 if settled else 0
        if 50 * quiet >= sweeps:  # no sign has changed for a while
            return
