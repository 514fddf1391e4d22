"""From a table to a matrix, by rules that are learned from the training rows alone."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from prspec.data.cells import MISSING, match_values, sorted_values
from prspec.data.columns import as_numbers, interpret
from prspec.data.frames import table_of
from prspec.data.matching import aligned, check_same_storage, text_keeper
from prspec.data.readers import read_table
from prspec.data.rules import CategoryRule, NumberRule, Rules, SparseRule
from prspec.data.table import Indices, Numbers, Origin, Table, Text
from prspec.errors import DataError
from prspec.wording import counted, listed, quoted

if TYPE_CHECKING:
    from scipy.sparse import csr_matrix

# The one-hot columns of a single feature may fill 2 GiB.
_MAX_ONE_HOT_CELLS = 2**28
_BLOCK_ROWS = 8192
_UNSEEN, _MISSING = -1, -2


@dataclass(frozen=True)
class Encoder:
    rules: Rules
    # What fitting did. A loaded encoder has none.
    notes: list[str] = field(default_factory=list, compare=False)

    @classmethod
    def fit(cls, features: Table, *, standardize: bool = False) -> Encoder:
        if not len(features):
            raise DataError(f"{features.source}: there are no rows to learn from.")
        notes: list[str] = []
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
        notes: list[str],
    ) -> Encoder:
        if standardize:
            notes.append(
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
        )
        return cls(rules, notes)

    @property
    def feature_names(self) -> list[str]:
        if sparse := self.rules.sparse:
            return [f"x{sparse.first_index + j}" for j in range(sparse.width)]
        return [name for rule in self.rules.columns for name in rule.feature_names]

    def read(self, source: str | Path) -> Table:
        """Read rows to predict on."""
        return read_table(source, keep_text=self.keep_text)

    def keep_text(self, found: Origin) -> Collection[str]:
        """Keeps categories such as 01 and 1 apart."""
        return text_keeper(self.origin, self.columns, self.categorical)(found)

    @property
    def columns(self) -> list[str]:
        return [rule.name for rule in self.rules.columns]

    @property
    def categorical(self) -> list[str]:
        return [rule.name for rule in self.rules.columns if isinstance(rule, CategoryRule)]

    def transform(self, table: Table, notes: list[str] | None = None) -> Numbers | csr_matrix:
        """One row of features for each row. What was filled in or ignored is added to `notes`."""
        notes = [] if notes is None else notes
        check_same_storage(table, sparse=self.rules.sparse is not None)
        if self.rules.sparse:
            return _encode_sparse(self.rules.sparse, table, notes)
        table = self._aligned(table, notes)
        prepared = [
            _encode_numbers(rule, table, notes)
            if isinstance(rule, NumberRule)
            else _category_places(rule, table.text(rule.name), notes)
            for rule in self.rules.columns
        ]
        edges = np.cumsum([0, *(len(rule.feature_names) for rule in self.rules.columns)])
        matrix = np.empty((len(table), edges[-1]))
        # By blocks, since writing whole columns into a row-major matrix misses the cache.
        for start in range(0, len(table), _BLOCK_ROWS):
            rows = slice(start, start + _BLOCK_ROWS)
            for rule, values, left, right in zip(
                self.rules.columns, prepared, edges, edges[1:], strict=False
            ):
                if isinstance(rule, NumberRule):
                    matrix[rows, left] = values[rows]
                elif len(rule.categories) == 2:
                    matrix[rows, left] = np.where(values[rows] == _UNSEEN, 0.5, values[rows])
                else:
                    matrix[rows, left:right] = values[rows, None] == np.arange(right - left)
        return matrix

    def transform_any(self, X: Any) -> Numbers | csr_matrix:
        """`transform` for a file's path, a data frame, an array or a sparse matrix."""
        if isinstance(X, str | Path):
            return self.transform(self.read(X))
        if not (sparse := self.rules.sparse):
            return self.transform(table_of(X))
        from scipy.sparse import csr_matrix

        if (matrix := csr_matrix(X)).shape[1] != sparse.width:
            raise DataError(f"X has {matrix.shape[1]} features, and the model takes {sparse.width}")
        return self.transform(table_of(matrix, sparse.first_index))

    def to_json(self) -> dict[str, Any]:
        return self.rules.model_dump(mode="json")

    @classmethod
    def from_json(cls, data: object) -> Encoder:
        return cls(Rules.checked(data))

    @property
    def origin(self) -> Origin:
        return Origin(tuple(self.rules.file_columns), self.rules.has_header, self.rules.target)

    def _aligned(self, table: Table, notes: list[str]) -> Table:
        rules, trained = self.rules, self.origin
        result = aligned(table, trained, self.columns)
        if table.origin.has_header and not trained.has_header:
            # A few rows of text cannot show whether the first is a header. The categories can.
            for rule in rules.columns:
                if isinstance(rule, CategoryRule) and set(rule.categories) & set(table.names):
                    raise DataError(
                        f"{table.source}: the first row could be a header or data. "
                        "Put a row of column names above it."
                    )
        if table.origin.has_header != trained.has_header:
            notes.append("Matched the columns by position, since one of the files has no header.")
        return result


def _fit_numbers(name: str, numbers: Numbers, standardize: bool, notes: list[str]) -> NumberRule:
    missing = np.isnan(numbers)
    fill = 0.0 if missing.all() else 2 * float(np.median(numbers[~missing] / 2))
    note_filled(name, int(missing.sum()), f"the training median, {fill:g}", notes)
    center, scale = 0.0, 1.0
    if standardize:
        filled = np.where(missing, fill, numbers)
        if filled.min() == filled.max():
            center = fill
        else:
            # Dividing by a power of two is exact, and keeps the squares from overflowing.
            unit = np.ldexp(0.5, np.frexp(np.abs(filled).max())[1])
            filled /= unit
            center, scale = float(filled.mean() * unit), float(filled.std() * unit) or 1.0
    return NumberRule(name=name, fill=fill, center=center, scale=scale)


def check_one_hot(name: str, categories: int, rows: int) -> None:
    if categories * rows > _MAX_ONE_HOT_CELLS:
        raise DataError(
            f"{quoted(name)} has {categories} categories, too many to give each a column in "
            f"{rows} rows. Group them, or leave the column out with --drop."
        )


def fit_categories(name: str, column: Text, notes: list[str]) -> CategoryRule:
    counts = dict(zip(column.values, column.counts().tolist(), strict=True))
    missing = counts.pop("", 0)
    categories = sorted_values(counts)
    check_one_hot(name, len(categories), len(column.codes))
    fill = max(categories, key=counts.__getitem__, default=None)
    if len(categories) == 2:
        no, yes = map(quoted, categories)
        notes.append(f"Encoded {quoted(name)} as 0 for {no} and 1 for {yes}.")
    elif categories:
        notes.append(f"One-hot encoded {quoted(name)}: {listed(categories)}.")
    if fill is not None:
        note_filled(name, missing, f"the most frequent in training, {quoted(fill)}", notes)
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


def _encode_numbers(rule: NumberRule, table: Table, notes: list[str]) -> Numbers:
    numbers = as_numbers(table, rule.name)
    missing = np.isnan(numbers)
    if missing.any():
        note_filled(rule.name, int(missing.sum()), f"the training median, {rule.fill:g}", notes)
        numbers = np.where(missing, rule.fill, numbers)
    if (rule.center, rule.scale) == (0, 1):
        return numbers
    with np.errstate(over="ignore"):
        numbers = (numbers - rule.center) / rule.scale
    if (overflowed := np.isinf(numbers)).any():
        where = table.locate(overflowed.argmax(), rule.name)
        raise DataError(f"{where}: the value is too large to standardise.")
    return numbers


def _category_places(rule: CategoryRule, column: Text, notes: list[str]) -> Indices:
    places = np.array(match_values(column.values, rule.categories), np.intp)
    places[(places == _UNSEEN) & [value in MISSING for value in column.values]] = _MISSING
    counts = column.counts()
    if unseen := [v for v, place in zip(column.values, places, strict=True) if place == _UNSEEN]:
        notes.append(
            f"In {counted(int(counts[places == _UNSEEN].sum()), 'row')}, {quoted(rule.name)} has "
            f"a category that training never saw ({listed(unseen)}), which counts as none of them."
        )
    if rule.fill is not None:
        how = f"the most frequent in training, {quoted(rule.fill)}"
        note_filled(rule.name, int(counts[places == _MISSING].sum()), how, notes)
        places[places == _MISSING] = rule.categories.index(rule.fill)
    return places[column.codes]


def _encode_sparse(rule: SparseRule, table: Table, notes: list[str]) -> csr_matrix:
    from scipy.sparse import csr_matrix

    given: Any = table.sparse
    columns = given.indices + (table.first_index - rule.first_index)
    known = (columns >= 0) & (columns < rule.width)
    if not known.all():
        extra = len(np.unique(columns[~known]))
        notes.append(f"Ignored {counted(extra, 'feature')} that the training data did not have.")
    values, columns = given.data[known], columns[known]
    if rule.scales is not None:
        values /= np.array(rule.scales)[columns]
    starts = np.concatenate([[0], np.cumsum(known)])[given.indptr]
    return csr_matrix((values, columns, starts), shape=(len(table), rule.width))


def note_filled(name: str, count: int, how: str, notes: list[str]) -> None:
    if count:
        notes.append(f"Filled {counted(count, 'missing value')} of {quoted(name)} with {how}.")
