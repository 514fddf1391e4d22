"""A table split into features and a target, ready to train on or to score against."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from prspec.data import screening
from prspec.data.cells import sorted_values
from prspec.data.columns import as_numbers, as_typed, interpret
from prspec.data.matching import aligned, check_same_storage, find_column, text_keeper
from prspec.data.readers import read_table
from prspec.data.table import Column, Indices, Origin, Table, Text, row_indices
from prspec.data.target import checked_labels, checked_values, coded, labelled, unseen_labels
from prspec.errors import DataError
from prspec.wording import quoted


@dataclass(frozen=True, eq=False)
class Dataset:
    features: Table
    target_name: str
    # Numbers for regression; otherwise an object array of the labels as they were typed.
    y: NDArray[Any]
    notes: list[str]
    # Both are empty for regression. A test row whose label is no training class has code -1.
    classes: list[str] = field(default_factory=list)
    codes: Indices = field(default_factory=lambda: np.empty(0, np.intp))

    @property
    def regression(self) -> bool:
        return not self.classes

    def __len__(self) -> int:
        return len(self.y)

    def take(self, rows: ArrayLike) -> Dataset:
        """Some of the rows, with the classes of the whole."""
        chosen = row_indices(rows, len(self))
        codes = self.codes if self.regression else self.codes[chosen]
        return replace(self, features=self.features.take(chosen), y=self.y[chosen], codes=codes)


@dataclass(frozen=True)
class Choice:
    """The columns of a source as the user named them; see `read_dataset`."""

    source: str
    target: str | None = None
    drop: Sequence[str] = ()
    regression: bool = False
    categorical: Sequence[str] = ()
    keep: Sequence[str] = ()

    def _find(self, wanted: Sequence[str], names: Sequence[str]) -> list[str]:
        return [find_column(self.source, name, names) for name in wanted]

    def _target(self, names: Sequence[str]) -> str:
        if self.target is not None:
            return self._find([self.target], names)[0]
        # pandas stores a frame's index after its columns.
        unwanted = {*self._find(self.drop, names), "__index_level_0__"}
        return next((name for name in reversed(names) if name not in unwanted), names[-1])

    def texts(self, origin: Origin) -> list[str]:
        typed = self._find(self.categorical, origin.names)
        return typed + ([] if self.regression else [self._target(origin.names)])

    def among(self, names: Sequence[str]) -> tuple[str, list[str], list[str], list[str]]:
        """The target, and the columns that are dropped, categorical and kept."""
        target, dropped = self._target(names), self._find(self.drop, names)
        if target in dropped:
            raise DataError(f"{quoted(target)} is the target, so it cannot be dropped.")
        return target, dropped, self._find(self.categorical, names), self._find(self.keep, names)


def read_dataset(
    source: str | Path,
    *,
    target: str | None = None,
    drop: Sequence[str] = (),
    regression: bool = False,
    categorical: Sequence[str] = (),
    keep: Sequence[str] = (),
) -> Dataset:
    """Read training data. Columns are given by name or by number, counting from 1.

    `categorical` columns are categories exactly as typed, even if they look like numbers.
    `keep` columns are features even if they look like row ids, dates or free text.
    """
    choice = Choice(str(source), target, drop, regression, categorical, keep)
    table = read_table(source, keep_text=choice.texts)
    if table.sparse is not None and (drop or keep):
        raise DataError(f"{source} is a LIBSVM file, whose features cannot be chosen by name.")
    target_name, dropped, typed, kept = choice.among(table.names)

    notes = list(table.notes)
    table = replace(table, origin=replace(table.origin, target=target_name))
    table = labelled(without_totals(table, notes), target_name, notes)
    if regression:
        y, classes, codes = checked_values(table, target_name), [], np.empty(0, np.intp)
    else:
        labels = checked_labels(table, target_name, target_name in typed, notes)
        classes = sorted_values(labels.values)
        y, codes = coded(labels, classes)
    features = _features(table.without({target_name, *dropped}), typed, kept, notes)
    return Dataset(features, target_name, y, notes, classes, codes)


def read_test_dataset(source: str | Path, training: Dataset) -> Dataset:
    """Read labelled rows to score a model on, with the training data's columns and classes."""
    trained, target_name = training.features.origin, training.target_name
    wanted = [*training.features.names, target_name]
    texts = [name for name, c in training.features.columns.items() if isinstance(c, Text)]
    texts += [] if training.regression else [target_name]
    table = read_table(source, keep_text=text_keeper(trained, wanted, texts))
    check_same_storage(table, sparse=training.features.sparse is not None)
    notes = list(table.notes)
    table = labelled(aligned(without_totals(table, notes), trained, wanted), target_name, notes)
    features = table.without({target_name})
    if training.regression:
        return Dataset(features, target_name, as_numbers(table, target_name), notes)

    labels = table.text(target_name)
    y, codes = coded(labels, training.classes)
    unseen = y[codes < 0]
    notes += unseen_labels(str(source), set(unseen), training.classes, len(unseen), len(y))
    return Dataset(features, target_name, y, notes, training.classes, codes)


def without_totals(table: Table, notes: list[str]) -> Table:
    if not screening.ends_with_totals(table):
        return table
    notes.append("Left out the last row, which holds totals.")
    return table.take(np.arange(len(table) - 1))


def _features(
    table: Table, typed: Collection[str], kept: Collection[str], notes: list[str]
) -> Table:
    """Settle each column's kind on the whole file, so that all folds agree on it."""
    columns: dict[str, Column] = {}
    for name in table.names:
        is_row_id = partial(screening.is_row_id, table, name)
        if (column := feature(table, name, typed, kept, notes, is_row_id)) is not None:
            columns[name] = column
            if name not in kept and screening.counts_rows(column):
                notes.append(counter_note(name))
    if not columns and not (table.sparse is not None and table.sparse.shape[1]):
        raise no_features(table, notes)
    return replace(table, columns=columns)


def feature(
    table: Table,
    name: str,
    typed: Collection[str],
    kept: Collection[str],
    notes: list[str],
    is_row_id: Callable[[], bool],
) -> Column | None:
    """The column as numbers or as categories; None if it is nothing to learn from."""
    raw, screened = table.columns[name], name not in kept
    if name in typed:
        return as_typed(table, name)
    if screened and screening.is_empty(raw):
        reason = "is empty"
    elif screened and is_row_id():
        reason = "looks like a row id"
    elif screened and screening.holds_dates(raw):
        reason = "holds dates"
    elif screening.is_free_text(column := interpret(table, name, notes)) and screened:
        reason = "has different text in nearly every row, like a row id"
    else:
        if screened and screening.may_be_serial_dates(name, column):
            notes.append(f"{quoted(name)} is used as a number. If it holds dates, --drop it.")
        return column
    notes.append(f"Left out {quoted(name)}, which {reason}; --keep uses it all the same.")
    return None


def counter_note(name: str) -> str:
    return f"{quoted(name)} goes up by one in each row. If it is a row id, --drop it."


def no_features(table: Table, notes: list[str]) -> DataError:
    return DataError(
        " ".join([f"{table.source} has no features besides the target.", *notes])
        + (" Is its separator a comma, semicolon, tab or bar?" * (len(table.origin.names) == 1))
    )
