"""Interpret a column as numbers or as categories, and refuse one that is neither."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from prspec.data.cells import (
    DURATION,
    MISSING,
    PERCENT,
    PLAIN_NUMBER,
    Amount,
    DecimalMark,
    any_amount,
    any_number,
    are_plain,
    marks_no_number,
    parse_amount,
    spelling_key,
)
from prspec.data.notes import Notes
from prspec.data.table import Column, Numbers, Table, Text
from prspec.errors import DataError
from prspec.wording import listed, quoted

# Such as 12.5 kg, <0.5 and $3k.
MEASURE = re.compile(r"[-+(<>~]?\s?[$€£¥₹]?\s?-?[.,]?\d[\d.,\s]*(?:[^\d\s]{1,8}\d?)?")
_NESTED = re.compile(r"\[.*\d.*\]|\{.*\}", re.DOTALL)
# Such as PC 17599, V57 and 85123A.
_CODE = re.compile(r"[A-Z].*\d.*|\d{3,}[A-Z]+")
#: A scale such as 0, 1, 2, 3+ has no more levels than this.
_FEW_LEVELS = 12
_UNITS = {
    PERCENT: "percentages as fractions: 50% is 0.5",
    DURATION: "times as numbers, in units of the last field: 1:07 is 67",
}
WAYS_OUT = (
    "name it in --missing if it marks a missing value, or name the column in --drop, or in "
    "--categorical if it holds categories"
)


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
    present = {value: count for value, count in counts if not marks_no_number(value)}
    numbers = {value: count for value, count in present.items() if any_amount(value) is not None}
    if numbers and (
        2 * len(numbers) > len(present) or 2 * sum(numbers.values()) >= sum(present.values())
    ):
        if not _are_codes(present, numbers):
            return as_numbers(table, name, ways_out=WAYS_OUT, notes=notes)
    else:
        _refuse_measures(table, name, present)
    if numbers:
        words = listed((value for value in present if value not in numbers), 3)
        notes.add(
            f"{quoted(name)} mixes words ({words}) with numbers ({listed(numbers, 3)}), so all "
            "are categories. If the words mark missing values, name them in --missing."
        )
    return respelled(table, name, as_typed(table, name, notes, typed=False), notes)


def _are_codes(present: Mapping[str, int], numbers: Mapping[str, int]) -> bool:
    """Whether the words among these numbers are too regular to be slips of the pen."""
    words = {value: count for value, count in present.items() if value not in numbers}
    if not words or any(word.startswith("#") for word in words):  # a spreadsheet's errors
        return False
    if len(present) <= min(_FEW_LEVELS, sum(present.values()) / 2):
        return max(words.values()) > 1
    return sum(bool(_CODE.fullmatch(word)) for word in words) >= max(3, len(present) / 100)


def _refuse_measures(table: Table, name: str, present: Mapping[str, int]) -> None:
    """As categories, 12.5 kg and [1, 2] would lose their meaning."""
    measures = [value for value in present if MEASURE.fullmatch(value)]
    # A few values that repeat, such as 1st and 2nd or 36 months and 60 months, are categories.
    seldom_repeat = 2 * len(measures) > sum(present.values())
    sign = r"\d[.,]\d|[$€£¥₹%]" + (r"|\d \D" if seldom_repeat else "")
    measured = len(measures) > _FEW_LEVELS or any(re.search(sign, value) for value in measures)
    nested = [value for value in present if _NESTED.fullmatch(value)]
    if 2 * len(nested) > len(present) > _FEW_LEVELS:
        odd, what = nested[0], "is a list or a record. Give each of its parts a column"
    elif 2 * len(measures) > len(present) and measured:
        odd = next(value for value in [*measures, *present] if any_amount(value) is None)
        what = "is not a plain number. Remove the units and symbols"
    else:
        return
    where = table.locate(table.text(name).among({odd}).argmax(), name)
    raise DataError(f"{where}: {quoted(odd)} {what}, {WAYS_OUT}.")


def as_numbers(
    table: Table, name: str, *, ways_out: str = "or empty the cell", notes: Notes | None = None
) -> Numbers:
    """The column's finite values, with NaN where one is missing."""
    column = table.columns[name]
    numbers = _parse(table, name, column, ways_out, notes) if isinstance(column, Text) else column
    if (infinite := np.isinf(numbers)).any():
        raise DataError(
            f"{table.locate(infinite.argmax(), name)}: the value is infinite. "
            "Correct it, or empty the cell to mark it as missing."
        )
    return numbers


def _parse(table: Table, name: str, column: Text, ways_out: str, notes: Notes | None) -> Numbers:
    def read(mark: DecimalMark) -> list[Amount | None]:
        return [
            parse_amount(cell, mark) or (Amount(np.nan) if marks_no_number(cell) else None)
            for cell in column.values
        ]

    def refuse(cells: Sequence[str], why: str) -> DataError:
        row = column.among(set(cells)).argmax()
        cell = column.values[column.codes[row]]
        return DataError(f"{table.locate(row, name)}: {quoted(cell)} {why}")

    marks = ",." if table.points_may_group or table.decimal_mark == "," else ","
    if marks == "," and are_plain(column.values):
        return np.array([*map(float, column.values)])[column.codes]
    marked = [cell for cell in column.values if any(m in cell for m in marks) or "€" in cell]
    point = read(".")
    comma = read(",") if marked else point
    if None in point and None in comma:
        words = [
            cell for cell in column.values if any_amount(cell) is None and not marks_no_number(cell)
        ]
        if words:
            raise refuse(words, f"is not a number. Correct it, {ways_out}.")
        usual = min(point, comma, key=lambda reading: reading.count(None))
        odd = [cell for cell, value in zip(column.values, usual, strict=True) if value is None]
        raise refuse(odd, "has another decimal mark than the rest of the column. Use only one.")
    if None in point or None in comma:
        values = comma if None in point else point
    elif point != comma and table.decimal_mark is None:
        raise refuse(
            marked,
            "may have a decimal mark or a thousands separator, and nothing in the file says which. "
            "Save it with commas between cells, decimal points and no thousands separators.",
        )
    else:
        values = comma if table.decimal_mark == "," else point
    units: dict[str, list[str]] = {}
    for cell, amount in zip(column.values, values, strict=True):
        if amount and abs(amount.value) > 0:
            units.setdefault(amount.unit, []).append(cell)
    if not units.keys() & _UNITS:
        units.pop("", None)  # beside a currency, a bare number has the same scale
    if len(units) > 1:
        odd, *_, usual_cells = sorted(units.values(), key=len)
        raise refuse(odd, f"has another unit than {quoted(usual_cells[0])}. Use only one.")
    if notes:
        notes.add(*(f"In {quoted(name)}, read {_UNITS[unit]}." for unit in units.keys() & _UNITS))
    return np.array([amount and amount.value for amount in values], np.float64)[column.codes]


def missing_spellings(values: Sequence[str], typed: bool = False) -> set[str]:
    """Those of a column's values that stand for a missing one."""
    words = [value for value in values if not marks_no_number(value)]
    if words and all(any_number(word) is not None for word in words):
        return {*values} & MISSING if typed else {*values} - {*words}
    marks = {*values} & MISSING
    if typed:
        return {mark for mark in marks if not mark.isalpha()}
    # Among codes such as EU and APAC, NA is North America or Namibia.
    are_codes = all(re.fullmatch("(?!TRUE|YES)[A-Z]{2,5}", word) for word in words)
    return marks - {"NA"} if are_codes and len(words) > 1 else marks


def as_typed(table: Table, name: str, notes: Notes, *, typed: bool = True) -> Text:
    """The column as categories, one for each spelling. Missing values become empty cells."""
    column = table.text(name)
    missing = missing_spellings(column.values, typed)
    if marks := sorted(missing - {""}):
        way_out = "; --categorical keeps words as they are" if any(map(str.isalpha, marks)) else ""
        notes.add(f"In {quoted(name)}, read {listed(marks)} as missing{way_out}.")
    if "NA" in column.values and "NA" not in missing:
        notes.add(f"In {quoted(name)}, `NA` is a category; with `--missing NA` it is missing.")
    blanked = column.respelled("" if value in missing else value for value in column.values)
    return replace(blanked, categorical=True)


def respelled(table: Table, name: str, column: Text, notes: Notes) -> Text:
    """The categories of this column of the table, each in its most frequent spelling."""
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
