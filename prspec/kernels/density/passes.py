"""Passes over the data. Kernels see pieces that fit the cache, dense and in float64."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from prspec.arrays import Floats, Matrix, is_sparse
from prspec.kernels import interface, threads
from prspec.kernels.density.matrices import Factored
from prspec.kernels.density.statistics import Statistics
from prspec.kernels.module import Kernels
from prspec.kernels.samples import read_only
from prspec.language.density import MATRIX, DensitySpec, split_view

R = TypeVar("R")
#: Each learned array by name. A first axis counts the classes, unless they share the array.
Values = Mapping[str, Floats]
_PIECE_VALUES, _LEAST_ROWS = 1 << 16, 16


def dense_rows(X: Matrix, rows: Any) -> Floats:
    piece = X[rows].toarray() if is_sparse(X) else X[rows]
    result: Floats = read_only(piece.astype(np.float64, copy=False))
    return result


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
    def __init__(
        self, kernels: Kernels, constants: Mapping[str, float], n_jobs: int | None = 1
    ) -> None:
        assert isinstance(kernels.spec, DensitySpec)
        self.spec, self.kernels = kernels.spec, kernels
        # A density's kernels learn n and d from their other arguments.
        self.constants = interface.constant_vector(self.spec, constants, np.nan, np.nan)
        self._threads = threads.thread_count(n_jobs)
        self._learned = {parameter.name: parameter for parameter in self.spec.learned}
        self._views = [split_view(view) for view in kernels.table(interface.ARGUMENTS)]

    def _length(self, X: Matrix) -> int:
        """The rows of a piece. With a matrix, enough that their work outweighs handling it."""
        has_matrix = any(len(p.indices) > 1 for p in self._learned.values())
        return max(_PIECE_VALUES // int(X.shape[1]), 1024 if has_matrix else _LEAST_ROWS)

    def _over_pieces(
        self, data: Labelled, function: Callable[[int, Floats, Any], R]
    ) -> Iterator[tuple[int, R]]:
        """function(class, samples, their rows in X) for each piece, with its class."""
        length = self._length(data.X)
        pieces = [
            (c, rows[start : start + length])
            for c, rows in enumerate(data.rows)
            for start in range(0, len(rows), length)
        ]

        def work(piece: tuple[int, Any]) -> tuple[int, R]:
            c, rows = piece
            return c, function(c, dense_rows(data.X, rows), rows)

        small = sum(map(len, data.rows)) <= length
        with threads.one_blas_thread():
            yield from threads.in_order(work, pieces, 1 if small else self._threads)

    def statistics(self, data: Labelled) -> Statistics:
        kernel = self.kernels.get(interface.STATISTICS)
        pairs = self.kernels.table(interface.MOMENTS)
        names = ["n", *(f"mean({name})" for name in self.kernels.table(interface.MEANS)), *pairs]

        def of_piece(c: int, X: Floats, rows: Any) -> Statistics:
            weight = data.weights_of(rows)
            arrays = weight.sum(), *kernel(X, weight / weight.sum(), self.constants)
            return Statistics.from_arrays(
                {name: array[None] for name, array in zip(names, arrays, strict=True)}, pairs
            )

        totals: dict[int, Statistics] = {}
        with np.errstate(all="ignore"):  # the caller names the cause of a NaN
            for c, part in self._over_pieces(data, of_piece):
                totals[c] = totals[c] + part if c in totals else part
        return Statistics.stacked([totals.get(c) for c in range(len(data.rows))])

    def _factored(self, values: Values, classes: int) -> list[dict[str, Any]]:
        """Each class's parameters, with matrices factored."""
        columns = {}
        for name, parameter in self._learned.items():
            own: Any = [values[name]] if parameter.shared else values[name]
            own = [Factored(value) if parameter.domain == MATRIX else value for value in own]
            columns[name] = own * classes if parameter.shared else own
        return [{name: column[c] for name, column in columns.items()} for c in range(classes)]

    def _arguments(self, own: dict[str, Any]) -> interface.Arguments:
        views = (
            own[name].view(function) if isinstance(own[name], Factored) else own[name]
            for function, name in self._views
        )
        return tuple(read_only(view) if np.ndim(view) else float(view) for view in views)

    def arguments(self, values: Values, classes: int) -> list[interface.Arguments]:
        """For each class, what its density takes."""
        with threads.one_blas_thread():
            return [self._arguments(own) for own in self._factored(values, classes)]

    def log_densities(self, X: Matrix, arguments: list[interface.Arguments]) -> Floats:
        """A row for each class, and a column for each row of X."""
        kernel = self.kernels.get(interface.LOG_DENSITIES)
        out = self.kernels.blank((len(arguments), X.shape[0]))
        length = self._length(X)

        def fill(start: int) -> None:
            rows = slice(start, start + length)
            piece = dense_rows(X, rows)
            for c, own in enumerate(arguments):
                kernel(piece, own, self.constants, out[c, rows])

        with threads.one_blas_thread():
            list(threads.in_order(fill, range(0, X.shape[0], length), self._threads))
        return out

    def own_log_densities(self, data: Labelled, values: Values) -> Iterator[tuple[Any, Floats]]:
        """Piece by piece: rows of X, and their log densities in their own class."""
        kernel = self.kernels.get(interface.LOG_DENSITIES)
        arguments = self.arguments(values, len(data.rows))

        def of_piece(c: int, X: Floats, rows: Any) -> tuple[Any, Floats]:
            kernel(X, arguments[c], self.constants, out := self.kernels.blank(len(X)))
            return rows, out

        return (result for _, result in self._over_pieces(data, of_piece))

    def likelihood(self, data: Labelled, values: Values) -> Likelihood:
        kernel = self.kernels.get(interface.LOG_LIKELIHOOD)
        real = [name for _, name in self._views if self._learned[name].domain == "real"]
        gradient = {name: np.zeros_like(values[name]) for name in self._learned}
        information = {name: np.zeros_like(values[name]) for name in real}
        value = 0.0

        def of_piece(c: int, X: Floats, rows: Any) -> Any:
            return kernel(X, data.weights_of(rows), arguments[c], self.constants)

        with threads.one_blas_thread(), np.errstate(all="ignore"):
            factored = self._factored(values, len(data.rows))
            arguments = [self._arguments(own) for own in factored]
            for c, (part, slopes, squares) in self._over_pieces(data, of_piece):
                value += part
                for (function, name), slope in zip(self._views, slopes, strict=True):
                    if isinstance(matrix := factored[c][name], Factored):
                        slope = matrix.pulled_back(function, slope)
                    gradient[name][... if self._learned[name].shared else c] += slope
                for name, square in zip(real, squares, strict=True):
                    information[name][... if self._learned[name].shared else c] += square
        return Likelihood(value, gradient, information)
