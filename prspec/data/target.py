"""The target column: rows without a value, and labels that are fit to be classes."""

from collections.abc import Collection, Sequence

import numpy as np

from prspec.arrays import Vector
from prspec.data.cells import any_number, marks_no_number, match_values, sorted_values
from prspec.data.columns import as_numbers, missing_spellings, respelled
from prspec.data.notes import Notes
from prspec.data.table import Column, Numbers, Table, Text
from prspec.errors import DataError
from prspec.wording import listed, quoted

# Up to so many labels are taken for classes, whatever they look like.
_FEW_CLASSES = 20
_SPREADSHEET_ERRORS = ("#DIV/0!", "#NAME?", "#NULL!", "#NUM!", "#REF!", "#VALUE!")


def no_target(source: str, name: str) -> DataError:
    return DataError(
        f"{source} has no values in the target column, {quoted(name)}. "
        "Fill it in, or choose another with --target."
    )


def is_missing(column: Column, blanks: Collection[str]) -> Vector:
    return column.among(blanks) if isinstance(column, Text) else np.isnan(column)


def labelled(table: Table, name: str, blanks: Collection[str], notes: Notes) -> Table:
    """The rows whose target is neither NaN nor one of `blanks`."""
    column = table.columns[name]
    missing = is_missing(column, blanks)
    if not missing.any():
        return table
    template, marks = "Left out {count} with no {name}.", []
    if isinstance(column, Text) and (marks := sorted(filter(None, blanks))):
        template = "Left out {count} with no {name}, counting {examples} as missing"
        template += "; --classes can name such a word." if any(map(str.isalpha, marks)) else "."
    notes.count(template, int(missing.sum()), "row", marks, name=quoted(name))
    return table.take(~missing)


def with_all_targets(table: Table, names: Sequence[str], notes: Notes) -> Table:
    for name in names:
        cells = column.values if isinstance(column := table.columns[name], Text) else ()
        table = labelled(table, name, {*filter(marks_no_number, cells)}, notes)
    return table


def row_groups(table: Table, name: str) -> Text:
    labels = table.text(name)
    if (missing := labels.among(missing_spellings(labels.values, typed=True))).any():
        raise DataError(f"{table.locate(missing.argmax(), name)}: the row has no group.")
    return labels


def row_weights(table: Table, name: str) -> Numbers:
    weights = as_numbers(table, name, ways_out="or choose another column with --weights")
    if (unfit := ~(weights >= 0)).any():
        where = table.locate(unfit.argmax(), name)
        raise DataError(f"{where}: the weight is missing or negative. 0 leaves a row out.")
    return weights


def in_order(labels: Sequence[str], given: Sequence[str], notes: Notes) -> list[str]:
    """The classes as --classes lists them, and as the file spells them."""
    places = match_values(given, labels)
    found = [labels[place] for place in places if place >= 0]
    if sorted(found) != sorted(labels):
        raise DataError(
            f"--classes must name each class once, and it has {listed(given)} for the classes "
            f"{listed(sorted_values(labels))}."
        )
    if absent := [name for name, place in zip(given, places, strict=True) if place < 0]:
        notes.add(f"No row has the class {listed(absent)} of --classes, so it is left out.")
    return found


def checked_values(table: Table, name: str, notes: Notes) -> Numbers:
    """A regression's target."""
    return as_numbers(
        table, name, ways_out="or use a classifier's spec if the target is a class", notes=notes
    )


def checked_labels(
    table: Table, name: str, typed: bool, listed_by_user: bool, notes: Notes
) -> Text:
    """The rows without a label have been left out."""
    labels = table.text(name) if typed else respelled(table, name, table.text(name), notes)
    if "NA" in labels.values and not listed_by_user:
        notes.add(f"In {quoted(name)}, `NA` is a class; `--missing NA` leaves its rows out.")
    if len(labels.values) == 1:
        raise DataError(
            f"{table.source} has only one class: {quoted(name)} is always "
            f"{quoted(labels.values[0])}. Add rows of another, or choose the target with --target."
            + "".join(f" {note}" for note in notes)
        )
    if typed or listed_by_user:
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
        notes.add(f"Some classes have only one row, as a typing error would: {listed(lone)}.")
    return labels
