"""Passes over the data. Kernels see pieces that fit the cache, in float64."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Any, TypeVar

import numpy as np

from prspec.arrays import Floats, Integers, Matrix, Vector, is_sparse
from prspec.kernels import interface, threads
from prspec.kernels.density.matrices import Factored
from prspec.kernels.density.statistics import Statistics
from prspec.kernels.module import DENSE, Kernels
from prspec.kernels.samples import kernel_form, read_only
from prspec.kernels.shapes import density_sizes
from prspec.language.density import MATRIX, DensitySpec, split_view

R = TypeVar("R")
#: Each learned array by name. A first axis counts the classes, unless they share the array.
Values = Mapping[str, Floats]
#: What `log_likelihood` returns, and several of those with their classes.
Part = tuple[float, interface.Arguments, interface.Arguments]
Slopes = Iterator[tuple[int, Part]]
_PIECE_VALUES, _LEAST_ROWS = 1 << 16, 16
#: The most values that one call of a kernel reads for statistics, or writes as log densities.
CALL_VALUES = 1 << 19


def dense_rows(X: Matrix, rows: Any) -> Floats:
    piece = (
        X[rows].toarray() if is_sparse(X) else X[rows] if type(rows) is slice else X.take(rows, 0)
    )
    result: Floats = read_only(piece.astype(np.float64, copy=False))
    return result


def _stored_rows(X: Matrix, rows: Vector, layout: str) -> interface.Features:
    """Values in float64 are read where they lie."""
    if X.dtype != np.float64:
        X, rows = X[rows].astype(np.float64), np.arange(len(rows))
        X.indices = X.indices.astype(layout.split()[-1], copy=False)
    spans = np.empty((len(rows), 2), np.uint64)
    spans[:, 0], spans[:, 1] = X.indptr[rows], X.indptr[1:][rows]
    values, columns, _ = kernel_form(X)
    return values, columns, spans


def of_classes(arguments: interface.Stacked, chosen: slice | Integers) -> interface.Stacked:
    own = [stack if len(stack) == 1 else stack[chosen] for stack in arguments]
    return tuple(own if isinstance(chosen, slice) else map(read_only, own))


def one_by_one(arguments: interface.Stacked) -> list[interface.Arguments]:
    classes = max(map(len, arguments))
    each = ((s.tolist() if s.ndim == 1 else [*s]) * (classes // len(s)) for s in arguments)
    return list(zip(*each, strict=True))


def _steps(statistics: Statistics, *, mixed: bool) -> Floats | None:
    """Rows whose mean products are each class's second moments, or at least its variances."""
    mean, moments = statistics.means["x"], statistics.moments
    if not mixed and "var(x)" in moments:
        spread = np.sqrt(moments["var(x)"])
        steps, least = spread[:, None], np.where(spread > 0, spread, np.inf)
    elif "cov(x)" in moments and statistics.total_weight.mean() > 4 * mean.shape[1]:
        try:
            steps = np.linalg.cholesky(moments["cov(x)"]).mT
        except np.linalg.LinAlgError:
            return None
        spread, least = np.sqrt(moments["cov(x)"].diagonal(0, 1, 2)), steps.diagonal(0, 1, 2)
        steps = steps * np.sqrt(mean.shape[1])
    else:
        return None
    # A narrow direction would lose its digits to rounding, which the samples themselves do not.
    return steps if (least > 1e-4 * abs(mean) + 1e-2 * spread).all() else None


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
        if classes < 4:
            counts = True if weight is None else weight > 0
            return cls(X, [np.flatnonzero((target == c) & counts) for c in range(classes)], weight)
        target = target if weight is None else np.where(weight > 0, target, classes)
        codes = np.minimum(target, classes).astype(np.min_scalar_type(classes))
        order, ends = codes.argsort(kind="stable"), np.bincount(codes, minlength=classes).cumsum()
        return cls(X, [order[a:b] for a, b in pairwise([0, *ends[:classes].tolist()])], weight)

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
        self._has_matrix = any(len(p.indices) > 1 for p in self.spec.learned)
        self._views = [split_view(view) for view in kernels.table(interface.ARGUMENTS)]
        self._pairs = kernels.table(interface.MOMENTS)
        self._means = kernels.table(interface.MEANS)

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
        return max(_PIECE_VALUES // self.width, 1024 if self._has_matrix else _LEAST_ROWS)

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

    def _statistics_of(
        self, form: interface.Features, layout: str, totals: Floats, *groups: Vector
    ) -> Statistics:
        """With a class for each group. `groups` are the kernel's rows, shares and bounds."""
        rows, shares, bounds = groups
        found = self._kernel(interface.STATISTICS, layout)(
            form, rows, shares, bounds, self.constants
        )
        means = dict(zip(self._means, found, strict=False))
        return Statistics(
            totals, means, dict(zip(self._pairs, found[len(means) :], strict=True)), self._pairs
        )

    def _calls(self, data: Labelled, layout: str) -> list[tuple[list[int], list[Vector]]]:
        """Classes and groups of rows: several small classes, or several pieces of a large one."""
        length, calls = self._length(data.X, layout), []
        step = length * (max(1, CALL_VALUES // (length * self.width)) if layout == DENSE else 1)
        small: tuple[list[int], list[Vector]] = [], []
        room = 0
        for c, rows in enumerate(data.rows):
            if len(rows) > length:
                for part in (rows[start : start + step] for start in range(0, len(rows), step)):
                    calls.append(([c], [part[s : s + length] for s in range(0, len(part), length)]))
            elif len(rows):
                if len(rows) > room:
                    calls.append(small := ([], []))
                    room = step
                small[0].append(c)
                small[1].append(rows)
                room -= len(rows)
        return calls

    def statistics(self, data: Labelled) -> Statistics:
        X, layout = data.X, self._layout(data.X, interface.STATISTICS)

        def of_call(call: tuple[list[int], list[Vector]]) -> Statistics:
            classes, groups = call
            rows, bounds = np.concatenate(groups), np.array([0, *accumulate(map(len, groups))])
            weight = data.weights_of(rows)
            totals = np.add.reduceat(weight, bounds[:-1])
            shares = weight / totals.repeat(bounds[1:] - bounds[:-1])
            if is_sparse(X) or X.dtype != np.float64:
                form, rows = Piece(X, rows, layout).form, np.arange(len(rows))
            else:
                form = read_only(X)
            found = self._statistics_of(form, layout, totals, rows, shares, bounds)
            with np.errstate(all="ignore"):
                return found.overall() if len(groups) > len(classes) else found

        calls = self._calls(data, layout)
        small = sum(map(len, data.rows)) <= 2 * self._length(X, layout)
        totals: dict[int, tuple[Integers, Statistics]] = {}
        # The caller names the cause of a NaN.
        with threads.one_blas_thread(), np.errstate(all="ignore"):
            results = threads.in_order(of_call, calls, 1 if small else self._threads)
            for (classes, _), part in zip(calls, results, strict=True):
                c = classes[0]
                totals[c] = np.array(classes), totals[c][1] + part if c in totals else part
        return Statistics.placed(len(data.rows), [*totals.values()])

    def _factored(self, values: Values) -> dict[str, Factored]:
        return {p.name: Factored(values[p.name]) for p in self.spec.learned if p.domain == MATRIX}

    def _is_common(self, name: str, values: Values) -> bool:
        return np.ndim(values[name]) == len(self._learned[name].indices)

    def _stacked(self, values: Values, factored: Mapping[str, Factored]) -> interface.Stacked:
        stacks = []
        for function, name in self._views:
            view = factored[name].view(function) if name in factored else values[name]
            stacks.append(
                read_only(np.asarray(view)[None] if self._is_common(name, values) else view)
            )
        return tuple(stacks)

    def stacked(self, values: Values, classes: int) -> interface.Stacked:
        """What the densities of all classes take."""
        with threads.one_blas_thread():
            return self._stacked(values, self._factored(values))

    def arguments(self, values: Values, classes: int) -> list[interface.Arguments]:
        """For each class, what its density takes."""
        return one_by_one(self.stacked(values, classes))

    def _logs(self, piece: Piece, arguments: interface.Stacked) -> Floats:
        logs = self.kernels.blank((max(map(len, arguments)), len(piece)))
        kernel = self._kernel(interface.LOG_DENSITIES, piece.layout)
        kernel(piece.form, arguments, self.constants, logs)
        if piece.sparse and len(lost := np.flatnonzero((logs == np.inf).any(axis=0))):
            length = self._length(piece.X, DENSE)
            for rows in np.split(lost, range(length, len(lost), length)):
                logs[:, rows] = self._logs(Piece(piece.X, piece.rows[rows], DENSE), arguments)
        return logs

    def class_logs(self, piece: Piece, arguments: interface.Stacked, c: int | None) -> Floats:
        """The log densities of one class, or of all."""
        return self._logs(piece, arguments if c is None else of_classes(arguments, slice(c, c + 1)))

    def log_densities(self, X: Matrix, arguments: interface.Stacked, n_jobs: int | None) -> Floats:
        """A row for each class, and a column for each row of X."""
        layout = self._layout(X, interface.LOG_DENSITIES)
        most = max(_LEAST_ROWS, CALL_VALUES // max(map(len, arguments)))
        length = min(self._length(X, layout), most if layout == DENSE else 8 * most)

        def of_piece(start: int) -> Floats:
            return self.class_logs(Piece(X, slice(start, start + length), layout), arguments, None)

        if X.shape[0] <= length:
            return of_piece(0)
        starts, out = range(0, X.shape[0], length), None
        with threads.one_blas_thread():
            pieces = threads.in_order(of_piece, starts, threads.thread_count(n_jobs))
            for start, logs in zip(starts, pieces, strict=True):
                out = np.empty((len(logs), X.shape[0])) if out is None else out
                out[:, start : start + length] = logs
        assert out is not None
        return out

    def own_log_densities(self, data: Labelled, values: Values) -> Iterator[tuple[Any, Floats]]:
        """Piece by piece: rows of X, and their log densities in their own class."""
        layout = self._layout(data.X, interface.LOG_DENSITIES)
        arguments = self.stacked(values, len(data.rows))

        def of_piece(c: int, piece: Piece, rows: Vector) -> tuple[Vector, Floats]:
            return rows, self.class_logs(piece, arguments, c)[0]

        return (result for _, result in self._over_pieces(data, of_piece, layout))

    def mean_log_densities(self, statistics: Statistics, values: Values) -> Floats | None:
        """Over each class's samples, from their moments alone. None if those do not tell.

        A polynomial has the same mean over any points with the same moments up to its degree.
        """
        degrees, mean = self.kernels.table(interface.DEGREES), statistics.means.get("x")
        if mean is None or not degrees["whole"]:
            return None
        points = mean[:, None]
        if degrees["whole"] == 2:
            if (steps := _steps(statistics, mixed=degrees["mixed"])) is None:
                return None
            points = np.concatenate([points - steps, points + steps], axis=1)
        arguments, kernel = (
            self.stacked(values, len(mean)),
            self.kernels.get(interface.LOG_DENSITIES),
        )
        logs, points = self.kernels.blank(points.shape[:2]), read_only(points)
        for c, own in enumerate(points):
            kernel(own, of_classes(arguments, slice(c, c + 1)), self.constants, logs[c : c + 1])
        return logs.mean(axis=1) if np.isfinite(logs).all() else None

    def _slopes(
        self, values: Values, classes: int, parts: Callable[[list[interface.Arguments]], Slopes]
    ) -> Likelihood:
        """Add up what kernels give by their arguments, and restate it by the parameters."""
        real = [name for _, name in self._views if self._learned[name].domain == "real"]
        gradient = {name: np.zeros_like(values[name]) for name in self._learned}
        information = {name: np.zeros_like(values[name]) for name in real}
        with threads.one_blas_thread(), np.errstate(all="ignore"):
            factored, value = self._factored(values), 0.0
            arguments = one_by_one(self._stacked(values, factored))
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
