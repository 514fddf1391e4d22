"""Real functions that SymPy lacks or would rewrite, closed under differentiation.

Each is computed in one accurate piece by the function of the same `code` name in generated modules.
"""

from typing import Any, ClassVar

import sympy as sp


class Primitive(sp.Function):
    code: ClassVar[str]
    is_real = True

    def _eval_evalf(self, precision: int) -> None:
        return None

    def slope(self, u: sp.Expr) -> Any:
        raise NotImplementedError(f"{self.code} is already a second derivative")

    def fdiff(self, argindex: int = 1) -> Any:
        return self.slope(self.args[0])


class Abs(Primitive):
    code = "abs"
    is_nonnegative = True

    @classmethod
    def eval(cls, u: sp.Expr) -> Any:
        return abs(u) if u.is_Number else None

    def slope(self, u: sp.Expr) -> Any:
        return Sign(u)


class Sign(Primitive):
    code = "sign"

    @classmethod
    def eval(cls, u: sp.Expr) -> Any:
        return sp.sign(u) if u.is_Number else None

    def slope(self, u: sp.Expr) -> Any:
        return sp.S.Zero


class _ZeroAtZero(Primitive):
    """Knowing this zero lets sparse kernels skip the feature."""

    @classmethod
    def eval(cls, u: sp.Expr) -> Any:
        return u if u == 0 else None


class Log1p(_ZeroAtZero):
    code = "log1p"

    def slope(self, u: sp.Expr) -> Any:
        return 1 / (1 + u)


class Expm1(_ZeroAtZero):
    code = "expm1"

    def slope(self, u: sp.Expr) -> Any:
        return sp.exp(u)


class Sigmoid(Primitive):
    code = "sigmoid"
    is_positive = True

    def slope(self, u: sp.Expr) -> Any:
        return Sigmoid(u) * Sigmoid(-u)


class Softplus(Primitive):
    code = "softplus"
    is_positive = True

    def slope(self, u: sp.Expr) -> Any:
        return Sigmoid(u)


class LogAddExp(Primitive):
    """log(exp(u) + exp(v))"""

    code = "log_add_exp"

    def fdiff(self, argindex: int = 1) -> Any:
        return Sigmoid(self.args[argindex - 1] - self.args[2 - argindex])


class Tanh(_ZeroAtZero):
    code = "tanh"

    def slope(self, u: sp.Expr) -> Any:
        return Sech2(u)


class Sech2(Primitive):
    """1 - tanh(u)^2"""

    code = "sech2"
    is_positive = True

    def slope(self, u: sp.Expr) -> Any:
        return -2 * Sech2(u) * Tanh(u)


class LogCosh(_ZeroAtZero):
    code = "log_cosh"
    is_nonnegative = True

    def slope(self, u: sp.Expr) -> Any:
        return Tanh(u)


class Phi(Primitive):
    code = "Phi"
    is_positive = True

    def slope(self, u: sp.Expr) -> Any:
        return sp.exp(-(u**2) / 2) / sp.sqrt(2 * sp.pi)


class LogPhi(Primitive):
    code = "log_Phi"
    is_negative = True

    def slope(self, u: sp.Expr) -> Any:
        return Mills(u)


class Mills(Primitive):
    """The inverse Mills ratio: the normal density over Phi."""

    code = "mills"
    is_positive = True

    def slope(self, u: sp.Expr) -> Any:
        return -Mills(u) * MillsGap(u)


class MillsGap(Primitive):
    """u + Mills(u), whose terms cancel far to the left."""

    code = "mills_gap"
    is_positive = True


class Log1mExp(Primitive):
    """log(1 - exp(-u))"""

    code = "log1m_exp"
    is_negative = True

    def slope(self, u: sp.Expr) -> Any:
        return InverseExpm1(u)


class InverseExpm1(Primitive):
    """1 / (exp(u) - 1)"""

    code = "inverse_expm1"

    def slope(self, u: sp.Expr) -> Any:
        return -InverseExpm1(u) * (1 + InverseExpm1(u))


class LogGumbel(Primitive):
    """log(1 - exp(-exp(u))), the log of the minimum Gumbel distribution function."""

    code = "log_gumbel"
    is_negative = True

    def slope(self, u: sp.Expr) -> Any:
        return GumbelSlope(u)


class GumbelSlope(Primitive):
    code = "gumbel_slope"
    is_positive = True

    def slope(self, u: sp.Expr) -> Any:
        return GumbelCurvature(u)


class GumbelCurvature(Primitive):
    code = "gumbel_curvature"
    is_negative = True


class LogSoftplus(Primitive):
    code = "log_softplus"

    def slope(self, u: sp.Expr) -> Any:
        return LogSoftplusSlope(u)


class LogSoftplusSlope(Primitive):
    code = "log_softplus_slope"
    is_positive = True

    def slope(self, u: sp.Expr) -> Any:
        return LogSoftplusCurvature(u)


class LogSoftplusCurvature(Primitive):
    code = "log_softplus_curvature"
    is_negative = True


class SigmoidLog(Primitive):
    """sigmoid(log(u)), which is u/(1 + u) where it has a value."""

    code = "sigmoid_log"

    def slope(self, u: sp.Expr) -> Any:
        return SigmoidMinusLog(u) ** 2


class SigmoidMinusLog(Primitive):
    code = "sigmoid_minus_log"

    def slope(self, u: sp.Expr) -> Any:
        return -(SigmoidMinusLog(u) ** 2)


class SoftplusLog(Primitive):
    code = "softplus_log"

    def slope(self, u: sp.Expr) -> Any:
        return SigmoidMinusLog(u)


class LogGamma1p(_ZeroAtZero):
    code = "lgamma1p"

    def slope(self, u: sp.Expr) -> Any:
        return Digamma(1 + u)


class LogRising(Primitive):
    """lgamma(exp(u) + v) - lgamma(exp(u)), the log of a rising factorial."""

    code = "log_rising"

    def fdiff(self, argindex: int = 1) -> Any:
        u, v = self.args
        return LogRisingSlope(u, v) if argindex == 1 else Digamma(sp.exp(u) + v)


class LogRisingSlope(Primitive):
    code = "log_rising_slope"

    def fdiff(self, argindex: int = 1) -> Any:
        u, v = self.args
        return LogRisingCurvature(u, v) if argindex == 1 else sp.exp(u) * Trigamma(sp.exp(u) + v)


class LogRisingCurvature(Primitive):
    code = "log_rising_curvature"


class LogGamma(Primitive):
    code = "lgamma"

    def slope(self, u: sp.Expr) -> Any:
        return Digamma(u)


class Digamma(Primitive):
    code = "digamma"

    def slope(self, u: sp.Expr) -> Any:
        return Trigamma(u)


class Trigamma(Primitive):
    code = "trigamma"
    is_positive = True


#: The spec language's functions of one argument.
BY_NAME: dict[str, Any] = {
    **{f.__name__: f for f in (sp.exp, sp.log, sp.sqrt, sp.sin, sp.cos, sp.atan)},
    **{f.__name__: f for f in (sp.sinh, sp.cosh, sp.tanh, sp.erf)},
    **{f.code: f for f in (Abs, Sign, Log1p, Expm1, Sigmoid, Softplus, Phi, LogGamma)},
}
