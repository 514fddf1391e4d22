"""Each function as a formula of simpler ones, for the back ends that lack it.

A back end takes what it has, and follows these for the rest. Each branch is accurate, with its
slope, wherever it is chosen, so automatic differentiation may be run on them.
"""

import math
from collections.abc import Callable, Iterable
from functools import cache
from inspect import signature

import numpy as np
import sympy as sp
from sympy import exp, log, sqrt

from prspec.compiler.ir import functions as f
from prspec.compiler.ir.symbols import Read, Where, equal
from prspec.errors import SpecError

#: Tests that give 1 or 0. SymPy takes every read for finite, and would fold a comparison.
IsNaN, IsFinite = f.primitive("isnan"), f.primitive("isfinite")
#: From here on, Stirling's series has full accuracy.
_LARGE = 15
_BERNOULLI = [float(sp.bernoulli(2 * k)) for k in range(1, 7)]


def _call(code: str, *arguments: sp.Expr) -> sp.Expr:
    """The arguments are computed first: SymPy cannot fold (1 + u) − 1 across a call."""
    return _function(code)(*arguments)


_function = cache(f.primitive)


def _series(u: sp.Expr, coefficients: Iterable[float]) -> sp.Expr:
    """By Horner's rule. The constant term is the first."""
    total, *others = map(sp.Float, reversed([*coefficients]))
    for coefficient in others:
        total = coefficient + u * total
    return total


def _scaled_erfc(s: sp.Expr) -> sp.Expr:
    """(1 + 2u)·exp(u²)·erfc(u), which is nearly a polynomial in s = (u − 4)/(u + 4)."""
    from scipy.special import erfcx

    def exact(points: np.ndarray) -> np.ndarray:
        u = 4 * (1 + points) / (1 - points)
        return np.asarray((1 + 2 * u) * erfcx(u))

    fitted = np.polynomial.Chebyshev.interpolate(exact, 22)
    return _series(s, fitted.convert(kind=np.polynomial.Polynomial).coef)


def _half_angle(u: sp.Expr) -> sp.Expr:
    return _call("tan_of_half", u)


_FORMULAS: dict[str, Callable[..., sp.Expr]] = {
    "abs": lambda u: u * f.Sign(u),
    "sign": lambda u: Where(u > 0, 1, Where(u < 0, -1, u)),
    "log1p": lambda u: Where(f.Abs(u) < 1, _call("log1p_of_sum", u, 1 + u), log(1 + u)),
    "log1p_of_sum": lambda u, w: Where(equal(w, 1), u, u * log(w) / (w - 1)),
    "expm1": lambda u: Where(f.Abs(u) < 1, _call("expm1_of_exp", u, exp(u)), exp(u) - 1),
    "expm1_of_exp": lambda u, w: Where(equal(w, 1), u, u * (w - 1) / log(w)),
    "sigmoid": lambda u: Where(u > 0, 1 / (1 + exp(-u)), exp(u) / (1 + exp(u))),
    "softplus": lambda u: Where(u > 0, u + f.Log1p(exp(-u)), f.Log1p(exp(u))),
    "log_add_exp": lambda u, v: Where(u > v, u + f.Softplus(v - u), v + f.Softplus(u - v)),
    "log_softplus": lambda u: Where(u < -40, u, log(f.Softplus(u))),
    "sigmoid_log": lambda u: Where(u > 1, 1 / (1 + 1 / u), u * f.SigmoidMinusLog(u)),
    "sigmoid_minus_log": lambda u: Where(u >= 0, 1 / (1 + u), sp.nan),
    "softplus_log": lambda u: Where(u >= 0, f.Log1p(u), sp.nan),
    "log1m_exp": lambda u: Where(u < 0.7, log(-f.Expm1(-u)), f.Log1p(-exp(-u))),
    "log_gumbel": lambda u: Where(u < -40, u, f.Log1mExp(exp(Where(u > 7, 7, u)))),
    "sinh": lambda u: (f.Expm1(u) - f.Expm1(-u)) / 2,
    "cosh": lambda u: (exp(u) + exp(-u)) / 2,
    "tanh": lambda u: Where(
        f.Abs(u) < 1,
        f.Expm1(2 * u) / (f.Expm1(2 * u) + 2),
        f.Sign(u) * (1 - 2 * f.Sigmoid(-2 * f.Abs(u))),
    ),
    "sech2": lambda u: 4 * f.Sigmoid(2 * u) * f.Sigmoid(-2 * u),
    "log_cosh": lambda u: Where(
        f.Abs(u) < 1, f.Log1p(2 * sp.sinh(u / 2) ** 2), f.LogAddExp(u, -u) - log(2)
    ),
    "atanh": lambda u: (f.Log1p(u) - f.Log1p(-u)) / 2,
    "cos": lambda u: Where(equal(u, 0), 1, sp.sin(2 * u) / sp.sin(u) / 2),
    "tan": lambda u: sp.sin(u) / sp.cos(u),
    "asin": lambda u: 2 * _call("atan", u / (1 + sqrt((1 - u) * (1 + u)))),
    "acos": lambda u: 2 * _call("atan", sqrt((1 - u) / (1 + u))),
    "atan": lambda u: (
        Where(f.Abs(u) > 1, f.Sign(u) * sp.pi / 2, 0)
        + 4 * _call("atan_series", _half_angle(_half_angle(Where(f.Abs(u) > 1, -1 / u, u))))
    ),
    "tan_of_half": lambda u: u / (1 + sqrt(1 + u**2)),
    "atan_series": lambda u: u * _series(-(u**2), (1 / (2 * k + 1) for k in range(12))),
    "erf": lambda u: Where(
        f.Abs(u) < 0.5,
        u * _series(-(u**2), (1 / math.factorial(k) / (k + 0.5) for k in range(12))) / sqrt(sp.pi),
        f.Sign(u) * (1 - _call("erfc", f.Abs(u))),
    ),
    "erfc": lambda u: Where(u < 0, 2 - _call("erfc_tail", f.Abs(u)), _call("erfc_tail", f.Abs(u))),
    "erfc_tail": lambda u: exp(-(u**2)) * _call("scaled_erfc", 1 - 8 / (u + 4)) / (1 + 2 * u),
    "scaled_erfc": _scaled_erfc,
    "Phi": lambda u: _call("erfc", -u / sqrt(2)) / 2,
    "log_Phi": lambda u: Where(
        u < -12,
        _call("log_Phi_series", -1 / u**2) - u**2 / 2 - log(-u * math.sqrt(2 * math.pi)),
        Where(u > 0, f.Log1p(-f.Phi(-u)), log(f.Phi(u))),
    ),
    "log_Phi_series": lambda q: log(_series(q, (math.prod(range(1, 2 * k, 2)) for k in range(13)))),
    "lgamma": lambda u: (
        Where(u > 0, 1, -1) * _call("lgamma_of_positive", Where(u > 0, u, 1 - u))
        + Where(u > 0, 0, log(sp.pi / f.Abs(sp.sin(sp.pi * u))))
    ),
    "lgamma_of_positive": lambda u: (
        _call("stirling", Where(u < _LARGE, u + _LARGE, u))
        - Where(u < _LARGE, log(sp.Mul(*(u + k for k in range(_LARGE)))), 0)
    ),
    "stirling": lambda u: (
        (u - 0.5) * log(u) - u + log(2 * sp.pi) / 2 + _call("stirling_rest", 1 / u)
    ),
    "stirling_rest": lambda q: (
        q * _series(q**2, (b / (2 * k + 2) / (2 * k + 1) for k, b in enumerate(_BERNOULLI)))
    ),
    "lgamma1p": lambda u: Where(
        f.Abs(u) < 0.01,
        u * _series(-u, (-sp.EulerGamma.n(), *(-sp.zeta(k).n() / k for k in range(2, 9)))),
        f.LogGamma(1 + u),
    ),
    "digamma": lambda u: (
        _call("digamma_of_positive", Where(u > 0, u, 1 - u))
        - Where(u > 0, 0, sp.pi / _call("tan", sp.pi * u))
    ),
    "digamma_of_positive": lambda u: (
        _call("digamma_series", u + _LARGE) - sp.Add(*(1 / (u + k) for k in range(_LARGE)))
    ),
    "digamma_series": lambda u: (
        log(u)
        - 1 / (2 * u)
        - _series(u**-2, (0, *(b / (2 * k + 2) for k, b in enumerate(_BERNOULLI))))
    ),
    "log_rising": lambda u, v: Where(
        (exp(u) > _LARGE) & (exp(u) + v > _LARGE),
        v * u + _call("rising_rest", exp(-u), v, v * exp(-u)),
        Where(equal(v, 0), 0, f.LogGamma(exp(u) + v) - f.LogGamma(exp(u) + 1) + u),
    ),
    # Stirling's series at 1/q + v less that at 1/q, with r = v·q. Nothing cancels as q vanishes.
    "rising_rest": lambda q, v, r: (
        (v - 0.5) * f.Log1p(r)
        + v
        * Where(
            f.Abs(r) < 0.01, _series(-r, (0, *(1 / k for k in range(2, 9)))), f.Log1p(r) / r - 1
        )
        + _call("stirling_rest", q / (1 + r))
        - _call("stirling_rest", q)
    ),
}
DEFINED = frozenset(_FORMULAS)


@cache
def definition(code: str) -> tuple[tuple[Read, ...], sp.Expr]:
    """A function's parameters and its body."""
    if code not in _FORMULAS:
        raise SpecError(f"the function `{code}` is not supported in an export")
    parameters = tuple(map(Read, signature(_FORMULAS[code]).parameters))
    return parameters, _FORMULAS[code](*parameters)
