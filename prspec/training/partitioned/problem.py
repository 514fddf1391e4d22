"""J and its derivatives as sums over blocks. Only weights go to a block, and only sums return."""

import math
import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, TypeVar

import numpy as np

from prspec.arrays import Floats
from prspec.data.parts import Block, rows_counted_in
from prspec.kernels.problem import Evaluation, Problem
from prspec.kernels.samples import check_finite
from prspec.kernels.shapes import Shapes
from prspec.kernels.threads import thread_count
from prspec.training.partitioned.samples import Scattered, Selection
from prspec.training.partitioned.shipping import SpecText

R = TypeVar("R")


@dataclass(frozen=True)
class Recipe:
    """All that makes a block's share of a problem, wherever the block is."""

    spec: SpecText
    sizes: Mapping[str, int]
    constants: Mapping[str, float]
    selection: Selection
    scale: float
    n_jobs: int | None

    def problem(self, block: Block) -> Problem:
        kernels: Any = self.spec.kernels
        shapes = Shapes(kernels.spec, self.sizes)
        samples = self.selection.samples(block)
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
        return Recipe(*fixed, self.scale, n_jobs)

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

    def thinned(self, stride: int) -> Problem:
        return replace(self, samples=self.samples.thinned(stride), scale=self.scale * stride)

    def check_reach(self, reach: float, limit: float, when: str) -> None:
        if not math.isfinite(reach):
            self.samples.parts.fold(check_block)
        super().check_reach(reach, limit, when)


def _loss(problem: Problem, weights: Floats, with_gradient: bool) -> Evaluation:
    return problem.loss(weights, with_gradient=with_gradient)


def _added(left: Evaluation, right: Evaluation) -> Evaluation:
    reach = float(np.maximum(left.reach, right.reach))
    return Evaluation(left.value + right.value, left.gradient + right.gradient, reach)
