"""Where batches come from. Training folds functions over a source, wherever its rows are."""

import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import TypeAlias, TypeVar

import numpy as np

from prspec.arrays import digest
from prspec.data.batch import Batch

R = TypeVar("R")
Combine: TypeAlias = Callable[[R, R], R]


class Source(ABC):
    """No batch is empty. Functions that are given to a source may run on other machines."""

    width: int
    #: The classes' names in sorted order; empty for regression.
    labels: tuple[str, ...]
    #: The threads that the work on one batch may use, if the source limits them.
    n_jobs: int | None = None

    @abstractmethod
    def __len__(self) -> int:
        """The number of batches."""

    @abstractmethod
    def fold(
        self,
        function: Callable[[Batch], R],
        combine: Combine[R] = operator.add,
        *,
        features: bool = True,
    ) -> R:
        """`function` of every batch, combined in an order that never varies.

        Without `features`, the batches' X may have no columns.
        """

    @abstractmethod
    def chain(
        self, step: Callable[[R, Batch], R], state: R, start: int, rng: np.random.Generator | None
    ) -> Iterator[R]:
        """Pass `state` through the batches from the `start`th on, and yield it after each.

        The rows come in their own order, unless `rng` is there to draw one.
        """

    def mixed(self) -> "Source":
        """The same rows, in batches that are each like the whole, even if the rows are sorted."""
        return self

    def sampled(self, stride: int) -> "Source | None":
        """About one row in `stride`, if that is cheaper than passing over the others."""
        return None

    def fingerprint(self) -> str:
        """What a checkpoint knows the rows by."""
        return digest(self.labels, self.fold(_digests))


def _digests(batch: Batch) -> list[str]:
    return [digest(batch.X, batch.target, batch.weight)]


class InMemory(Source):
    """The source with one batch."""

    def __init__(self, batch: Batch, labels: Sequence[str] = ()) -> None:
        self.batch, self.width, self.labels = batch, batch.X.shape[1], tuple(labels)

    def __len__(self) -> int:
        return 1

    def fold(
        self,
        function: Callable[[Batch], R],
        combine: Combine[R] = operator.add,
        *,
        features: bool = True,
    ) -> R:
        return function(self.batch)

    def chain(
        self, step: Callable[[R, Batch], R], state: R, start: int, rng: np.random.Generator | None
    ) -> Iterator[R]:
        if start == 0:
            yield step(state, self.batch)

    def fingerprint(self) -> str:
        X, target, weight = self.batch.X, self.batch.target, self.batch.weight
        return digest({"X": X, "target": target, "labels": self.labels, "weight": weight})
