"""Work is sent to where the blocks are, and its results are combined in a tree."""

import operator
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from functools import partial, reduce
from typing import Any, TypeVar

import dask
import numpy as np
from dask.base import get_scheduler

from prspec.arrays import Floats
from prspec.errors import TrainingError
from prspec.kernels.samples import is_sparse
from prspec.training.partitioned import Block, Parts

R = TypeVar("R")

_FAN_IN = 16
#: Rows are dealt among at most so many blocks, spread evenly over all.
_MOST_DEALT = 32
#: Blocks are unlike if a mean of their targets is off by this many deviations, beyond chance.
_UNLIKE, _CHANCE = 0.1, 5
_MOST_RECOVERIES = 5


def task(function: Callable[..., Any], *inputs: Any) -> Any:
    """Dask need neither hash the function nor search it for tasks."""
    return dask.delayed(function, name="prspec", pure=False, traverse=False)(*inputs)


def computed(*tasks: Any) -> tuple[Any, ...]:
    return tuple(dask.compute(*tasks, optimize_graph=False))


def held(tasks: Sequence[Any]) -> list[Any]:
    """A cluster keeps the results, and spills them itself. Without one, each pass makes them."""
    client = getattr(get_scheduler(), "__self__", None)
    if "distributed" in sys.modules and isinstance(client, sys.modules["distributed"].Client):
        return list(client.compute(list(tasks), optimize_graph=False))
    return list(tasks)


class DaskParts(Parts):
    #: Dask runs a block on each of its own threads.
    n_jobs = 1

    def __init__(self, blocks: list[Any], width: int, labels: Sequence[str]) -> None:
        """Each of `blocks` is a task or a future that gives a `Block`."""
        self._blocks, self.width, self.labels = blocks, width, tuple(labels)

    def __len__(self) -> int:
        return len(self._blocks)

    def _recover(self) -> bool:
        """Bring back blocks that a worker took with it and that Dask cannot make again."""
        return False

    def _result(self, make: Callable[[], Any]) -> Any:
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
                    "workers keep dying on one block, as they do when it does not fit in their "
                    "memory. Give them more, or make the partitions smaller."
                ) from error
        raise TrainingError(
            "the cluster has lost some of the data, or the connection to it has ended. Data that "
            "were scattered cannot be made again; those that Dask reads or computes can."
        )

    def fold(
        self,
        function: Callable[[Block], R],
        combine: Callable[[R, R], R] = operator.add,
        *,
        features: bool = True,
    ) -> R:
        def tree() -> Any:
            level = [task(function, block) for block in self._blocks]
            while len(level) > 1:
                groups = (level[k : k + _FAN_IN] for k in range(0, len(level), _FAN_IN))
                level = [task(partial(_reduced, combine), *group) for group in groups]
            return level[0]

        result: R = self._result(tree)
        return result

    def chain(
        self, step: Callable[[Block, R], R], state: R, start: int, rng: np.random.Generator | None
    ) -> Iterator[R]:
        def turn(number: int, state: R) -> Any:
            return task(partial(_stepped, step, state), self._blocks[number])

        order = np.arange(len(self)) if rng is None else rng.permutation(len(self))
        for number in order[start:]:
            yield (state := self._result(partial(turn, number, state)))

    def mixed(self) -> Parts:
        """Rows move only if the blocks differ in their targets, and then once."""
        rows = np.array(self.fold(partial(_target_moments, len(self.labels))))
        counts, means, variances = rows[:, 0], rows[:, 1], rows[:, 2]
        mean = np.average(means, axis=0, weights=counts)
        deviation = np.sqrt(np.average(variances + (means - mean) ** 2, axis=0, weights=counts))
        if (np.abs(means - mean) <= deviation * (_UNLIKE + _CHANCE / np.sqrt(counts))).all():
            return self
        groups, dealt = -(-len(self) // _MOST_DEALT), []
        for first in range(groups):
            group = self._blocks[first::groups]
            hands = min(len(group), int(counts[first::groups, 0].max()))
            for hand in range(hands):
                cards = [task(partial(_rows, slice(hand, None, hands)), block) for block in group]
                dealt.append(task(_joined, *cards))
        return DaskParts(held(dealt), self.width, self.labels)


def _reduced(combine: Callable[[R, R], R], *results: R) -> R:
    return reduce(combine, results)


def _stepped(step: Callable[[Block, R], R], state: R, block: Block) -> R:
    return step(block, state)


def _target_moments(classes: int, block: Block) -> list[Floats]:
    """The count, mean and variance of the value, or of each class's indicator."""
    count = len(block.target)
    if not classes:
        return [np.array([[count], [block.target.mean()], [block.target.var()]])]
    shares = np.bincount(block.target, minlength=classes) / count
    return [np.array([np.full(classes, count), shares, shares * (1 - shares)])]


def _rows(rows: slice, block: Block) -> Block:
    weight = None if block.weight is None else block.weight[rows]
    return Block(
        block.X[rows].copy(), block.target[rows], weight, np.array(block.places[rows], int)
    )


def _joined(*blocks: Block) -> Block:
    from scipy import sparse

    matrices = [block.X for block in blocks]
    weights = [block.weight for block in blocks if block.weight is not None]
    X = sparse.vstack(matrices, "csr") if is_sparse(matrices[0]) else np.vstack(matrices)
    weight = np.concatenate(weights) if weights else None
    target, places = (np.concatenate([vars(b)[n] for b in blocks]) for n in ("target", "places"))
    return Block(X, target, weight, places)
