"""Passes over the data for a mixture. A component's kernels take responsibilities as weights."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from prspec.arrays import Floats, Integers, Vector
from prspec.kernels import interface
from prspec.kernels.density.passes import Labelled, Likelihood, Part, Passes, Piece, Slopes, Values
from prspec.kernels.density.statistics import Statistics
from prspec.kernels.module import DENSE, Kernels
from prspec.kernels.support import exp, kernel, log
from prspec.language.density import DensitySpec


@kernel
def share_out(logs: Any, weight: Any) -> Any:
    """Each column's logsumexp. Leaves its weight in `logs`, split by the responsibilities."""
    components, count = logs.shape
    top, total = np.full(count, -np.inf), np.zeros(count)
    for m in range(components):
        for s in range(count):
            top[s] = logs[m, s] if logs[m, s] > top[s] else top[s]
    for m in range(components):
        for s in range(count):
            # No component is left without weight, nor with a subnormal one, which would be slow.
            gap = 0.0 if logs[m, s] == top[s] else logs[m, s] - top[s]
            logs[m, s] = exp(-150.0 if gap < -150 else gap)
            total[s] += logs[m, s]
    for s in range(count):
        top[s] += log(total[s])
        total[s] = weight[s] / total[s]
    for m in range(components):
        for s in range(count):
            logs[m, s] *= total[s]
    return top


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

    def arguments(self, values: Values, classes: int) -> list[interface.Arguments]:
        return super().arguments(self.split(values, classes), classes * self.components)

    def _shared_out(
        self, piece: Piece, weight: Floats, arguments: list[interface.Arguments], c: int
    ) -> tuple[Floats, Floats]:
        """A class's log densities, and each component's part of the samples' weights."""
        logs = self._logs(piece, arguments[c * self.components : (c + 1) * self.components])
        return share_out(logs, weight), logs

    def class_logs(self, piece: Piece, arguments: list[interface.Arguments], c: slice) -> Floats:
        ones, classes = np.ones(len(piece)), range(c.start, c.stop)
        return np.array([self._shared_out(piece, ones, arguments, own)[0] for own in classes])

    def component_logs(self, data: Labelled, values: Values) -> list[Floats]:
        """For each class, a row of log densities for each component, with its weight."""
        layout, count = self._layout(data.X, interface.LOG_DENSITIES), self.components
        arguments, found = (
            self.arguments(values, len(data.rows)),
            [list[Floats]() for _ in data.rows],
        )

        def of_piece(c: int, piece: Piece, rows: Vector) -> Floats:
            return self._logs(piece, arguments[c * count : (c + 1) * count])

        for c, logs in self._over_pieces(data, of_piece, layout):
            found[c].append(logs)
        return [np.hstack(pieces) for pieces in found]

    def expectation(self, data: Labelled, runs: Integers, parts: Values) -> Expectation | None:
        """`runs` holds the class of each mixture in `parts`. None if `data` has none of them."""
        layout = self._layout(data.X, interface.LOG_DENSITIES, interface.STATISTICS)
        arguments = super().arguments(parts, len(runs) * self.components)
        classes = np.unique(runs)

        def of_piece(c: int, piece: Piece, rows: Vector) -> list[tuple[int, Expectation]]:
            weight, found = data.weights_of(rows), []
            for run in np.flatnonzero(runs == classes[c]).tolist():
                logs, weights = self._shared_out(piece, weight, arguments, run)
                found.append((run, Expectation(weight @ logs, self._statistics_of(piece, weights))))
            return found

        totals: dict[int, Expectation] = {}
        visits = len(arguments) // len(classes)
        with np.errstate(all="ignore"):
            for _, found in self._over_pieces(data.of_classes(classes), of_piece, layout, visits):
                for run, part in found:
                    totals[run] = totals[run] + part if run in totals else part
        if not totals:
            return None
        each = [totals.get(run) for run in range(len(runs))]
        return Expectation(
            np.array([part.log_likelihoods if part else 0.0 for part in each]),
            Statistics.stacked([part.statistics if part else None for part in each]),
        )

    def log_priors(self, parts: Values, runs: int) -> Floats:
        if not self.spec.prior:
            return np.zeros(runs)
        kernel = self.kernels.get(interface.LOG_PRIOR)
        arguments = super().arguments(parts, runs * self.components)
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
            def of_piece(c: int, piece: Piece, rows: Vector) -> list[tuple[int, Part]]:
                weight, found = data.weights_of(rows), []
                logs, weights = self._shared_out(piece, weight, arguments, c)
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
