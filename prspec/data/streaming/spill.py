"""Encoded rows on disk, read back a batch ahead of the kernels."""

import operator
import zlib
from collections.abc import Callable, Iterator, Sequence
from copy import copy
from functools import partial, reduce
from typing import TypeVar

import numpy as np

from prspec.arrays import Integers, Vector, digest
from prspec.data.batch import Batch
from prspec.data.source import Combine, Source
from prspec.data.streaming.scratch import Scratch, ahead

R = TypeVar("R")

#: A batch has about so many values, counting a few for each row's target, weight and place.
BATCH_VALUES, _ROW_VALUES = 1 << 22, 4
#: A shuffled or sampled batch is made of this many runs of rows, from all over the file.
_RUNS = 256


def batch_rows(width: int) -> int:
    return max(1, BATCH_VALUES // (width + _ROW_VALUES))


class _Stored:
    """An array on disk that grows by rows."""

    def __init__(self, kind: np.dtype) -> None:
        self._kind, self.file, self.checksum = kind, Scratch(), 0

    def append(self, rows: Vector) -> None:
        values = np.ascontiguousarray(rows, self._kind).reshape(-1)
        self.file.append(values)
        self.checksum = zlib.crc32(values.data, self.checksum)

    def read(self, runs: Sequence[range], *width: int) -> Vector:
        rows, done = np.empty((sum(map(len, runs)), *width), self._kind), 0
        for run in runs:
            self.file.read_into(rows[:1].nbytes * run.start, rows[done : done + len(run)])
            done += len(run)
        return rows


class Spill(Source):
    """Dense rows. X and each column are in a file of their own."""

    def __init__(self, width: int, labels: Sequence[str]) -> None:
        self.width, self.labels, self.rows = width, tuple(labels), 0
        self._X, self._length = _Stored(np.dtype(np.float64)), batch_rows(width)
        self._columns: dict[str, _Stored] = {}
        #: The runs of rows in each batch, if they are not consecutive stretches of the file.
        self._plan: list[Integers] | None = None

    def append(self, batch: Batch) -> None:
        if not self.rows:
            self._columns = {name: _Stored(column.dtype) for name, column in batch.columns.items()}
        self._X.append(batch.X)
        for name, stored in self._columns.items():
            stored.append(batch.columns[name])
        self.rows += len(batch)

    def close(self) -> None:
        for stored in (self._X, *self._columns.values()):
            stored.file.close()

    def fingerprint(self) -> str:
        checksums = [stored.checksum for stored in (self._X, *self._columns.values())]
        return digest(self.labels, self.rows, self.width, self._length, checksums)

    def __len__(self) -> int:
        return -(-self.rows // self._length) if self._plan is None else len(self._plan)

    def batch(self, number: int) -> Batch:
        if self._plan is None:
            runs = [range(self.rows)[number * self._length :][: self._length]]
        else:
            runs = [range(*run) for run in self._plan[number].tolist()]
        places = runs[0] if len(runs) == 1 else np.r_[*(slice(r.start, r.stop) for r in runs)]
        X = self._X.read(runs, self.width) if self.width else np.empty((len(places), 0))
        return Batch(X, {name: stored.read(runs) for name, stored in self._columns.items()}, places)

    def fold(self, function: Callable[[Batch], R], combine: Combine[R] = operator.add) -> R:
        batches = ahead(self.batch, range(len(self)))
        return reduce(combine, (batch.given_to(function) for batch in batches))

    def chain(
        self, step: Callable[[R, Batch], R], state: R, start: int, rng: np.random.Generator | None
    ) -> Iterator[R]:
        source = self if rng is None else self._dealt(rng)
        for batch in ahead(source.batch, range(start, len(self))):
            yield (state := batch.given_to(partial(step, state)))

    def without_features(self) -> "Spill":
        view = copy(self)
        view.width = 0
        return view

    def mixed(self) -> "Spill":
        return self._dealt(np.random.default_rng(0))

    def _dealt(self, rng: np.random.Generator) -> "Spill":
        """Each stretch of the file gives every batch one run of its rows, drawn at random."""
        batches = -(-self.rows // self._length)
        stretches = min(_RUNS, self.rows // batches) if batches > 1 else 1
        numbers = rng.permuted(np.arange(stretches * batches).reshape(stretches, batches), axis=1)
        return self._of_runs(list(numbers.T), numbers.size)

    def sampled(self, stride: int) -> "Spill | None":
        count = min(-(-self.rows // self._length) * _RUNS, self.rows) // stride * stride
        if count < 64 * stride:
            return None
        starts = np.arange(0, count, stride)
        numbers = starts + np.random.default_rng(stride).integers(stride, size=len(starts))
        return self._of_runs(np.array_split(numbers, -(-len(numbers) // _RUNS)), count)

    def _of_runs(self, numbers: list[Integers], count: int) -> "Spill":
        """A view of the file, cut into `count` runs, with the numbers of those in each batch."""
        edges = np.linspace(0, self.rows, count + 1).round().astype(np.int64)
        view = copy(self)
        vars(view).pop("census", None)
        view._plan = [np.column_stack([edges[own], edges[own + 1]]) for own in numbers]
        return view
