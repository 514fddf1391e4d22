"""J as the solvers see it: the only way in which the smooth and quadratic ones reach the data.

Each method that reads samples is a sum over them, or merges like one.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, NamedTuple, TypeVar

import numpy as np

from prspec.arrays import Floats
from prspec.errors import TrainingError
from prspec.kernels import hessian
from prspec.kernels.design import Design
from prspec.kernels.problem import Evaluation, Problem
from prspec.language.facts import Facts
from prspec.solvers import offsets
from prspec.solvers.factors import Factors

R = TypeVar("R")

#: The most weights for which a Hessian is formed: from Y, or else by a product for each column.
_MOST_WITH_DESIGN, _MOST_BY_PRODUCTS = 1500, 300
#: What calling into the kernels costs, in the units of `Problem.row_work`.
_CALL_WORK = 100_000
_CHEAP_PASS = 1e7
_GROUPS = 24


class Point(NamedTuple):
    weights: Floats
    #: J, or infinity where the kernels cannot be trusted.
    value: float
    #: That of all of J but its absolute values of single weights.
    gradient: Floats
    reach: float


class Criterion:
    #: Whether `loss_triangle` can be had wherever there is a design.
    has_triangle = True

    def __init__(self, problem: Problem, like: "Criterion | None" = None) -> None:
        """`like` is a criterion of the same model and X, whose findings are reused."""
        self.problem, self.size, self._like = problem, problem.size, like
        #: What each weight's absolute value is multiplied by in J, if any is.
        self.l1: Floats | None = like.l1 if like else None
        self.facts: Facts = like.facts if like else problem.facts
        # The penalty has this form even where the constants void another part of the proof.
        if not like and problem.kernels.table("FACTS")["penalty"] == "l1":
            factors = _l1_factors(problem)
            if (factors < 0).any():
                self.facts = replace(self.facts, penalty="kinked")
            elif factors.any():
                self.facts, self.l1 = replace(self.facts, penalty="l1"), factors
            else:
                self.facts = replace(self.facts, penalty="smooth")

    # Sums over the samples.

    def evaluate(self, weights: Floats, *, with_gradient: bool) -> Evaluation:
        return self.problem.evaluate(weights, with_gradient=with_gradient)

    def loss_matrix(self, weights: Floats) -> Floats:
        if self.design:
            return self.design.hessian(weights)
        return hessian.loss_hessian(self.problem, weights)

    def loss_product(self, weights: Floats) -> Callable[[Floats], Floats]:
        return lambda direction: self.problem.loss_product(weights, direction)

    def loss_diagonal(self, weights: Floats) -> Floats:
        """Something positive that is as near to the Hessian's diagonal as can be had cheaply."""
        if self.design and self.design.is_cheap:
            return self.design.diagonal(weights)
        return self._spread(weights)

    def loss_triangle(self, weights: Floats, *, turned: bool = False) -> Floats | None:
        """R with RᵀR = `loss_matrix`, found without forming that, if there is a way.

        Only if it may be `turned` round is there a way for a sample with negative curvature.
        """
        return self.design.triangle(weights, turned) if self.design else None

    def precise_loss_gradient(self, weights: Floats) -> Floats:
        """Needed only where `loss_triangle` gave a result."""
        assert self.design is not None
        return self.design.precise_gradient(weights)

    def metric(self, weights: Floats, *, whole: bool) -> Floats:
        """How far a change of the weights moves the scores: a matrix if `whole`, or a diagonal."""
        if self.design and (whole or self.design.is_cheap):
            return self.design.hessian(None) if whole else self.design.diagonal(None)
        return np.diag(self._spread(weights)) if whole else self._spread(weights)

    def _spread(self, weights: Floats) -> Floats:
        """The gradient's variance among samples over the loss: a curvature, in the right units."""
        groups = self._group_losses(weights, min(_GROUPS, self.count))
        spread = np.var(groups[:, 1:], axis=0) * self.count / len(groups)
        spread /= abs(np.mean(groups[:, 0])) or 1.0
        if self.facts.linear:
            return np.asarray(spread)
        # A unit that is saturated now has no spread, but must not be given steps without bound.
        return np.asarray(spread + (1e-2 * np.median(spread) or spread.mean() or 1.0))

    def _group_losses(self, weights: Floats, count: int) -> Floats:
        """The loss and its gradient in a row, as each of `count` groups of samples has them."""
        rows = self.problem.samples.rows
        parts = (self.problem.estimate(rows[k::count]).loss(weights) for k in range(count))
        return np.array([np.append(part.value, part.gradient) for part in parts])

    def remembered(self, compute: Callable[[], R], *inputs: Any) -> R:
        """Work on the samples that follows from `inputs`, and that a checkpoint may hold."""
        return compute()

    def of(self, problem: Problem) -> "Criterion":
        """The criterion of another spec, or other constants, on the same samples."""
        return type(self)(problem)

    def guess(self, start: Floats, stride: int) -> tuple[Floats, float, float] | None:
        """A cheaper start than a pilot run, if there is one: weights, and J at `start` and them."""
        return None

    def thinned(self, stride: int) -> "Criterion":
        """J as estimated from one sample, at a random place, in each run of `stride`."""
        if stride == 1:
            return self
        starts = np.arange(0, self.count - stride + 1, stride)
        places = starts + np.random.default_rng(stride).integers(stride, size=len(starts))
        return Criterion(self.problem.estimate(self.problem.samples.rows[places]), self)

    @property
    def count(self) -> int:
        return len(self.problem.samples)

    # What follows from those.

    def at(self, weights: Floats, *, with_gradient: bool = True) -> Point:
        result = self.evaluate(weights, with_gradient=with_gradient)
        gradient = result.gradient
        if self.l1 is not None:
            gradient = gradient - self.l1 * np.sign(weights)
        value = result.value if self.problem.is_sound(result) else math.inf
        return Point(weights, value, gradient, result.reach)

    def first(self, weights: Floats, *, with_gradient: bool = True) -> Point:
        """The starting point, or an error that says why J has no value there."""
        point = self.at(weights, with_gradient=with_gradient)
        if point.value == math.inf:
            self.problem.check_reach(point.reach, self.problem.limit(), "at the initial weights")
            raise TrainingError(
                "the criterion or its gradient has no finite value at the initial weights. A "
                "formula overflows or is outside its domain (a log or a root of a negative "
                "number, or 0/0). Check the targets, or start from other weights."
            )
        return point

    def penalty_matrix(self, weights: Floats) -> Floats:
        return hessian.penalty_hessian(self.problem, weights)

    def penalty_diagonal(self, weights: Floats) -> Floats:
        """Exact for a separable penalty; otherwise a guide to its size."""
        if self.facts.separable_penalty:
            return self.problem.penalty_product(weights, np.ones(self.size))
        signs = np.random.default_rng(0).choice([-1.0, 1.0], (4, self.size))
        products = [self.problem.penalty_product(weights, row) for row in signs]
        return np.asarray(np.sqrt(np.mean(np.square(products), axis=0)))

    def ridge(self) -> Floats | None:
        """The penalty's curvature in each weight, if all that it does is to draw each towards 0."""
        if not (self.facts.penalty == "quadratic" and self.facts.separable_penalty):
            return None
        zeros = np.zeros(self.size)
        curvature = self.penalty_diagonal(zeros)
        plain = (curvature >= 0).all() and not self.problem.penalty(zeros).gradient.any()
        return curvature if plain else None

    @cached_property
    def design(self) -> Design | None:
        if not self.problem.kernels.has("design"):
            return None
        return Design(self.problem, self._like.design if self._like else None)

    @cached_property
    def offsets(self) -> offsets.Offsets:
        """Those of the columns as the kernels see them."""
        problem = self.problem
        if problem.samples.centre is not None:
            return offsets.Offsets.none(problem)
        if problem.in_memory:
            return offsets.offsets_of(problem)
        if abs(problem.samples.X).max() < offsets.LARGE:  # its rows hold the columns' typical sizes
            return offsets.Offsets.none(problem)
        find = partial(problem.merged, offsets.offsets_of, combine=offsets.first)
        return offsets.Offsets(*self.remembered(find, "offsets"))

    @cached_property
    def metric_root(self) -> Floats | None:
        """R with RᵀR = `metric`, if Y has columns that only R has the digits to tell apart."""
        if not (self.design and self.forms_matrix and self.has_triangle):
            return None
        if self._like:
            return self._like.metric_root
        if self.design.sources is not None and not self.offsets.medians.any():
            # Measured columns, such as a start and an end time, are alike in any few rows too.
            if self.problem.samples.sparse or self.count <= self.size:
                return None
            few = self.thinned(max(1, self.count // (2 * self.size + 200)))
            if few is not self and _fine_root(few.design) is None:
                return None
        return _fine_root(self.design)

    @property
    def forms_matrix(self) -> bool:
        return self.size <= (_MOST_WITH_DESIGN if self.design else _MOST_BY_PRODUCTS)

    @property
    def pass_work(self) -> float:
        return _CALL_WORK + self.count * self.problem.row_work

    @property
    def is_cheap(self) -> bool:
        """Whether a pass takes a few milliseconds at most, so that weights may be refined."""
        return self.pass_work < _CHEAP_PASS

    @property
    def matrix_work(self) -> float:
        """The cost of forming the Hessian and factorising it."""
        if not self.design:
            return 2 * self.size * self.pass_work
        return 3 * _CALL_WORK + self.count * self.design.gram_work + self.size**3 / 30


def _fine_root(design: Design | None) -> Floats | None:
    assert design is not None
    metric = design.hessian(None)
    if not (np.isfinite(metric).all() and Factors(metric, convex=True).doubtful):
        return None
    root = design.triangle(None)
    return root if Factors(metric, convex=True, root=root).needs_root else None


def _l1_factors(problem: Problem) -> Floats:
    """Half the jump of the penalty's slope where each weight passes through 0."""
    left, right = (problem.penalty(np.full(problem.size, side)) for side in (-1e-150, 1e-150))
    factors = (right.gradient - left.gradient) / 2
    return np.where(np.abs(factors) < 1e-100, 0.0, factors)
