"""Products with rows of X, which are the same for every spec: Yw, Yᵀv and YᵀDY."""

from collections.abc import Iterator

import numpy as np

from prspec.arrays import Floats, Integers, Matrix, Rows, is_sparse
from prspec.kernels.design import loops, tiles
from prspec.kernels.samples import kernel_form, read_only
from prspec.kernels.support import HAS_PRIVATE_API, matrix_product

#: A gathered block stays in the second-level cache, unless it would be too flat for BLAS.
_BLOCK_VALUES, _LEAST_ROWS, _MOST_VALUES = 60_000, 256, 1 << 20
#: How many multiply-adds BLAS does in the time that a pass over X takes for one.
_BLAS_GAIN = 16
#: Rows with more of their entries stored than this go faster as dense blocks.
_SPARSE_SHARE = 0.25
#: Beyond this width, BLAS is faster than `tiles`.
_WIDEST_TILED = 200


def gram_work(width: int, stored: float) -> float:
    """What a row with so many `stored` values adds to the cost of YᵀDY, in multiply-adds."""
    if stored < _SPARSE_SHARE * width:
        return 20 + 2 * stored**2
    return (width + 1) * (1 + (width + 1) / 2 / _BLAS_GAIN)


class FeatureMatrix:
    """Y = [X − centre, 1], read where X lies. Each method takes the `rows` to use.

    A sparse X with a centre is copied, and the copy stores its centred columns whole.
    """

    def __init__(self, X: Matrix, centre: Floats | None = None) -> None:
        if centre is not None and is_sparse(X):
            X, centre = _less(X, centre), None
        self.X, self.sparse, self.width = X, is_sparse(X), X.shape[1] + 1
        self.centre = np.zeros(X.shape[1]) if centre is None else centre
        self._is_centred = centre is not None
        #: The values stored for a row, on average.
        self.stored = float(max(1, X.nnz / X.shape[0]) if self.sparse else X.shape[1])
        self.form = kernel_form(X)

    def zeros(self, count: int) -> Floats:
        """What `combine` can add so many rows to."""
        return np.zeros((count, self.width), order="F" if self.sparse else "C")

    def times(self, rows: Rows, W: Floats) -> Floats:
        """W·Yᵀ, for a row of coefficients in each row of W, which is best stored by columns."""
        self.times_into(rows, W, out := np.empty((len(rows), len(W))))
        return np.ascontiguousarray(out.T)

    def times_into(self, rows: Rows, W: Floats, out: Floats) -> None:
        """The transpose of that."""
        columns = np.ascontiguousarray(W.T)
        if self.sparse:
            loops.sparse_dots(self.form, rows, columns, out)
        elif len(W) == 1:
            loops.dots(self.form, rows, self.centre, columns[:, 0], out[:, 0])
        else:
            out[:], columns = columns[-1], read_only(columns)
            for part in self._blocks(len(rows)):
                _add_product(out[part], self._block(rows[part]), columns, len(W), self.width - 1)

    def combine(
        self, rows: Rows, V: Floats, total: Floats | None = None, *, squared: bool = False
    ) -> Floats:
        """V·Y, or with each entry of Y squared. It is added to `total`, if that is given."""
        total = self.zeros(len(V)) if total is None else total
        if self.sparse:
            loops.add_sparse_rows(self.form, rows, np.ascontiguousarray(V.T), squared, total.T)
        elif len(V) == 1:
            factors = np.ascontiguousarray(V[0])
            loops.add_rows(self.form, rows, self.centre, factors, squared, total[0])
        else:
            for part in self._blocks(len(rows)):
                Y = self._block(rows[part])
                Y = read_only(np.square(Y)) if squared else Y
                _add_product(total, read_only(V[:, part]), Y, self.width - 1, len(Y))
            total[:, -1] += V.sum(axis=1)
        return total

    def for_products(self, rows: Rows) -> tuple["FeatureMatrix", Rows]:
        """The same rows, copied once if each product with several vectors would copy them."""
        if self.sparse or self._is_readable(rows) or len(rows) * self.width > _MOST_VALUES:
            return self, rows
        X = np.empty((len(rows), self.width - 1))
        loops.gather(self.form, rows, self.centre, np.ones(len(rows)), X)
        return FeatureMatrix(X), every_row(X)

    def _is_readable(self, rows: Rows) -> bool:
        return self.X.dtype == np.float64 and not self._is_centred and loops.are_adjacent(rows)

    def _block(self, rows: Rows) -> Floats:
        """Begins with these rows' columns of X − centre. They are copied only if they must be."""
        if self._is_readable(rows):
            return np.asarray(self.form[rows[0] : rows[-1] + 1])
        return np.asarray(read_only(self.dense(rows)))

    def combine_and_times(
        self, rows: Rows, V: Floats, total: Floats, ahead: Rows, W: Floats
    ) -> Floats:
        """`combine` for rows that were just read, hidden behind the wait for those of `times`."""
        if self.sparse or len(W) > 1 or len(rows) != len(ahead) or len(rows) % 2:
            self.combine(rows, V, total)
            return self.times(ahead, W)
        out, behind = np.empty((1, len(ahead))), (rows, self.centre, V[0], total[0])
        loops.add_rows_and_dots(self.form, *behind, ahead, W[0], out[0])
        return out

    def dense(self, rows: Rows, factors: Floats | None = None) -> Floats:
        """These rows of Y, each times its factor."""
        out = np.empty((len(rows), self.width))
        matrix, rows = self._densified(rows)
        factors = np.ones(len(rows)) if factors is None else factors
        loops.gather(matrix.form, rows, self.centre, factors, out)
        return out

    def gram(self, rows: Rows, factors: Floats, columns: Integers | None = None) -> Floats:
        """Σ factor·y·yᵀ for each row of `factors`, over some `columns` of X and the constant."""
        if columns is not None:
            X = self.X[rows][:, columns] if self.sparse else self.X[np.ix_(rows, columns)]
            return FeatureMatrix(X, self.centre[columns]).gram(every_row(X), factors)
        if self.stored < _SPARSE_SHARE * self.width and self.sparse:
            halves = np.zeros((len(factors), self.width, self.width))
            for line, half in zip(np.ascontiguousarray(factors), halves, strict=True):
                loops.add_sparse_products(self.form, rows, line, half)
            return halves + halves.swapaxes(1, 2)
        if self.width <= _WIDEST_TILED and HAS_PRIVATE_API:
            return self._tiled_gram(rows, factors)
        totals = np.zeros((len(factors), self.width, self.width))
        for line, total in zip(factors, totals, strict=True):
            for sign, accumulate in ((1, np.add), (-1, np.subtract)):
                places = np.flatnonzero(~(sign * line <= 0))
                for part in self._blocks(len(places), least=self.width):
                    Y = self.dense(rows[places[part]], np.sqrt(sign * line[places[part]]))
                    accumulate(total, Y.T @ Y, out=total)  # NumPy sees the symmetry
        return totals

    def _tiled_gram(self, rows: Rows, factors: Floats) -> Floats:
        space = tiles.workspace(len(factors), self.width)
        for part in self._blocks(len(rows)) if self.sparse else [slice(None)]:
            matrix, some = self._densified(rows[part])
            lines = np.ascontiguousarray(factors[:, part])
            tiles.add_products(matrix.form, some, self.centre, lines, *space)
        loops.mirror(space[0])
        return np.asarray(space[0][:, : self.width, : self.width])

    def _densified(self, rows: Rows) -> tuple["FeatureMatrix", Rows]:
        if not self.sparse:
            return self, rows
        X = self.X[rows].toarray()
        return FeatureMatrix(X), every_row(X)

    def _blocks(self, count: int, least: int = 0) -> Iterator[slice]:
        length = max(_LEAST_ROWS, _BLOCK_VALUES // self.width, least)
        length = max(1, min(length, _MOST_VALUES // self.width))
        return (slice(start, start + length) for start in range(0, count, length))


def _less(X: Matrix, centre: Floats) -> Matrix:
    from scipy.sparse import csr_array

    if not centre.any():
        return X
    return csr_array(X) - csr_array(np.ones((X.shape[0], 1))) @ csr_array(centre[None])


def _add_product(out: Floats, A: Floats, B: Floats, width: int, depth: int) -> None:
    """These are thin, and BLAS would take twice as long."""
    matrix_product(out, 1.0, 1.0, A, B, (False, False), (len(out), width, depth))


def every_row(X: Matrix) -> Rows:
    return np.arange(X.shape[0], dtype=np.uint32)
