"""J and its derivatives as sums over blocks. Only weights go to a block, and only sums return."""

import math
import operator
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, TypeVar

import numpy as np

from prspec.arrays import Floats
from prspec.data.parts import Block, rows_counted_in
from prspec.errors import TrainingError
from prspec.kernels import hessian
from prspec.kernels.design import Design, stacked
from prspec.kernels.problem import Evaluation, Problem
from prspec.kernels.samples import check_finite
from prspec.kernels.shapes import Shapes
from prspec.kernels.threads import one_blas_thread, thread_count
from prspec.solvers.criterion import Criterion
from prspec.solvers.newton import pilot_run
from prspec.training.partitioned.samples import Scattered, Selection
from prspec.training.partitioned.shipping import SpecText

R = TypeVar("R")

_PILOT_SAMPLES_EACH = 100


@dataclass(frozen=True)
class Recipe:
    """All that makes a block's share of a problem, wherever the block is."""

    spec: SpecText
    sizes: Mapping[str, int]
    constants: Mapping[str, float]
    selection: Selection
    scale: float
    n_jobs: int | None
    centre: Floats | None

    def problem(self, block: Block) -> Problem:
        kernels: Any = self.spec.kernels
        shapes = Shapes(kernels.spec, self.sizes)
        samples = replace(self.selection.samples(block), centre=self.centre)
        threads = thread_count(self.n_jobs)
        return Problem(kernels, shapes, self.constants, samples, self.scale, 1.0, threads)

    def apply(self, function: Callable[..., R], inputs: tuple[Any, ...], block: Block) -> list[R]:
        """One result, or none if the block has none of the samples."""
        problem = self.problem(block)
        with np.errstate(all="ignore"), rows_counted_in(block.places):
            return [function(problem, *inputs)] if len(problem.samples) else []


def combined(combine: Callable[[R, R], R], left: list[R], right: list[R]) -> list[R]:
    with np.errstate(all="ignore"):
        return [combine(left[0], right[0])] if left and right else left or right


def check_block(block: Block) -> int:
    with rows_counted_in(block.places):
        check_finite(block.X)
    return 0


@dataclass(frozen=True, eq=False)
class PartitionedProblem(Problem):
    samples: Scattered
    in_memory = False

    @cached_property
    def recipe(self) -> Recipe:
        samples, text = self.samples, SpecText.of(self.spec)
        n_jobs = samples.parts.n_jobs or self.threads
        fixed = text, self.shapes.sizes, self.constants, samples.selection
        return Recipe(*fixed, self.scale, n_jobs, samples.centre)

    def merged(
        self, function: Callable[..., R], *inputs: Any, combine: Callable[[R, R], R] = operator.add
    ) -> R:
        on_block = partial(self.recipe.apply, function, inputs)
        results = self.samples.parts.fold(on_block, partial(combined, combine))
        if not results:
            # A thinned problem may have caught no sample. Rows that count for nothing stand in.
            nothing = Block(self.samples.X, np.zeros(2, np.intp), None, range(2))
            recipe = replace(self.recipe, selection=Selection(), scale=0.0)
            results = recipe.apply(function, inputs, nothing)
        result: R = results[0]
        return result

    def loss(self, weights: Floats, *, with_gradient: bool = True) -> Evaluation:
        return self.merged(_loss, weights, with_gradient, combine=_added)

    def loss_product(self, weights: Floats, direction: Floats) -> Floats:
        return self.merged(Problem.loss_product, weights, direction)

    def criterion(self) -> Criterion:
        return PartitionedCriterion(self)

    def check_reach(self, reach: float, limit: float, when: str) -> None:
        if not math.isfinite(reach):
            self.samples.parts.fold(check_block)
        super().check_reach(reach, limit, when)


def _loss(problem: Problem, weights: Floats, with_gradient: bool) -> Evaluation:
    return problem.loss(weights, with_gradient=with_gradient)


def _added(left: Evaluation, right: Evaluation) -> Evaluation:
    reach = float(np.maximum(left.reach, right.reach))
    return Evaluation(left.value + right.value, left.gradient + right.gradient, reach)


class _PartitionedDesign(Design):
    def hessian(self, weights: Floats | None) -> Any:
        return self.problem.merged(_of_design, "hessian", weights)

    def diagonal(self, weights: Floats | None) -> Any:
        return self.problem.merged(_of_design, "diagonal", weights)

    def triangle(self, weights: Floats | None, turned: bool = False) -> Any:
        return self.problem.merged(_of_design, "triangle", weights, turned, combine=_stacked)


def _of_design(problem: Problem, method: str, *inputs: Any) -> Any:
    return getattr(Design(problem), method)(*inputs)


def _stacked(upper: Floats | None, lower: Floats | None) -> Floats | None:
    return None if upper is None or lower is None else stacked(upper, lower)


class PartitionedCriterion(Criterion):
    problem: PartitionedProblem

    @cached_property
    def design(self) -> Design | None:
        if not self.problem.kernels.has("design"):
            return None
        return _PartitionedDesign(self.problem, self._like.design if self._like else None)

    def loss_matrix(self, weights: Floats) -> Floats:
        if self.design:
            return self.design.hessian(weights)
        return self.problem.merged(hessian.loss_hessian, weights)

    def _group_losses(self, weights: Floats, count: int) -> Floats:
        return self.problem.merged(_group_losses, weights, count)

    def guess(self, start: Floats, stride: int) -> tuple[Floats, float, float] | None:
        """The mean of a pilot run in each block: one round trip in place of a dozen."""
        each = self.count // len(self.problem.samples.parts)
        stride = min(stride, each // (_PILOT_SAMPLES_EACH * self.size))
        if stride < 4 or not self.facts.convex:
            return None
        few = self.thinned(stride).problem
        sums = few.merged(_own_pilot, start, few.samples.mass)
        if not (sums[0] and np.isfinite(sums).all()):
            return None
        return sums[3:] / sums[0], sums[1] / sums[0], sums[2] / sums[0]

    def thinned(self, stride: int) -> Criterion:
        if stride == 1:
            return self
        problem = self.problem
        few = replace(
            problem, samples=problem.samples.thinned(stride), scale=problem.scale * stride
        )
        return PartitionedCriterion(few, self)


def _own_pilot(share: Problem, start: Floats, total_mass: float) -> Floats:
    """The block's mass, and that times: J at `start`, J after a pilot run, and its weights."""
    mass = share.samples.mass
    pilot = Criterion(replace(share, scale=share.scale * total_mass / mass))
    first = pilot.at(start)
    if pilot.count >= _PILOT_SAMPLES_EACH * pilot.size / 4 and first.value < math.inf:
        with suppress(TrainingError), one_blas_thread():  # the run itself will name the cause
            last = pilot_run(pilot, first, lambda: None)
            return np.multiply(mass, [1, first.value, last.value, *last.weights], dtype=np.float64)
    return np.zeros(3 + len(start))


def _group_losses(problem: Problem, weights: Floats, count: int) -> Floats:
    samples, table = problem.samples, np.zeros((count, 1 + problem.size))
    for k in range(min(count, len(samples))):
        loss = replace(problem, samples=samples.only(samples.rows[k::count])).loss(weights)
        table[k, 0], table[k, 1:] = count * loss.value, count * loss.gradient
    return table
