"""Tables from what a program holds: pandas and Polars frames, arrays and sparse matrices."""

from typing import Any

import numpy as np

from prspec.arrays import Vector
from prspec.data.cells import EXACT
from prspec.data.table import Column, Table, Text
from prspec.errors import DataError

_SOURCE = "X"


def table_of(X: Any, first_index: int = 1) -> Table:
    """Rows are numbered from 0. `first_index` is that of a sparse matrix's first column."""
    details: dict[str, Any] = {"row_number": lambda place: place, "decimal_mark": "."}
    if hasattr(X, "tocsr"):
        details |= {"sparse": X.tocsr().astype(np.float64), "first_index": first_index}
        return Table.of(_SOURCE, None, [], length=X.shape[0], **details)
    if hasattr(X, "columns") and all(isinstance(name, str) for name in X.columns):
        names = list(X.columns)
        if len(set(names)) < len(names):
            raise DataError("X has two columns of the same name")
        return Table.of(_SOURCE, names, [_series(X[name]) for name in names], **details)
    rows = X if isinstance(X, np.ndarray) else np.asarray(X, object)
    if rows.ndim != 2:
        raise DataError(f"X must have a row for each sample, not the shape {rows.shape}")
    return Table.of(_SOURCE, None, [column_of(values) for values in rows.T], **details)


def _series(series: Any) -> Column:
    values = np.asarray(series)
    # Both libraries turn whole numbers into floats where one is missing, and long codes collide.
    rounded = values.dtype.kind == "f" and (np.abs(values) > EXACT).any()
    return column_of(np.array(series.to_list(), object) if rounded else values)


def column_of(values: Vector) -> Column:
    """Whole numbers that float64 would merge stay text, in case they are labels or categories."""
    kind = values.dtype.kind
    if kind == "f" or (kind in "iu" and ((values >= -EXACT) & (values <= EXACT)).all()):
        return values.astype(np.float64)
    return Text.of(["" if value is None else str(value) for value in values])
