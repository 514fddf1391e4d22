"""Passes over the data. Kernels see pieces that fit the cache, in float64."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from prspec.arrays import Floats, Matrix, Vector, is_sparse
from prspec.kernels import interface, threads
from prspec.kernels.density.matrices import Factored
from prspec.kernels.density.statistics import Statistics
from prspec.kernels.module import DENSE, Kernels
from prspec.kernels.samples import kernel_form, read_only
from prspec.kernels.shapes import density_sizes
from prspec.kernels.support import exact_kernel
from prspec.language.density import MATRIX, DensitySpec, split_view

R = TypeVar("R")
#: Each learned array by name. A first axis counts the classes, unless they share the array.
Values = Mapping[str, Floats]
#: What `log_likelihood` returns, and several of those with their classes.
Part = tuple[float, interface.Arguments, interface.Arguments]
Slopes = Iterator[tuple[int, Part]]
_PIECE_VALUES, _LEAST_ROWS = 1 << 16, 16


def dense_rows(X: Matrix, rows: Any) -> Floats:
    piece = X[rows].toarray() if is_sparse(X) else X[rows]
    result: Floats = read_only(piece.astype(np.float64, copy=False))
    return result


@exact_kernel
def _rows_that_count(X: Any, share: Any) -> Any:
    """Most rows have no share in a component that rounding would not lose."""
    rows, count = np.empty(len(share), np.int64), 0
    for row in range(len(share)):
        rows[count] = row
        count += not share[row] < 1e-18
    if 4 * count > 3 * len(share):
        return X, share
    kept, shares = np.empty((count, X.shape[1])), np.empty(count)
    for place in range(count):
        shares[place] = share[rows[place]]
        for i in range(X.shape[1]):
            kept[place, i] = X[rows[place], i]
    return kept, shares


def _stored_rows(X: Matrix, rows: Vector, layout: str) -> interface.Features:
    """Values in float64 are read where they lie."""
    if X.dtype != np.float64:
        X, rows = X[rows].astype(np.float64), np.arange(len(rows))
        X.indices = X.indices.astype(layout.split()[-1], copy=False)
    spans = np.empty((len(rows), 2), np.uint64)
    spans[:, 0], spans[:, 1] = X.indptr[rows], X.indptr[1:][rows]
    values, columns, _ = kernel_form(X)
    return values, columns, spans


class Piece:
    """Some rows of X. Unless their `layout` is a sparse one, they are made dense."""

    def __init__(self, X: Matrix, rows: slice | Vector, layout: str = DENSE) -> None:
        self.X, self.layout, self.sparse = X, layout, layout != DENSE
        self.rows = np.arange(*rows.indices(X.shape[0])) if isinstance(rows, slice) else rows
        self.form: interface.Features = (
            _stored_rows(X, self.rows, layout) if self.sparse else dense_rows(X, rows)
        )

    def __len__(self) -> int:
        return len(self.rows)


@dataclass(frozen=True)
class Labelled:
    """Rows of X, sorted by class. None of them has the weight 0."""

    X: Matrix
    rows: list[Any]
    weight: Floats | None

    @classmethod
    def of(cls, X: Matrix, target: Any, weight: Floats | None, classes: int) -> "Labelled":
        counts = True if weight is None else weight > 0
        return cls(X, [np.flatnonzero((target == c) & counts) for c in range(classes)], weight)

    def of_classes(self, chosen: Any) -> "Labelled":
        return Labelled(self.X, [self.rows[c] for c in chosen], self.weight)

    def weights_of(self, rows: Any) -> Floats:
        return np.ones(len(rows)) if self.weight is None else self.weight[rows]


@dataclass(frozen=True)
class Likelihood:
    """The log-likelihood of some samples. `a + b` is that of both sets."""

    value: float
    #: By each parameter, in the parameter's own shape.
    gradient: dict[str, Floats]
    #: For each real parameter, the sum of the samples' squared slopes.
    information: dict[str, Floats]

    def __add__(self, other: "Likelihood") -> "Likelihood":
        return Likelihood(
            self.value + other.value,
            {name: part + other.gradient[name] for name, part in self.gradient.items()},
            {name: part + other.information[name] for name, part in self.information.items()},
        )


class Passes:
    """To these, each component of a mixture is a class.

    An array of values may have an axis for the classes even if they share it.
    """

    def __init__(
        self, kernels: Kernels, constants: Mapping[str, float], width: int, n_jobs: int | None = 1
    ) -> None:
        assert isinstance(kernels.spec, DensitySpec)
        self.spec, self.kernels, self.width = kernels.spec.component, kernels, width
        self.sizes = density_sizes(self.spec, constants, width)
        # A density's kernels learn n from their other arguments.
        usual = interface.constant_vector(self.spec, constants, np.nan, width)
        self.constants = np.append(usual, [self.sizes[name] for name in self.spec.sizes])
        self._threads = threads.thread_count(n_jobs)
        self._learned = {parameter.name: parameter for parameter in self.spec.learned}
        self._views = [split_view(view) for view in kernels.table(interface.ARGUMENTS)]
        self._pairs = kernels.table(interface.MOMENTS)
        self._means = [f"mean({name})" for name in kernels.table(interface.MEANS)]

    def _layout(self, X: Matrix, *names: interface.Kernel[object]) -> str:
        """That in which these kernels take X. They are validated here, not on the pool."""
        sparse = is_sparse(X) and all(self.kernels.has(name.sparse) for name in names)
        layout = f"sparse float64 {X.indices.dtype}" if sparse else DENSE
        for name in names:
            self._kernel(name, layout)
        return layout

    def _kernel(self, name: interface.Kernel[R], layout: str) -> R:
        return self.kernels.get(name if layout == DENSE else name.sparse, layout)

    def _length(self, X: Matrix, layout: str) -> int:
        """The rows of a piece: enough that their work outweighs that on the parameters."""
        if layout != DENSE:
            return int(max(2 * _PIECE_VALUES, 8 * self.width) * X.shape[0] // (X.nnz + 1) + 1)
        has_matrix = any(len(p.indices) > 1 for p in self._learned.values())
        return max(_PIECE_VALUES // self.width, 1024 if has_matrix else _LEAST_ROWS)

    def _over_pieces(
        self,
        data: Labelled,
        function: Callable[[int, Piece, Vector], R],
        layout: str,
        visits: int = 1,
    ) -> Iterator[tuple[int, R]]:
        """function(class, samples, their rows in X) for each piece, with its class."""
        length = self._length(data.X, layout)
        pieces = [
            (c, rows[start : start + length])
            for c, rows in enumerate(data.rows)
            for start in range(0, len(rows), length)
        ]

        def work(piece: tuple[int, Vector]) -> tuple[int, R]:
            c, rows = piece
            return c, function(c, Piece(data.X, rows, layout), rows)

        small = visits * sum(map(len, data.rows)) <= length
        with threads.one_blas_thread():
            yield from threads.in_order(work, pieces, 1 if small else self._threads)

    def _statistics_of(self, piece: Piece, weights: Floats) -> Statistics:
        """With a class for each row of `weights`."""
        kernel, totals = self._kernel(interface.STATISTICS, piece.layout), weights.sum(axis=1)
        shares = weights / totals[:, None]
        if piece.sparse or len(weights) == 1:
            each = [kernel(piece.form, share, self.constants) for share in shares]
        else:
            kept = (_rows_that_count(piece.form, share) for share in shares)
            each = [kernel(X, share, self.constants) for X, share in kept]
        names, parts = (*self._means, *self._pairs), map(np.array, zip(*each, strict=True))
        arrays = dict(zip(names, parts, strict=True))
        return Statistics.from_arrays({"n": totals, **arrays}, self._pairs)

    def statistics(self, data: Labelled) -> Statistics:
        layout = self._layout(data.X, interface.STATISTICS)

        def of_piece(c: int, piece: Piece, rows: Vector) -> Statistics:
            return self._statistics_of(piece, data.weights_of(rows)[None])

        totals: dict[int, Statistics] = {}
        with np.errstate(all="ignore"):  # the caller names the cause of a NaN
            for c, part in self._over_pieces(data, of_piece, layout):
                totals[c] = totals[c] + part if c in totals else part
        return Statistics.stacked([totals.get(c) for c in range(len(data.rows))])

    def _factored(self, values: Values) -> dict[str, Factored]:
        return {p.name: Factored(values[p.name]) for p in self.spec.learned if p.domain == MATRIX}

    def _is_common(self, name: str, values: Values) -> bool:
        return np.ndim(values[name]) == len(self._learned[name].indices)

    def _arguments(
        self, values: Values, factored: Mapping[str, Factored], classes: int
    ) -> list[interface.Arguments]:
        columns = []
        for function, name in self._views:
            view = factored[name].view(function) if name in factored else values[name]
            each = read_only(np.asarray(view)[None] if self._is_common(name, values) else view)
            columns.append((each.tolist() if each.ndim == 1 else [*each]) * (classes // len(each)))
        return list(zip(*columns, strict=True))

    def arguments(self, values: Values, classes: int) -> list[interface.Arguments]:
        """For each class, what its density takes."""
        with threads.one_blas_thread():
            return self._arguments(values, self._factored(values), classes)

    def _logs(self, piece: Piece, arguments: Sequence[interface.Arguments]) -> Floats:
        kernel = self._kernel(interface.LOG_DENSITIES, piece.layout)
        logs = self.kernels.blank((len(arguments), len(piece)))
        for own, out in zip(arguments, logs, strict=True):
            kernel(piece.form, own, self.constants, out)
        if piece.sparse and len(lost := np.flatnonzero((logs == np.inf).any(axis=0))):
            length = self._length(piece.X, DENSE)
            for rows in np.split(lost, range(length, len(lost), length)):
                logs[:, rows] = self._logs(Piece(piece.X, piece.rows[rows], DENSE), arguments)
        return logs

    def class_logs(self, piece: Piece, arguments: list[interface.Arguments], c: slice) -> Floats:
        """The log densities of some classes."""
        return self._logs(piece, arguments[c])

    def log_densities(self, X: Matrix, values: Values, classes: int) -> Floats:
        """A row for each class, and a column for each row of X."""
        layout = self._layout(X, interface.LOG_DENSITIES)
        arguments, length = self.arguments(values, classes), self._length(X, layout)
        out = np.empty((classes, X.shape[0]))

        def fill(start: int) -> None:
            rows = slice(start, start + length)
            out[:, rows] = self.class_logs(Piece(X, rows, layout), arguments, slice(0, classes))

        with threads.one_blas_thread():
            list(threads.in_order(fill, range(0, X.shape[0], length), self._threads))
        return out

    def own_log_densities(self, data: Labelled, values: Values) -> Iterator[tuple[Any, Floats]]:
        """Piece by piece: rows of X, and their log densities in their own class."""
        layout = self._layout(data.X, interface.LOG_DENSITIES)
        arguments = self.arguments(values, len(data.rows))

        def of_piece(c: int, piece: Piece, rows: Vector) -> tuple[Vector, Floats]:
            return rows, self.class_logs(piece, arguments, slice(c, c + 1))[0]

        return (result for _, result in self._over_pieces(data, of_piece, layout))

    def _slopes(
        self, values: Values, classes: int, parts: Callable[[list[interface.Arguments]], Slopes]
    ) -> Likelihood:
        """Add up what kernels give by their arguments, and restate it by the parameters."""
        real = [name for _, name in self._views if self._learned[name].domain == "real"]
        gradient = {name: np.zeros_like(values[name]) for name in self._learned}
        information = {name: np.zeros_like(values[name]) for name in real}
        with threads.one_blas_thread(), np.errstate(all="ignore"):
            factored, value = self._factored(values), 0.0
            arguments = self._arguments(values, factored, classes)
            by_view = [np.zeros((classes, *np.shape(view))) for view in arguments[0]]
            for c, (part, slopes, squares) in parts(arguments):
                value += part
                for total, slope in zip(by_view, slopes, strict=True):
                    total[c] += slope
                for name, square in zip(real, squares, strict=False):  # a prior has none
                    information[name][... if self._is_common(name, values) else c] += square
            for (function, name), total in zip(self._views, by_view, strict=True):
                own = total.sum(axis=0) if self._is_common(name, values) else total
                gradient[name] += (
                    factored[name].pulled_back(function, own) if name in factored else own
                )
        return Likelihood(value, gradient, information)

    def likelihood(self, data: Labelled, values: Values) -> Likelihood:
        kernel = self.kernels.get(interface.LOG_LIKELIHOOD)

        def parts(arguments: list[interface.Arguments]) -> Slopes:
            def of_piece(c: int, piece: Piece, rows: Vector) -> Part:
                return kernel(piece.form, data.weights_of(rows), arguments[c], self.constants)

            return self._over_pieces(data, of_piece, DENSE)

        return self._slopes(values, len(data.rows), parts)

    def prior(self, values: Values, classes: int) -> Likelihood:
        """The classes' log priors, which add to their likelihood."""
        kernel = self.kernels.get(interface.LOG_PRIOR)

        def parts(arguments: list[interface.Arguments]) -> Slopes:
            return enumerate((*kernel(own, self.constants), ()) for own in arguments)

        return self._slopes(values, classes, parts)
