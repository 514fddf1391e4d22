"""Elementary functions as polynomials: the C library's cannot be vectorised."""

import math
from typing import Any

import numpy as np

from prspec.kernels.support.jit import inline
from prspec.kernels.support.machine import from_bits, to_bits


@inline
def split_exp(u: float) -> Any:
    """(p, s, t) with exp(u) = (1 + p)·s·t, where s and t are powers of 2 that cannot overflow."""
    u = -746.0 if u < -746.0 else u
    u = 710.0 if u > 710.0 else u
    rounder = 6755399441055744.0  # 1.5·2^52: adding it leaves a whole number in the low bits
    shifted = u * 1.4426950408889634 + rounder
    k = shifted - rounder
    r = (u - k * 0.6931471803691238) - k * 1.9082149292705877e-10
    r2 = r * r
    r4 = r2 * r2
    low = (1 / 2 + r * (1 / 6)) + r2 * (1 / 24 + r * (1 / 120))
    middle = (1 / 720 + r * (1 / 5040)) + r2 * (1 / 40320 + r * (1 / 362880))
    high = (1 / 3628800 + r * (1 / 39916800)) + r2 * (1 / 479001600 + r * (1 / 6227020800))
    biased = to_bits(shifted) - to_bits(rounder) + 2046
    half = biased >> 1
    p = r + r2 * (low + r4 * (middle + r4 * high))
    return p, from_bits(half << 52), from_bits((biased - half) << 52)


@inline
def exp(u: float) -> Any:
    p, s, t = split_exp(u)
    return (s + s * p) * t


@inline
def expm1(u: float) -> Any:
    p, s, t = split_exp(u)
    return (s + s * p) * t if u > 40.0 else s * t * p + (s * t - 1.0)


@inline
def log_ratio(s: float) -> float:
    """log((1 + s) / (1 - s)) for |s| < 0.172."""
    q = s * s
    q2 = q * q
    low = (2 / 3 + q * (2 / 5)) + q2 * (2 / 7 + q * (2 / 9))
    high = (2 / 11 + q * (2 / 13)) + q2 * ((2 / 15 + q * (2 / 17)) + q2 * (2 / 19 + q * (2 / 21)))
    return 2.0 * s + s * q * (low + q2 * q2 * high)


@inline
def log(u: float) -> Any:
    tiny = u < 1e-300
    bits = to_bits(u * 18014398509481984.0 if tiny else u)  # 2^54 lifts subnormal numbers
    k = (bits - 0x3FE6A09E667F3BCD) >> 52  # so that u / 2^k lies between √½ and √2
    m = from_bits(bits - (k << 52))
    power = from_bits(0x4338000000000000 + k) - (6755399441055798.0 if tiny else 6755399441055744.0)
    result = power * 0.6931471805599453 + log_ratio((m - 1.0) / (m + 1.0))
    special = -math.inf if u == 0.0 else (u if u > 0.0 else math.nan)
    return result if 0.0 < u < math.inf else special


@inline
def log1p(u: float) -> Any:
    rounded = 1.0 + u
    lost = (u - (rounded - 1.0)) / rounded
    return log(rounded) + (lost if -1.0 < u < 1e15 else 0.0)


@inline
def sigmoid(u: float) -> Any:
    e = exp(-abs(u))
    return (1.0 if u >= 0.0 else e) * (1.0 / (1.0 + e))


@inline
def softplus(u: float) -> Any:
    """log(1 + exp(u))"""
    e = exp(-abs(u))
    large = e > 0.41421356237309503
    s = (e - 1.0 if large else e) / (e + (3.0 if large else 2.0))
    return (u if u > 0.0 else 0.0) + ((0.6931471805599453 if large else 0.0) + log_ratio(s))


@inline
def log_add_exp(u: float, v: float) -> Any:
    """log(exp(u) + exp(v))"""
    return (u if u > v else v) + softplus(-abs(u - v))


@inline
def tanh(u: float) -> Any:
    e = expm1(-2.0 * abs(u))
    return math.copysign(e / (2.0 + e), u)


@inline
def sech2(u: float) -> Any:
    """1 - tanh(u)²"""
    e = exp(-2.0 * abs(u))
    return 4.0 * e / ((1.0 + e) * (1.0 + e))


@inline
def cosh(u: float) -> Any:
    root = exp(0.5 * abs(u))  # exp(|u|) itself would overflow before the result does
    return 0.5 * root * root + 0.5 / root / root


@inline
def sinh(u: float) -> Any:
    e = expm1(0.5 * abs(u))
    return math.copysign(e * (1.0 + 0.5 * e) * (1.0 + 1.0 / ((1.0 + e) * (1.0 + e))), u)


@inline
def log_cosh(u: float) -> Any:
    e = expm1(abs(u))
    return abs(u) - 0.6931471805599453 if abs(u) > 20.0 else log1p(e * e / (2.0 + 2.0 * e))


@inline
def sine_at(u: float, quarters: int) -> Any:
    """sin(u + quarters·π/2). Without fused multiplies, the error is that of rounding u."""
    rounder = 6755399441055744.0
    shifted = u * 0.6366197723675814 + rounder
    k = shifted - rounder
    r = ((u - k * 1.570796325802803) - k * 9.920935791635221e-10) - k * 5.170182981794105e-19
    r = 0.0 * u if abs(r) > 1.0 else r  # beyond 2^51, u has no digits of its phase left
    q = r * r
    odd = 1 / 39916800 - q * (1 / 6227020800 - q * (1 / 1307674368000 - q * (1 / 355687428096000)))
    odd = r - r * q * (1 / 6 - q * (1 / 120 - q * (1 / 5040 - q * (1 / 362880 - q * odd))))
    even = 1 / 3628800 - q * (1 / 479001600 - q * (1 / 87178291200 - q * (1 / 20922789888000)))
    even = 1.0 - q * (1 / 2 - q * (1 / 24 - q * (1 / 720 - q * (1 / 40320 - q * even))))
    turn = to_bits(shifted) + quarters
    value = even if turn & 1 else odd
    return -value if turn & 2 else value


@inline
def sin(u: float) -> Any:
    return sine_at(u, 0)


@inline
def cos(u: float) -> Any:
    return sine_at(u, 1)


@inline
def sign(u: float) -> float:
    return 1.0 if u > 0.0 else (-1.0 if u < 0.0 else 0.0 * u)


@inline
def raised_to(base: float, exponent: float) -> Any:
    """base ** exponent. The test on a constant exponent is moved out of the caller's loop."""
    if 0.0 <= exponent < 16.0 and exponent == int(exponent):
        bits, square = int(exponent), base * base
        fourth = square * square
        low = (base if bits & 1 else 1.0) * (square if bits & 2 else 1.0)
        return low * (fourth if bits & 4 else 1.0) * (fourth * fourth if bits & 8 else 1.0)
    odd = exponent - 2.0 * np.floor(0.5 * exponent)
    if_negative = 1.0 if odd == 0.0 else (-1.0 if odd == 1.0 else math.nan)
    return exp(exponent * log(abs(base))) * (if_negative if base < 0.0 else 1.0)
