"""Some of the weights of one linear score, with the loss's Hessian over them.

The matrix is Σ `held`·y·yᵀ over the rows. It is kept from one point to the next, and a row's term
is renewed only when its curvature has drifted from the one that is held.
"""

from abc import ABC, abstractmethod
from functools import reduce
from typing import NamedTuple

import numpy as np

from prspec.arrays import Floats, Integers, Matrix, Vector, is_sparse
from prspec.kernels import threads
from prspec.kernels.design.derivatives import LossSums
from prspec.kernels.design.design import Design
from prspec.kernels.design.loops import set_columns_and_rows, weighted_sums
from prspec.kernels.problem import LossTerms

#: The most members, and the values that their columns may take if that is over a quarter of X.
MOST_MEMBERS, _COPIED_VALUES = 3000, 1 << 24
#: A diagonal that subtraction has brought below this share of its peak has lost too many digits.
_CANCELLED = 1e-4
#: The matrix stands in for the rows while the squares of its terms are within this factor of J.
_MOST_CANCELLATION = 1e4


class Local(NamedTuple):
    """The loss at some weights."""

    weights: Floats
    #: Its gradient is 0 outside the members, until `WorkingSet.complete` fills it in.
    sums: LossSums
    #: For each row, weighted. `slopes` may be empty if all the weights are members.
    slopes: Floats
    curvatures: Floats


class WorkingSet(ABC):
    #: The weights, in the order of the matrix's rows.
    members: Integers

    def __init__(self, design: Design) -> None:
        self.design, self._whole = design, slice(0, design.problem.count)
        self.shares, self.held = design.shares(self._whole), np.zeros(design.problem.count)
        #: The top left corner is in use.
        self.matrix, self._peak = np.zeros((0, 0)), np.zeros(0)

    @abstractmethod
    def at(self, weights: Floats) -> Local:
        """The weights outside the set are 0."""

    @abstractmethod
    def gram(self, rows: Integers, factors: Floats) -> Floats:
        """Σ factor·y·yᵀ over some rows."""

    @abstractmethod
    def scores(self, weights: Floats) -> Floats:
        """A row for each row of weights."""

    @property
    def diagonal(self) -> Floats:
        return self.matrix.diagonal()[: len(self.members)]

    def curvatures(self, scores: Floats) -> Floats:
        return np.asarray(self.design.terms(self._whole, scores[None]).curvature[0] * self.shares)

    def hold(self, curvatures: Floats, drifted: Vector) -> None:
        """Renew the terms of a mask's rows, or of all if that is about as fast."""
        rows, size = np.flatnonzero(drifted), len(self.members)
        if 2 * len(rows) < np.count_nonzero(curvatures):
            self.matrix[:size, :size] += self.gram(rows, (curvatures - self.held)[rows])
            self.held[rows] = curvatures[rows]
            self._peak = np.maximum(self._peak, self.diagonal)
            if (self.diagonal >= _CANCELLED * self._peak).all():
                return
        self.held, rows = curvatures.copy(), np.flatnonzero(curvatures)
        self.matrix[:size, :size] = self.gram(rows, curvatures[rows])
        self._peak = self.diagonal.copy()


class _Recording(Design):
    """Keeps the curvatures that its last pass came across."""

    seen: Floats

    def terms(self, part: slice, predictors: Floats, direction: Floats | None = None) -> LossTerms:
        found = super().terms(part, predictors, direction)
        self.seen[part] = found.curvature[0]
        return found


class AllWeights(WorkingSet):
    """For few columns, which are read where they lie."""

    def __init__(self, design: Design) -> None:
        super().__init__(design)
        size, self._recording = design.problem.size, _Recording(design.problem, design.centre)
        self.members, self.matrix = np.arange(size), np.zeros((size, size))
        self._peak = np.zeros(size)
        #: For a quadratic loss, the last point that came from the rows.
        self._anchor: Local | None = None

    def at(self, weights: Floats) -> Local:
        if self._anchor and self.held.any() and (found := self._from(self._anchor, weights)):
            return found
        self._recording.seen = seen = np.empty(len(self.held))
        sums = self._recording.loss(weights)
        found = Local(weights, sums, np.empty(0), np.multiply(seen, self.shares, out=seen))
        self._anchor = found if self.design.problem.facts.loss == "quadratic" else None
        return found

    def _from(self, anchor: Local, weights: Floats) -> Local | None:
        step, sums = weights - anchor.weights, anchor.sums
        gradient = sums.gradient + self.matrix @ step
        value = sums.value + float((sums.gradient + gradient) @ step) / 2
        if not self.diagonal @ step**2 <= _MOST_CANCELLATION * abs(value):
            return None
        # Only the rows know the slopes' sizes. To take them for almost 0 tightens the tolerance.
        assert sums.moments is not None
        moments = np.array([np.finfo(np.float64).tiny, 0.0, sums.moments[2]])
        sums = LossSums(value, gradient, sums.max_score, moments)
        return anchor._replace(weights=weights, sums=sums)

    def gram(self, rows: Integers, factors: Floats) -> Floats:
        design, c = self.design, self.design.coefficients

        def over(piece: slice) -> Floats:
            Y, places = design.matrix(rows[piece], np.empty(0))
            return np.asarray(Y.gram(places, factors[None, piece])[0])

        pieces = threads.slices(len(rows), design.gram_work(c.width), 16 * c.width)
        parts = threads.in_order(over, pieces, design.problem.threads)
        return c.pull_back_matrix(reduce(np.add, parts, np.zeros((c.width, c.width))))

    def scores(self, weights: Floats) -> Floats:
        W = np.vstack([self.design.coefficients(row)[0] for row in weights])

        def over(piece: slice) -> Floats:
            Y, rows = self.design.matrix(piece, np.empty(0))
            return Y.times(rows, W)

        return np.hstack([*self.design.problem.over_pieces(over)])


class SomeWeights(WorkingSet):
    """For many columns, of which those of the members are copied."""

    def __init__(self, design: Design) -> None:
        super().__init__(design)
        self.members, samples = np.zeros(0, np.int64), design.problem.samples
        self._X, self._rows = design.matrix(slice(0), np.empty(0))[0].X, samples.rows
        room = max(_COPIED_VALUES, self._X.size // 4) // len(self._rows)
        self.most = MOST_MEMBERS if samples.sparse else min(MOST_MEMBERS, room)
        #: A row for each member. A dense one has rows to spare.
        self._columns: Matrix = self._gathered(self.members)

    @property
    def _Y(self) -> Matrix:
        return self._columns if is_sparse(self._columns) else self._columns[: len(self.members)]

    def _gathered(self, weights: Integers) -> Matrix:
        c, X, centre = self.design.coefficients, self._X, self.design.centre
        is_bias = c.place[weights] == c.width - 1
        columns, factors = np.where(is_bias, 0, c.place[weights]), c.factor[weights, None]
        if is_sparse(X):
            from scipy.sparse import csr_array

            Y = csr_array(X[:, columns][self._rows].T, dtype=np.float64)
            ones = csr_array(1.0 * is_bias[:, None]) @ csr_array(np.ones((1, len(self._rows))))
            return csr_array((Y.multiply(~is_bias[:, None]) + ones).multiply(factors))
        Y = X.take(columns, axis=1)[self._rows].T.astype(np.float64, order="C")
        if centre is not None:
            Y -= centre[columns, None]
        Y[is_bias] = 1.0
        return np.multiply(Y, factors, out=Y)

    def admit(self, newcomers: Integers, idle: Integers) -> None:
        """They take the places of some `idle` members, and then new ones at the end."""
        old, Y = len(self.members), self._gathered(newcomers)
        size = old + max(len(newcomers) - len(idle), 0)
        places = np.append(idle[: len(newcomers)], np.arange(old, size))
        if size > len(self.matrix):
            # Fresh memory is slow. Under an L1 term alone, no more weights than rows leave zero.
            likely = 3 * len(self._rows) // 2 if 2 * size < 3 * len(self._rows) else 2 * size
            room = max(size, min(4 * size, likely, self.most))
            self.matrix = enlarged(self.matrix[:old, :old], room, room)
            if not is_sparse(Y):
                self._columns = enlarged(self._Y, room, Y.shape[1])
        if is_sparse(Y):
            from scipy.sparse import vstack

            order = np.arange(size)
            order[places] = old + np.arange(len(places))
            self._columns = vstack([self._columns, Y], format="csr")[order]
        else:
            self._columns[places] = Y
        self.members, self._peak = np.resize(self.members, size), np.resize(self._peak, size)
        self.members[places] = newcomers
        products = self._products(self._Y, Y, self.held)
        set_columns_and_rows(self.matrix, places, products)
        self._peak[places] = self.diagonal[places]

    def _products(self, left: Matrix, right: Matrix, factors: Floats) -> Floats:
        if is_sparse(left):
            return np.ascontiguousarray((left @ right.multiply(factors).T).toarray())
        scaled, out = (right * factors).T, np.empty((len(left), len(right)))

        def over(piece: slice) -> None:
            np.matmul(left[piece], scaled, out=out[piece])

        pieces = threads.slices(len(left), right.size / 64, min(len(left) // 2, 256))
        [*threads.in_order(over, pieces, self.design.problem.threads)]
        return out

    def gram(self, rows: Integers, factors: Floats) -> Floats:
        if is_sparse(self._Y) or (factors < 0).any():
            Y = self._Y[:, rows] if is_sparse(self._Y) else self._Y.take(rows, axis=1)
            return self._products(Y, Y, factors)
        Y = self._Y.take(rows, axis=1)
        Y *= np.sqrt(factors)
        return np.asarray(Y @ Y.T)  # NumPy sees the symmetry

    def scores(self, weights: Floats) -> Floats:
        return np.ascontiguousarray(weights[:, self.members] @ self._Y)

    def at(self, weights: Floats) -> Local:
        scores, gradient = self.scores(weights[None]), np.zeros(len(weights))
        terms = self.design.terms(self._whole, scores)
        slopes, curvatures = terms.slope[0] * self.shares, terms.curvature[0] * self.shares
        gradient[self.members] = self._Y @ slopes
        sums = weighted_sums(self.shares, terms.loss, terms.slope[0], terms.curvature[0])
        loss = LossSums(float(sums[0]), gradient, float(np.abs(scores).max()), sums[1:])
        return Local(weights, loss, slopes, curvatures)

    def complete(self, points: list[Local]) -> None:
        """Fill in the gradients of them all, in one pass over X."""
        design, X, slopes = self.design, self._X, np.array([point.slopes for point in points])

        def over(piece: slice) -> Floats:
            Y, rows = design.matrix(piece, np.empty(0))
            if Y.sparse or X.dtype != np.float64:
                return Y.combine(rows, slopes[:, piece])
            # BLAS reads X in place. What a centre cancels is too little to call a weight in.
            first, sums = int(rows.min()), slopes[:, piece].sum(axis=1, keepdims=True)
            V = np.zeros((len(slopes), int(rows.max()) + 1 - first))
            V[:, rows - first] = slopes[:, piece]
            return np.hstack([V @ X[first : first + V.shape[1]] - sums * Y.centre, sums])

        totals = reduce(np.add, design.problem.over_pieces(over))
        for point, found in zip(points, design.coefficients.pull_back_rows(totals), strict=True):
            found[self.members] = point.sums.gradient[self.members]
            point.sums.gradient[:] = found


def enlarged(corner: Floats, height: int, width: int) -> Floats:
    """The rest is not set, so its pages cost nothing until they are used."""
    matrix = np.empty((height, width))
    matrix[: len(corner), : corner.shape[1]] = corner
    return matrix
