"""From a table to a matrix, by rules that are learned from the training rows alone."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate, compress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from prspec.data.bindings import in_later_table
from prspec.data.cells import MISSING, match_values, sorted_values
from prspec.data.columns import as_numbers, interpret
from prspec.data.frames import table_of
from prspec.data.matching import Schema
from prspec.data.notes import Notes
from prspec.data.readers import read_table
from prspec.data.rules import CategoryRule, NumberRule, Rules, SparseRule
from prspec.data.table import Indices, Numbers, Origin, Table, Text
from prspec.data.tallies import Moments, median
from prspec.errors import DataError
from prspec.wording import counted, listed, quoted

if TYPE_CHECKING:
    from scipy.sparse import csr_matrix

#: Features are sparse if there are so many for each column, and would fill more than 32 MB.
_SPARSE_RATIO, _MOST_DENSE_CELLS = 8, 1 << 22
_BLOCK_ROWS = 8192
_UNSEEN = -1


@dataclass(frozen=True)
class Encoder:
    rules: Rules
    # What fitting did. A loaded encoder has none.
    notes: list[str] = field(default_factory=list, compare=False)

    @classmethod
    def fit(cls, features: Table, *, standardize: bool = False) -> Encoder:
        if not len(features):
            raise DataError(f"{features.source}: there are no rows to learn from.")
        notes = Notes()
        columns: list[NumberRule | CategoryRule] = []
        sparse = None
        if features.sparse is not None:
            sparse = _fit_sparse(features.sparse, features.first_index, standardize)
        else:
            for name in features.names:
                column = interpret(features, name, notes)
                columns.append(
                    fit_categories(name, column, notes)
                    if isinstance(column, Text)
                    else _fit_numbers(name, column, standardize, notes)
                )
        return cls.of(features.origin, columns, sparse, standardize, notes)

    @classmethod
    def of(
        cls,
        origin: Origin,
        columns: list[NumberRule | CategoryRule],
        sparse: SparseRule | None,
        standardize: bool,
        notes: Notes,
    ) -> Encoder:
        if standardize:
            notes.add(
                "Scaled each feature to variance 1, without centring, to keep the data sparse."
                if sparse
                else "Standardised each column of numbers to mean 0 and variance 1."
            )
        rules = Rules(
            file_columns=list(origin.names),
            has_header=origin.has_header,
            target=origin.target,
            columns=columns,
            sparse=sparse,
            missing=list(origin.missing),
            units=None if origin.units is None else dict(origin.units),
            targets=origin.targets,
            bindings=list(origin.bindings),
        )
        return cls(rules, list(notes))

    @property
    def feature_names(self) -> list[str]:
        if sparse := self.rules.sparse:
            return [f"x{sparse.first_index + j}" for j in range(sparse.width)]
        return [name for rule in self.rules.columns for name in rule.feature_names]

    @cached_property
    def _edges(self) -> list[int]:
        """Where each column's features start, and where the last one's end."""
        return [0, *accumulate(len(rule.feature_names) for rule in self.rules.columns)]

    def is_sparse(self, rows: int) -> bool:
        """Whether so many rows of a table become a CSR matrix."""
        width = self._edges[-1]
        return width >= _SPARSE_RATIO * len(self.rules.columns) and rows * width > _MOST_DENSE_CELLS

    def read(self, source: str | Path, encoding: str | None = None) -> Table:
        """Read rows to predict on."""
        return read_table(source, keep_text=self.schema.keep_text, encoding=encoding)

    @cached_property
    def schema(self) -> Schema:
        rules = self.rules
        return Schema(
            Origin(
                tuple(rules.file_columns),
                rules.has_header,
                rules.target,
                missing=tuple(rules.missing),
                units=None if rules.units is None else tuple(rules.units.items()),
                targets=rules.targets,
                bindings=tuple(rules.bindings),
            ),
            [rule.name for rule in rules.columns],
            [rule.name for rule in rules.columns if isinstance(rule, CategoryRule)],
            rules.sparse is not None,
        )

    def transform(self, table: Table, notes: Notes | None = None) -> Numbers | csr_matrix:
        """One row of features for each row. What was filled in or ignored is added to `notes`."""
        notes = notes or Notes()
        self.schema.check_storage(table)
        if self.rules.sparse:
            return _encode_sparse(self.rules.sparse, table, notes)
        table = self._aligned(table, notes)
        prepared = [
            _encode_numbers(rule, table, notes)
            if isinstance(rule, NumberRule)
            else _encode_categories(rule, table.text(rule.name), notes)
            for rule in self.rules.columns
        ]
        if self.is_sparse(len(table)):
            return self._as_csr(prepared)
        edges = self._edges
        matrix = np.empty((len(table), edges[-1]))
        # By blocks, since writing whole columns into a row-major matrix misses the cache.
        for start in range(0, len(table), _BLOCK_ROWS):
            rows = slice(start, start + _BLOCK_ROWS)
            for values, left, right in zip(prepared, edges, edges[1:], strict=False):
                if values.dtype.kind == "f":
                    matrix[rows, left] = values[rows]
                else:
                    matrix[rows, left:right] = values[rows, None] == np.arange(right - left)
        return matrix

    def _as_csr(self, prepared: list[Numbers | Indices]) -> csr_matrix:
        from scipy.sparse import csr_matrix

        shape = len(prepared[0]), len(prepared)
        values, places = np.empty(shape), np.empty(shape, np.int32)
        for j, (column, left) in enumerate(zip(prepared, self._edges, strict=False)):
            one_hot = column.dtype.kind != "f"
            values[:, j] = column >= 0 if one_hot else column
            places[:, j] = left + column if one_hot else left
        stored = values != 0
        starts = np.append(0, np.cumsum(stored.sum(axis=1)))
        return csr_matrix((values[stored], places[stored], starts), (shape[0], self._edges[-1]))

    def transform_any(self, X: Any) -> Numbers | csr_matrix:
        return self.transform(self.table_for(X))

    def table_for(self, X: Any) -> Table:
        """From a file's path, a data frame, an array or a sparse matrix."""
        if isinstance(X, str | Path):
            return self.read(X)
        if not (sparse := self.rules.sparse):
            return table_of(X)
        from scipy.sparse import csr_matrix

        if (matrix := csr_matrix(X)).shape[1] != sparse.width:
            raise DataError(f"X has {matrix.shape[1]} features, and the model takes {sparse.width}")
        return table_of(matrix, sparse.first_index)

    def named(self, table: Table, names: Collection[str]) -> dict[str, Numbers]:
        """These of the spec's columns, from where the training data had them."""
        own = [binding for binding in self.rules.bindings if binding.name in names]
        return in_later_table(own, self.schema, table)

    def to_json(self) -> dict[str, Any]:
        optional = "missing", "units", "targets", "bindings"
        unused = {name for name in optional if getattr(self.rules, name) in ([], None)}
        return self.rules.model_dump(mode="json", exclude=unused)

    @classmethod
    def from_json(cls, data: object) -> Encoder:
        return cls(Rules.checked(data))

    def _aligned(self, table: Table, notes: Notes) -> Table:
        rules, trained = self.rules, self.schema.origin
        result = self.schema.aligned(table)
        if table.origin.has_header and not trained.has_header:
            # A few rows of text cannot show whether the first is a header. The categories can.
            for rule in rules.columns:
                if isinstance(rule, CategoryRule) and set(rule.categories) & set(table.names):
                    raise DataError(
                        f"{table.source}: the first row could be a header or data. "
                        "Put a row of column names above it."
                    )
        if table.origin.has_header != trained.has_header:
            notes.add("Matched the columns by position, since one of the files has no header.")
        return result


def _fit_numbers(name: str, numbers: Numbers, standardize: bool, notes: Notes) -> NumberRule:
    present = numbers[~(missing := np.isnan(numbers))]
    fill = median(present)
    if count := len(numbers) - len(present):
        fill = fill_for(name, fill, bool(len(present) and (present == fill).all()), count, notes)
    center, scale = 0.0, 1.0
    if standardize:
        filled = np.where(missing, fill, numbers)
        low, high = filled.min(), filled.max()
        _, center, scale = Moments.of(filled, max(-low, high)) if low < high else (0, fill, 0.0)
    return NumberRule(name=name, fill=fill, center=center, scale=scale or 1.0)


def fill_for(name: str, middle: float, is_constant: bool, missing: int, notes: Notes) -> float:
    """The median, except in a column of ticks, which that would make constant."""
    if missing and is_constant and abs(middle) == 1:
        notes.add(f"{quoted(name)} holds only {middle:g} and blanks, so a blank is read as 0.")
        return 0.0
    template = "Filled {count} of {name} with the training median, {fill}."
    notes.count(template, missing, "missing value", name=quoted(name), fill=f"{middle:g}")
    return middle


def fit_categories(name: str, column: Text, notes: Notes) -> CategoryRule:
    categories = sorted_values({*column.values} - {""})
    if missing := int(column.counts()[column.values.index("")]) if "" in column.values else 0:
        count = counted(missing, "row")
        notes.add(f"In {quoted(name)}, missing is a category of its own, with {count}.")
        categories.insert(0, "")
    shown = [category or "(missing)" for category in categories]
    if len(categories) == 2:
        notes.add(
            f"Encoded {quoted(name)} as 0 for {quoted(shown[0])} and 1 for {quoted(shown[1])}."
        )
    else:
        notes.add(f"One-hot encoded {quoted(name)}: {listed(shown)}.")
    # pandas turns the code NA into a missing value, so in a frame that is what one stands for.
    fill = "" if missing else "NA" if "NA" in categories else None
    return CategoryRule(name=name, categories=categories, fill=fill)


def _fit_sparse(matrix: csr_matrix, first_index: int, standardize: bool) -> SparseRule:
    rows, width = matrix.shape
    if not standardize:
        return SparseRule(width=width, first_index=first_index, scales=None)
    columns = matrix.indices
    largest = np.zeros(width)
    np.maximum.at(largest, columns, np.abs(matrix.data))
    largest[largest == 0] = 1
    values = matrix.data / largest[columns]
    means = np.bincount(columns, values, width) / rows
    zeros = rows - np.bincount(columns, minlength=width)
    squares = np.bincount(columns, (values - means[columns]) ** 2, width) + zeros * means**2
    scales = np.sqrt(squares / rows) * largest
    return SparseRule(
        width=width, first_index=first_index, scales=np.where(scales > 0, scales, 1.0).tolist()
    )


def _encode_numbers(rule: NumberRule, table: Table, notes: Notes) -> Numbers:
    numbers = as_numbers(table, rule.name)
    missing = np.isnan(numbers)
    if missing.any():
        _note_filled(rule.name, int(missing.sum()), f"{rule.fill:g}", notes)
        numbers = np.where(missing, rule.fill, numbers)
    if (rule.center, rule.scale) == (0, 1):
        return numbers
    with np.errstate(over="ignore"):
        numbers = (numbers - rule.center) / rule.scale
    if (overflowed := np.isinf(numbers)).any():
        where = table.locate(overflowed.argmax(), rule.name)
        raise DataError(f"{where}: the value is too large to standardise.")
    return numbers


def _encode_categories(rule: CategoryRule, column: Text, notes: Notes) -> Numbers | Indices:
    """The values of the one feature of two categories, or else which feature is 1."""
    places = np.array(match_values(column.values, rule.categories), np.intp)
    counts = column.counts()
    if rule.fill is not None:
        missing = (places == _UNSEEN) & [value in MISSING for value in column.values]
        places[missing] = rule.categories.index(rule.fill)
        if rule.fill:
            _note_filled(rule.name, int(counts[missing].sum()), quoted(rule.fill), notes)
    notes.count(
        "In {count}, {name} has a category that training never saw ({examples}), which counts as "
        "none of them.",
        int(counts[places == _UNSEEN].sum()),
        "row",
        (value or "(missing)" for value in compress(column.values, places == _UNSEEN)),
        name=quoted(rule.name),
    )
    if len(rule.categories) == 2:
        return np.where(places == _UNSEEN, 0.5, places)[column.codes]
    return places[column.codes]


def _encode_sparse(rule: SparseRule, table: Table, notes: Notes) -> csr_matrix:
    from scipy.sparse import csr_matrix

    given: Any = table.sparse
    columns = given.indices + (table.first_index - rule.first_index)
    known = (columns >= 0) & (columns < rule.width)
    if not known.all():
        extra = len(np.unique(columns[~known]))
        notes.add(f"Ignored {counted(extra, 'feature')} that the training data did not have.")
    values, columns = given.data[known], columns[known]
    if rule.scales is not None:
        values /= np.array(rule.scales)[columns]
    starts = np.concatenate([[0], np.cumsum(known)])[given.indptr]
    return csr_matrix((values, columns, starts), shape=(len(table), rule.width))


def _note_filled(name: str, count: int, fill: str, notes: Notes) -> None:
    template = "Filled {count} of {name} with {fill}, as learned in training."
    notes.count(template, count, "missing value", name=quoted(name), fill=fill)
