"""Measure columns such as timestamps from their middle, which changes only the bias.

Where a column's size is r times its spread, the Hessian's condition number grows by r², and no
solver could tell that column from the constant one.
"""

from dataclasses import replace

import numpy as np

from prspec.arrays import Floats
from prspec.solvers.criterion import Criterion


def origin_for(criterion: Criterion) -> Floats:
    """For each weight, the value from which its column is best measured. Usually all are 0."""
    problem, origin = criterion.problem, np.zeros(criterion.size)
    if not problem.spec.plainly_linear or problem.spec.loss_reads_features:
        return origin
    centre = criterion.offsets.medians
    design = criterion.design if centre.any() else None
    if design and design.sources is not None and _has_free_bias(criterion):
        origin[design.positions] = np.append(centre, 0.0)[design.sources]
    return origin


def _biases(criterion: Criterion) -> np.ndarray:
    """The place of each score's weight on the constant feature, if it has one."""
    design = criterion.design
    assert design is not None and design.sources is not None
    constant = np.flatnonzero(design.sources == criterion.problem.samples.X.shape[1])
    return design.positions[:, constant[:1]].ravel()


def _has_free_bias(criterion: Criterion) -> bool:
    biases, weights = _biases(criterion), np.random.default_rng(0).normal(size=criterion.size)
    values = set()
    for size in (1, -1e3, 1e12):
        weights[biases] *= size
        values.add(criterion.problem.penalty(weights).value)
    return len(biases) > 0 and len(values) == 1


class Centring:
    """The same J in other weights: those of columns that are measured from `origin`."""

    def __init__(self, criterion: Criterion, origin: Floats) -> None:
        self.criterion, self._origin = criterion, origin
        if not origin.any():
            return
        problem, design = criterion.problem, criterion.design
        assert design is not None
        self._biases, self._positions = _biases(criterion), design.positions
        centre = np.zeros(problem.samples.X.shape[1] + 1)
        centre[design.sources] = origin[design.positions[0]]
        samples = replace(problem.samples, centre=centre[:-1])
        self.criterion = criterion.of(replace(problem, samples=samples))

    def inward(self, weights: Floats) -> Floats:
        return self._moved(weights, 1)

    def outward(self, weights: Floats) -> Floats:
        return self._moved(weights, -1)

    def _moved(self, weights: Floats, sign: int) -> Floats:
        if not self._origin.any():
            return weights
        moved = weights.copy()
        moved[self._biases] += sign * (self._origin * weights)[self._positions].sum(axis=1)
        return moved
