"""Encoded rows on disk, read back a block ahead of the kernels."""

import operator
import zlib
from collections.abc import Callable, Iterator, Sequence
from copy import copy
from functools import partial, reduce
from typing import Any, TypeVar

import numpy as np

from prspec.arrays import Floats
from prspec.data.streaming.scratch import Scratch, ahead
from prspec.training.checkpoints import digest
from prspec.training.partitioned import Block, Parts

R = TypeVar("R")

#: A block has about so many values, counting a few for each row's target, weight and place.
BLOCK_VALUES, _ROW_VALUES = 1 << 22, 4
#: A shuffled or sampled block is made of this many runs of rows, from all over the file.
_RUNS = 256


def block_rows(width: int) -> int:
    return max(1, BLOCK_VALUES // (width + _ROW_VALUES))


class Spill(Parts):
    def __init__(self, width: int, labels: Sequence[str]) -> None:
        self.width, self.labels, self.rows = width, tuple(labels), 0
        self._X, self._target, self._checksums = Scratch(), Scratch(), [0, 0]
        self._kind = np.int64 if labels else np.float64
        self._length = block_rows(width)
        #: The runs of rows in each block, if these are not the file's own blocks.
        self._plan: list[Any] | None = None

    def append(self, X: Floats, target: Any) -> None:
        arrays = np.ascontiguousarray(X, np.float64), np.ascontiguousarray(target, self._kind)
        for place, (file, array) in enumerate(zip((self._X, self._target), arrays, strict=True)):
            file.append(array.reshape(-1))
            self._checksums[place] = zlib.crc32(array.reshape(-1).data, self._checksums[place])
        self.rows += len(target)

    def close(self) -> None:
        self._X.close()
        self._target.close()

    def fingerprint(self) -> str:
        return digest(self.labels, self.rows, self.width, self._length, self._checksums)

    def __len__(self) -> int:
        return -(-self.rows // self._length) if self._plan is None else len(self._plan)

    def block(self, number: int, *, features: bool = True) -> Block:
        if self._plan is not None:
            return self._read(self._plan[number], features)
        start = number * self._length
        return self._read([(start, min(start + self._length, self.rows))], features)

    def _read(self, runs: Any, features: bool) -> Block:
        ranges = [range(*run) for run in np.asarray(runs).tolist()]
        count, done = sum(map(len, ranges)), 0
        X, target = np.empty((count, self.width * features)), np.empty(count, self._kind)
        for rows in ranges:
            place, done = slice(done, done + len(rows)), done + len(rows)
            self._target.read_into(8 * rows.start, target[place])
            if features:
                self._X.read_into(8 * self.width * rows.start, X[place])
        places = ranges[0] if len(ranges) == 1 else np.concatenate([np.arange(*r) for r in runs])
        return Block(X, target, None, places)

    def fold(
        self,
        function: Callable[[Block], R],
        combine: Callable[[R, R], R] = operator.add,
        *,
        features: bool = True,
    ) -> R:
        blocks = ahead(partial(self.block, features=features), range(len(self)))
        return reduce(combine, map(function, blocks))

    def chain(
        self, step: Callable[[Block, R], R], state: R, start: int, rng: np.random.Generator | None
    ) -> Iterator[R]:
        source = self if rng is None else self._dealt(rng)
        for block in ahead(source.block, range(start, len(self))):
            yield (state := step(block, state))

    def mixed(self) -> "Spill":
        return self._dealt(np.random.default_rng(0))

    def _dealt(self, rng: np.random.Generator) -> "Spill":
        """Each stretch of the file gives every block one run of its rows, drawn at random."""
        blocks = -(-self.rows // self._length)
        stretches = min(_RUNS, self.rows // blocks) if blocks > 1 else 1
        numbers = rng.permuted(np.arange(stretches * blocks).reshape(stretches, blocks), axis=1)
        return self._of_runs(list(numbers.T), numbers.size)

    def sampled(self, stride: int) -> "Spill | None":
        count = min(-(-self.rows // self._length) * _RUNS, self.rows) // stride * stride
        if count < 64 * stride:
            return None
        starts = np.arange(0, count, stride)
        numbers = starts + np.random.default_rng(stride).integers(stride, size=len(starts))
        return self._of_runs(np.array_split(numbers, -(-len(numbers) // _RUNS)), count)

    def _of_runs(self, numbers: list[Any], count: int) -> "Spill":
        """A view of the file, cut into `count` runs, with the numbers of those in each block."""
        edges = np.linspace(0, self.rows, count + 1).round().astype(np.int64)
        view = copy(self)
        view._plan = [np.column_stack([edges[own], edges[own + 1]]) for own in numbers]
        return view
