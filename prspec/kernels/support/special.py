"""Distribution functions and their logarithms and slopes, accurate in both tails."""

import math
from typing import Any

import numpy as np

from prspec.kernels.support.elementary import exp, expm1, log, log1p, sigmoid, softplus
from prspec.kernels.support.jit import inline

_WHOLE_LGAMMAS = np.array([math.inf, *(math.log(math.factorial(k)) for k in range(63))])


@inline
def lgamma(u: float) -> float:
    """Small counts are looked up."""
    return float(_WHOLE_LGAMMAS[int(u)]) if 0 < u < 64 and u == int(u) else math.lgamma(u)


@inline
def erfcx(u: float) -> float:
    """exp(u²)·erfc(u) for u ≥ 0. Times u + 3, it is a Chebyshev fit in (u - 3)/(u + 3)."""
    inverse = 1.0 / (u + 3.0)
    y = 1.0 - 6.0 * inverse
    p = (8.44785278432295e-10 * y + 1.1159123899250384e-11) * y - 8.887844891516947e-09
    p = ((p * y - 3.5913611171610954e-09) * y + 5.166814761898454e-08) * y + 5.001320184291237e-08
    p = ((p * y - 2.3454670002624263e-07) * y - 4.117597591893759e-07) * y + 9.994379361081014e-07
    p = ((p * y + 2.7678112255272805e-06) * y - 4.749391032132141e-06) * y - 1.7471605752302332e-05
    p = ((p * y + 3.03981905221208e-05) * y + 0.00010756178250002073) * y - 0.0002767778482009659
    p = ((p * y - 0.0005483097452477533) * y + 0.0030340620011959822) * y - 0.0012124166215147798
    p = ((p * y - 0.026827234624480615) * y + 0.11952776128697859) * y - 0.31046726190056667
    return (
        ((p * y + 0.5902283571041085) * y - 0.8833944531698836) * y + 1.0740069070883396
    ) * inverse


@inline
def erf(u: float) -> Any:
    q = u * u
    p = (1.4725865480556744e-06 * q - 1.4845849259707869e-05) * q + 0.00012053335124353741
    p = ((p * q - 0.0008548297753674966) * q + 0.00522397737302147) * q - 0.026866170632887928
    p = ((p * q + 0.11283791670925353) * q - 0.37612638903183476) * q + 1.1283791670955126
    far = math.copysign(1.0 - exp(-q) * erfcx(abs(u)), u)
    return u * p if q < 0.25 else far


@inline
def normal_tail(u: float) -> Any:
    """Phi(-|u|), as exp(-u²/2) and a factor that does not underflow."""
    return exp(-0.5 * u * u), 0.5 * erfcx(0.7071067811865476 * abs(u))


@inline
def Phi(u: float) -> Any:
    density, factor = normal_tail(u)
    return 1.0 - density * factor if u > 0.0 else density * factor


@inline
def mills(u: float) -> Any:
    """The normal density over Phi, which is the slope of log Phi."""
    density, factor = normal_tail(u)
    above, below = (density, 1.0 - density * factor) if u > 0.0 else (1.0, factor)
    return 0.3989422804014327 * above / below


@inline
def mills_gap(u: float) -> Any:
    """u + mills(u). Far to the left its terms cancel, and its asymptotic series serves."""
    inverse = -1.0 / u
    q = inverse * inverse
    series = 1.0 - q * (2.0 - q * (10.0 - q * (74.0 - q * (706.0 - q * (8162.0 - q * 110410.0)))))
    near = u + mills(u)
    return inverse * series if u < -30.0 else near


@inline
def log_Phi(u: float) -> Any:
    density, factor = normal_tail(u)
    left, right = log(factor) - 0.5 * u * u, log1p(-density * factor)
    return right if u > 0.0 else left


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
def log_series(p: float) -> float:
    """(-log(1 - p) - p) / p² for |p| < 0.01."""
    return 1 / 2 + p * (1 / 3 + p * (1 / 4 + p * (1 / 5 + p * (1 / 6 + p * (1 / 7 + p / 8)))))


@inline
def log_softplus(u: float) -> Any:
    return u if u < -40.0 else log(softplus(u))


@inline
def log_softplus_slope(u: float) -> Any:
    return 1.0 if u < -40.0 else sigmoid(u) / softplus(u)


@inline
def log_softplus_curvature(u: float) -> Any:
    p, slope = sigmoid(u), log_softplus_slope(u)
    return slope * (p * (log_series(p) * slope - 1.0) if p < 0.01 else sigmoid(-u) - slope)


@inline
def sigmoid_log(u: float) -> float:
    """sigmoid(log(u))"""
    return 1.0 / (1.0 + 1.0 / u) if u > 1.0 else u * sigmoid_minus_log(u)


@inline
def sigmoid_minus_log(u: float) -> float:
    """sigmoid(-log(u))"""
    return 1.0 / (1.0 + u) if u >= 0.0 else math.nan


@inline
def softplus_log(u: float) -> Any:
    """softplus(log(u))"""
    return log1p(u) if u >= 0.0 else math.nan


@inline
def lgamma1p(u: float) -> float:
    """lgamma(1 + u). The series' coefficients are -γ, then ζ(k)/k with alternating signs."""
    if not abs(u) < 0.01:
        return math.lgamma(1.0 + u)
    high = 0.207385551028674 - u * (0.1695571769974082 - u * 0.1440498967688461)
    middle = 0.4006856343865314 - u * (0.2705808084277845 - u * high)
    return u * (u * (0.8224670334241132 - u * middle) - 0.5772156649015329)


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


@inline
def tetragamma(u: float) -> float:
    total = 0.0
    if u <= 0.0:
        angle, u = math.pi * u, 1.0 - u
        total = -2.0 * math.pi**3 * math.cos(angle) / math.sin(angle) ** 3
    while u < 20.0:
        total, u = total - 2.0 / (u * u * u), u + 1.0
    q = 1.0 / (u * u)
    series = 1 / 2 - q * (1 / 6 - q * (1 / 6 - q * (3 / 10 - q * (5 / 6))))
    return total - q * (1.0 + 1.0 / u + q * series)


@inline
def rising_terms(u: float, v: float) -> Any:
    """lgamma(x + v) - lgamma(x) at x = exp(u), and its first two derivatives in u.

    The recurrence takes x up to y, where Stirling's series serves. Each term is differenced by
    hand, so that nothing cancels however large x is.
    """
    x = exp(u)
    if v == 0.0:
        return 0.0, 0.0, 0.0
    if not x + v > 0.0:
        slope = x * (digamma(x + v) - digamma(x))
        curvature = slope + x * x * (trigamma(x + v) - trigamma(x))
        return math.lgamma(x + v) - math.lgamma(x), slope, curvature
    value, slope, curvature, k, w, log_y = 0.0, 0.0, 0.0, 0.0, 1.0, u
    if min(x, x + v) < 15.0:
        value = u - log(x + v) if v > x else -log1p(v / x)
        slope, curvature = v / (x + v), -v / (x + v) * x / (x + v)
        k, excess = 1.0, 0.0  # the product of the later factors, less 1, spares their logs
        while min(x, x + v) + k < 15.0:
            near, far = 1.0 / (x + k), 1.0 / (x + k + v)
            term = x * near * v * far
            slope, curvature = slope + term, curvature + term * (k * near - x * far)
            k, excess = k + 1.0, excess + v * near * (1.0 + excess)
            if not -0.5 < excess < 1e100:
                value, excess = value - log1p(excess), 0.0
        value, w, log_y = value - log1p(excess), x / (x + k), log(x + k)
    r = v / (x + k)
    c, power, log_ratio = 1.0 / (1.0 + r), 1.0 / (x + k), log1p(r)
    p = r * c
    h = p * c * log_series(p) if abs(p) < 0.01 else (log_ratio - p) / r
    value += v * (log_y + h - p) + (v - 0.5) * log_ratio
    first, second = v * (c + h) + 0.5 * p, v * h - 0.5 * c * p
    order, c_power, gap = 1.0, c, p  # gap is 1 - c^order
    for coefficient in (1 / 12, -1 / 120, 1 / 252, -1 / 240, 1 / 132):
        value -= coefficient * power * gap / order
        gap, c_power = gap + c_power * p, c_power * c
        first += coefficient * power * gap
        second -= coefficient * power * (order * gap + (order + 1.0) * c_power * p)
        gap, c_power = gap + c_power * p, c_power * c
        order, power = order + 2.0, power / (x + k) / (x + k)
    return value, slope + w * first, curvature + w * (k / (x + k) * first + w * second)


@inline
def log_rising(u: float, v: float) -> Any:
    """lgamma(exp(u) + v) - lgamma(exp(u)), the log of a rising factorial."""
    return rising_terms(u, v)[0]


@inline
def log_rising_slope(u: float, v: float) -> Any:
    return rising_terms(u, v)[1]


@inline
def log_rising_curvature(u: float, v: float) -> Any:
    return rising_terms(u, v)[2]
