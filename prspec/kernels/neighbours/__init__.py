"""Exact nearest neighbours.

Trees and matrix products only screen the samples. Those that they cannot rule out are measured
directly, so the result depends on neither the blocks, the threads nor the layout of the data.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from prspec.arrays import Floats, Integers, Matrix, is_sparse
from prspec.errors import DataError
from prspec.kernels import interface
from prspec.kernels.module import Kernels
from prspec.kernels.neighbours import heaps
from prspec.kernels.neighbours.postings import Postings
from prspec.kernels.neighbours.trees import Tree
from prspec.kernels.pairwise import Pairwise
from prspec.kernels.samples import layout_of, read_only

FUNCTION = "distance_block"
#: The most values that a piece of queries holds in one array.
_PIECE_VALUES, _MOST_QUERIES = 1 << 18, 1024
#: Fewer pairs are not worth a second thread.
_LEAST_PAIRS = 1 << 18
#: Multiplications in one call of a kernel: Ctrl-C waits for it.
_CALL_WORK = 4e9
#: Beyond this width, float32's bound on a sum's error is too loose to screen by.
_WIDEST_SCREENED = 1 << 16
#: A block's values are right to this share of their size, with a wide margin.
_BLOCK_ERROR = 1e-9
#: A tree may pay up to this width. A sample that it measures costs as much as so many screened.
_WIDEST_TREE, _TREE_COST = 15, 30
#: Where a larger share of a sparse U is stored, dense products are faster than its postings.
_FULLEST_POSTINGS = 0.25


class Search:
    """Finds the `count` nearest rows of U. Any thread may call `nearest`."""

    def __init__(
        self, kernels: Kernels, constants: Mapping[str, float], n: float, U: Matrix, count: int
    ) -> None:
        self.pairs = Pairwise(kernels, FUNCTION, constants, n, U)
        self._U, self._count, self._width = U, min(count, U.shape[0]), U.shape[1]
        self._kernel, self._products = self.pairs.from_products, self.pairs.products
        self._euclidean = (
            kernels.table(interface.EUCLIDEAN_ORDER)
            and kernels.limit(FUNCTION, layout_of(U)) == np.inf
            and (
                U.nnz <= _FULLEST_POSTINGS * U.shape[0] * self._width
                if is_sparse(U)
                else self._width <= _WIDEST_SCREENED
            )
        )
        self._postings = Postings(U) if self._euclidean and is_sparse(U) else None
        self._tree: Tree | None = None
        if self._euclidean and not is_sparse(U):
            some = U[:: -(-U.shape[0] // 63)].astype(np.float64)
            self._centre = np.median(some, axis=0)
            spread = np.median(abs(some - self._centre).max(axis=1))
            self._scale = float(1 / spread) if 1e-150 < spread < 1e150 else 1.0
            self._tree = Tree(U) if self._width <= _WIDEST_TREE else None

    def pieces(self, queries: int, threads: int) -> list[slice]:
        most = _MOST_QUERIES if self._euclidean else self.pairs.side
        most = max(1, min(most * (16 if self._tree else 1), _PIECE_VALUES // self._count))
        if self._euclidean and not self._postings:
            most = min(most, max(16, _PIECE_VALUES // self._width))
        number = -(-queries // most)
        if queries >= 64 * threads and queries * self._U.shape[0] > _LEAST_PAIRS:
            number = -(-number // threads) * threads
        length = -(-queries // number)
        return [slice(start, min(start + length, queries)) for start in range(0, queries, length)]

    def nearest(self, X: Matrix, piece: slice) -> tuple[Floats, Integers]:
        """Distances and rows of U for each query, nearest first.

        Where too few samples are at a finite distance, the distances end in infinities.
        """
        if self._euclidean:
            return self._euclidean_nearest(X if piece == slice(0, X.shape[0]) else X[piece])
        queries = np.arange(piece.start, piece.stop)
        if not self._products:
            return self._by_blocks(X, queries, self._count)
        return self._by_products(X, queries, self._count + 4)

    def _empty(self, queries: int, count: int) -> tuple[Floats, Integers]:
        return np.full((queries, count), np.inf), np.zeros((queries, count), np.int64)

    def _dense_nearest(self, X: Floats, values: Floats, rows: Integers) -> None:
        """By the tree, for as long as that rules out enough. Either way finds the same."""
        U, done, step = read_only(self._U), 0, 8
        while self._tree and done < len(X):
            part, done = slice(done, done + step), done + step
            measured = self._tree.keep_nearest(X[part], values[part], rows[part])
            if measured * _TREE_COST > step * (len(U) + 100 * _TREE_COST):
                break
            step *= 48
        if len(X := X[done:]):
            found = values[done:], rows[done:]
            step = max(1, int(_CALL_WORK / X.size / heaps.TILE)) * heaps.TILE
            for first in range(0, len(U), step):
                last = min(first + step, len(U))
                heaps.keep_euclidean(X, U, first, last, self._centre, self._scale, *found)

    def _euclidean_nearest(self, X: Matrix) -> tuple[Floats, Integers]:
        values, rows = self._empty(X.shape[0], self._count)
        if self._postings:
            self._postings.keep_nearest(X, values, rows)
        else:
            X = read_only((X.toarray() if is_sparse(X) else X).astype(np.float64, copy=False))
            self._dense_nearest(X, values, rows)
        heaps.sort_heaps(values, rows)
        beyond = np.isinf(values)
        squares = np.zeros(len(values)), np.zeros(self._count)
        self._kernel(values, values, *squares, self.pairs.constants)
        values[beyond] = np.inf
        return values, rows

    def _by_blocks(self, X: Matrix, queries: Any, count: int) -> tuple[Floats, Integers]:
        found = self._empty(len(queries), count)
        for part, block in self.pairs.tiles(self.pairs.panel(X, queries)):
            if (query := heaps.keep_nearest(block, part.start, *found)) >= 0:
                raise DataError(
                    f"the spec's formulas give no distance between row {queries[query]} and "
                    f"training sample {part.start + np.isnan(block[query]).argmax()} "
                    "(counted from 0)"
                )
        heaps.sort_heaps(*found)
        return found

    def _by_products(self, X: Matrix, queries: Any, count: int) -> tuple[Floats, Integers]:
        """Measure the `count` best candidates directly, and more where others are as near."""
        count = min(count, self._U.shape[0])
        rough, candidates = self._by_blocks(X, queries, count)
        measured = np.where(np.isinf(rough), rough, self._measured(X, queries, candidates))
        values, rows = _in_order(measured, candidates)
        values, rows = values[:, : self._count], rows[:, : self._count]
        if count < self._U.shape[0]:
            # A distance near 0 may be a difference of terms near 1, as the cosine distance is.
            floor = 0 if self._products == ["squared_distance"] else 1e-3
            last = values[:, -1]
            doubtful = np.flatnonzero(rough[:, -1] < last + _BLOCK_ERROR * (abs(last) + floor))
            step = max(1, _PIECE_VALUES // (8 * count))
            for start in range(0, len(doubtful), step):
                some = doubtful[start : start + step]
                values[some], rows[some] = self._by_products(X, queries[some], 8 * count)
        return values, rows

    def _measured(self, X: Matrix, queries: Any, candidates: Integers) -> Floats:
        sums = {name: np.zeros(candidates.size) for name in _TERMS}
        left, right = np.repeat(queries, candidates.shape[1]), candidates.ravel()
        sizes = (M.nnz / M.shape[0] if is_sparse(M) else self._width for M in (X, self._U))
        step = max(1, int(_PIECE_VALUES / max(1, *sizes)))
        for start in range(0, len(right), step):
            part = slice(start, start + step)
            x, u = _alike(X[left[part]], self._U[right[part]])
            for name in self._products:
                sums[name][part] = _row_sums(_TERMS[name](x, u))
        squared, dots, x_squares, u_squares = (s.reshape(candidates.shape) for s in sums.values())
        out = squared if "squared_distance" in self._products else dots
        for row in (slice(query, query + 1) for query in range(len(queries))):
            squares = x_squares[row.start], u_squares[row.start]
            self._kernel(out[row], dots[row], *squares, self.pairs.constants)
        return out


_TERMS: dict[str, Any] = {
    "squared_distance": lambda x, u: (x - u) ** 2,
    "dot": lambda x, u: x * u,
    "x_square": lambda x, u: x * x,
    "u_square": lambda x, u: u * u,
}


def _alike(*matrices: Matrix) -> list[Any]:
    """In float64, and all sparse if one is."""
    if not any(map(is_sparse, matrices)):
        return [matrix.astype(np.float64) for matrix in matrices]
    from scipy.sparse import csr_array

    return [csr_array(matrix, dtype=np.float64).sorted_indices() for matrix in matrices]


def _row_sums(terms: Matrix) -> Any:
    """From left to right, so that dense and sparse rows round alike."""
    return terms @ np.ones(terms.shape[1]) if is_sparse(terms) else terms.cumsum(axis=1)[:, -1]


def _in_order(values: Floats, rows: Integers) -> tuple[Floats, Integers]:
    order = np.lexsort((rows, values))
    return np.take_along_axis(values, order, 1), np.take_along_axis(rows, order, 1)
