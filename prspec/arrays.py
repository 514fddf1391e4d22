"""The array types that the runtime passes around."""

import hashlib
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]
#: A value of any kind for each row.
Vector = NDArray[Any]
#: Row numbers. Unsigned, so that kernels need not allow for negative indices.
Rows = NDArray[np.uint32]
#: A C-contiguous float64 or float32 array, or a SciPy CSR matrix of either.
Matrix = Any


def is_sparse(X: object) -> bool:
    return "scipy.sparse" in sys.modules and bool(sys.modules["scipy.sparse"].issparse(X))


def scrambled(keys: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """SplitMix64's output function, which makes unsigned numbers look random."""
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
        keys = (keys ^ (keys >> np.uint64(shift))) * np.uint64(factor)
    return keys


def digest(*values: Any) -> str:
    """A hash of arrays, numbers, text and collections of them."""
    state = hashlib.sha256()
    for value in values:
        if is_sparse(value):
            value = digest(value.shape, value.data, value.indices, value.indptr)
        elif isinstance(value, Mapping):
            value = digest(*value.items())
        elif isinstance(value, list | tuple):
            value = digest(*value)
        if isinstance(value, np.ndarray):
            state.update(np.ascontiguousarray(value).data)
            value = value.shape, value.dtype.str
        state.update(f"{value}\0".encode())
    return state.hexdigest()[:32]


def aligned(length: int, precision: str = "float64") -> Floats:
    """Zeros that start on a cache line: vector loads that straddle two cost a fifth more."""
    room = np.zeros(length + 16, precision)
    return room[-room.ctypes.data % 64 // room.itemsize :][:length]
