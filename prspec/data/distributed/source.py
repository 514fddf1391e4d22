"""Work is sent to where the batches are, and its results are combined in a tree."""

import operator
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from functools import partial, reduce
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

import dask
import numpy as np
from dask.base import get_scheduler

from prspec.arrays import Floats
from prspec.data.batch import Batch
from prspec.data.source import Combine, Source
from prspec.errors import TrainingError

if TYPE_CHECKING:
    from dask.delayed import Delayed
    from distributed import Client, Future

R = TypeVar("R")
Task: TypeAlias = "Delayed | Future"

_FAN_IN = 16
#: Rows are dealt among at most so many batches, spread evenly over all.
_MOST_DEALT = 32
#: Batches are unlike if a mean of their targets is off by this many deviations, beyond chance.
_UNLIKE, _CHANCE = 0.1, 5
_MOST_RECOVERIES = 5


def task(function: Callable[..., object], *inputs: object) -> Task:
    """Dask need neither hash the function nor search it for tasks."""
    return dask.delayed(function, name="prspec", pure=False, traverse=False)(*inputs)


computed = partial(dask.compute, optimize_graph=False)


def current_client() -> "Client | None":
    client = getattr(get_scheduler(), "__self__", None)
    distributed = sys.modules.get("distributed")
    return client if distributed and isinstance(client, distributed.Client) else None


def held(tasks: Sequence[Task]) -> list[Task]:
    """A cluster keeps the results, and spills them itself. Without one, each pass makes them."""
    client = current_client()
    return list(client.compute(list(tasks), optimize_graph=False) if client else tasks)


class DaskSource(Source):
    #: Dask runs a batch on each of its own threads.
    n_jobs = 1

    def __init__(self, batches: list[Task], width: int, labels: Sequence[str]) -> None:
        self._batches, self.width, self.labels = batches, width, tuple(labels)

    def __len__(self) -> int:
        return len(self._batches)

    def _recover(self) -> bool:
        """Bring back batches that a worker took with it and that Dask cannot make again."""
        return False

    def _result(self, make: Callable[[], Task]) -> Any:
        for _ in range(_MOST_RECOVERIES):
            try:
                return computed(make())[0]
            except CancelledError:
                if not self._recover():
                    break
            except Exception as error:
                if type(error).__name__ != "KilledWorker":
                    raise
                raise TrainingError(
                    "workers keep dying on one partition, as they do when it does not fit in their "
                    "memory. Give them more, or make the partitions smaller."
                ) from error
        raise TrainingError(
            "the cluster has lost some of the data, or the connection to it has ended. Data that "
            "were scattered cannot be made again; those that Dask reads or computes can."
        )

    def fold(self, function: Callable[[Batch], R], combine: Combine[R] = operator.add) -> R:
        def tree() -> Task:
            level = [task(partial(Batch.given_to, function=function), b) for b in self._batches]
            while len(level) > 1:
                groups = (level[k : k + _FAN_IN] for k in range(0, len(level), _FAN_IN))
                level = [task(partial(reduce, combine), group) for group in groups]
            return level[0]

        result: R = self._result(tree)
        return result

    def chain(
        self, step: Callable[[R, Batch], R], state: R, start: int, rng: np.random.Generator | None
    ) -> Iterator[R]:
        def turn(number: int, state: R) -> Task:
            stepped = partial(Batch.given_to, function=partial(step, state))
            return task(stepped, self._batches[number])

        order = np.arange(len(self)) if rng is None else rng.permutation(len(self))
        for number in order[start:]:
            yield (state := self._result(partial(turn, number, state)))

    def mixed(self) -> Source:
        """Rows move only if the batches differ in their targets, and then once."""
        rows = np.array(self.fold(partial(_target_moments, len(self.labels))))
        counts, means, variances = rows[:, 0], rows[:, 1], rows[:, 2]
        mean = np.average(means, axis=0, weights=counts)
        deviation = np.sqrt(np.average(variances + (means - mean) ** 2, axis=0, weights=counts))
        if (np.abs(means - mean) <= deviation * (_UNLIKE + _CHANCE / np.sqrt(counts))).all():
            return self
        groups, dealt = -(-len(self) // _MOST_DEALT), []
        for first in range(groups):
            group = self._batches[first::groups]
            hands = min(len(group), int(counts[first::groups, 0].max()))
            for hand in range(hands):
                cards = [task(partial(_every_nth, hand, hands), batch) for batch in group]
                dealt.append(task(Batch.joined, cards))
        return DaskSource(held(dealt), self.width, self.labels)


def _target_moments(classes: int, batch: Batch) -> list[Floats]:
    """The count, mean and variance of the value, or of each class's indicator."""
    if not classes:
        return [np.array([[len(batch)], [batch.target.mean()], [batch.target.var()]])]
    shares = np.bincount(batch.target, minlength=classes) / len(batch)
    return [np.array([np.full(classes, len(batch)), shares, shares * (1 - shares)])]


def _every_nth(first: int, stride: int, batch: Batch) -> Batch:
    return batch.take(np.arange(first, len(batch), stride))
