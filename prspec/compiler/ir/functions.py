"""Real functions that SymPy lacks or would rewrite, as a table closed under differentiation.

Each is computed in one accurate piece by the function of the same `code` name in generated modules.
"""

from collections.abc import Callable
from typing import Any, ClassVar

import sympy as sp


class Primitive(sp.Function):
    code: ClassVar[str]
    #: The derivative by each argument. A function that is itself a second derivative has none.
    slopes: ClassVar[tuple[Callable[..., sp.Expr], ...]] = ()
    is_real = True

    def _eval_evalf(self, precision: int) -> None:
        return None

    def fdiff(self, argindex: int = 1) -> sp.Expr:
        if not self.slopes:
            raise NotImplementedError(f"{self.code} is already a second derivative")
        return self.slopes[argindex - 1](*self.args)


class Abs(Primitive):
    code = "abs"
    slopes = (lambda u: Sign(u),)
    is_nonnegative = True

    @classmethod
    def eval(cls, u: sp.Expr) -> sp.Expr | None:
        return abs(u) if u.is_Number else None


class Sign(Primitive):
    code = "sign"
    slopes = (lambda u: sp.S.Zero,)

    @classmethod
    def eval(cls, u: sp.Expr) -> sp.Expr | None:
        return sp.sign(u) if u.is_Number else None


class Phi(Primitive):
    code = "Phi"
    slopes = (lambda u: sp.exp(-(u**2) / 2) / sp.sqrt(2 * sp.pi),)
    is_positive = True


class _ZeroAtZero(Primitive):
    """Knowing this zero lets sparse kernels skip the feature."""

    @classmethod
    def eval(cls, u: sp.Expr) -> sp.Expr | None:
        return u if u == 0 else None


def primitive(
    code: str, *slopes: Callable[..., sp.Expr], zero_at_zero: bool = False, **assumptions: bool
) -> sp.FunctionClass:
    name = "".join(word.capitalize() for word in code.split("_"))
    base = _ZeroAtZero if zero_at_zero else Primitive
    return type(name, (base,), {"code": code, "slopes": slopes, **assumptions})


Log1p = primitive("log1p", lambda u: 1 / (1 + u), zero_at_zero=True)
Expm1 = primitive("expm1", sp.exp, zero_at_zero=True)

Sigmoid: Any = primitive("sigmoid", lambda u: Sigmoid(u) * Sigmoid(-u), is_positive=True)
Softplus = primitive("softplus", Sigmoid, is_positive=True)
#: log(exp(u) + exp(v))
LogAddExp = primitive("log_add_exp", lambda u, v: Sigmoid(u - v), lambda u, v: Sigmoid(v - u))

LogSoftplusCurvature = primitive("log_softplus_curvature", is_negative=True)
LogSoftplusSlope = primitive("log_softplus_slope", LogSoftplusCurvature, is_positive=True)
LogSoftplus = primitive("log_softplus", LogSoftplusSlope)

SigmoidMinusLog: Any = primitive("sigmoid_minus_log", lambda u: -(SigmoidMinusLog(u) ** 2))
#: sigmoid(log(u)), which is u/(1 + u) where it has a value.
SigmoidLog = primitive("sigmoid_log", lambda u: SigmoidMinusLog(u) ** 2)
SoftplusLog = primitive("softplus_log", SigmoidMinusLog)

#: 1 - tanh(u)^2
Sech2: Any = primitive("sech2", lambda u: -2 * Sech2(u) * Tanh(u), is_positive=True)
Tanh: Any = primitive("tanh", Sech2, zero_at_zero=True)
LogCosh = primitive("log_cosh", Tanh, zero_at_zero=True, is_nonnegative=True)

#: u + Mills(u), whose terms cancel far to the left.
MillsGap = primitive("mills_gap", is_positive=True)
#: The inverse Mills ratio: the normal density over Phi.
Mills: Any = primitive("mills", lambda u: -Mills(u) * MillsGap(u), is_positive=True)
LogPhi = primitive("log_Phi", Mills, is_negative=True)

#: 1 / (exp(u) - 1)
InverseExpm1: Any = primitive("inverse_expm1", lambda u: -InverseExpm1(u) * (1 + InverseExpm1(u)))
#: log(1 - exp(-u))
Log1mExp = primitive("log1m_exp", InverseExpm1, is_negative=True)

GumbelCurvature = primitive("gumbel_curvature", is_negative=True)
GumbelSlope = primitive("gumbel_slope", GumbelCurvature, is_positive=True)
#: log(1 - exp(-exp(u))), the log of the minimum Gumbel distribution function.
LogGumbel = primitive("log_gumbel", GumbelSlope, is_negative=True)

Trigamma = primitive("trigamma", primitive("tetragamma"), is_positive=True)
Digamma = primitive("digamma", Trigamma)
LogGamma = primitive("lgamma", Digamma)
LogGamma1p = primitive("lgamma1p", lambda u: Digamma(1 + u), zero_at_zero=True)

LogRisingCurvature = primitive("log_rising_curvature")
LogRisingSlope = primitive(
    "log_rising_slope", LogRisingCurvature, lambda u, v: sp.exp(u) * Trigamma(sp.exp(u) + v)
)
#: lgamma(exp(u) + v) - lgamma(exp(u)), the log of a rising factorial.
LogRising = primitive("log_rising", LogRisingSlope, lambda u, v: Digamma(sp.exp(u) + v))

#: A uniform number from a key and an element.
Draw = primitive("draw", is_positive=True)

#: The spec language's functions of one argument.
BY_NAME: dict[str, Any] = {
    **{f.__name__: f for f in (sp.exp, sp.log, sp.sqrt, sp.sin, sp.cos, sp.atan)},
    **{f.__name__: f for f in (sp.sinh, sp.cosh, sp.tanh, sp.erf)},
    **{f.__name__: f for f in (sp.tan, sp.asin, sp.acos, sp.atanh)},
    **{f.code: f for f in (Abs, Sign, Log1p, Expm1, Sigmoid, Softplus, Phi, LogGamma, Digamma)},
}
