"""Encoded rows on disk, read back a batch ahead of the kernels."""

import operator
import zlib
from collections.abc import Callable, Iterator, Sequence
from copy import copy
from functools import partial, reduce
from itertools import accumulate, pairwise
from typing import TypeVar

import numpy as np

from prspec.arrays import Integers, Matrix, Vector, digest
from prspec.data.batch import Batch
from prspec.data.source import Combine, Source
from prspec.data.streaming.scratch import Scratch, ahead

R = TypeVar("R")

#: A batch has about so many values, counting a few for each row's target, weight and place.
BATCH_VALUES, _ROW_VALUES = 1 << 22, 4
#: A shuffled or sampled batch is made of this many runs of rows, from all over the file.
_RUNS = 256


class _Stored:
    """An array on disk that grows by rows."""

    def __init__(self, kind: np.dtype, row_shape: tuple[int, ...] = ()) -> None:
        self.row_shape = row_shape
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


class _StoredSparse:
    """A CSR matrix on disk."""

    def __init__(self) -> None:
        self._values, self._columns = _Stored(np.dtype(np.float64)), _Stored(np.dtype(np.int32))
        #: Where each row's entries start and end.
        self._extents, self._entries = _Stored(np.dtype(np.int64)), 0
        self.parts = [self._values, self._columns, self._extents]

    def append(self, rows: Matrix) -> None:
        from scipy.sparse import csr_matrix

        edges = (rows := csr_matrix(rows)).indptr.astype(np.int64) + self._entries
        self._values.append(rows.data)
        self._columns.append(rows.indices)
        self._extents.append(np.column_stack([edges[:-1], edges[1:]]))
        self._entries += rows.nnz

    def read(self, runs: Sequence[range], width: int) -> Matrix:
        from scipy.sparse import csr_matrix

        starts, ends = self._extents.read(runs, 2).T
        edges = pairwise([0, *accumulate(map(len, runs))])
        entries = [range(starts[first], ends[after - 1]) for first, after in edges if first < after]
        arrays = self._values.read(entries), self._columns.read(entries)
        return csr_matrix((*arrays, np.append(0, np.cumsum(ends - starts))), (len(ends), width))


class Spill(Source):
    """X and each column are in files of their own. With `stored` entries a row, X is sparse."""

    def __init__(self, width: int, labels: Sequence[str], stored: int = 0) -> None:
        self.width, self.labels, self.rows = width, tuple(labels), 0
        self._X = _StoredSparse() if stored else _Stored(np.dtype(np.float64))
        self.row_values = 2 * stored or width
        self.batch_rows = max(1, BATCH_VALUES // (self.row_values + _ROW_VALUES))
        self._columns: dict[str, _Stored] = {}
        #: The runs of rows in each batch, if they are not consecutive stretches of the file.
        self._plan: list[Integers] | None = None

    def append(self, batch: Batch) -> None:
        if not self.rows:
            self._columns = {
                name: _Stored(c.dtype, c.shape[1:]) for name, c in batch.columns.items()
            }
        self._X.append(batch.X)
        for name, stored in self._columns.items():
            stored.append(batch.columns[name])
        self.rows += len(batch)

    @property
    def _files(self) -> list[_Stored]:
        of_X = self._X.parts if isinstance(self._X, _StoredSparse) else [self._X]
        return [*of_X, *self._columns.values()]

    def close(self) -> None:
        for stored in self._files:
            stored.file.close()

    def fingerprint(self) -> str:
        checksums = [stored.checksum for stored in self._files]
        return digest(self.labels, self.rows, self.width, self.batch_rows, checksums)

    def __len__(self) -> int:
        return -(-self.rows // self.batch_rows) if self._plan is None else len(self._plan)

    def batch(self, number: int) -> Batch:
        if self._plan is None:
            runs = [range(self.rows)[number * self.batch_rows :][: self.batch_rows]]
        else:
            runs = [range(*run) for run in self._plan[number].tolist()]
        places = runs[0] if len(runs) == 1 else np.r_[*(slice(r.start, r.stop) for r in runs)]
        X = self._X.read(runs, self.width) if self.width else np.empty((len(places), 0))
        columns = {name: own.read(runs, *own.row_shape) for name, own in self._columns.items()}
        return Batch(X, columns, places)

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
        batches = -(-self.rows // self.batch_rows)
        stretches = min(_RUNS, self.rows // batches) if batches > 1 else 1
        numbers = rng.permuted(np.arange(stretches * batches).reshape(stretches, batches), axis=1)
        return self._of_runs(list(numbers.T), numbers.size)

    def sampled(self, stride: int) -> "Spill | None":
        count = min(-(-self.rows // self.batch_rows) * _RUNS, self.rows) // stride * stride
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
