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
from prspec.data.cells import any_number, match_values, sorted_values
from prspec.data.columns import as_categories, as_numbers, as_typed, blank_missing, interpret
from prspec.data.matching import aligned, check_same_storage, find_column, text_keeper
from prspec.data.sources import read_table
from prspec.data.table import Column, Indices, Origin, Table, Text, row_indices
from prspec.errors import DataError
from prspec.wording import counted, listed, quoted

# Up to so many labels are taken for classes, whatever they look like.
_FEW_CLASSES = 20
_SPREADSHEET_ERRORS = ("#DIV/0!", "#NAME?", "#NULL!", "#NUM!", "#REF!", "#VALUE!")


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
        y, classes, codes = as_numbers(table, target_name), [], np.empty(0, np.intp)
    else:
        labels = checked_labels(table, target_name, target_name in typed, notes)
        classes = sorted_values(labels.values)
        y, codes = _coded(labels, classes)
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
    y, codes = _coded(labels, training.classes)
    unseen = y[codes < 0]
    notes += unseen_labels(str(source), set(unseen), training.classes, len(unseen), len(y))
    return Dataset(features, target_name, y, notes, training.classes, codes)


def unseen_labels(
    source: str, unseen: Collection[str], classes: Sequence[str], count: int, rows: int
) -> list[str]:
    """A note on the `count` test rows whose labels are no training class."""
    shown = listed(sorted_values(unseen))
    if count == rows:
        raise DataError(
            f"{source} has the labels {shown}, but the classes in training were "
            f"{listed(classes)}. Spell the labels alike in both files."
        )
    note = f"Labels that training never saw ({shown}) count as errors, in {counted(count, 'row')}."
    return [note] if count else []


def without_totals(table: Table, notes: list[str]) -> Table:
    if not screening.ends_with_totals(table):
        return table
    notes.append("Left out the last row, which holds totals.")
    return table.take(np.arange(len(table) - 1))


def no_target(source: str, name: str) -> DataError:
    return DataError(
        f"{source} has no values in the target column, {quoted(name)}. "
        "Fill it in, or choose another with --target."
    )


def labelled(table: Table, name: str, notes: list[str]) -> Table:
    column = table.columns[name]
    missing = blank_missing(column).among({""}) if isinstance(column, Text) else np.isnan(column)
    if missing.all():
        raise no_target(table.source, name)
    return without_unlabelled(table, name, missing, notes)


def without_unlabelled(table: Table, name: str, missing: Any, notes: list[str]) -> Table:
    if not missing.any():
        return table
    notes.append(f"Left out {counted(int(missing.sum()), 'row')} with no {quoted(name)}.")
    return table.take(~missing)


def checked_labels(table: Table, name: str, typed: bool, notes: list[str]) -> Text:
    labels = as_typed(table, name) if typed else as_categories(table, name, notes)
    if len(labels.values) == 1:
        raise DataError(
            f"{table.source} has only one class: {quoted(name)} is always "
            f"{quoted(labels.values[0])}. Add rows of another, or choose the target with --target."
        )
    if typed:
        return labels
    numbers = {label: any_number(label) for label in labels.values}
    fractions = any(number is not None and number % 1 > 0 for number in numbers.values())
    if len(numbers) > _FEW_CLASSES and (fractions or 3 * len(numbers) > len(table)):
        raise DataError(
            f"{table.source}: the target, {quoted(name)}, has {len(numbers)} different values in "
            f"{len(table)} rows, which do not look like classes. Choose another with --target, "
            "use a regression spec, or name it in --categorical if they are classes."
        )
    for label, number in numbers.items():
        if (number is not None and np.isinf(number)) or label in _SPREADSHEET_ERRORS:
            where = table.locate(labels.among({label}).argmax(), name)
            raise DataError(f"{where}: {quoted(label)} is no label. Correct it or empty the cell.")
    words = labels.among({label for label, number in numbers.items() if number is None})
    in_words = labels.counts()[[number is None for number in numbers.values()]].sum()
    if 0 < in_words <= max(1, len(table) / 20) and len(table) > 4:
        word = labels.values[labels.codes[words.argmax()]]
        raise DataError(
            f"{table.locate(words.argmax(), name)}: {quoted(word)} is a word among labels that "
            "are numbers. Correct it, or name the column in --categorical if it is a class."
        )
    lone = [
        label for label, count in zip(labels.values, labels.counts(), strict=True) if count == 1
    ]
    if lone and len(table) > _FEW_CLASSES:
        notes.append(f"Some classes have only one row, as a typing error would: {listed(lone)}.")
    return labels


def _coded(labels: Text, classes: Sequence[str]) -> tuple[NDArray[Any], Indices]:
    places = match_values(labels.values, classes)
    spelled = [classes[p] if p >= 0 else v for p, v in zip(places, labels.values, strict=True)]
    return np.array(spelled, object)[labels.codes], np.array(places, np.intp)[labels.codes]


def class_codes(labels: Text, classes: Sequence[str]) -> Indices:
    return np.array(match_values(labels.values, classes), np.intp)[labels.codes]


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
