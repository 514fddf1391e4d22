"""Data in the forms that kernels take."""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from prspec.arrays import Floats, Integers, Matrix, Rows, Vector, is_sparse
from prspec.data.batch import Batch
from prspec.errors import DataError, RowError
from prspec.kernels import threads
from prspec.kernels.interface import Data, Target

#: Values in a piece of a sparse matrix that is made dense for a kernel.
_DENSE_PIECE = 1 << 20
#: Those in a piece of an array that is stored by columns.
_CACHED_PIECE = 1 << 16


def as_matrix(X: Matrix, *, by_columns: bool = False) -> Matrix:
    """X as a contiguous array or a sound CSR matrix, copied only if it is neither.

    `by_columns` accepts an array that is stored so, as a data frame is.
    """
    if not is_sparse(X):
        try:
            X = np.asarray(X)
            if X.dtype.kind == "c":
                raise ValueError("Complex data not supported")
            X = X if X.dtype == np.float32 else X.astype(np.float64, copy=False)
        except (TypeError, ValueError) as error:
            raise DataError(f"X must be a table of real numbers: {error}") from None
    if X.ndim != 2 or 0 in X.shape:
        raise DataError(f"X must have a row for each sample and some columns, not shape {X.shape}")
    if is_sparse(X):
        return _as_csr(X)
    if by_columns and X.flags.f_contiguous:
        return X
    if X.flags.c_contiguous or not (X.flags.f_contiguous and X.size > _CACHED_PIECE):
        return np.ascontiguousarray(X)
    return _by_rows(X)


def _by_rows(X: Floats) -> Floats:
    """In threads, and in pieces that stay in the cache."""
    out, length = np.empty(X.shape, X.dtype), max(64, _CACHED_PIECE // X.shape[1])

    def copy(piece: slice) -> None:
        for start in range(piece.start, piece.stop, length):
            part = slice(start, min(start + length, piece.stop))
            out[part] = X[part]

    deque(
        threads.in_order(copy, threads.slices(len(X), X.shape[1], 8), threads.thread_count(None)), 0
    )
    return out


def _as_csr(X: Matrix) -> Matrix:
    X = X.tocsr()
    if X.dtype not in (np.float32, np.float64):
        X = X.astype(np.float64)
    from prspec.kernels import indices  # only now, since it loads Numba

    _, columns, offsets = _csr_arrays(X)
    height, width = X.shape

    def inspect(rows: slice) -> int:
        return int(indices.inspect_rows(columns, offsets, rows.start, rows.stop, width))

    pieces = threads.slices(height, len(columns) / height)
    sound = len(offsets) == height + 1 and len(X.data) == len(columns)
    worst = max(threads.in_order(inspect, pieces, threads.thread_count(None))) if sound else 2
    if worst == 2:
        raise DataError("the sparse matrix is malformed: an index lies outside it")
    if worst == 1 and indices.repeats_a_column(columns, offsets, width):
        X = X.copy()
        X.has_canonical_format = False
        X.sum_duplicates()
    return X


def read_only(array: Any) -> Any:
    """Numba compiles anew for each kind of array, and pandas's are read-only; so all are."""
    ready = type(array) is np.ndarray and array.flags.c_contiguous and array.flags.aligned
    view = (array if ready else np.require(array, requirements=["C", "A"])).view()
    view.setflags(write=False)
    return view


def _csr_arrays(X: Matrix) -> tuple[Vector, Vector, Vector]:
    offsets = X.indptr.astype(X.indices.dtype, copy=False)
    unsigned = f"u{X.indices.itemsize}"
    return read_only(X.data), read_only(X.indices).view(unsigned), read_only(offsets).view(unsigned)


def kernel_form(X: Matrix) -> Any:
    return _csr_arrays(X) if is_sparse(X) else read_only(X)


def layout_of(X: Matrix) -> str:
    return f"sparse {X.dtype} {X.indices.dtype}" if is_sparse(X) else str(X.dtype)


def in_layout(X: Matrix, layout: str) -> Matrix:
    """The inverse of `layout_of`."""
    if not layout.startswith("sparse"):
        return X.astype(layout)
    from scipy.sparse import csr_array

    _, values, indices = layout.split()
    matrix = csr_array(X.astype(values))
    matrix.indices, matrix.indptr = matrix.indices.astype(indices), matrix.indptr.astype(indices)
    return matrix


def check_finite(X: Matrix) -> None:
    values = X.data if is_sparse(X) else X.ravel("K")
    for start in range(0, len(values), _DENSE_PIECE):
        finite = np.isfinite(values[start : start + _DENSE_PIECE])
        if finite.all():
            continue
        place = start + int(finite.argmin())
        if is_sparse(X):
            row, column = int(np.searchsorted(X.indptr, place, "right")) - 1, X.indices[place]
        else:
            row, column = np.argwhere(~np.isfinite(X))[0].tolist()
        found = "NaN" if np.isnan(X[row, column]) else "infinity"
        raise RowError(f"X holds {found} in row {{row}}, column {column} (counted from 0)", row)


def check_batch(batch: Batch) -> int:
    """For a fold, which needs something to add up."""
    check_finite(batch.X)
    return len(batch)


@dataclass(frozen=True, eq=False)
class Samples:
    """The rows of a batch that one run uses, with their targets as kernels take them."""

    X: Matrix
    #: For each row of X: z, t, the class's index, or several targets. Empty in prediction.
    target: Floats
    #: For each row of X; empty if all are 1.
    weight: Floats = field(default_factory=lambda: np.empty(0))
    #: The samples in use, none of weight 0. Sample s is in row `s // rivals` of X.
    rows: Rows = field(kw_only=True)
    #: How many samples each row stands for: 1, or in Kesler's construction, the other classes.
    rivals: int = 1
    #: The spec's columns, in order. One that prediction does not read may be empty.
    columns: tuple[Floats, ...] = ()
    #: For each row of X, its group's number; None if all rows are one group.
    group: Integers | None = None
    #: The weight of each group in the whole criterion, of which `rows` may be only a part.
    group_totals: Floats = field(default_factory=lambda: np.empty(0))

    @classmethod
    def of(
        cls,
        X: Matrix,
        target: ArrayLike = (),
        weight: Floats | None = None,
        rivals: int = 1,
        columns: Iterable[ArrayLike] = (),
    ) -> "Samples":
        """All the rows whose weight is not 0."""
        if X.shape[0] * rivals >= 2**32:
            raise DataError("more than 2^32 samples cannot be held in memory at once")
        rows = np.arange(X.shape[0] * rivals, dtype=np.uint32)
        if weight is not None and not weight.all():
            rows = rows[np.repeat(weight > 0, rivals)]
        weight = np.empty(0) if weight is None else np.array(weight, np.float64)
        target, *arrays = (np.require(a, np.float64, ["C", "W", "A"]) for a in (target, *columns))
        return cls(X, target, weight, rows=rows, rivals=rivals, columns=tuple(arrays))

    def __len__(self) -> int:
        return len(self.rows)

    def only(self, rows: Rows) -> "Samples":
        return replace(self, rows=np.ascontiguousarray(rows))

    def rows_of_X(self, rows: Rows) -> Rows:
        return rows if self.rivals == 1 else rows // np.uint32(self.rivals)

    def weights_of(self, rows: Rows) -> Floats:
        return self.weight[self.rows_of_X(rows)] if len(self.weight) else np.ones(len(rows))

    def groups_of(self, rows: Rows) -> Integers:
        return np.zeros(len(rows), np.int64) if self.group is None else self.group.take(rows)

    def as_whole(self) -> "Samples":
        """With groups that have no rows but these."""
        count = 1 if self.group is None else int(self.group.max()) + 1
        totals = np.bincount(self.groups_of(self.rows), self.weights_of(self.rows), count)
        return replace(self, group_totals=np.asarray(totals, np.float64))

    @cached_property
    def total_weight(self) -> float:
        return float(self.weights_of(self.rows).sum() if len(self.weight) else len(self.rows))

    @cached_property
    def sparse(self) -> bool:
        return is_sparse(self.X)

    @property
    def row_values(self) -> Target:
        return (self.target, *self.columns) if self.columns else self.target

    @cached_property
    def _kernel_form(self) -> Any:
        return kernel_form(self.X)

    def arguments(
        self, rows: Rows, *, dense: bool, multiple: int = 1
    ) -> Iterator[tuple[slice, Data]]:
        """(X, target, sample_weight, rows) for a kernel, with the part of `rows` that they cover.

        For a `dense` kernel, sparse rows come a few at a time, in some `multiple` of rows.
        """
        if not (dense and self.sparse):
            yield slice(0, len(rows)), (self._kernel_form, self.row_values, self.weight, rows)
            return
        length = max(1, _DENSE_PIECE // self.X.shape[1] // multiple) * multiple
        for start in range(0, len(rows), length):
            part = rows[start : start + length]
            taken = self.rows_of_X(part)
            X = kernel_form(self.X[taken].toarray())
            arrays = self.weight, self.target, *self.columns
            weight, *values = (array[taken] if len(array) else array for array in arrays)
            target = tuple(values) if self.columns else values[0]
            renumbered = np.arange(len(part)) * self.rivals + part % self.rivals
            yield slice(start, start + len(part)), (X, target, weight, renumbered.astype(np.uint32))
