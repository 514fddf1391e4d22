"""A kernel that is an inner product of known features, K = slope·x·u + intercept."""

from functools import cached_property
from typing import Any

import numpy as np
from scipy.linalg import lapack

from prspec.arrays import Floats, Integers, Matrix, Rows
from prspec.kernels import cache, threads
from prspec.kernels.samples import is_sparse, kernel_form
from prspec.solvers.dual.programme import EPSILON, native

#: The values in a block of gathered rows.
_BLOCK_VALUES = 1 << 18


def square_root(K: Floats) -> Floats:
    """X with X·Xᵀ = K, and as few columns as can be, if K is positive semi-definite."""
    negligible = 8 * EPSILON * float(K.diagonal().max())
    factor, order, rank, _ = lapack.dpstrf(K.T, tol=negligible, lower=True)
    X = np.zeros((len(K), max(rank, 1)))
    X[order - 1, :rank] = np.tril(factor[:, :rank])
    return X


class Features:
    """Some rows of X. Places count within those rows. It offers what `Gram` does, and more."""

    def __init__(
        self,
        X: Matrix,
        rows: Rows,
        thread_count: int = 1,
        slope: float = 1.0,
        intercept: float = 0.0,
        *,
        centred: bool = False,
    ) -> None:
        """If β sums to 0, moving the origin changes only the bias, and saves digits."""
        self._X, self._form, self._rows, self._threads = X, kernel_form(X), rows, thread_count
        self.slope, self.intercept, self.width = slope, intercept, X.shape[1]
        self.sparse = is_sparse(X)
        #: The values stored for a row, on average.
        self.stored = max(1.0, X.nnz / X.shape[0]) if self.sparse else self.width
        self._dots = native().dots_sparse if self.sparse else native().dots
        self._combine = native().combine_sparse if self.sparse else native().combine
        self.centre = np.zeros(self.width)
        if centred and not self.sparse:
            some = X[rows[:: -(-len(rows) // 31)]]
            self.centre += np.sort(some, axis=0)[len(some) // 2]

    def __len__(self) -> int:
        return len(self._rows)

    def _pieces(self, count: int, least: int = 1) -> list[slice]:
        """These loops are so light that only a long one gains by a thread."""
        return threads.slices(count, self.stored / 4, least)

    def dots(self, w: Floats, places: Integers | None = None) -> Floats:
        rows = self._rows if places is None else self._rows[places]
        out = np.empty(len(rows))

        def fill(part: slice) -> None:
            self._dots(self._form, rows[part], self.centre, w, out[part])

        list(threads.in_order(fill, self._pieces(len(rows)), self._threads))
        return out

    def combine(self, places: Integers, factors: Floats, *, squared: bool = False) -> Floats:
        """Σ factors·x, or Σ factors·x² for each feature."""
        rows = self._rows[places]

        def add(part: slice) -> Floats:
            out = np.zeros(self.width)
            self._combine(self._form, rows[part], self.centre, factors[part], squared, out)
            return out

        parts = self._pieces(len(rows), least=int(4 * self.width / self.stored))
        return sum(threads.in_order(add, parts, self._threads), np.zeros(self.width))

    def _gathered(self, places: Integers) -> Any:
        rows = self._X[self._rows[places]]
        return rows.astype(np.float64) if self.sparse else rows - self.centre

    def moments(self, places: Integers, weights: Floats) -> Floats:
        """Σ weights·y·yᵀ for y = [x, 1]."""

        def add(part: slice) -> Any:
            if thin:
                half = np.zeros((self.width + 1,) * 2)
                products = cache.native("prspec.kernels.design.native").add_sparse_products
                products(self._form, self._rows[places[part]], weights[part], half)
                return half + half.T
            rows, roots = self._gathered(places[part]), np.sqrt(weights[part])[:, None]
            Y = np.hstack([(rows.toarray() if self.sparse else rows) * roots, roots])
            return Y.T @ Y

        thin = self.width > 4 * self.stored
        # A part must be worth the matrix that it fills.
        length = 8 * (self.width / self.stored) ** 2 + 8192 if thin else _BLOCK_VALUES / self.width
        step = max(256, int(length))
        parts = [slice(start, start + step) for start in range(0, len(places), step)]
        return sum(threads.in_order(add, parts, self._threads), np.zeros((self.width + 1,) * 2))

    def products(self, places: Integers) -> Floats:
        if self.sparse:
            rows = self._gathered(places)
            return np.asarray((rows @ rows.T).toarray())
        out, step = np.zeros((len(places),) * 2), max(256, _BLOCK_VALUES // len(places))
        for part in (slice(start, start + step) for start in range(0, self.width, step)):
            rows = self._X[self._rows[places], part] - self.centre[part]
            out += rows @ rows.T
        return out

    def fewer(self) -> "Features":
        """The same kernel matrix, from no more features than there are samples."""
        X = square_root(self.products(np.arange(len(self))))
        everyone = np.arange(len(X), dtype=np.uint32)
        return Features(X, everyone, self._threads, self.slope, self.intercept)

    def sweep(self, order: Integers, terms: tuple[Any, ...], state: tuple[Floats, ...]) -> int:
        sweep = native().sweep_sparse if self.sparse else native().sweep
        return int(sweep(self._form, self._rows, self.centre, order, terms, state))

    def block(self, places: Integers) -> Floats:
        return self.slope * self.products(places) + self.intercept

    def times(self, places: Integers, factors: Floats) -> Floats:
        w = self.slope * self.combine(places, factors)
        return self.dots(w) + self.intercept * float(factors.sum())

    @cached_property
    def size(self) -> float:
        """The mean of K's diagonal, or 1 if that is 0."""
        everyone = np.arange(len(self))
        squares = self.combine(everyone, np.full(len(self), 1 / len(self)), squared=True)
        return self.slope * float(squares.sum()) + self.intercept or 1.0
