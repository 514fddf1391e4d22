"""The memory of limited-memory BFGS: recent steps, and the changes of the gradient over them."""

from collections.abc import Callable

import numpy as np

from prspec.arrays import Floats


class Secants:
    def __init__(self, most: int) -> None:
        self._most = most
        self.pairs: list[tuple[Floats, Floats, float]] = []

    def add(self, step: Floats, change: Floats) -> None:
        if (curvature := float(step @ change)) > 1e-10 * float(np.abs(step) @ np.abs(change)):
            self.pairs = [*self.pairs[1 - self._most :], (step, change, curvature)]

    def solve(self, right: Floats, base: Callable[[Floats], Floats]) -> Floats:
        """Apply the inverse Hessian that `base` approximates, as corrected by the pairs."""
        shares = []
        for step, change, curvature in reversed(self.pairs):
            shares.append(step @ right / curvature)
            right = right - shares[-1] * change
        solution = base(right)
        for (step, change, curvature), share in zip(self.pairs, reversed(shares), strict=True):
            solution = solution + (share - change @ solution / curvature) * step
        return solution
