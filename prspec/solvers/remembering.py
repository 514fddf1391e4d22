"""A solver's way back from a checkpoint.

Its state is spread over line searches and Hessians. So it starts again, and gets from the journal
each sum that it had before: the same steps follow, at no cost in passes over the data.
"""

from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar

from prspec.arrays import Floats
from prspec.kernels.problem import Evaluation, Problem
from prspec.solvers.criterion import Criterion

if TYPE_CHECKING:
    from prspec.training.checkpoints import Journal

R = TypeVar("R")


class Remembering(Criterion):
    """Another criterion, with each of its sums over the samples kept in a journal."""

    def __init__(self, inner: Criterion, journal: "Journal") -> None:
        super().__init__(inner.problem, inner)
        self._inner, self._journal, self.design = inner, journal, inner.design

    def remembered(self, compute: Callable[[], R], *inputs: Any) -> R:
        return self._journal.remembered(compute, *inputs)

    def _sum(self, name: str, weights: Floats, **settings: bool) -> Any:
        method = getattr(self._inner, name)
        return self.remembered(lambda: method(weights, **settings), name, weights, settings)

    def evaluate(self, weights: Floats, *, with_gradient: bool) -> Evaluation:
        return Evaluation(*self._sum("evaluate", weights, with_gradient=with_gradient))

    def loss_matrix(self, weights: Floats) -> Any:
        return self._sum("loss_matrix", weights)

    def loss_diagonal(self, weights: Floats) -> Any:
        return self._sum("loss_diagonal", weights)

    def loss_triangle(self, weights: Floats, *, turned: bool = False) -> Any:
        return self._sum("loss_triangle", weights, turned=turned)

    @cached_property
    def metric_root(self) -> Any:
        return self.remembered(lambda: self._inner.metric_root, "metric root")

    def metric(self, weights: Floats, *, whole: bool) -> Any:
        return self._sum("metric", weights, whole=whole)

    def loss_product(self, weights: Floats) -> Callable[[Floats], Floats]:
        times, journal = self._inner.loss_product(weights), self._journal.within("times", weights)
        return lambda direction: journal.remembered(lambda: times(direction), direction)

    def guess(self, start: Floats, stride: int) -> Any:
        return self.remembered(lambda: self._inner.guess(start, stride), "guess", start, stride)

    def thinned(self, stride: int) -> Criterion:
        if stride == 1:
            return self
        return Remembering(self._inner.thinned(stride), self._journal.within("thinned", stride))

    def of(self, problem: Problem) -> Criterion:
        journal = self._journal.within(problem.spec.digest, problem.constants)
        return Remembering(self._inner.of(problem), journal)
