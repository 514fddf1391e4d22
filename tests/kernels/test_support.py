"""The functions that generated modules import, against mpmath."""

import math

import mpmath
import numpy as np
import pytest

from prspec.kernels.support import elementary, single, special

mp = mpmath.MPContext()
mp.prec = 1200
SIZES = np.concatenate([10.0 ** np.linspace(-300, -1, 12), np.linspace(0.11, 41, 60), [300, 700]])
BOTH_SIDES = np.concatenate([-SIZES, SIZES])
MODERATE = np.linspace(-45, 6, 77)


def mills(u):
    return mp.npdf(u) / mp.ncdf(u)


def log_gumbel(u):
    return mp.log1p(-mp.exp(-mp.exp(u)))


def gumbel_slope(u):
    return mp.exp(u) / mp.expm1(mp.exp(u))


def log_softplus(u):
    return mp.log(mp.log1p(mp.exp(u)))


CASES = [
    (elementary.exp, mp.exp, BOTH_SIDES, 5e-16),
    (elementary.expm1, mp.expm1, BOTH_SIDES, 1e-15),
    (elementary.log, mp.log, [*SIZES, 5e-324, 1e308, 1 + 1e-15, 0.999999], 1e-15),
    (elementary.log1p, mp.log1p, [*SIZES, *-SIZES[SIZES < 1], 1e20], 1e-15),
    (elementary.sigmoid, lambda u: 1 / (1 + mp.exp(-u)), BOTH_SIDES, 1e-15),
    (elementary.softplus, lambda u: mp.log1p(mp.exp(u)), BOTH_SIDES, 1e-15),
    (elementary.tanh, mp.tanh, BOTH_SIDES, 1e-15),
    (elementary.cosh, mp.cosh, [*BOTH_SIDES, 710.4], 1e-15),
    (elementary.sinh, mp.sinh, [*BOTH_SIDES, 710.4], 1e-15),
    (elementary.sech2, lambda u: mp.sech(u) ** 2, BOTH_SIDES, 2e-15),
    (elementary.log_cosh, lambda u: mp.log1p(2 * mp.sinh(u / 2) ** 2), BOTH_SIDES, 2e-15),
    (elementary.sin, mp.sin, [*BOTH_SIDES, 1e6], 1e-15),
    (elementary.cos, mp.cos, [*BOTH_SIDES, 1e6], 1e-15),
    (special.erf, mp.erf, [*BOTH_SIDES, 0.49, 0.51], 1e-15),
    (special.erfcx, lambda u: mp.exp(u * u) * mp.erfc(u), SIZES, 2e-15),
    (special.tetragamma, lambda u: mpmath.psi(2, u), [1e-3, 0.3, 2.5, 19, 800, -0.3, -7.6], 1e-13),
    # Rounding u/√2 alone costs u² units in the last place.
    (special.Phi, mp.ncdf, [*MODERATE[14:], 30], 5e-13),
    (special.log_Phi, lambda u: mp.log(mp.ncdf(u)), [*MODERATE, -800, 30], 5e-13),
    (special.mills, mills, [*MODERATE, -800, 30], 5e-13),
    (special.mills_gap, lambda u: u + mills(u), [*MODERATE, -800], 2e-12),
    (special.log1m_exp, lambda u: mp.log1p(-mp.exp(-u)), SIZES, 2e-15),
    (special.log_gumbel, log_gumbel, MODERATE, 1e-13),
    (special.gumbel_slope, gumbel_slope, MODERATE, 1e-13),
    (special.gumbel_curvature, lambda u: mp.diff(gumbel_slope, u), MODERATE, 1e-13),
    (special.log_softplus, log_softplus, [*MODERATE, -700, 700], 1e-14),
    (special.log_softplus_slope, lambda u: mp.diff(log_softplus, u), MODERATE, 1e-15),
    (special.log_softplus_curvature, lambda u: mp.diff(log_softplus, u, 2), MODERATE, 2e-13),
    (special.lgamma1p, lambda u: mp.loggamma(1 + u), [1e-200, -1e-9, 0.0099, 0.011, 7], 1e-12),
    (special.digamma, mp.digamma, [1e-3, 0.3, 2.5, 19, 25, 800, -0.3, -7.6], 1e-14),
    (special.trigamma, lambda u: mpmath.psi(1, u), [1e-3, 0.3, 2.5, 19, 800, -0.3, -7.6], 1e-14),
]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case[0].__name__)
def test_is_accurate(case):
    function, exact, points, tolerance = case
    found = [function(float(u)) for u in points]
    expected = [float(exact(mp.mpf(float(u)))) for u in points]
    np.testing.assert_allclose(found, expected, rtol=tolerance, atol=1e-307)


@pytest.mark.parametrize("case", [c for c in CASES if hasattr(single, f"{c[0].__name__}_f32")])
def test_float32_forms_are_accurate(case):
    function, exact, points = getattr(single, f"{case[0].__name__}_f32"), *case[1:3]
    points = np.array([u for u in points if 1e-30 < abs(u) < 42], np.float32)
    expected = [float(exact(mp.mpf(float(u)))) for u in points]
    np.testing.assert_allclose([*map(function, points)], expected, rtol=4e-7)
    assert math.isnan(function(np.float32("nan")))


@pytest.mark.parametrize("v", [1e-9, 0.5, 3, 88, 1e7, -0.25])
def test_a_rising_factorial_keeps_its_digits(v):
    for u in (-90, -1, 0.7, 2.7, 2.8, 9, 25, 800):
        with mp.workprec(200 + 3 * int(abs(u))):
            x = mp.exp(u)
            value = mp.re(mp.loggamma(x + v) - mp.loggamma(x))
            slope = x * (mp.digamma(x + v) - mp.digamma(x))
            curvature = slope + x * x * (mp.psi(1, x + v) - mp.psi(1, x))
        if x + v > 0:
            expected = [*map(float, (value, slope, curvature))]
            found = special.rising_terms(float(u), float(v))
            np.testing.assert_allclose(found, expected, rtol=1e-12, atol=1e-300)


@pytest.mark.parametrize("name", ["exp", "expm1", "log", "log1p", "tanh", "cosh", "sinh", "sign"])
def test_treats_special_values_as_numpy_does(name):
    points = [math.nan, math.inf, -math.inf, 0.0, -1.0, 709.7, 709.8, -745.0, -746.0, 1e308, -1e308]
    with np.errstate(all="ignore"):
        expected = getattr(np, name)(points)
    np.testing.assert_allclose([getattr(elementary, name)(u) for u in points], expected, rtol=1e-15)
