"""Find what is in a table but is no data to learn from: row ids, dates and a row of totals."""

import re
from typing import NamedTuple

import numpy as np

from prspec.data.cells import MISSING, any_number
from prspec.data.table import Column, Numbers, Origin, Table, Text

_ID_NAME = re.compile(
    r"(?i:(.*[\W_])?(id|uuid)|id[\W_].*|row[\W_]?(names?|id|no|number)|unnamed: 0"
    r"|__index_level_0__)|.*[a-z](Id|ID)"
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


def holds_dates(column: Column) -> bool:
    if not isinstance(column, Text):
        return False
    values = [value for value in column.values if value not in MISSING]
    return 2 * sum(bool(_DATE.fullmatch(value)) for value in values) > len(values)


def may_be_serial_dates(name: str, column: Column) -> bool:
    """A spreadsheet cell that has lost its format shows a date as a count of days."""
    return not isinstance(column, Text) and bool(_DATE_NAME.fullmatch(name))


def is_empty(column: Column) -> bool:
    if isinstance(column, Text):
        return MISSING.issuperset(column.values)
    return bool(np.isnan(column).all())


def has_id_name(origin: Origin, name: str) -> bool:
    unnamed = origin.has_header and name == "column1"
    return bool(_ID_NAME.fullmatch(name) or unnamed or _COUNTER_NAME.fullmatch(name))


def numbers_in(column: Column) -> Numbers:
    """The finite ones, in order."""
    if isinstance(column, Text):
        column = np.array([any_number(value) for value in column.values], float)[column.codes]
    return column[np.isfinite(column)]


class IdEvidence(NamedTuple):
    rows: int
    distinct: float
    #: Of the column's numbers: whether all are whole, how many are 1 above the last, their range.
    whole: bool
    steps: int
    span: float

    def names_rows(self, name: str) -> bool:
        if not self.whole:
            return False
        if self.steps > 0.9 * self.rows:
            return True  # The count may start again where two files were joined.
        # Real files repeat a few ids. A key that repeats often, such as a shop's, is a feature.
        if self.distinct < 0.9 * self.rows:
            return False
        return bool(_ID_NAME.fullmatch(name) or self.span < 1.1 * self.rows)


def is_row_id(table: Table, name: str) -> bool:
    """Whether the column names its rows, by the evidence of both its name and its values."""
    if not has_id_name(table.origin, name):
        return False
    column = table.columns[name]
    distinct = set(column.values) - MISSING if isinstance(column, Text) else np.unique(column)
    numbers = numbers_in(column)
    whole, steps = not (numbers % 1).any(), int((np.diff(numbers) == 1).sum())
    span = float(np.ptp(numbers)) if len(numbers) else 0.0
    return IdEvidence(len(table), len(distinct), whole, steps, span).names_rows(name)


def counts_rows(column: Column) -> bool:
    """Whether the values go up by one from each row to the next."""
    if isinstance(column, Text) or len(column) < ROWS_FOR_A_PATTERN:
        return False
    return bool(column[1] - column[0] == 1 and (np.diff(column) == 1).all())


def is_free_text(column: Column) -> bool:
    """Whether nearly every row has a word of its own, which says nothing of any other row."""
    if not isinstance(column, Text):
        return False
    rows = int(column.counts()[[value not in MISSING for value in column.values]].sum())
    return rows >= ROWS_FOR_A_PATTERN and len(column.values) > 0.9 * rows


def ends_with_totals(table: Table) -> bool:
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
