"""Random numbers that are functions of a key and an element, and so need no state."""

from typing import Any

import numpy as np

from prspec.kernels.support.jit import inline


@inline
def mix_bits(bits: Any) -> Any:
    """The finaliser of MurmurHash3."""
    bits = np.uint32((bits ^ (bits >> np.uint32(16))) * np.uint32(0x85EBCA6B))
    bits = np.uint32((bits ^ (bits >> np.uint32(13))) * np.uint32(0xC2B2AE35))
    return np.uint32(bits ^ (bits >> np.uint32(16)))


@inline
def draw(key: float, element: float) -> Any:
    """Uniform between 0 and 1. The key lies there too, and its first 24 bits count."""
    of_key = mix_bits(np.uint32(np.int32(key * 16777216.0)))
    bits = mix_bits(np.uint32(of_key + mix_bits(np.uint32(np.int64(element) + 0x9E3779B9))))
    return (np.float32(np.int32(bits >> np.uint32(9))) + np.float32(0.5)) * np.float32(2.0**-23)
