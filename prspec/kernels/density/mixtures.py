"""Passes over the data for a mixture. A component's kernels take responsibilities as weights."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from prspec.arrays import Floats, Integers, Vector
from prspec.kernels import interface
from prspec.kernels.density.passes import (
    Labelled,
    Likelihood,
    Part,
    Passes,
    Piece,
    Slopes,
    Values,
    of_classes,
    one_by_one,
)
from prspec.kernels.density.statistics import Statistics
from prspec.kernels.module import DENSE, Kernels
from prspec.kernels.samples import read_only
from prspec.kernels.support import exp, kernel, log
from prspec.language.density import DensitySpec

#: The responsibilities that are held at once: they stay in the cache.
_SHARES = 1 << 15


@kernel
def share_out(logs: Any, weight: Any) -> Any:
    """Each mixture's logsumexp. Leaves the weights in `logs`, split by the responsibilities."""
    runs, components, count = logs.shape
    top, total = np.full((runs, count), -np.inf), np.empty(count)
    for r in range(runs):
        for m in range(components):
            for s in range(count):
                top[r, s] = logs[r, m, s] if logs[r, m, s] > top[r, s] else top[r, s]
                total[s] = 0.0
        for m in range(components):
            for s in range(count):
                # No component is left without weight, nor with a subnormal one, which is slow.
                gap = 0.0 if logs[r, m, s] == top[r, s] else logs[r, m, s] - top[r, s]
                logs[r, m, s] = exp(-150.0 if gap < -150 else gap)
                total[s] += logs[r, m, s]
        for s in range(count):
            top[r, s] += log(total[s])
            total[s] = weight[s] / total[s]
        for m in range(components):
            for s in range(count):
                logs[r, m, s] *= total[s]
    return top


@kernel
def _rows_that_count(weights: Any) -> Any:
    """Each component's weight and group of rows. Most rows have a share that rounding loses."""
    totals, bounds = np.empty(len(weights)), np.zeros(len(weights) + 1, np.int64)
    rows, shares, count = np.empty(weights.size, np.int64), np.empty(weights.size), 0
    for m in range(len(weights)):
        total = 0.0
        for row in range(weights.shape[1]):
            total += weights[m, row]
        for row in range(weights.shape[1]):
            share = weights[m, row] / total
            rows[np.uint64(count)], shares[np.uint64(count)] = row, share
            count += not share < 1e-18
        totals[m], bounds[m + 1] = total, count
    return totals, rows[:count], shares[:count], bounds


def _places(runs: Integers, components: Integers) -> slice | Integers:
    """Those of some runs' components. A slice needs no copy."""
    first, last, count = int(runs[0]), int(runs[-1]) + 1, components.shape[1]
    return (
        slice(first * count, last * count)
        if last - first == len(runs)
        else components[runs].ravel()
    )


@dataclass(frozen=True)
class Expectation:
    """What an E step finds for some runs. `a + b` is that of both sets of samples."""

    log_likelihoods: Floats
    #: With a class for each component of each run.
    statistics: Statistics

    def __add__(self, other: "Expectation") -> "Expectation":
        return Expectation(
            self.log_likelihoods + other.log_likelihoods, self.statistics + other.statistics
        )


class MixturePasses(Passes):
    """Values are laid out as the author's parameters are.

    `parts` are the same with one first axis, which counts each component of each class.
    """

    def __init__(
        self, kernels: Kernels, constants: Mapping[str, float], width: int, n_jobs: int | None = 1
    ) -> None:
        super().__init__(kernels, constants, width, n_jobs)
        assert isinstance(kernels.spec, DensitySpec) and kernels.spec.mixture
        self.parameters, self.mixture = kernels.spec.parameters, kernels.spec.mixture
        self.components = self.sizes[self.mixture.size]

    def split(self, values: Values, classes: int) -> dict[str, Floats]:
        parts = {}
        for p in self.parameters:
            value, place = np.asarray(values[p.name]), self.mixture.places[p.name]
            value = value[None] if p.shared else value
            value = value[:, None] if place is None else np.moveaxis(value, place + 1, 1)
            value = np.broadcast_to(value, (classes, self.components, *value.shape[2:]))
            parts[p.name] = value.reshape(classes * self.components, *value.shape[2:])
        return parts

    def joined(self, parts: Values, *, add: bool = False) -> dict[str, Floats]:
        """Of what is common to several components, the first; or with `add`, the sum."""
        values, pick = {}, np.sum if add else lambda array, axis: array.take(0, axis)
        for p in (p for p in self.parameters if p.name in parts):
            part, place = parts[p.name], self.mixture.places[p.name]
            value = part.reshape(-1, self.components, *part.shape[1:])
            value = pick(value, 1) if place is None else np.moveaxis(value, 1, place + 1)
            values[p.name] = np.array(pick(value, 0) if p.shared else value, order="C")
        return values

    def stacked(self, values: Values, classes: int) -> interface.Stacked:
        return super().stacked(self.split(values, classes), classes * self.components)

    def _of_class(self, arguments: interface.Stacked, c: int) -> interface.Stacked:
        return of_classes(arguments, slice(c * self.components, (c + 1) * self.components))

    def _shared_out(
        self, piece: Piece, weight: Floats, arguments: interface.Stacked
    ) -> tuple[Floats, Floats]:
        """Each mixture's log densities, and each component's part of the samples' weights."""
        logs = self._logs(piece, arguments)
        return share_out(logs.reshape(-1, self.components, len(piece)), weight), logs

    def class_logs(self, piece: Piece, arguments: interface.Stacked, c: int | None) -> Floats:
        own = arguments if c is None else self._of_class(arguments, c)
        return self._shared_out(piece, np.ones(len(piece)), own)[0]

    def component_logs(self, data: Labelled, values: Values) -> list[Floats]:
        """For each class, a row of log densities for each component, with its weight."""
        layout = self._layout(data.X, interface.LOG_DENSITIES)
        arguments, found = self.stacked(values, len(data.rows)), [list[Floats]() for _ in data.rows]

        def of_piece(c: int, piece: Piece, rows: Vector) -> Floats:
            return self._logs(piece, self._of_class(arguments, c))

        for c, logs in self._over_pieces(data, of_piece, layout):
            found[c].append(logs)
        return [np.hstack(pieces) for pieces in found]

    def expectation(self, data: Labelled, runs: Integers, parts: Values) -> Expectation | None:
        """`runs` holds the class of each mixture in `parts`. None if `data` has none of them."""
        layout = self._layout(data.X, interface.LOG_DENSITIES, interface.STATISTICS)
        arguments, count = super().stacked(parts, len(runs) * self.components), self.components
        classes, components = (
            sorted({*runs.tolist()}),
            np.arange(len(runs) * count).reshape(-1, count),
        )
        data = data.of_classes(classes)
        longest = min(self._length(data.X, layout), max(1, *map(len, data.rows)))
        step, calls = max(1, _SHARES // (longest * count)), []
        for c in classes:
            own = (runs == c).nonzero()[0]
            sets = (own[start : start + step] for start in range(0, len(own), step))
            calls.append([(r, of_classes(arguments, _places(r, components))) for r in sets])

        def of_piece(c: int, piece: Piece, rows: Vector) -> list[tuple[Integers, Expectation]]:
            weight, found = data.weights_of(rows), []
            for some, own in calls[c]:
                logs, weights = self._shared_out(piece, weight, own)
                statistics = self._statistics_of(piece.form, layout, *_rows_that_count(weights))
                found.append((some, Expectation(logs @ weight, statistics)))
            return found

        totals: dict[int, tuple[Integers, Expectation]] = {}
        with np.errstate(all="ignore"):
            for _, found in self._over_pieces(
                data, of_piece, layout, components.size // len(classes)
            ):
                for some, part in found:
                    totals[some[0]] = some, totals[some[0]][1] + part if some[0] in totals else part
        if not totals:
            return None
        logs = np.zeros(len(runs))
        for some, part in totals.values():
            logs[some] = part.log_likelihoods
        each = [(components[some].ravel(), part.statistics) for some, part in totals.values()]
        return Expectation(logs, Statistics.placed(components.size, each))

    def log_priors(self, parts: Values, runs: int) -> Floats:
        if not self.spec.prior:
            return np.zeros(runs)
        kernel = self.kernels.get(interface.LOG_PRIOR)
        arguments = one_by_one(super().stacked(parts, runs * self.components))
        each = np.array([kernel(own, self.constants)[0] for own in arguments])
        return np.asarray(each.reshape(runs, -1).sum(axis=1))

    def _of_whole(self, result: Likelihood) -> Likelihood:
        sums = (self.joined(part, add=True) for part in (result.gradient, result.information))
        return Likelihood(result.value, *sums)

    def likelihood(self, data: Labelled, values: Values) -> Likelihood:
        """Its gradient is the components', weighted by the responsibilities."""
        kernel, count = self.kernels.get(interface.LOG_LIKELIHOOD), self.components
        self.kernels.get(interface.LOG_DENSITIES)

        def slopes(arguments: list[interface.Arguments]) -> Slopes:
            stacked = tuple(read_only(np.array(own)) for own in zip(*arguments, strict=True))

            def of_piece(c: int, piece: Piece, rows: Vector) -> list[tuple[int, Part]]:
                weight, found = data.weights_of(rows), []
                (logs,), weights = self._shared_out(piece, weight, self._of_class(stacked, c))
                for m, own in enumerate(weights, c * count):
                    _, scores, squares = kernel(piece.form, own, arguments[m], self.constants)
                    found.append((m, (float(weight @ logs) / count, scores, squares)))
                return found

            pieces = self._over_pieces(data, of_piece, DENSE, visits=count)
            return (part for _, found in pieces for part in found)

        classes = len(data.rows)
        return self._of_whole(self._slopes(self.split(values, classes), classes * count, slopes))

    def prior(self, values: Values, classes: int) -> Likelihood:
        return self._of_whole(super().prior(self.split(values, classes), classes * self.components))


def passes_for(
    kernels: Kernels, constants: Mapping[str, float], width: int, n_jobs: int | None = 1
) -> Passes:
    assert isinstance(kernels.spec, DensitySpec)
    return (MixturePasses if kernels.spec.mixture else Passes)(kernels, constants, width, n_jobs)
