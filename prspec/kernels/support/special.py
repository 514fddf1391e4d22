"""Distribution functions and their logarithms and slopes, accurate in both tails."""

import math
from typing import Any

from prspec.kernels.support.elementary import exp, expm1, log, log1p
from prspec.kernels.support.jit import inline


@inline
def Phi(u: float) -> float:
    return 0.5 * math.erfc(-0.7071067811865476 * u)


@inline
def mills_tail(u: float) -> float:
    """u + mills(u) for u < -8, by Laplace's continued fraction."""
    tail = 0.0
    for k in range(24, 0, -1):
        tail = k / (tail - u)
    return tail


@inline
def mills(u: float) -> Any:
    """The normal density over Phi, which is the slope of log Phi."""
    return mills_tail(u) - u if u < -8.0 else 0.3989422804014327 * exp(-0.5 * u * u) / Phi(u)


@inline
def mills_gap(u: float) -> Any:
    """u + mills(u)"""
    return mills_tail(u) if u < -8.0 else u + mills(u)


@inline
def log_Phi(u: float) -> Any:
    if u < -8.0:
        return -0.5 * u * u - 0.9189385332046728 - log(mills_tail(u) - u)
    smaller = Phi(-abs(u))
    return log1p(-smaller) if u > 0.0 else log(smaller)


@inline
def log1m_exp(u: float) -> Any:
    """log(1 - exp(-u))"""
    return log(-expm1(-u)) if u < 0.7 else log1p(-exp(-u))


@inline
def inverse_expm1(u: float) -> Any:
    return 1.0 / expm1(u)


@inline
def log_gumbel(u: float) -> Any:
    """log(1 - exp(-exp(u)))"""
    return u if u < -40.0 else log1m_exp(exp(u))


@inline
def gumbel_slope(u: float) -> Any:
    """The first derivative of log_gumbel."""
    e = exp(u)
    return 1.0 if u < -40.0 else (exp(u - e) if e > 40.0 else e / expm1(e))


@inline
def gumbel_curvature(u: float) -> Any:
    """The second derivative of log_gumbel."""
    e, slope = exp(u), gumbel_slope(u)
    if e > 40.0:
        return slope - exp(2.0 * u - e)
    return slope * (e * (e * (e * e / 720.0 - 1 / 12) - 0.5) if e < 0.01 else 1.0 - e - slope)


@inline
def digamma(u: float) -> Any:
    total = 0.0
    if u <= 0.0:
        total, u = -math.pi / math.tan(math.pi * u), 1.0 - u
    while u < 20.0:
        total, u = total - 1.0 / u, u + 1.0
    q = 1.0 / (u * u)
    series = 1 / 12 - q * (1 / 120 - q * (1 / 252 - q * (1 / 240 - q / 132)))
    return total + log(u) - 0.5 / u - q * series


@inline
def trigamma(u: float) -> float:
    reflection, side, total = 0.0, 1.0, 0.0
    if u <= 0.0:
        reflection, side, u = (math.pi / math.sin(math.pi * u)) ** 2, -1.0, 1.0 - u
    while u < 20.0:
        total, u = total + 1.0 / (u * u), u + 1.0
    q = 1.0 / (u * u)
    series = 1 / 6 - q * (1 / 30 - q * (1 / 42 - q * (1 / 30 - q * (5 / 66))))
    return reflection + side * (total + 1.0 / u + 0.5 * q + q / u * series)
