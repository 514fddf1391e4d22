"""Find what is in a table but is no data to learn from: row ids, dates and a row of totals."""

import re

import numpy as np

from prspec.data.cells import MISSING, any_amount, any_number, marks_no_number
from prspec.data.columns import MEASURE
from prspec.data.notes import Notes
from prspec.data.table import Column, Origin, Table, Text

ID_NAME = re.compile(
    r"(?i:(.*[\W_])?(id|uuid)|id[\W_].*|row[\W_]?(names?|id|no|number)|unnamed: 0)"
    r"|.*[a-z](Id|ID)"
)
# These may also be measurements, such as an index of refraction or nitric oxide.
_COUNTER_NAME = re.compile(r"#|index|idx|row|no\.?|nr\.?|obs|case|sample|record", re.IGNORECASE)
_DATE_NAME = re.compile(r"(.*[\W_])?(date|datetime|timestamp)([\W_].*)?", re.IGNORECASE)
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DATE = re.compile(
    rf"(?:\d{{4}}([-/.])\d\d?\1\d\d?|\d\d?([-/])\d\d?\2\d\d(?:\d\d)?|\d\d?\.\d\d?\.\d{{4}}"
    rf"|\d\d?[- ]{_MONTH}[- ]\d{{2,4}}|{_MONTH} \d\d?,? \d{{4}})(?:[T ,]+\d\d?:\d\d.*)?",
    re.IGNORECASE,
)
_TOTAL = re.compile(r"(grand |sub)?totals?:?|sum:?", re.IGNORECASE)
_SUMMARY = re.compile(rf"{_TOTAL.pattern}|(average|mean):?", re.IGNORECASE)
# Fewer rows than this can be all different, or in order, by chance.
ROWS_FOR_A_PATTERN = 20
_VALUES_JUDGED = 2000
#: A spreadsheet adds its numbers before it rounds them.
_ROUNDED_SUM = 1e-3


def _some(column: Text) -> list[str]:
    """Values from all over the column, enough to tell what most of them are."""
    spread = column.values[:: 1 + len(column.values) // _VALUES_JUDGED]
    return [value for value in spread if value not in MISSING]


def holds_dates(column: Column) -> bool:
    if not isinstance(column, Text):
        return False
    values = _some(column)
    return 2 * sum(bool(_DATE.fullmatch(value)) for value in values) > len(values)


def has_date_name(name: str) -> bool:
    """A spreadsheet cell that has lost its format shows a date as a count of days."""
    return bool(_DATE_NAME.fullmatch(name))


def is_empty(column: Column) -> bool:
    if isinstance(column, Text):
        return all(map(marks_no_number, column.values))
    return bool(np.isnan(column).all())


def has_id_name(origin: Origin, name: str) -> bool:
    unnamed = origin.has_header and name == "column1"
    return bool(ID_NAME.fullmatch(name) or unnamed or _COUNTER_NAME.fullmatch(name))


def is_free_text(column: Column) -> bool:
    """Whether nearly every row has a word of its own, which says nothing of any other row."""
    if not isinstance(column, Text):
        return False
    absent = [column.values.index(mark) for mark in MISSING.intersection(column.values)]
    rows = int(np.delete(column.counts(), absent).sum())
    # Serial numbers among words, as on tickets, are ids even if people share them.
    share = 0.5 if any(value.isdigit() for value in _some(column)) else 0.9
    return rows >= ROWS_FOR_A_PATTERN and len(column.values) > share * rows


def holds_only_words(column: Column) -> bool:
    """Whether no cell that is looked at could be a number, a measure or a list."""
    return isinstance(column, Text) and all(
        value[0].isalnum() and any_amount(value) is None and not MEASURE.fullmatch(value)
        for value in _some(column)
    )


def without_totals(table: Table, notes: Notes) -> Table:
    if not (_ends_with_totals(table) or _ends_with_sums(table)):
        return table
    notes.add("Left out the last row, which holds totals.")
    return table.take(np.arange(len(table) - 1))


def _ends_with_sums(table: Table) -> bool:
    """Whether each number in the last row is its column's sum, whatever the row is called."""
    found = False
    for column in sorted(table.columns.values(), key=lambda column: isinstance(column, Text)):
        if isinstance(column, Text):
            if any_amount(column.values[column.codes[-1]]) is None:
                continue
            column = np.array([*map(any_amount, column.values)], np.float64)[column.codes]
        if np.isnan(last := column[-1]):
            continue
        if not np.isclose(np.nansum(column[:-1]), last, rtol=_ROUNDED_SUM, atol=0):
            return False
        found |= bool(abs(last) > 3 * np.nanmax(np.abs(column[:-1]), initial=0) > 0)
    return found


def _ends_with_totals(table: Table) -> bool:
    """Whether the last row starts with a word such as Total, which no other row has there."""
    for column in table.columns.values():
        if not isinstance(column, Text):
            if np.isnan(column[-1]):
                continue
            return False
        if word := column.values[column.codes[-1]]:
            if not _SUMMARY.fullmatch(word) or column.counts()[column.codes[-1]] > 1:
                return False
            # Among words, `average` is more likely a grade than a summary.
            return bool(_TOTAL.fullmatch(word)) or any_number(column.values[0]) is not None
    return False
