"""The samples of one run, as a way to find them in any block."""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from prspec.arrays import Floats, Matrix, scrambled
from prspec.data.batch import Batch
from prspec.data.source import Source
from prspec.kernels.samples import Samples
from prspec.training.records import Data
from prspec.training.strategies import Subproblem


@dataclass(frozen=True)
class Selection:
    class_factors: Floats | None = None
    subproblem: Subproblem | None = None
    rivals: int = 1
    #: Each row has a lot between 0 and 1, drawn from `seed` and its place. These are taken.
    lots: tuple[float, float] = (0.0, 1.0)
    seed: int = 0
    stride: int = 1

    def samples(self, block: Batch) -> Samples:
        target, weight = block.target, block.class_weighted(self.class_factors).weight
        if self.stride > 1 and len(block.target) > 64 * self.stride and self.lots == (0, 1):
            # A copy of a few rows costs less than targets and weights for them all.
            rows = self._one_in_each_stride(len(target), block)
            return replace(self, stride=1).samples(block.take(rows))
        if self.subproblem:
            target, weight = self.subproblem.targets(Data(block.X, target, (), weight))
        samples = Samples.of(block.X, target, weight, self.rivals)
        if self.lots != (0, 1):
            lot = _lots(block.places, self.seed)[samples.rows_of_X(samples.rows)]
            samples = samples.only(samples.rows[(self.lots[0] <= lot) & (lot < self.lots[1])])
        if self.stride > 1:
            samples = samples.only(samples.rows[self._one_in_each_stride(len(samples), block)])
        return samples

    def _one_in_each_stride(self, count: int, block: Batch) -> np.ndarray:
        starts = np.arange(0, count, self.stride)
        rng = np.random.default_rng([self.stride, block.places[0]])
        places = starts + rng.integers(self.stride, size=len(starts))
        return places[places < count]

    def census(self, block: Batch) -> "Census":
        samples = self.samples(block)
        weights = samples.weights_of(samples.rows) if len(samples.weight) else np.ones(1)
        extremes = weights.min(initial=np.inf), weights.max(initial=0)
        return Census(len(samples), samples.mass, *extremes)


def _lots(places: range | np.ndarray, seed: int) -> Floats:
    rows = np.arange(places.start, places.stop) if isinstance(places, range) else places
    offset = np.random.SeedSequence([seed, 1]).generate_state(1, np.uint64)
    keys = scrambled(rows.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15) + offset)
    return np.asarray((keys >> np.uint64(11)) / 2.0**53)


class Census(NamedTuple):
    samples: int
    mass: float
    lightest: float
    heaviest: float

    def joined(self, other: "Census") -> "Census":
        extremes = min(self.lightest, other.lightest), max(self.heaviest, other.heaviest)
        return Census(self.samples + other.samples, self.mass + other.mass, *extremes)


@dataclass(frozen=True, eq=False)
class Scattered(Samples):
    """Stands for samples that are elsewhere.

    Its own two rows have the data's layout, typical sizes and extreme weights, which is all that
    choosing kernels and giving advice need.
    """

    parts: Source = field(kw_only=True)
    selection: Selection = field(kw_only=True)
    census: Census = field(kw_only=True)

    @classmethod
    def among(
        cls, parts: Source, selection: Selection, typical: Matrix, census: Census | None = None
    ) -> "Scattered":
        census = census or parts.fold(selection.census, Census.joined, features=False)
        weight = np.array([census.lightest, census.heaviest])
        rows = np.array([0, selection.rivals], np.uint32)
        own: dict[str, Any] = {"rows": rows, "rivals": selection.rivals}
        return cls(
            typical, np.zeros(2), weight, **own, parts=parts, selection=selection, census=census
        )

    def __len__(self) -> int:
        return self.census.samples

    @property
    def mass(self) -> float:
        return self.census.mass

    def thinned(self, stride: int) -> "Scattered":
        """Each sample has the chance 1/`stride` to be in it, so the census is what is expected."""
        census = self.census._replace(samples=len(self) // stride, mass=self.mass / stride)
        if parts := self.parts.sampled(stride):
            return replace(self, parts=parts, census=census)
        selection = replace(self.selection, stride=self.selection.stride * stride)
        return replace(self, selection=selection, census=census)
