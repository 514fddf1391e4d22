"""The commonest elementary functions in float32. Any other is computed in float64, and rounded."""

import math
from typing import Any

import numpy as np

from prspec.kernels.support.jit import inline

f32 = np.float32


@inline
def power_of_two(biased: Any) -> Any:
    return np.int32(biased << 23).view(np.float32)


@inline
def split_exp_f32(u: Any) -> Any:
    """As `split_exp`."""
    v = f32(-104.0) if u < f32(-104.0) else f32(u)
    v = f32(89.0) if v > f32(89.0) else v
    rounder = f32(12582912.0)  # 1.5·2^23
    shifted = v * f32(1.4426950408889634) + rounder
    k = shifted - rounder
    r = (v - k * f32(0.693359375)) + k * f32(2.12194440054690583e-4)
    high = f32(1 / 120) + r * (f32(1 / 720) + r * f32(1 / 5040))
    p = r + r * r * (f32(1 / 2) + r * (f32(1 / 6) + r * (f32(1 / 24) + r * high)))
    biased = np.int32(f32(shifted).view(np.int32) - (0x4B400000 - 254))
    half = np.int32(biased >> 1)
    return p, power_of_two(half), power_of_two(biased - half)


@inline
def exp_f32(u: Any) -> Any:
    p, s, t = split_exp_f32(u)
    return (s + s * p) * t


@inline
def expm1_f32(u: Any) -> Any:
    p, s, t = split_exp_f32(u)
    return (s + s * p) * t if u > f32(20.0) else s * t * p + (s * t - f32(1.0))


@inline
def log_ratio_f32(s: Any) -> Any:
    q = s * s
    series = f32(2 / 3) + q * (f32(2 / 5) + q * (f32(2 / 7) + q * f32(2 / 9)))
    return f32(2.0) * s + s * q * series


@inline
def log_f32(value: Any) -> Any:
    u = f32(value)
    tiny = u < f32(1e-37)
    bits = f32(u * f32(33554432.0) if tiny else u).view(np.int32)  # 2^25 lifts subnormal numbers
    k = np.int32(np.int32(bits - 0x3F3504F3) >> 23)
    m = np.int32(bits - (k << 23)).view(np.float32)
    power = f32(k) - (f32(25.0) if tiny else f32(0.0))
    result = power * f32(0.6931471805599453) + log_ratio_f32((m - f32(1.0)) / (m + f32(1.0)))
    special = f32(-math.inf) if u == f32(0.0) else (u if u > f32(0.0) else f32(math.nan))
    return result if f32(0.0) < u < f32(math.inf) else special


@inline
def log1p_f32(u: Any) -> Any:
    rounded = f32(1.0) + f32(u)
    lost = (f32(u) - (rounded - f32(1.0))) / rounded
    return log_f32(rounded) + (lost if f32(-1.0) < u < f32(1e7) else f32(0.0))


@inline
def sigmoid_f32(u: Any) -> Any:
    e = exp_f32(-abs(u))
    return (f32(1.0) if u >= f32(0.0) else e) / (f32(1.0) + e)


@inline
def softplus_f32(u: Any) -> Any:
    e = exp_f32(-abs(u))
    large = e > f32(0.41421356)
    s = (e - f32(1.0) if large else e) / (e + (f32(3.0) if large else f32(2.0)))
    small = (f32(0.6931471805599453) if large else f32(0.0)) + log_ratio_f32(s)
    return (f32(u) if u > f32(0.0) else f32(0.0)) + small


@inline
def tanh_f32(u: Any) -> Any:
    e = expm1_f32(f32(-2.0) * abs(u))
    return math.copysign(e / (f32(2.0) + e), f32(u))


@inline
def sech2_f32(u: Any) -> Any:
    e = exp_f32(f32(-2.0) * abs(u))
    return f32(4.0) * e / ((f32(1.0) + e) * (f32(1.0) + e))
