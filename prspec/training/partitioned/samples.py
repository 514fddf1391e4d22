"""The samples of one run, as a way to find them in any batch."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from prspec.arrays import Floats, Integers, Vector, scrambled
from prspec.data.batch import Batch
from prspec.data.source import Census, InMemory, Source
from prspec.errors import DataError
from prspec.kernels.samples import Samples
from prspec.training.strategies import Subproblem

#: With so many rows to a stride, a copy of the few costs less than targets and weights for all.
_ROWS_TO_COPY = 64


@dataclass(frozen=True)
class Selection:
    subproblem: Subproblem | None = None
    rivals: int = 1
    #: Each row has a lot between 0 and 1, drawn from `seed` and its place. These are taken.
    lots: tuple[float, float] = (0.0, 1.0)
    seed: int = 0
    stride: int = 1

    def among(self, source: Source, census: Census) -> Samples:
        if isinstance(source, InMemory):
            return self.samples(source.batch)
        if census.examples.weight is not None:
            return Scattered.counted(source, self, census.examples)
        sizes, pair = census.totals, self.subproblem  # the classes' sizes save a pass
        if pair and pair.negative is not None:
            sizes = sizes[[pair.positive, pair.negative]]
        count = self.rivals * int(sizes.sum())
        return Scattered.counted(source, self, census.examples, Count(count, count, 1.0, 1.0))

    def samples(self, batch: Batch) -> Samples:
        if self.stride > 1 and len(batch) > _ROWS_TO_COPY * self.stride and self.lots == (0, 1):
            few = batch.take(self._one_in_each_stride(len(batch), batch))
            return replace(self, stride=1).samples(few)
        pair = self.subproblem
        target, weight = pair.targets(batch) if pair else (batch.target, batch.weight)
        samples = Samples.of(batch.X, target, weight, self.rivals)
        if self.lots != (0, 1):
            lot = _lots(batch.place_array, self.seed)[samples.rows_of_X(samples.rows)]
            samples = samples.only(samples.rows[(self.lots[0] <= lot) & (lot < self.lots[1])])
        if self.stride > 1:
            samples = samples.only(samples.rows[self._one_in_each_stride(len(samples), batch)])
        return samples

    def _one_in_each_stride(self, count: int, batch: Batch) -> Integers:
        starts = np.arange(0, count, self.stride)
        rng = np.random.default_rng([self.stride, batch.places[0]])
        places = starts + rng.integers(self.stride, size=len(starts))
        return places[places < count]

    def count(self, batch: Batch) -> "Count":
        samples = self.samples(batch)
        weights = samples.weights_of(samples.rows) if len(samples.weight) else np.ones(1)
        extremes = weights.min(initial=np.inf), weights.max(initial=0)
        return Count(len(samples), samples.mass, *extremes)


def _lots(places: Vector, seed: int) -> Floats:
    offset = np.random.SeedSequence([seed, 1]).generate_state(1, np.uint64)
    keys = scrambled(places.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15) + offset)
    return np.asarray((keys >> np.uint64(11)) / 2.0**53)


class Count(NamedTuple):
    samples: int
    mass: float
    lightest: float
    heaviest: float

    def joined(self, other: "Count") -> "Count":
        extremes = min(self.lightest, other.lightest), max(self.heaviest, other.heaviest)
        return Count(self.samples + other.samples, self.mass + other.mass, *extremes)


@dataclass(frozen=True, eq=False)
class Scattered(Samples):
    """Stands for samples that are elsewhere. Its own rows are the source's examples."""

    parts: Source = field(kw_only=True)
    selection: Selection = field(kw_only=True)
    count: Count = field(kw_only=True)

    @classmethod
    def counted(
        cls, source: Source, selection: Selection, examples: Batch, count: Count | None = None
    ) -> "Scattered":
        count = count or source.without_features().fold(selection.count, Count.joined)
        weight = np.resize([count.lightest, count.heaviest], len(examples))
        rows = np.arange(len(examples), dtype=np.uint32) * np.uint32(selection.rivals)
        own = examples.X, np.zeros(len(examples)), weight
        return cls(
            *own, rows=rows, rivals=selection.rivals, parts=source, selection=selection, count=count
        )

    def __len__(self) -> int:
        return self.count.samples

    @property
    def mass(self) -> float:
        return float(self.count.mass)

    def split(self, share: float, seed: int) -> tuple[Samples, Samples]:
        """The samples to train on and those held out."""
        kept, held = (
            self.counted(
                self.parts, replace(self.selection, lots=lots, seed=seed), Batch.of(self.X)
            )
            for lots in ((share, 1.0), (0.0, share))
        )
        if not (len(kept) and len(held)):
            raise DataError(f"a holdout of {share:g} of {len(self)} rows leaves one side empty")
        return kept, held

    def thinned(self, stride: int) -> "Scattered":
        """Each sample has the chance 1/`stride` to be in it, so the count is what is expected."""
        count = self.count._replace(samples=len(self) // stride, mass=self.mass / stride)
        if parts := self.parts.sampled(stride):
            return replace(self, parts=parts, count=count)
        selection = replace(self.selection, stride=self.selection.stride * stride)
        return replace(self, selection=selection, count=count)
