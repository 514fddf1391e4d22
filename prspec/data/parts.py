"""What training asks of data that are not in one piece."""

import operator
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from prspec.arrays import Floats, Matrix
from prspec.errors import DataError
from prspec.training.checkpoints import digest

R = TypeVar("R")


@dataclass(frozen=True)
class Block:
    """Some rows, never none."""

    X: Matrix
    #: Each row's class as an index, or its value for regression.
    target: Any
    weight: Floats | None
    #: Each row's place in the whole: a range or an array.
    places: Any

    def weights(self, class_factors: Floats | None) -> Floats | None:
        if class_factors is None:
            return self.weight
        factors: Floats = class_factors[self.target]
        return factors if self.weight is None else factors * self.weight

    def __sizeof__(self) -> int:
        """For Dask, which by this leaves a block where it is and sends the work there."""
        values = self.X.data if hasattr(self.X, "tocsr") else self.X
        return int(values.nbytes + self.target.nbytes)


@contextmanager
def rows_counted_in(places: Any) -> Iterator[None]:
    """Make a message about a row of a block name that row's place in the whole."""
    try:
        yield
    except DataError as error:
        pattern = r"(?<=row )\d+(?=(, column \d+)? \(counted from 0\))"
        raise DataError(re.sub(pattern, lambda row: str(places[int(row[0])]), str(error))) from None


class Parts(ABC):
    """The functions that are given to these methods may be pickled and run on other machines."""

    width: int
    #: The classes' names in sorted order; empty for regression.
    labels: tuple[str, ...]
    #: The threads that the work on one block may use. None is all cores.
    n_jobs: int | None = None

    @abstractmethod
    def __len__(self) -> int:
        """The number of blocks."""

    @abstractmethod
    def fold(
        self,
        function: Callable[[Block], R],
        combine: Callable[[R, R], R] = operator.add,
        *,
        features: bool = True,
    ) -> R:
        """`function` of every block, combined in an order that never varies.

        Without `features`, the blocks' X may have no columns.
        """

    @abstractmethod
    def chain(
        self, step: Callable[[Block, R], R], state: R, start: int, rng: np.random.Generator | None
    ) -> Iterator[R]:
        """Pass `state` through the blocks from the `start`th on, and yield it after each.

        The rows come in their own order, unless `rng` is there to draw one.
        """

    @abstractmethod
    def mixed(self) -> "Parts":
        """The same rows, in blocks that are each like the whole, even if the rows are sorted."""

    def sampled(self, stride: int) -> "Parts | None":
        """About one row in `stride`, if that is cheaper than passing over the others."""
        return None

    def fingerprint(self) -> str:
        return digest(self.labels, self.fold(_digests))


def _digests(block: Block) -> list[str]:
    return [digest(block.X, block.target, block.weight)]
