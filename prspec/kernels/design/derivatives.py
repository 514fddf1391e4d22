"""The loss and its derivatives over the rows in memory, from the kernels of any spec.

Every result is a sum over the samples, so those of several batches add up.
"""

from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np

from prspec.arrays import Floats, Integers
from prspec.kernels import interface
from prspec.kernels.design import loops
from prspec.kernels.problem import LossTerms, Problem
from prspec.language.structure import structure_of

#: The gradients of so many groups of samples show how it varies among them.
_GROUPS = 24


class Moments(NamedTuple):
    """Weighted sums over the samples, of derivatives in the predictors."""

    #: Of the slope's size and its square, and of the curvature's size.
    slope: float
    squared_slope: float
    curvature: float


class LossSums(NamedTuple):
    value: float
    gradient: Floats
    #: The largest size of a score or of an activation's input. NaN if one was.
    max_score: float
    #: The fields of `Moments`, if they came with the rest.
    moments: Floats | None = None

    def joined(self, other: "LossSums") -> "LossSums":
        return LossSums(
            self.value + other.value,
            self.gradient + other.gradient,
            float(np.maximum(self.max_score, other.max_score)),
            None if self.moments is None or other.moments is None else self.moments + other.moments,
        )


@cache
def mixed_direction(count: int) -> Floats:
    """That along which `Moments` are taken. All scores may shift together at no cost."""
    return np.asarray((-1.0) ** np.arange(count) * (1 + np.arange(count) / count))


class Derivatives:
    """With `metric`, a method gives what it would if every sample's curvature were 1."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.centre: Floats | None = None

    def shares(self, part: slice) -> Floats:
        """What each sample's loss is multiplied by in J."""
        samples, scale = self.problem.samples, self.problem.scale
        rows = samples.rows[part]
        return (
            scale * samples.weights_of(rows) if len(samples.weight) else np.full(len(rows), scale)
        )

    def moments(self, weights: Floats) -> Floats:
        """The fields of `Moments`, or zeros unless the loss is a function of the scores alone."""
        problem = self.problem
        if (
            problem.spec.loss_reads_weights
            or problem.spec.coupled
            or problem.spec.grouped
            or structure_of(problem.spec).link != "identity"
        ):
            return np.zeros(3)
        scores = problem.outputs(interface.SCORES, weights, problem.score_count)[0]
        return self._slopes_and_sums(slice(0, scores.shape[1]), scores)[1][1:]

    def terms(self, part: slice, predictors: Floats, direction: Floats | None = None) -> LossTerms:
        return self.problem.loss_terms(self.problem.samples.rows[part], predictors, direction)

    def _along(self, part: slice, predictors: Floats, vector: Floats) -> LossTerms:
        return self.terms(part, predictors, np.repeat(vector[:, None], predictors.shape[1], axis=1))

    def _slopes_and_sums(self, part: slice, predictors: Floats) -> tuple[Floats, Floats]:
        """J's slope in each predictor of each sample; and the loss, followed by `Moments`."""
        if (count := len(predictors)) == 1:
            terms = self.terms(part, predictors)
            slope, bend = terms.slope[0], terms.curvature[0]
        else:
            mix = mixed_direction(count)
            terms = self._along(part, predictors, mix)
            slope, bend = mix @ terms.slope, mix @ terms.curvature
        shares = self.shares(part)
        sums = loops.weighted_sums(shares, terms.loss, slope, bend)
        return np.multiply(terms.slope, shares, out=terms.slope), sums

    def loss(self, weights: Floats) -> LossSums:
        return LossSums(*self.problem.loss(weights))

    def product(self, weights: Floats, directions: Floats, metric: bool = False) -> Floats:
        """The Hessian times each row of `directions`."""
        assert not metric, "only a design has a metric"
        rows = np.ascontiguousarray(directions)
        return np.array([self.problem.loss_product(weights, row) for row in rows])

    def hessian(
        self, weights: Floats, only: Integers | None = None, metric: bool = False
    ) -> Floats:
        """Over all the weights, or `only` some."""
        places = np.arange(len(weights)) if only is None else only
        units = (1.0 * (np.arange(len(weights)) == place) for place in places)
        matrix = np.array([self.product(weights, unit[None], metric)[0, places] for unit in units])
        return np.asarray((matrix + matrix.T) / 2)

    def diagonal(self, weights: Floats, metric: bool = False) -> Floats:
        """The gradient's variance among the samples, which varies as the diagonal does."""
        problem, rows = self.problem, self.problem.samples.rows
        groups = (rows[k::_GROUPS] for k in range(min(_GROUPS, len(rows))))
        parts = (replace(problem, samples=problem.samples.only(group)) for group in groups)
        gradients = np.array([part.loss(weights).gradient for part in parts])
        mean_weight = problem.scale * problem.total_weight / len(rows)
        return np.asarray(np.var(gradients, axis=0) * len(gradients) / mean_weight)
