"""`prspec.separability`: can a linear discriminant classify every sample?"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from prspec.arrays import Floats, Integers, is_sparse
from prspec.data.labels import encode
from prspec.errors import DataError
from prspec.kernels.samples import as_matrix, check_finite
from prspec.solvers.separability import decide


@dataclass(frozen=True)
class Separability:
    """The answer, and its proof. It is true or false as `separable` is."""

    separable: bool
    #: In sorted order. Of two, the second is positive.
    classes: Any
    #: If separable: a over y = [1, x], with z·aᵀy ≥ 1 for every sample. With more classes, a row
    #: for each, and every sample's own score leads the others by 1.
    vector: Floats | None
    #: If not: rows of X that already cannot be separated.
    samples: Integers
    #: For each of `samples`. With two classes, each class's shares sum to 1, and both mix their
    #: samples to the same point.
    shares: Floats

    def __bool__(self) -> bool:
        return self.separable

    def __str__(self) -> str:
        if self.separable:
            return "The classes are linearly separable."
        rows = ", ".join(map(str, self.samples[:12])) + (", ..." if len(self.samples) > 12 else "")
        return f"The classes are not linearly separable, as rows {rows} (counted from 0) prove."


def separability(X: Any, y: Any) -> Separability:
    """Decide by linear programming. With over two classes, the question is of a linear machine."""
    X, (classes, codes) = as_matrix(X), encode(y)
    if len(codes) != X.shape[0]:
        raise DataError(f"X has {X.shape[0]} rows, but y has {len(codes)} labels")
    if len(classes) < 2:
        raise DataError(f"there is only one class ({classes[0]}), so there is nothing to separate")
    check_finite(X)
    ones, centre = np.ones((len(codes), 1)), np.zeros(X.shape[1])
    if is_sparse(X):
        Y = sparse.hstack([ones, X], "csr", np.float64)
    else:
        centre += np.median(X, axis=0)  # far from 0, every column is nearly the constant one
        Y = np.hstack([ones, X - centre])
    rivals = len(classes) - 1
    vector, rows, shares = decide(_sign_normalised(Y, codes.astype(np.int64), rivals))
    if vector is None:
        samples, places = np.unique(rows // rivals, return_inverse=True)
        mixture = np.bincount(places, shares) * (2 if rivals == 1 else 1)
        return Separability(False, classes, None, samples, mixture.astype(np.float64))
    vectors = np.vstack([np.zeros(Y.shape[1]), vector.reshape(rivals, -1)])
    vectors[:, 0] -= vectors[:, 1:] @ centre
    return Separability(True, classes, vectors[1] if rivals == 1 else vectors, rows, shares)


def _sign_normalised(Y: Any, codes: Integers, rivals: int) -> Any:
    """Kesler's samples. Only differences of scores count, so the first class has no block."""
    others = np.arange(rivals) + (np.arange(rivals) >= codes[:, None])
    own, repeated = np.repeat(codes, rivals), np.repeat(np.arange(len(codes)), rivals)
    signs = [1.0 * (own == c) - (others.ravel() == c) for c in range(1, rivals + 1)]
    if rivals == 1 and not is_sparse(Y):
        return Y * signs[0][:, None]
    Y = sparse.csr_array(Y)[repeated]
    return sparse.hstack([sparse.diags_array(sign) @ Y for sign in signs], "csr")
