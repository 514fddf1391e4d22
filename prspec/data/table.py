"""A table in memory: named columns of numbers or text, or a sparse matrix."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from prspec.data.cells import DecimalMark, any_number, clean, number_text
from prspec.errors import DataError
from prspec.wording import quoted

if TYPE_CHECKING:
    from scipy.sparse import csr_matrix

    from prspec.data.rules import Binding

Numbers: TypeAlias = NDArray[np.float64]
Indices: TypeAlias = NDArray[np.intp]


@dataclass(frozen=True, eq=False)
class Text:
    """A column of text. Each distinct value is stored, and later interpreted, only once."""

    values: tuple[str, ...]
    codes: Indices
    # Known to hold categories, so that a subset of its rows cannot pass for numbers.
    categorical: bool = False

    @classmethod
    def of(cls, cells: Sequence[str], categorical: bool = False) -> Text:
        places = {cell: place for place, cell in enumerate(dict.fromkeys(cells))}
        codes = np.fromiter(map(places.__getitem__, cells), np.intp, len(cells))
        column, cleaned = cls(tuple(places), codes, categorical), tuple(map(clean, places))
        return column if cleaned == column.values else column.respelled(cleaned)

    @classmethod
    def of_numbers(cls, numbers: Numbers) -> Text:
        distinct, codes = np.unique(numbers, return_inverse=True)
        return cls(tuple("" if np.isnan(x) else number_text(x) for x in distinct), codes)

    def respelled(self, spellings: Iterable[str]) -> Text:
        """With a new spelling for each value. Values that now agree become one."""
        places: dict[str, int] = {}
        moves = np.array([places.setdefault(s, len(places)) for s in spellings], np.intp)
        return replace(self, values=tuple(places), codes=moves[self.codes])

    def counts(self) -> Indices:
        return np.bincount(self.codes, minlength=len(self.values))

    def among(self, values: Collection[str]) -> NDArray[np.bool_]:
        """For each row, whether it holds one of `values`."""
        return np.array([value in values for value in self.values], bool)[self.codes]

    def tolist(self) -> list[str]:
        return [self.values[code] for code in self.codes]

    def __getitem__(self, rows: Indices) -> Text:
        codes = self.codes[rows]
        used = np.bincount(codes, minlength=len(self.values)) > 0
        values = tuple(self.values[place] for place in np.flatnonzero(used))
        return Text(values, (np.cumsum(used) - 1)[codes], self.categorical)


Column: TypeAlias = Numbers | Text


@dataclass(frozen=True)
class Origin:
    """The columns of the file that a table came from, for matching a file without a header."""

    names: tuple[str, ...]
    has_header: bool
    target: str | None = None
    #: The columns in which pandas or Dask stored a frame's index.
    index: tuple[str, ...] = ()
    #: What the user named as marks for a missing value.
    missing: tuple[str, ...] = ()
    #: Each column of numbers that has a unit, with that unit. None if the units are not known.
    units: tuple[tuple[str, str], ...] | None = None
    #: If there are several. `target` is then the first.
    targets: Binding | None = None
    #: The spec's columns.
    bindings: tuple[Binding, ...] = ()
    group: str | None = None

    @property
    def target_names(self) -> list[str]:
        return self.targets.sources if self.targets else [self.target] if self.target else []

    @classmethod
    def of(cls, header: Sequence[str] | None, width: int) -> Origin:
        return cls(column_names(header, width), has_header=header is not None)


# Given a file's columns, those whose text must survive even if it looks like numbers.
KeepText: TypeAlias = Callable[[Origin], Collection[str]]


@dataclass(frozen=True, eq=False)
class Table:
    """Rows of data. In a column of numbers, NaN is a missing value."""

    source: str
    columns: Mapping[str, Column]
    origin: Origin
    # For each row, its place among the file's rows of data, and from that its number as an
    # editor shows it. The second may need a pass over the file, so only messages ask for it.
    places: Indices
    row_number: Callable[[int], int]
    notes: tuple[str, ...] = ()
    # The mark that the file's numbers show, if any, and whether 1.234 is in doubt without one.
    decimal_mark: DecimalMark | None = None
    points_may_group: bool = False
    # The features of a LIBSVM file, and the index that the file gives to the first of them.
    sparse: csr_matrix | None = None
    first_index: int = 1

    @classmethod
    def of(
        cls,
        source: str,
        names: Sequence[str] | None,
        columns: Sequence[Column],
        *,
        length: int | None = None,
        row_number: Callable[[int], int] = lambda place: place + 1,
        **details: Any,
    ) -> Table:
        if length is None and columns:
            length = len(columns[0].codes if isinstance(columns[0], Text) else columns[0])
        if not length:
            raise DataError(f"{source} has no rows of data.")
        origin = Origin.of(names, len(columns))
        by_name = dict(zip(origin.names, columns, strict=True))
        return cls(source, by_name, origin, np.arange(length), row_number, **details)

    @property
    def names(self) -> list[str]:
        return list(self.columns)

    @property
    def texts(self) -> list[str]:
        return [name for name, column in self.columns.items() if isinstance(column, Text)]

    def __len__(self) -> int:
        return len(self.places)

    def take(self, rows: ArrayLike) -> Table:
        """The rows with the given indices, or those where a mask is true."""
        chosen = row_indices(rows, len(self))
        return replace(
            self,
            columns={name: column[chosen] for name, column in self.columns.items()},
            places=self.places[chosen],
            sparse=None if self.sparse is None else self.sparse[chosen],
        )

    def slices(self, length: int) -> Iterator[tuple[slice, Table]]:
        for rows in (slice(start, start + length) for start in range(0, len(self), length)):
            yield rows, self if len(self) <= length else self.take(np.arange(len(self))[rows])

    def without(self, names: Collection[str]) -> Table:
        return replace(self, columns={n: c for n, c in self.columns.items() if n not in names})

    def blanked(self, marks: Collection[str]) -> Table:
        """With these cells emptied. The mark -999 also stands for -999.0."""
        if not marks:
            return self
        numbers = [number for number in map(any_number, marks) if number is not None]

        def blank(column: Column) -> Column:
            if not isinstance(column, Text):
                return np.where(np.isin(column, numbers), np.nan, column)
            return column.respelled(
                "" if v in marks or (numbers and any_number(v) in numbers) else v
                for v in column.values
            )

        return replace(self, columns={name: blank(c) for name, c in self.columns.items()})

    def text(self, name: str) -> Text:
        column = self.columns[name]
        return column if isinstance(column, Text) else Text.of_numbers(column)

    def locate(self, row: int | np.intp, name: str) -> str:
        """A cell's address, to start a message with."""
        return self.address(int(self.places[row]), name)

    def address(self, place: int, name: str) -> str:
        return f"{self.source}, row {self.row_number(place)}, column {quoted(name)}"


def row_indices(rows: ArrayLike, length: int) -> Indices:
    chosen = np.asarray(rows)
    return np.arange(length)[chosen] if chosen.dtype == bool else chosen.astype(np.intp)


def column_names(header: Sequence[str] | None, width: int) -> tuple[str, ...]:
    """A distinct name for each column: `column3` for one without, `age_2` for a second `age`."""
    given = [" ".join(clean(name).split()) for name in header or [""] * width]
    taken = set(given)
    names: dict[str, None] = {}
    for place, name in enumerate(given, 1):
        if not name or name in names:
            stem = name = name or f"column{place}"
            copy = 1
            while name in taken:
                copy += 1
                name = f"{stem}_{copy}"
            taken.add(name)
        names[name] = None
    return tuple(names)
