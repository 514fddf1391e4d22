"""A kernel that is an inner product of known features, K = slope·x·u + intercept."""

import copy
from functools import cached_property
from typing import Any

import numpy as np

from prspec.arrays import Floats, Integers, Matrix, Rows, is_sparse
from prspec.kernels import threads
from prspec.kernels.design.features import FeatureMatrix, every_row, gram_work
from prspec.kernels.linalg import square_root
from prspec.solvers.dual import loops

#: The values in a block of gathered rows.
_BLOCK_VALUES = 1 << 18
#: A column is outsized if its mean square is this many times the median one.
_OUTSIZED = 1e8


class Features:
    """Some rows of X. Places count within those rows. It offers what `Gram` does, and more."""

    def __init__(
        self,
        X: Matrix,
        rows: Rows,
        thread_count: int = 1,
        slope: float = 1.0,
        intercept: float = 0.0,
        origin: Floats | None = None,
        *,
        centred: bool = False,
    ) -> None:
        """x is measured from `origin`, and if `centred`, from its median.

        If β sums to 0, that changes only the bias, and saves digits.
        """
        self._rows, self._threads = rows, thread_count
        self.slope, self.intercept, self.width = slope, intercept, X.shape[1]
        self.sparse, self.centre = is_sparse(X), np.zeros(self.width)
        if centred and not self.sparse:
            some = X[rows[:: -(-len(rows) // 31)]]
            self.centre += np.sort(some, axis=0)[len(some) // 2]
        self._Y = FeatureMatrix(X, self.centre if origin is None else origin)
        self._X, self.stored = self._Y.X, self._Y.stored

    def __len__(self) -> int:
        return len(self._rows)

    def only(self, places: Integers) -> "Features":
        some = copy.copy(self)
        some._rows = self._rows[places]
        return some

    def _pieces(self, count: int, least: int = 1) -> list[slice]:
        """These loops are so light that only a long one gains by a thread."""
        return threads.slices(count, self.stored / 4, least)

    def dots(self, w: Floats, places: Integers | None = None) -> Floats:
        rows = self._rows if places is None else self._rows[places]
        W, parts = np.concatenate([w, [0.0]])[None], self._pieces(len(rows))
        if len(parts) == 1:
            return np.asarray(self._Y.times(rows, W)[0])
        out = np.empty(len(rows))

        def fill(part: slice) -> None:
            out[part] = self._Y.times(rows[part], W)[0]

        list(threads.in_order(fill, parts, self._threads))
        return out

    def combine(self, places: Integers, factors: Floats, *, squared: bool = False) -> Floats:
        """Σ factors·x, or Σ factors·x² for each feature."""
        rows = self._rows[places]

        def add(part: slice) -> Floats:
            return self._Y.combine(rows[part], factors[None, part], squared=squared)[0, :-1]

        parts = self._pieces(len(rows), least=int(4 * self.width / self.stored))
        return sum(threads.in_order(add, parts, self._threads), np.zeros(self.width))

    def weights(self, beta: Floats) -> Floats:
        support = beta.nonzero()[0]
        return self.slope * self.combine(support, beta[support])

    def moments(self, places: Integers, weights: Floats) -> Floats:
        """Σ weights·y·yᵀ for y = [x, 1]."""

        def add(part: slice) -> Floats:
            return np.asarray(self._Y.gram(self._rows[places[part]], weights[None, part])[0])

        work = gram_work(self.width, self.stored)
        parts = threads.slices(len(places), work, int(8 * self.width**2 / work))
        return sum(threads.in_order(add, parts, self._threads), np.zeros((self.width + 1,) * 2))

    def products(self, places: Integers) -> Floats:
        if self.sparse:
            rows = self._X[self._rows[places]].astype(np.float64)
            return np.asarray((rows @ rows.T).toarray())
        out, step = np.zeros((len(places),) * 2), max(256, _BLOCK_VALUES // len(places))
        for part in (slice(start, start + step) for start in range(0, self.width, step)):
            rows = self._X[self._rows[places], part] - self._Y.centre[part]
            out += rows @ rows.T
        return out

    def fewer(self) -> "Features":
        """The same kernel matrix, from no more features than there are samples."""
        X = square_root(self.products(np.arange(len(self))))
        fewer = Features(X, every_row(X), self._threads, self.slope, self.intercept)
        fewer.usual_size = None  # what K has drowned is lost
        return fewer

    def sweep(self, order: Integers, terms: tuple[Any, ...], state: tuple[Floats, ...]) -> int:
        """As `loops.sweep`."""
        sweep = loops.sweep_sparse if self.sparse else loops.sweep
        return int(sweep(self._Y.form, self._rows, self._Y.centre, order, terms, state))

    def block(self, places: Integers) -> Floats:
        return self.slope * self.products(places) + self.intercept

    def times(self, places: Integers, factors: Floats) -> Floats:
        if not len(places):
            return np.zeros(len(self))
        w = self.slope * self.combine(places, factors)
        return self.dots(w) + self.intercept * float(factors.sum())

    @cached_property
    def _squares(self) -> Floats:
        return self.combine(np.arange(len(self)), np.full(len(self), 1 / len(self)), squared=True)

    @cached_property
    def size(self) -> float:
        """The mean of K's diagonal, or 1 if that is 0."""
        return self.slope * float(self._squares.sum()) + self.intercept or 1.0

    @cached_property
    def usual_size(self) -> float | None:
        """If some columns drown the others in K, as a time in seconds does: `size` without them."""
        squares = np.sort(self._squares[self._squares > 0])
        usual = squares[squares <= _OUTSIZED * squares[(len(squares) - 1) // 2 :][:1]]
        if len(usual) == len(squares):
            return None
        return self.slope * float(usual.sum()) + self.intercept
