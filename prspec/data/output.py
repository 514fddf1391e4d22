"""Predictions as CSV that is safe to open in a spreadsheet."""

import csv
import re
from collections.abc import Iterable, Sequence
from functools import cache
from typing import TextIO

import numpy as np

from prspec.arrays import Vector
from prspec.data.cells import any_number

# A spreadsheet set to split at semicolons or tabs also starts a cell after one.
_FORMULA_START = re.compile(r'(^|[;\t\r\n])(?=[\s"]*[-+=@－＋＝＠])')


def write_predictions(
    stream: TextIO,
    header: Sequence[str] | None,
    columns: Sequence[Sequence[object] | Vector],
) -> None:
    """Write columns of labels or numbers. With no header, continue an earlier block of rows."""
    writer = csv.writer(stream, lineterminator="\n")
    if header is not None:
        writer.writerow(map(_inert, header))
    writer.writerows(zip(*map(_cells, columns), strict=True))


def _cells(column: Sequence[object] | Vector) -> Iterable[object]:
    if isinstance(column, np.ndarray) and column.dtype.kind in "fiub":
        return list(column.tolist())
    return map(cache(_inert), map(str, column))


def _inert(text: str) -> str:
    """With an apostrophe before whatever could start a formula. -1, +1 and a bare sign cannot."""
    if text in ("+", "-") or (any_number(text) is not None and text[-1] not in "fFyY"):
        return text
    return _FORMULA_START.sub(r"\1'", text.replace("\r\n", "\n").replace("\r", "\n"))
