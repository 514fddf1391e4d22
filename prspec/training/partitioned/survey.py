"""A first look at all the blocks."""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from prspec.arrays import Floats, Matrix
from prspec.data.batch import Batch
from prspec.data.source import Source
from prspec.errors import DataError
from prspec.kernels.samples import in_layout, is_sparse, layout_of
from prspec.language import Spec
from prspec.training.inputs import class_factors

_ROWS_LOOKED_AT = 32


@dataclass(frozen=True)
class Survey:
    parts: Source
    class_factors: Floats | None
    #: The summed weights of each class, or of all rows for regression, with those factors.
    mass: Floats
    #: Two equal rows, stored as the data are, that hold each feature's typical size.
    typical: Matrix
    #: Whether any sample's weight may differ from 1.
    weighted: bool

    @classmethod
    def of(cls, spec: Spec, parts: Source, class_weight: Any) -> "Survey":
        seen = parts.fold(partial(_look, len(parts.labels)), _joined)
        factors = class_factors(spec, class_weight, seen.mass if parts.labels else np.empty(0))
        mass = seen.mass if factors is None else seen.mass * factors
        if not mass.any():
            raise DataError("every sample weight is zero, so no sample is left to train on")
        sizes = np.nan_to_num(np.sqrt(seen.squares / np.maximum(seen.present, 1)), posinf=1e30)
        typical = in_layout(np.array([sizes, sizes]), seen.layout)
        return cls(parts, factors, mass, typical, seen.weighted or factors is not None)


class _Seen(NamedTuple):
    mass: Floats
    squares: Floats
    present: Floats
    layout: str
    weighted: bool


def _look(classes: int, block: Batch) -> _Seen:
    codes = block.target if classes else np.zeros(len(block.target), np.intp)
    mass = np.bincount(codes, block.weight, classes or 1).astype(np.float64)
    X = block.X[:: len(codes) // _ROWS_LOOKED_AT + 1].astype(np.float64)
    with np.errstate(all="ignore"):
        squares = (X.multiply(X) if is_sparse(X) else X * X).sum(axis=0)
    return _Seen(
        mass,
        np.ravel(squares),
        np.ravel((X != 0).sum(axis=0)),
        layout_of(block.X),
        block.weight is not None,
    )


def _joined(left: _Seen, right: _Seen) -> _Seen:
    sums = left.mass + right.mass, left.squares + right.squares, left.present + right.present
    return _Seen(*sums, left.layout, left.weighted)
