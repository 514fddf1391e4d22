"""Names for the array types that the runtime passes around."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]
#: Row numbers. Unsigned, so that kernels need not allow for negative indices.
Rows = NDArray[np.uint32]
#: A C-contiguous float64 or float32 array, or a SciPy CSR matrix of either.
Matrix = Any
