"""The functions of a positive-definite matrix that formulas read, all from its Cholesky factor."""

from functools import cached_property
from typing import Any

import numpy as np

from prspec.arrays import Floats


class Factored:
    """Raises LinAlgError if the matrix is not positive definite."""

    def __init__(self, matrix: Floats) -> None:
        if not np.isfinite(matrix).all():
            raise np.linalg.LinAlgError
        self.matrix = matrix
        self.lower = np.linalg.cholesky(matrix)

    @cached_property
    def inverse_root(self) -> Any:
        from scipy.linalg.lapack import dtrtri

        return dtrtri(self.lower, lower=1)[0]

    @cached_property
    def inverse(self) -> Any:
        return self.inverse_root.T @ self.inverse_root

    def view(self, function: str) -> Any:
        match function:
            case "logdet":
                return 2 * np.log(self.lower.diagonal()).sum()
            case "root":
                return self.lower.T
        return getattr(self, function or "matrix")

    def pulled_back(self, function: str, slope: Any) -> Any:
        """The gradient by the matrix, given that by one of its views.

        A root R is read only through RᵀR, so its gradient is 2R times the gradient by RᵀR.
        """
        match function:
            case "logdet":
                slope = slope * self.inverse
            case "inverse":
                slope = -self.inverse @ slope @ self.inverse
            case "root":
                slope = self.inverse_root.T @ slope / 2
            case "inverse_root":
                slope = -self.inverse_root.T @ (slope @ self.inverse_root.T) @ self.inverse_root / 2
        return (slope + slope.T) / 2
