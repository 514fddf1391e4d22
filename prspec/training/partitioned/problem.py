"""J and its derivatives as sums over batches. Only weights go to a batch, and only sums return."""

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import NamedTuple, TypeVar

import numpy as np

from prspec.data.batch import Batch
from prspec.data.source import Combine, Source, skipping_none
from prspec.errors import DataError
from prspec.kernels.problem import Problem
from prspec.kernels.samples import check_batch
from prspec.kernels.shapes import Shapes
from prspec.language import WeightedSpec
from prspec.language.model import Value
from prspec.training.build import kernels_of
from prspec.training.selection import Extent, Selection

R = TypeVar("R")


class Recipe(NamedTuple):
    """All that makes a batch's share of a problem. Each process builds its own kernels."""

    spec: WeightedSpec
    sizes: Mapping[str, int]
    constants: Mapping[str, Value]
    selection: Selection
    scale: float
    threads: int

    def problem(self, batch: Batch) -> Problem:
        parts = kernels_of(self.spec), Shapes(self.spec, self.sizes), self.constants
        return Problem(*parts, self.selection.samples(batch), self.scale, 1.0, self.threads)

    def apply(self, function: Callable[..., R], inputs: Sequence[object], batch: Batch) -> R | None:
        """None if the batch has none of the samples."""
        problem = self.problem(batch)
        with np.errstate(all="ignore"):
            return function(problem, *inputs) if problem.count else None


@dataclass(frozen=True, eq=False)
class PartitionedProblem(Problem):
    """`samples` holds only the source's examples, by which kernels are chosen and advice given."""

    source: Source = field(kw_only=True)
    selection: Selection = field(kw_only=True)
    extent: Extent = field(kw_only=True)
    in_memory = False

    @classmethod
    def over(
        cls, examples: Problem, source: Source, selection: Selection, extent: Extent
    ) -> "PartitionedProblem":
        """The criterion of `examples`, on all the selected samples of their source."""
        # A rule that cannot take unequal weights must see that there are some.
        weight = np.resize([extent.lightest, extent.heaviest], examples.samples.X.shape[0])
        return cls(
            examples.kernels,
            examples.shapes,
            {**examples.constants, "n": extent.total_weight},
            replace(examples.samples, weight=weight),
            scale=1 / extent.total_weight if examples.spec.reduce == "mean" else 1.0,
            threads=examples.threads,
            source=source,
            selection=selection,
            extent=extent,
        )

    @property
    def count(self) -> int:
        return self.extent.samples

    @property
    def total_weight(self) -> float:
        return self.extent.total_weight

    @cached_property
    def recipe(self) -> Recipe:
        sizes, threads = self.shapes.sizes, self.source.n_jobs or self.threads
        return Recipe(self.spec, sizes, self.constants, self.selection, self.scale, threads)

    def merged(
        self, function: Callable[..., R], *inputs: object, combine: Combine[R] = operator.add
    ) -> R:
        on_batch: Callable[[Batch], R | None] = partial(self.recipe.apply, function, inputs)
        if (result := self.source.fold(on_batch, skipping_none(combine))) is not None:
            return result
        # A thinned problem may have caught no sample. The examples, counting for nothing, stand in.
        return function(
            Problem(self.kernels, self.shapes, self.constants, self.samples, 0), *inputs
        )

    def thinned(self, stride: int) -> Problem:
        """Each sample has the chance 1/`stride` to be in it, so its extent is the expected one."""
        expected = Extent(self.count // stride, self.total_weight / stride)
        few = replace(self, extent=expected, scale=self.scale * stride)
        if (sampled := self.source.sampled(stride)) is not None:
            return replace(few, source=sampled)
        return replace(
            few, selection=replace(self.selection, stride=self.selection.stride * stride)
        )

    def split(self, share: float, seed: int) -> tuple[Problem, Problem]:
        """The problem to train on, and that of the samples held out."""
        sides = [replace(self.selection, lots=lots, seed=seed) for lots in ((share, 1), (0, share))]
        extents = [side.extent_in(self.source) for side in sides]
        if not all(extent.samples for extent in extents):
            raise DataError(f"a holdout of {share:g} of {self.count} rows leaves one side empty")
        kept, held = map(partial(self.over, self, self.source), sides, extents)
        return kept, held

    def check_range(self, max_score: float, limit: float, when: str) -> None:
        if not math.isfinite(max_score):
            self.source.fold(check_batch)
        super().check_range(max_score, limit, when)
