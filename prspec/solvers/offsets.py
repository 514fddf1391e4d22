"""Find the columns, such as timestamps, that lie far from 0 for their spread."""

from typing import NamedTuple

import numpy as np

from prspec.arrays import Floats, Integers
from prspec.kernels.problem import Problem

#: A column is far if most of its values are this near to their median, relatively.
_NEAR = 1e-4
#: A column that looks constant is most likely an indicator, unless it is at least this large.
LARGE = 1e3
_ROWS_LOOKED_AT = 31


class Offsets(NamedTuple):
    #: For each column of X: its median if it is far, or else 0.
    medians: Floats
    #: The far columns that were seen to vary.
    varying: Integers

    @classmethod
    def none(cls, problem: Problem) -> "Offsets":
        return cls(np.zeros(problem.samples.X.shape[1]), np.zeros(0, np.intp))


def offsets_of(problem: Problem) -> Offsets:
    samples, found = problem.samples, Offsets.none(problem)
    some = samples.X[samples.rows_of_X(samples.rows[:: -(-len(samples) // _ROWS_LOOKED_AT)])]
    columns = np.arange(len(found.medians))
    if samples.sparse:
        columns = np.flatnonzero(2 * np.bincount(some.indices) > some.shape[0])
        some = some[:, columns].toarray()
    median = np.sort(some, axis=0)[len(some) // 2]
    with np.errstate(all="ignore"):
        near = np.abs(some - median) < _NEAR * np.abs(median)
    far = 2 * near.sum(axis=0) > len(some)
    if not far.any():
        return found
    # Most values equal the median in a column of counts or codes too, but no others are near.
    varies = (near & (some != median)).any(axis=0)
    far &= varies | (np.abs(median) >= LARGE)
    found.medians[columns[far]] = median[far]
    return found._replace(varying=columns[far & varies])


def first(left: Offsets, right: Offsets) -> Offsets:
    return left
