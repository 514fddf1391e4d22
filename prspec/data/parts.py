"""The names that training/partitioned/problem.py still imports."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from prspec.data.batch import Batch

if TYPE_CHECKING:
    Block = Any
else:

    def Block(X, target, weight, places):
        return Batch.of(X[: len(target)], target=target, weight=weight)


@contextmanager
def rows_counted_in(places: Any) -> Iterator[None]:
    yield
