"""The target column: rows without a value, and labels that are fit to be classes."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prspec.data.cells import any_number, match_values, sorted_values
from prspec.data.columns import as_categories, as_numbers, as_typed, blank_missing
from prspec.data.table import Indices, Numbers, Table, Text
from prspec.errors import DataError
from prspec.wording import counted, listed, quoted

# Up to so many labels are taken for classes, whatever they look like.
_FEW_CLASSES = 20
_SPREADSHEET_ERRORS = ("#DIV/0!", "#NAME?", "#NULL!", "#NUM!", "#REF!", "#VALUE!")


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


def checked_values(table: Table, name: str) -> Numbers:
    """A regression's target."""
    return as_numbers(table, name, ways_out="or use a classifier's spec if the target is a class")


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


def coded(labels: Text, classes: Sequence[str]) -> tuple[NDArray[Any], Indices]:
    places = match_values(labels.values, classes)
    spelled = [classes[p] if p >= 0 else v for p, v in zip(places, labels.values, strict=True)]
    return np.array(spelled, object)[labels.codes], np.array(places, np.intp)[labels.codes]


def class_codes(labels: Text, classes: Sequence[str]) -> Indices:
    return np.array(match_values(labels.values, classes), np.intp)[labels.codes]
