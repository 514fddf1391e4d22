"""Interpret a column as numbers or as categories, and refuse one that is neither."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from prspec.data.cells import (
    MISSING,
    PLAIN_NUMBER,
    DecimalMark,
    any_number,
    parse_number,
    spelling_key,
)
from prspec.data.notes import Notes
from prspec.data.table import Column, Numbers, Table, Text
from prspec.errors import DataError
from prspec.wording import listed, quoted

# Such as $1,200, 12.5 kg, 40%, (3.5) and 7-.
_AMOUNT = re.compile(r"[-+(<>~]?\s?[$€£¥₹]?\s?-?[.,]?\d[\d.,\s]*(?:[^\d\s]{1,8}\d?)?")
_NESTED = re.compile(r"\[.*\d.*\]|\{.*\}", re.DOTALL)
WAYS_OUT = "or name the column in --drop, or in --categorical if it holds categories"


def interpret(table: Table, name: str, notes: Notes) -> Column:
    """The column as numbers if it is meant as numbers, otherwise as categories."""
    column = table.columns[name]
    if not isinstance(column, Text):
        return as_numbers(table, name)
    if column.categorical:
        return column
    if all(map(PLAIN_NUMBER["."].fullmatch, column.values)):  # the usual case, and a quick test
        return as_numbers(table, name, ways_out=WAYS_OUT)
    counts = zip(column.values, column.counts().tolist(), strict=True)
    present = {value: count for value, count in counts if value not in MISSING}
    numbers = [value for value in present if any_number(value) is not None]
    number_cells = sum(present[value] for value in numbers)
    if 2 * len(numbers) > len(present) or 2 * number_cells >= sum(present.values()):
        return as_numbers(table, name, ways_out=WAYS_OUT)

    amounts = [value for value in present if _AMOUNT.fullmatch(value)]
    # A few values that repeat, such as 1st and 2nd or 36 months and 60 months, are categories.
    seldom_repeat = 2 * len(amounts) > sum(present.values())
    sign = r"\d[.,]\d|[$€£¥₹%]" + (r"|\d \D" if seldom_repeat else "")
    measured = len(amounts) > 12 or any(re.search(sign, amount) for amount in amounts)
    nested = [value for value in present if _NESTED.fullmatch(value)]
    if 2 * len(nested) > len(present) > 12:
        odd, what = nested[0], "is a list or a record. Give each of its parts a column"
    elif 2 * len(amounts) > len(present) and measured:
        odd = next(value for value in amounts + list(present) if any_number(value) is None)
        what = "is not a plain number. Remove the units and symbols"
    else:
        if numbers:
            notes.add(
                f"{quoted(name)} holds mostly words, so its numbers ({listed(numbers, 3)}) are "
                "categories too."
            )
        return as_categories(table, name, notes)
    where = table.locate(column.among({odd}).argmax(), name)
    raise DataError(f"{where}: {quoted(odd)} {what}, {WAYS_OUT}.")


def as_numbers(table: Table, name: str, *, ways_out: str = "or empty the cell") -> Numbers:
    """The column's finite values, with NaN where one is missing."""
    column = table.columns[name]
    numbers = _parse(table, name, column, ways_out) if isinstance(column, Text) else column
    if (infinite := np.isinf(numbers)).any():
        raise DataError(
            f"{table.locate(infinite.argmax(), name)}: the value is infinite. "
            "Correct it, or empty the cell to mark it as missing."
        )
    return numbers


def _parse(table: Table, name: str, column: Text, ways_out: str) -> Numbers:
    def read(mark: DecimalMark) -> list[float | None]:
        return [np.nan if cell in MISSING else parse_number(cell, mark) for cell in column.values]

    def refuse(cells: Sequence[str], why: str) -> DataError:
        row = column.among(set(cells)).argmax()
        cell = column.values[column.codes[row]]
        return DataError(f"{table.locate(row, name)}: {quoted(cell)} {why}")

    marks = ",." if table.points_may_group or table.decimal_mark == "," else ","
    marked = [cell for cell in column.values if any(mark in cell for mark in marks)]
    point = read(".")
    comma = read(",") if marked else point
    if None in point and None in comma:
        words = [cell for cell in column.values if cell not in MISSING and any_number(cell) is None]
        if words:
            raise refuse(words, f"is not a number. Correct it, {ways_out}.")
        usual = min(point, comma, key=lambda reading: reading.count(None))
        odd = [cell for cell, value in zip(column.values, usual, strict=True) if value is None]
        raise refuse(odd, "has another decimal mark than the rest of the column. Use only one.")
    if None in point or None in comma:
        values = comma if None in point else point
    elif marked and table.decimal_mark is None:
        raise refuse(
            marked,
            "may have a decimal mark or a thousands separator, and nothing in the file says which. "
            "Save it with commas between cells, decimal points and no thousands separators.",
        )
    else:
        values = comma if table.decimal_mark == "," else point
    return np.array(values, np.float64)[column.codes]


def missing_spellings(values: Sequence[str]) -> frozenset[str]:
    """What stands for a missing value in a column that has these."""
    words = [value for value in values if value not in MISSING]
    # Among codes such as EU and AS, NA is North America or Namibia.
    is_code = len(words) > 1 and all(re.fullmatch("[A-Z]{2}", word) for word in words)
    return MISSING - {"NA"} if is_code else MISSING


def as_typed(table: Table, name: str) -> Text:
    """The column as categories, one for each spelling. Missing values become empty cells."""
    column = table.text(name)
    missing = missing_spellings(column.values)
    blanked = column.respelled("" if value in missing else value for value in column.values)
    return replace(blanked, categorical=True)


def as_categories(table: Table, name: str, notes: Notes) -> Text:
    """The column as categories, each in its most frequent spelling."""
    column = as_typed(table, name)
    usual: dict[str, str] = {}
    counts = dict(zip(column.values, column.counts().tolist(), strict=True))
    for value in sorted(counts, key=lambda value: (-counts[value], value)):
        usual.setdefault(spelling_key(value), value)
    spellings = {value: usual[spelling_key(value)] for value in column.values}
    changed = {value: spelling for value, spelling in spellings.items() if value != spelling}
    for value, spelling in changed.items():
        # Case can be the whole difference between letters, or genotypes such as Aa and aa.
        if len(value) <= 2 and value.isalpha() and value.lower() not in ("no", "ok"):
            raise DataError(
                f"{table.locate(column.among({value}).argmax(), name)}: {quoted(value)} and "
                f"{quoted(spelling)} differ only in case. Spell them alike if they are one value, "
                "or name the column in --categorical to keep them apart."
            )
    if changed:
        notes.add(
            f"In {quoted(name)}, read {listed(changed)} as {listed(changed.values())}; "
            "--categorical keeps spellings apart."
        )
    return column.respelled(spellings.values())
