"""Mercer's condition on one Gram matrix: is it symmetric, and has it a negative eigenvalue?"""

import numpy as np
from scipy.linalg import lapack

from prspec.arrays import Floats

#: Relative to the largest value, what rounding in a validated kernel can explain.
_ROUNDING = 1e-8


def asymmetric_pair(gram: Floats) -> tuple[int, int] | None:
    gaps = np.abs(gram - gram.T)
    row, column = divmod(int(gaps.argmax()), len(gram))
    return (row, column) if gaps[row, column] > _ROUNDING * np.abs(gram).max() else None


def negative_eigenvalue(gram: Floats) -> tuple[float, float] | None:
    """The least eigenvalue and the largest, if the least is negative beyond rounding."""
    raised = gram + _ROUNDING * gram.diagonal().max() * np.eye(len(gram))
    if not lapack.dpotrf(raised.T, clean=0, overwrite_a=1)[1]:  # far cheaper than the eigenvalues
        return None
    values = np.linalg.eigvalsh(gram)
    least, largest = float(values[0]), float(values[-1])
    return (least, largest) if least < -_ROUNDING * max(largest, -least) else None
