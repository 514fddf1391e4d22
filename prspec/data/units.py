"""A column's unit, which a later file must share with the training data."""

import numpy as np

from prspec.data.cells import DURATION, PERCENT, any_amount, are_plain, is_currency, parse_amount
from prspec.data.table import Column, Origin, Table, Text
from prspec.errors import DataError
from prspec.wording import quoted

_CELLS_JUDGED = 50
_NAMES = {"": "plain numbers", PERCENT: "percentages", DURATION: "times such as 1:07"}


def unit_of(column: Column, origin: Origin, name: str) -> str:
    """What the file declares, or else what the cells show. Empty for plain numbers."""
    declared = dict(origin.units or ()).get(name, "")
    if declared or not isinstance(column, Text):
        return declared
    if are_plain(cells := column.values[:_CELLS_JUDGED]):
        return ""
    amounts = (parse_amount(cell) or parse_amount(cell, ",") for cell in cells)
    return max((amount.unit for amount in amounts if amount), default="")


def check_unit(table: Table, name: str, trained: str) -> None:
    column = table.columns[name]
    if (found := unit_of(column, table.origin, name)) == trained:
        return
    if not (found and trained) and is_currency(found or trained):
        return  # beside a currency, a bare number has the same scale
    if not found:
        cells = map(any_amount, column.values) if isinstance(column, Text) else column
        sizes = np.abs(np.array([*cells], np.float64))
        # A spreadsheet holds percentages as fractions, and 0 is the same in any unit.
        if not (sizes > (1 if trained == PERCENT else 0)).any():
            return
    raise DataError(
        f"{table.source}: {quoted(name)} holds {_NAMES.get(found, found)}, but the training data "
        f"held {_NAMES.get(trained, trained)}. Write it in the same way in all files."
    )
