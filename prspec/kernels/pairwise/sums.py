"""Weighted sums of a formula over the samples of a model, which are made ready once."""

from typing import Any

import numpy as np
from scipy.sparse import csr_array

from prspec.arrays import Floats, Matrix
from prspec.kernels import threads
from prspec.kernels.pairwise import Pairwise

#: The values in the panels that are kept between calls, and the panels joined into one.
_KEPT_VALUES, _JOINED = 1 << 23, 4
#: Panels with fewer rows than this are wide enough as they are.
_TALL = 256
#: With more zeros than this to a factor, as between many pairs of classes, they are skipped.
_SPARSE_ENOUGH = 16


class Sums:
    def __init__(self, pairs: Pairwise, factors: Floats) -> None:
        """`factors` has a row for each sum, and a column for each sample."""
        self._pairs, self._count, (height, width) = pairs, len(factors), pairs.U.shape
        kept = (2 * pairs.U.size if pairs.sparse else height * width) <= _KEPT_VALUES
        # Few calls for one row; for many, fewer rows to a block keep it in the cache.
        joined = _JOINED if kept and pairs.products and pairs.side >= _TALL else 1
        self._side, length = pairs.side // min(joined, 2), pairs.side * joined
        sparse = factors.size > _SPARSE_ENOUGH * np.count_nonzero(factors)
        form = csr_array if sparse else np.ascontiguousarray
        self._parts: list[tuple[slice, Any, Any]] = [
            (part, form(factors[:, part]), pairs.panel(pairs.U, part) if kept else None)
            for part in (slice(start, start + length) for start in range(0, height, length))
        ]
        self._length = min(length, height)

    def __call__(self, X: Matrix, thread_count: int) -> Floats:
        """A row for each sum, and a column for each row of X."""
        pairs, out = self._pairs, np.zeros((self._count, X.shape[0]))

        def add(start: int) -> None:
            left = pairs.panel(X, rows := slice(start, start + self._side))
            space = np.empty(len(left) * self._length)
            with np.errstate(all="ignore"):
                for part, factors, panel in self._parts:
                    block = pairs.block(left, panel or pairs.panel(pairs.U, part), space)
                    out[:, rows] += factors @ block.T

        list(threads.in_order(add, range(0, X.shape[0], self._side), thread_count))
        return out
