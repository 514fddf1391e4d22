"""A spec's columns, from a batch of rows."""

from collections.abc import Iterable

import numpy as np

from prspec.arrays import Vector
from prspec.data.batch import Batch
from prspec.data.domains import in_words, outside
from prspec.errors import DataError, RowError
from prspec.language.model import Column


def check_columns(columns: Iterable[Column], classes: int, batch: Batch) -> int:
    """Returns the number of rows, for a fold. Those of weight 0 are no part of the data."""
    for column in columns:
        if (values := batch.named(column.name)) is None:
            raise DataError(
                f"the spec reads the column `{column.name}`, and none was given. Name it with "
                f"--column {column.name}=NAME, or in Python give columns={{'{column.name}': ...}}."
            )
        if values.shape != (shape := (len(batch), classes) if column.per_class else (len(batch),)):
            each = ", with a value for each class" if column.per_class else ""
            raise DataError(
                f"the column `{column.name}` must have the shape {shape}{each}, not {values.shape}"
            )
        wrong = outside(column.domain, values).reshape(len(batch), -1)
        wrong = wrong if batch.weight is None else wrong & (batch.weight > 0)[:, None]
        if wrong.any():
            row, found = int(wrong.any(axis=1).argmax()), values.flat[wrong.argmax()]
            raise RowError(
                f"the column `{column.name}` must be {in_words(column.domain)}, and is "
                f"{'missing' if np.isnan(found) else f'{found:g}'} in row {{row}} (counted from 0)",
                row,
            )
    return len(batch)


def columns_of(columns: Iterable[Column], batch: Batch) -> list[Vector]:
    """As `Samples` takes them. One that the batch lacks is empty."""
    found = ((column, batch.named(column.name)) for column in columns)
    return [np.empty((0,) * (1 + c.per_class)) if values is None else values for c, values in found]
