"""The samples of one run, as a way to find them in any batch."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from prspec.arrays import Floats, Integers, Vector, scrambled
from prspec.data.batch import Batch
from prspec.data.source import Census, Source
from prspec.kernels.columns import columns_of
from prspec.kernels.samples import Samples
from prspec.language.model import Column
from prspec.training.strategies import Subproblem

#: With so many rows to a stride, a copy of the few costs less than targets and weights for all.
_ROWS_TO_COPY = 64


class Extent(NamedTuple):
    samples: int
    total_weight: float
    lightest: float = 1.0
    heaviest: float = 1.0

    def joined(self, other: "Extent") -> "Extent":
        sums = self.samples + other.samples, self.total_weight + other.total_weight
        return Extent(*sums, min(self.lightest, other.lightest), max(self.heaviest, other.heaviest))


@dataclass(frozen=True)
class Selection:
    subproblem: Subproblem | None = None
    rivals: int = 1
    #: Each row has a lot between 0 and 1, drawn from `seed` and its place. These are taken.
    lots: tuple[float, float] = (0.0, 1.0)
    seed: int = 0
    stride: int = 1
    columns: tuple[Column, ...] = ()
    #: Whether the target is a matrix of 0 and 1, which kernels take as z.
    multilabel: bool = False

    def samples(self, batch: Batch) -> Samples:
        if self.stride > 1 and len(batch) > _ROWS_TO_COPY * self.stride and self.lots == (0, 1):
            few = batch.take(self._one_in_each_stride(len(batch), batch))
            return replace(self, stride=1).samples(few)
        target, weight = self._targets(batch)
        samples = Samples.of(batch.X, target, weight, self.rivals, columns_of(self.columns, batch))
        if batch.group is not None:
            samples = replace(samples, group=batch.group)
        if self.lots != (0, 1):
            lot = _lots(batch.place_array, self.seed)[samples.rows_of_X(samples.rows)]
            samples = samples.only(samples.rows[(self.lots[0] <= lot) & (lot < self.lots[1])])
        if self.stride > 1:
            samples = samples.only(samples.rows[self._one_in_each_stride(len(samples), batch)])
        return samples

    def _targets(self, batch: Batch) -> tuple[Vector, Floats | None]:
        if self.subproblem:
            return self.subproblem.targets(batch)
        return 2.0 * batch.target - 1 if self.multilabel else batch.target, batch.weight

    def _one_in_each_stride(self, count: int, batch: Batch) -> Integers:
        starts = np.arange(0, count, self.stride)
        rng = np.random.default_rng([self.stride, batch.places[0]])
        places = starts + rng.integers(self.stride, size=len(starts))
        return places[places < count]

    def examples(self, census: Census) -> Samples:
        """All the source's examples, with the targets of this run."""
        rows, columns = census.examples, columns_of(self.columns, census.examples)
        return Samples.of(rows.X, self._targets(rows)[0], None, self.rivals, columns)

    def extent_in(self, source: Source, census: Census | None = None) -> Extent:
        """The classes' sizes in a `census` save a pass, unless the rows have weights."""
        if census is None or census.examples.weight is not None:
            return source.without_features().fold(self._extent, Extent.joined)
        sizes, pair = census.totals, self.subproblem
        if pair and pair.negative is not None:
            sizes = sizes[[pair.positive, pair.negative]]
        count = self.rivals * int(sizes.sum())
        return Extent(count, float(count))

    def _extent(self, batch: Batch) -> Extent:
        samples = self.samples(batch)
        weights = samples.weights_of(samples.rows) if len(samples.weight) else np.ones(1)
        extremes = weights.min(initial=np.inf), weights.max(initial=0)
        return Extent(len(samples), samples.total_weight, *extremes)


def _lots(places: Vector, seed: int) -> Floats:
    offset = np.random.SeedSequence([seed, 1]).generate_state(1, np.uint64)
    keys = scrambled(places.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15) + offset)
    return np.asarray((keys >> np.uint64(11)) / 2.0**53)
