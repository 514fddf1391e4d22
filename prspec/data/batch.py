"""Rows as training takes them: a matrix of features, and named columns beside it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from prspec.arrays import Floats, Matrix, Vector, is_sparse
from prspec.errors import DataError, RowError

R = TypeVar("R")
#: Keeps an author's names apart from `target` and `weight`.
_NAMED = "column "


@dataclass(frozen=True, eq=False)
class Batch:
    X: Matrix
    #: For each row: `target`, which is the index of its class, its value, or a row of several
    #: values or 0/1 labels; any `weight`; and those that are `named` by a spec.
    columns: Mapping[str, Vector]
    #: Each row's place among all the rows of its source.
    places: range | Vector

    @classmethod
    def of(cls, X: Matrix, start: int = 0, **columns: Vector | None) -> "Batch":
        """Consecutive rows. A column that is None is left out."""
        given = {name: column for name, column in columns.items() if column is not None}
        return cls(X, given, range(start, start + X.shape[0]))

    @classmethod
    def joined(cls, batches: Sequence["Batch"]) -> "Batch":
        """A copy of their rows, which is sparse if any of them is."""
        matrices = [batch.X for batch in batches]
        if any(map(is_sparse, matrices)):
            from scipy.sparse import csr_array, vstack

            X = vstack([*map(csr_array, matrices)], "csr")
        else:
            X = np.vstack(matrices)
        columns = {n: np.concatenate([b.columns[n] for b in batches]) for n in batches[0].columns}
        return cls(X, columns, np.concatenate([batch.place_array for batch in batches]))

    def __len__(self) -> int:
        return len(self.places)

    @property
    def target(self) -> Vector:
        return self.columns["target"]

    @property
    def weight(self) -> Floats | None:
        """None if every row counts once."""
        return self.columns.get("weight")

    @property
    def group(self) -> Vector | None:
        """The number of each row's group, from 0."""
        return self.columns.get("group")

    def named(self, name: str) -> Vector | None:
        """One of a spec's columns."""
        return self.columns.get(f"{_NAMED}{name}")

    def with_named(self, columns: Mapping[str, Vector]) -> "Batch":
        named = {f"{_NAMED}{name}": values for name, values in columns.items()}
        return Batch(self.X, {**self.columns, **named}, self.places)

    @property
    def named_columns(self) -> list[Vector]:
        """With any groups."""
        return [
            self.columns[key] for key in sorted(self.columns) if key not in ("target", "weight")
        ]

    @property
    def place_array(self) -> Vector:
        at = self.places
        return np.arange(at.start, at.stop, at.step) if isinstance(at, range) else at

    def take(self, rows: slice | Vector) -> "Batch":
        places = self.places[rows] if isinstance(rows, slice) else self.place_array[rows]
        return Batch(self.X[rows], {n: column[rows] for n, column in self.columns.items()}, places)

    def slices(self, length: int) -> Iterator["Batch"]:
        for start in range(0, len(self), length):
            yield self if len(self) <= length else self.take(slice(start, start + length))

    def totals(self, classes: int) -> Floats:
        """The total weight of each class, or with no classes that of all rows."""
        if not classes:
            return np.array([len(self) if self.weight is None else self.weight.sum()], np.float64)
        if classes == 2 and self.weight is None:  # much faster than bincount
            positives = np.count_nonzero(self.target)
            return np.array([len(self) - positives, positives], np.float64)
        return np.bincount(self.target, self.weight, classes).astype(np.float64)

    def class_weighted(self, factors: Floats) -> "Batch":
        weight = factors[self.target] if self.weight is None else factors[self.target] * self.weight
        return Batch(self.X, {**self.columns, "weight": weight}, self.places)

    def given_to(self, function: Callable[["Batch"], R]) -> R:
        """`function(self)`. An error about one of these rows names its place in the source."""
        try:
            return function(self)
        except RowError as error:
            raise DataError(error.at(self.places[error.row])) from None

    def __sizeof__(self) -> int:
        """For Dask, which by this leaves a batch where it is and sends the work there."""
        values = self.X.data if is_sparse(self.X) else self.X
        return int(values.nbytes + sum(column.nbytes for column in self.columns.values()))
