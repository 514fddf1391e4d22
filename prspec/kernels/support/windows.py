"""The pieces of a running log-sum-exp."""

from typing import Any

from prspec.kernels.support.jit import inline, kernel
from prspec.kernels.support.machine import from_bits, to_bits


@inline
def bounded_exp(u: float) -> Any:
    """exp(u) to 13 digits, with u held within ±700, in fewer operations than `exp`."""
    u = -700.0 if u < -700.0 else u
    u = 700.0 if u > 700.0 else u
    rounder = 6755399441056767.0  # 1.5·2^52 + 1023: it leaves a biased exponent in the low bits
    shifted = u * 1.4426950408889634 + rounder
    r = u - (shifted - rounder) * 0.6931471805599453
    p = 1 / 40320 + r * (1 / 362880 + r * (1 / 3628800 + r * (1 / 39916800)))
    p = 1 / 24 + r * (1 / 120 + r * (1 / 720 + r * (1 / 5040 + r * p)))
    return (1.0 + r * (1.0 + r * (1 / 2 + r * (1 / 6 + r * p)))) * from_bits(to_bits(shifted) << 52)


@kernel
def sum_of_exponentials(first: Any, second: Any, shift: float) -> Any:
    """Σ exp(first + second − shift), for a sum in which a term below 1e-300 does not count."""
    total = 0.0
    for place in range(len(first)):
        total += bounded_exp(first[place] + second[place] - shift)
    return total


@kernel
def largest_sum(first: Any, second: Any) -> Any:
    largest = first[0] + second[0]
    for place in range(len(first)):
        largest = max(largest, first[place] + second[place])
    return largest
