"""The curvature of a quadratic model of J, as a matrix or as products with vectors."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from prspec.arrays import Floats
from prspec.solvers.factors import FLAT, Factors

_MOST_PRODUCTS = 400
#: With a preconditioner that is nearly exact, this accuracy takes only a few products.
_CHEAP_ACCURACY = 1e-3


class Solution(NamedTuple):
    vector: Floats
    #: False if an iteration was cut short, so that the true decrease may be larger.
    complete: bool = True
    #: Whether it was cut short for taking too long.
    exhausted: bool = False


class Matrix:
    def __init__(self, matrix: Floats, *, convex: bool, root: Floats | None = None) -> None:
        self.matrix, self.convex, self.root = matrix, convex, root
        self.diagonal = matrix.diagonal()

    @cached_property
    def factors(self) -> Factors:
        return Factors(self.matrix, convex=self.convex, root=self.root)

    def times(self, vector: Floats) -> Floats:
        return self.matrix @ vector if self.root is None else (self.root @ vector) @ self.root

    def damped(self, damping: float, metric: Floats, of_metric: Floats | None = None) -> "Matrix":
        """`of_metric` is a root of `metric`."""
        root = None
        if self.root is not None and of_metric is not None:
            root = np.vstack([self.root, damping**0.5 * of_metric])
        return Matrix(self.matrix + damping * metric, convex=self.convex, root=root)

    def positive(self) -> "Matrix":
        """The same, with any negative curvature turned round."""
        turned = None if self.convex else self.factors.turned()
        return self if turned is None else Matrix(turned, convex=True)

    def solve(
        self, right: Floats, accuracy: float, negligible: float, free: Any = None
    ) -> Solution:
        """With `free`, a mask, the other entries of the solution are held at 0."""
        if free is None or free.all():
            return Solution(self.factors.solve(right, negligible))
        solution = np.zeros(len(right))
        root = None if self.root is None else self.root[:, free]
        face = Factors(self.matrix[free][:, free], convex=self.convex, root=root)
        solution[free] = face.solve(right[free], negligible)
        return Solution(solution)


class Products:
    """Solves by conjugate gradients, preconditioned by `inverse` or else by `diagonal`."""

    def __init__(
        self,
        times: Callable[[Floats], Floats],
        diagonal: Floats,
        most: int = _MOST_PRODUCTS,
        inverse: Callable[[Floats], Floats] | None = None,
    ) -> None:
        self.times, self.diagonal, self._most, self.inverse = times, diagonal, most, inverse

    def damped(self, damping: float, metric: Floats) -> "Products":
        extra = damping * metric
        return Products(lambda v: self.times(v) + extra * v, self.diagonal + extra, self._most)

    def positive(self) -> "Products":
        return self

    def solve(
        self, right: Floats, accuracy: float, negligible: float, free: Any = None
    ) -> Solution:
        """Stops when the residual has shrunk by `accuracy`, or the curvature is not positive."""
        inverse = 1 / np.where(self.diagonal > 0, self.diagonal, 1.0)
        inverse = inverse if free is None else inverse * free
        better = self.inverse if free is None else None
        precondition = better or (lambda vector: inverse * vector)
        accuracy = min(accuracy, _CHEAP_ACCURACY) if better else accuracy
        solution, residual = np.zeros(len(right)), right.copy()
        direction = precondition(residual)
        size = first = float(residual @ direction)
        for _ in range(self._most if free is None else min(self._most, int(free.sum()) + 10)):
            if size <= accuracy**2 * first or size <= FLAT * negligible:
                return Solution(solution)
            product = self.times(direction)
            curvature = float(direction @ product)
            least = FLAT * float(direction**2 @ self.diagonal) or FLAT * size
            # With `inverse`, the penalty gives true curvature, however slight beside the diagonal.
            if not curvature > (0 if better else least):
                return Solution(solution + size / max(least, -curvature) * direction, False)
            solution += size / curvature * direction
            residual -= size / curvature * product
            preconditioned = precondition(residual)
            size, before = float(residual @ preconditioned), size
            direction = preconditioned + size / before * direction
        return Solution(solution, False, exhausted=True)


Model = Matrix | Products


class Secants:
    """Recent steps and the changes of the gradient over them: the memory of BFGS."""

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

    def corrected(self, model: Matrix) -> Matrix:
        matrix = model.matrix
        for step, change, curvature in self.pairs:
            if (expected := step @ (image := matrix @ step)) > 0:
                matrix = matrix + np.outer(change / curvature, change)
                matrix -= np.outer(image / expected, image)
        return Matrix(matrix, convex=True) if self.pairs else model
