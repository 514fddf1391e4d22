"""A formula's values for blocks of pairs: rows x of any matrix against rows u of a fixed one.

    pairs = Pairwise(kernels, "distance_block", constants, n, U)

    def nearest(rows):                                   # a piece of the queries, on one thread
        for part, block in pairs.tiles(pairs.panel(X, rows)):
            ...                                          # block[r, c] is for X[rows[r]], U[part][c]

    with threads.one_blas_thread():
        results = list(threads.in_order(nearest, pairs.pieces(X.shape[0]), thread_count))

Matrices come from `samples.as_matrix` and must be finite. Neither is copied: a `Panel` holds a few
rows in float64, and a block fits in a core's cache. Everything here may be called from any thread.
"""

import math
import threading
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from prspec.arrays import Floats, Matrix, Rows, is_sparse
from prspec.errors import DataError
from prspec.kernels import interface
from prspec.kernels.interface import Kernel, PairsFromFeatures, PairsFromProducts, constant_vector
from prspec.kernels.module import Kernels
from prspec.kernels.pairwise import panels
from prspec.kernels.samples import kernel_form, layout_of
from prspec.kernels.support import matrix_product

#: The rows of a panel, unless they would hold more values than this.
_SIDE, _PANEL_VALUES = 256, 1 << 20
#: A loop over features visits every column that any row of a sparse block uses.
_SPARSE_LOOP_SIDE = 32
#: With fewer columns than this to a stored value, dense arithmetic is the faster.
_SPARSE_ENOUGH = 16
#: Samples are near the origin if x·x is at most this many of their squared distances.
_NEAR_ORIGIN = 8
#: From this side, our own product is faster than BLAS, unless the block is symmetric and wide.
_TILED_SIDE, _SYMMETRIC_WIDTH = 80, 500


@dataclass(frozen=True, eq=False)
class Panel:
    """Some rows, ready to be compared with others."""

    #: A float64 matrix, or a CSR triple.
    plain: Any
    #: The rows less the centre, if they are dense.
    centred: Any
    #: Each row's squared distance from the centre.
    squares: Floats

    def __len__(self) -> int:
        return len(self.squares)

    @cached_property
    def transposed(self) -> Floats:
        """Starting on a cache line, which saves the loops over it a quarter of their time."""
        space = np.empty(self.plain.size + 7)
        start = -space.ctypes.data % 64 // 8
        out = space[start : start + self.plain.size].reshape(self.plain.shape[::-1])
        out[...] = self.plain.T
        return out

    @cached_property
    def plain_squares(self) -> Floats:
        if self.centred is None or self.centred is self.plain:
            return self.squares
        squares: Floats = np.einsum("ij,ij->i", self.plain, self.plain)
        return squares


def _dots(X: Floats, U: Floats, out: Floats) -> Floats:
    if min(out.shape) >= _TILED_SIDE and not (X is U and X.shape[1] > _SYMMETRIC_WIDTH):
        matrix_product(out, 0.0, 1.0, X, U, (False, True), (*out.shape, X.shape[1]))
    else:
        with np.errstate(all="ignore"):
            np.matmul(X, U.T, out=out)
    return out


class Pairwise:
    def __init__(
        self,
        kernels: Kernels,
        function: str,
        constants: Mapping[str, float],
        n: float,
        U: Matrix,
        rows: Rows | None = None,
    ) -> None:
        """`constants` are all of the spec's. With `rows`, only those rows of U are samples."""
        spec, (height, self._width) = kernels.spec, U.shape
        least, read = spec.least_sizes.get("d", (0, ""))
        if self._width < least:
            raise DataError(f"`{spec.name}` reads `{read}`, but X has {self._width} features")
        self.U = U
        self.rows = np.arange(height, dtype=np.uint32) if rows is None else rows
        #: As generated functions take them.
        self.constants = constant_vector(spec, constants, n, self._width)
        self._name, self._blank = spec.name, kernels.blank
        #: One function, whose form `products` decides.
        self.from_products = kernels.get(Kernel[PairsFromProducts](function), layout_of(U))
        self._from_features = kernels.get(Kernel[PairsFromFeatures](function), layout_of(U))
        self._limit = kernels.limit(function, layout_of(U))
        self._local = threading.local()
        self._form = kernel_form(U)
        form = kernels.table(interface.PAIRWISE)[function]
        self.products = form["products"]
        stored = max(1.0, U.nnz / height) if is_sparse(U) else self._width
        thinness = _SPARSE_ENOUGH if self.products else 2 * _SPARSE_LOOP_SIDE
        self._sparse = form["skips_zeros"] and self._width > thinness * stored
        #: A good number of rows for a panel.
        self.side = max(
            1, min(_SIDE, int(_PANEL_VALUES / (stored if self._sparse else U.shape[1])))
        )
        if self._sparse and not self.products:
            self.side = min(self.side, _SPARSE_LOOP_SIDE)
        self._centre = np.empty(0)
        if "squared_distance" in self.products and not self._sparse and len(self.rows):
            self._centre = self._middle()

    def _middle(self) -> Floats:
        """The point from which samples are measured; empty if the origin costs few digits."""
        some = self.panel(self.U, self.rows[:: -(-len(self.rows) // min(self.side, 15))])
        steps = some.plain[1:] - some.plain[:-1]
        apart, squares = sorted(np.einsum("ij,ij->i", steps, steps)), sorted(some.squares)
        if (
            not apart
            or squares[len(squares) // 2] <= _NEAR_ORIGIN * apart[len(apart) // 2] < math.inf
        ):
            return self._centre
        # A median ignores outliers, and being one of the values, keeps whole numbers whole.
        plain = self.panel(self.U, self.rows[:: -(-len(self.rows) // min(self.side, 63))]).plain
        return np.array(np.sort(plain, axis=0)[len(plain) // 2])

    @property
    def sparse(self) -> bool:
        """Whether only the stored features are visited."""
        return self._sparse

    @property
    def is_euclidean(self) -> bool:
        """Whether the formula reads the squared distance between the two samples."""
        return "squared_distance" in self.products

    def pieces(self, count: int) -> list[slice]:
        """Cut `count` rows into panels."""
        return [slice(start, min(start + self.side, count)) for start in range(0, count, self.side)]

    def panel(self, X: Matrix, rows: Any) -> Panel:
        """These rows of X, given by a slice or by their numbers. X may have any layout."""
        if isinstance(rows, slice):
            rows = np.arange(*rows.indices(X.shape[0]), dtype=np.uint32)
        rows = np.array(rows, np.uint32)
        squares, count = np.empty(len(rows)), len(rows)
        if self._sparse and not is_sparse(X):
            from scipy.sparse import csr_array

            return self.panel(csr_array(X[rows]), slice(None))
        form = self._form if X is self.U else kernel_form(X)
        if is_sparse(X):
            triple = panels.gather_sparse(form, rows, squares)
            if self._sparse:
                self._check_range(triple[0])
                return Panel(triple, None, squares)
            return self.panel(self._dense(triple, self._width), slice(None))
        plain = np.empty((count, self._width))
        centred = np.empty(plain.shape) if len(self._centre) else plain
        panels.gather(form, rows, self._centre, plain, centred, squares)
        self._check_range(plain)
        return Panel(plain, centred, squares)

    def _check_range(self, values: Floats) -> None:
        if self._limit < math.inf and (size := np.abs(values).max(initial=0)) > self._limit:
            raise DataError(
                f"the formulas of `{self._name}` are accurate in float64 only for features within "
                f"±{self._limit:g}, and X reaches {size:g}. Scale the features."
            )

    def tiles(self, left: Panel, rows: Rows | None = None) -> Iterator[tuple[slice, Floats]]:
        """`left` against `rows` of U, by default all its samples, a few at a time.

        Yields a part of `rows` and its block, which the next one overwrites.
        """
        rows = self.rows if rows is None else rows
        space = self._blank(len(left) * min(self.side, len(rows)))
        for part in self.pieces(len(rows)):
            yield part, self.block(left, self.panel(self.U, rows[part]), space)

    def matrix(self, X: Matrix, rows: Any, columns: Rows) -> Floats:
        """All the values for a few `rows` of X, given by number, and a few rows of U."""
        out = self._blank((len(rows), len(columns)))
        for piece in self.pieces(len(rows)):
            for part, block in self.tiles(self.panel(X, rows[piece]), columns):
                out[piece, part] = block
        return out

    def block(self, left: Panel, right: Panel, space: Floats | None = None) -> Floats:
        """x from `left` down, u from `right` across; at the start of the flat `space`, if given."""
        shape = len(left), len(right)
        out = self._blank(shape) if space is None else space[: shape[0] * shape[1]].reshape(shape)
        if self._sparse:
            self._sparse_block(left, right, out)
        elif not self.products:
            self._from_features(out, left.plain, right.transposed, self.constants)
        else:
            dots = _dots(left.centred, right.centred, out)
            if self._needs_both:
                dots = _dots(left.plain, right.plain, np.empty(shape))
            if "squared_distance" in self.products:
                panels.squared_distances(out, left.plain, right.plain, left.squares, right.squares)
            self._finish(out, dots, left, right)
        return out

    @property
    def _needs_both(self) -> bool:
        return "squared_distance" in self.products and "dot" in self.products

    def _finish(self, out: Floats, dots: Floats, left: Panel, right: Panel) -> None:
        x_squares = left.plain_squares if "x_square" in self.products else left.squares
        u_squares = right.plain_squares if "u_square" in self.products else right.squares
        self.from_products(out, dots, x_squares, u_squares, self.constants)

    def _sparse_block(self, left: Panel, right: Panel, out: Floats) -> None:
        if not hasattr(self._local, "slots"):
            self._local.slots = np.zeros(self._width, np.int32)
        X, U, width = panels.renumber(left.plain, right.plain, self._local.slots)
        if not self.products:
            self._from_features(
                out, self._dense(X, width), self._dense(U, width, True), self.constants
            )
            return
        panels.sparse_dots(out, X, U, width)
        dots = out.copy() if self._needs_both else out
        if "squared_distance" in self.products:
            panels.sparse_squared_distances(out, X, U, left.squares, right.squares, width)
        self._finish(out, dots, left, right)

    def _dense(self, triple: Any, width: int, transposed: bool = False) -> Floats:
        count = len(triple[2]) - 1
        out = np.zeros((width, count) if transposed else (count, width))
        panels.scatter(triple, out.reshape(-1), *((1, count) if transposed else (width, 1)))
        return out
