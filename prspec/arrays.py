"""The array types that the runtime passes around."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]
#: Row numbers. Unsigned, so that kernels need not allow for negative indices.
Rows = NDArray[np.uint32]
#: A C-contiguous float64 or float32 array, or a SciPy CSR matrix of either.
Matrix = Any


def aligned(length: int) -> Floats:
    """Zeros that start on a cache line: vector loads that straddle two cost a fifth more."""
    room = np.zeros(length + 8)
    return room[-room.ctypes.data % 64 // 8 :][:length]
