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


@exact_kernel
def sweep_groups(
    matrix: Any,
    metric: Any,
    lower: Any,
    upper: Any,
    l1: Any,
    members: Any,
    starts: Any,
    strength: Any,
    weights: Any,
    slopes: Any,
    sweeps: int,
) -> None:
    """The same with bounds and norms, by a proximal gradient step on each group in turn.

    With an empty matrix the slopes stay as they are, so one sweep is one such step on them all.
    """
    quiet, moved = 0, weights.copy()
    for _ in range(sweeps):
        settled = True
        for group in range(len(metric)):
            square = 0.0
            for place in range(starts[group], starts[group + 1]):
                j = members[place]
                free, pull = weights[j] - slopes[j] / metric[group], l1[j] / metric[group]
                free = free - pull if free > pull else free + pull if free < -pull else 0.0
                moved[j] = min(max(free, lower[j]), upper[j])
                square += moved[j] * moved[j]
            pull = strength[group] / metric[group]
            kept = max(0.0, 1.0 - pull / square**0.5) if pull > 0.0 and square > 0.0 else 1.0
            for place in range(starts[group], starts[group + 1]):
                j = members[place]
                old, new = weights[j], kept * moved[j] + 0.0
                if new != old:
                    settled &= (
                        new * old != 0.0 and lower[j] < min(old, new) and max(old, new) < upper[j]
                    )
                    for k in range(len(matrix)):
                        slopes[k] += (new - old) * matrix[j, k]
                    weights[j] = new
        quiet = quiet + 1 if settled else 0
        if 10 * quiet >= sweeps:  # the face has not changed for a while
            return
