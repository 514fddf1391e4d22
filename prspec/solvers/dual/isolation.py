"""Notice a kernel so narrow that the Gram matrix is all but diagonal."""

import numpy as np

from prspec.arrays import Floats, Rows
from prspec.kernels.pairwise import Pairwise

#: A sample is isolated if its kernel with every other is below this share of that with itself.
_NEGLIGIBLE = 0.01
#: The samples that are examined. A smaller set is an exercise, with no new samples to predict.
_PROBES = 32
_FIRST_BLOCK, _LONGEST_BLOCK = 64, 4096


def is_typical(pairs: Pairwise, rows: Rows, gram: Floats) -> bool:
    """Whether most of `rows` are isolated. Under a sound kernel, the `gram` of a few settles it."""
    sizes = np.abs(gram)
    near = (sizes >= _NEGLIGIBLE * sizes.diagonal()[:, None]).sum(axis=1) > 1
    if len(rows) < _PROBES or 2 * near.sum() >= len(near):
        return False
    probes = rows[np.arange(_PROBES) * len(rows) // _PROBES]
    limits = _NEGLIGIBLE * np.abs(pairs.matrix(pairs.U, probes, probes).diagonal())
    isolated, start, length = np.ones(_PROBES, bool), 0, _FIRST_BLOCK
    while start < len(rows) and isolated.mean() > 0.5:
        others = rows[start : start + length]
        near = np.abs(pairs.matrix(pairs.U, probes, others)) >= limits[:, None]
        isolated &= ~(near & (probes[:, None] != others)).any(axis=1)
        start, length = start + length, min(4 * length, _LONGEST_BLOCK)
    return bool(isolated.mean() > 0.5)
