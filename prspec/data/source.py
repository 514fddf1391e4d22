"""Where batches come from. Training folds functions over a source, wherever its rows are."""

import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from typing import NamedTuple, TypeAlias, TypeVar

import numpy as np

from prspec.arrays import Floats, digest
from prspec.data.batch import Batch

R = TypeVar("R")
Combine: TypeAlias = Callable[[R, R], R]


#: Each batch gives so many rows as examples, and all together at most so many.
_EXAMPLES_EACH, _MOST_EXAMPLES = 8, 256


def skipping_none(combine: Combine[R]) -> Combine[R | None]:
    """For a function that has no result on some batches."""
    return partial(_either_or_both, combine)


def _either_or_both(combine: Combine[R], left: R | None, right: R | None) -> R | None:
    if left is None or right is None:
        return right if left is None else left
    with np.errstate(all="ignore"):  # whoever takes the result judges it
        return combine(left, right)


class Census(NamedTuple):
    rows: int
    #: The total weight of each class, or for regression that of all rows.
    totals: Floats
    #: Rows from all over the source, which show its columns, its layout and its features' sizes.
    examples: Batch

    @classmethod
    def of(cls, classes: int, batch: Batch) -> "Census":
        return cls(len(batch), batch.totals(classes), _thinned(batch, _EXAMPLES_EACH))

    def joined(self, other: "Census") -> "Census":
        examples = _thinned(Batch.joined([self.examples, other.examples]), _MOST_EXAMPLES)
        return Census(self.rows + other.rows, self.totals + other.totals, examples)


def _thinned(batch: Batch, most: int) -> Batch:
    return batch.take(np.arange(0, len(batch), -(-len(batch) // most)))


class Source(ABC):
    """No batch is empty. Functions that are given to a source may run on other machines."""

    width: int
    #: The classes' names, in order; empty for regression and for several targets.
    labels: tuple[str, ...]
    #: The threads that the work on one batch may use, if the source limits them.
    n_jobs: int | None = None

    @abstractmethod
    def __len__(self) -> int:
        """The number of batches."""

    @abstractmethod
    def fold(self, function: Callable[[Batch], R], combine: Combine[R] = operator.add) -> R:
        """`function` of every batch, combined in an order that never varies."""

    @abstractmethod
    def chain(
        self, step: Callable[[R, Batch], R], state: R, start: int, rng: np.random.Generator | None
    ) -> Iterator[R]:
        """Pass `state` through the batches from the `start`th on, and yield it after each.

        The rows come in their own order, unless `rng` is there to draw one.
        """

    @cached_property
    def census(self) -> Census:
        return self.fold(partial(Census.of, len(self.labels)), Census.joined)

    def whole(self) -> Batch:
        """All the rows, in this process's memory."""
        return Batch.joined(self.fold(lambda batch: [batch]))

    def class_weighted(self, factors: Floats) -> "Source":
        """With each row's weight multiplied by the factor of its class."""
        return _ClassWeighted(self, factors)

    def mixed(self) -> "Source":
        """The same rows, in batches that are each like the whole, even if the rows are sorted."""
        return self

    def without_features(self) -> "Source":
        """For a fold that reads only the columns. X may then have no width."""
        return self

    def sampled(self, stride: int) -> "Source | None":
        """About one row in `stride`, if that is cheaper than passing over the others."""
        return None

    def fingerprint(self) -> str:
        """What a checkpoint knows the rows by."""
        return digest(
            self.labels, self.fold(lambda b: [digest(b.X, b.target, b.weight, *b.named_columns)])
        )


class InMemory(Source):
    """The source with one batch."""

    def __init__(self, batch: Batch, labels: Sequence[str] = ()) -> None:
        self.batch, self.width, self.labels = batch, batch.X.shape[1], tuple(labels)

    def __len__(self) -> int:
        return 1

    @cached_property
    def census(self) -> Census:
        return Census(len(self.batch), self.batch.totals(len(self.labels)), self.batch)

    def fold(self, function: Callable[[Batch], R], combine: Combine[R] = operator.add) -> R:
        return function(self.batch)

    def chain(
        self, step: Callable[[R, Batch], R], state: R, start: int, rng: np.random.Generator | None
    ) -> Iterator[R]:
        if start == 0:
            yield step(state, self.batch)

    def whole(self) -> Batch:
        return self.batch

    def class_weighted(self, factors: Floats) -> Source:
        return InMemory(self.batch.class_weighted(factors), self.labels)

    def fingerprint(self) -> str:
        X, target, weight = self.batch.X, self.batch.target, self.batch.weight
        parts = {"X": X, "target": target, "labels": self.labels, "weight": weight}
        return digest(parts, *self.batch.named_columns)


class _ClassWeighted(Source):
    def __init__(self, source: Source, factors: Floats) -> None:
        self._source, self._factors = source, factors
        self.width, self.labels, self.n_jobs = source.width, source.labels, source.n_jobs

    def __len__(self) -> int:
        return len(self._source)

    @cached_property
    def census(self) -> Census:
        rows, totals, examples = self._source.census
        return Census(rows, totals * self._factors, examples.class_weighted(self._factors))

    def fold(self, function: Callable[[Batch], R], combine: Combine[R] = operator.add) -> R:
        factors = self._factors  # what travels with a function must not include the source
        return self._source.fold(lambda batch: function(batch.class_weighted(factors)), combine)

    def chain(
        self, step: Callable[[R, Batch], R], state: R, start: int, rng: np.random.Generator | None
    ) -> Iterator[R]:
        factors = self._factors
        return self._source.chain(
            lambda state, batch: step(state, batch.class_weighted(factors)), state, start, rng
        )

    def mixed(self) -> Source:
        return _ClassWeighted(self._source.mixed(), self._factors)

    def without_features(self) -> Source:
        return _ClassWeighted(self._source.without_features(), self._factors)

    def sampled(self, stride: int) -> Source | None:
        few = self._source.sampled(stride)
        return None if few is None else _ClassWeighted(few, self._factors)

    def fingerprint(self) -> str:
        return self._source.fingerprint()
