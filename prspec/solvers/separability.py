"""Whether some vector a has Ya > 0, by linear programming.

By Gordan's theorem there is either such a vector or a mixture of the rows of Y that is zero.
HiGHS's dual simplex looks for both, with constraint generation. It stops once either is confirmed
on Y itself, to rounding, or rescaling shows no gap between the classes.
"""

from typing import Any, NamedTuple

import numpy as np

from prspec.arrays import Floats, Integers, Matrix, is_sparse
from prspec.errors import TrainingError

#: With entries of Y up to 1, a mixture this short is zero.
_ZERO = 1e-14
_MOST_ZOOMS, _WIDEST_ZOOM = 4, 2000


class Answer(NamedTuple):
    #: With Ya ≥ 1, or None.
    vector: Floats | None
    #: If there is none: rows of Y, and positive shares that sum to 1 and mix those rows to 0.
    rows: Integers
    shares: Floats


def decide(Y: Matrix) -> Answer:
    """`Y` has a sign-normalised sample in each row."""
    units = _largest(Y, axis=0)
    basis: Any = None
    scaled = _times(Y, 1 / units, axis=1)
    view = scaled
    for _ in range(_MOST_ZOOMS):
        lengths = _largest(view, axis=1)
        vector, rows, shares = _widest_margin(_times(view, 1 / lengths, axis=0))
        vector = vector if basis is None else basis @ vector
        margins = scaled @ vector
        if (margins > _ZERO * (abs(scaled) @ np.abs(vector))).all():
            return Answer(vector / units / margins.min(), rows[:0], shares[:0])
        shares = shares / lengths[rows]
        shares /= shares.sum()
        if np.abs(scaled[rows].T @ shares).max() <= _ZERO or Y.shape[1] > _WIDEST_ZOOM:
            break
        # The program's tolerance may hide a narrow gap: stretch what these rows nearly share.
        chosen = view[rows].toarray() if is_sparse(view) else view[rows]
        _, values, directions = np.linalg.svd(chosen / lengths[rows, None])
        if len(rows) > len(values) or values[-1] <= _ZERO * values[0]:
            break
        stretch = np.ones(Y.shape[1])
        stretch[: len(values)] = np.minimum(values[0] / values, 1e6)
        basis = directions.T * stretch if basis is None else basis @ directions.T * stretch
        view = scaled @ basis
    return Answer(None, rows, shares)


def _largest(Y: Matrix, axis: int) -> Floats:
    sizes = abs(Y).max(axis=axis)
    sizes = np.ravel(sizes.toarray() if is_sparse(sizes) else sizes)
    return np.where(sizes > 0, sizes, 1.0)


def _times(Y: Matrix, factors: Floats, axis: int) -> Matrix:
    factors = factors[:, None] if axis == 0 else factors[None]
    return Y.multiply(factors).tocsr() if is_sparse(Y) else Y * factors


def _widest_margin(Y: Matrix) -> tuple[Floats, Integers, Floats]:
    """Maximise t with Ya ≥ t and |a| ≤ 1. Returns a, and the dual's rows and shares.

    Few rows decide the answer, so the program starts small and takes in those that it gets wrong.
    """
    from scipy import sparse
    from scipy.optimize import linprog

    count, width = Y.shape
    batch = max(100, 2 * width)
    rows = np.arange(0, count, max(1, count // batch))
    while True:
        constraints = sparse.hstack([-sparse.csr_array(Y[rows]), np.ones((len(rows), 1))])
        result = linprog(
            np.append(np.zeros(width), -1),
            constraints,
            np.zeros(len(rows)),
            bounds=[(-1, 1)] * width + [(None, None)],
            method="highs-ds",
            options={"presolve": False},
        )
        if not result.success:
            raise TrainingError(f"the linear program for separability failed: {result.message}")
        vector, margin = result.x[:-1], result.x[-1]
        margins = Y @ vector
        margins[rows] = np.inf
        wrong = np.flatnonzero(margins < margin / 2)
        if margin <= 1e-9 or not len(wrong):
            shares = -result.ineqlin.marginals
            used = np.flatnonzero(shares > 1e-15)
            return vector, rows[used], shares[used]
        rows = np.union1d(rows, wrong[np.argsort(margins[wrong])[:batch]])
