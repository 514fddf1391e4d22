"""Arithmetic in which 1 - (1 - tiny) is tiny, however tiny.

No fixed precision would do: 1 - Phi(800) is 10^-139000. So a sum of two numbers of very
different size is kept as the pair.
"""

from collections.abc import Callable
from functools import cache, lru_cache
from typing import Any, NamedTuple

import mpmath

from prspec.language.syntax import SOFT_FUNCTIONS

#: An mpmath real, or a `Pair` of them.
Value = Any
#: Beyond 2^this, an argument is taken as an overflow: mpmath could spend hours on it.
_LARGEST_ARGUMENT = 2000
#: Results kept for each function.
_REMEMBERED = 4096


class Undefined(Exception):
    """A formula has no real, finite value or derivative at this point."""


class Pair(NamedTuple):
    head: Any
    tail: Any


class Arithmetic:
    def __init__(self, bits: int, step_exponent: int = -64) -> None:
        self.mp = mp = mpmath.MPContext()
        mp.prec = bits
        self.zero, self.one = mp.zero, mp.one
        #: Of numerical derivatives.
        self.step = mp.ldexp(1, step_exponent)
        #: A number or a fraction. Converting one costs more than adding or multiplying it.
        self.exact = lru_cache(_REMEMBERED)(lambda above, below=1: mp.mpf(above) / below)
        self._widest_gap = bits // 2
        self.functions: dict[str, Callable[..., Value]] = {
            "+": self.add,
            "-": self.subtract,
            "*": self.multiply,
            "/": self.divide,
            "^": self._power,
            "neg": self.negate,
            "exp": self._exp,
            "log": self._log,
            "sqrt": lambda u: self._power(u, mp.mpf(0.5)),
            "log1p": lambda u: self._log(self.add(mp.one, u)),
            "expm1": lambda u: self.subtract(self._exp(u), mp.one),
            "softplus": lambda u: self._log(self.add(mp.one, self._exp(u))),
            "sigmoid": self._sigmoid,
            "tanh": self._tanh,
            "erf": self._erf,
            "Phi": self._normal_cdf,
            "draw": self._draw,
            "lgamma": self._plain(lambda u: mp.re(mp.loggamma(u))),
            **{name: self._plain(getattr(mp, name)) for name in ("sin", "cos", "atan")},
            **{name: self._plain(getattr(mp, name)) for name in ("sinh", "cosh", *SOFT_FUNCTIONS)},
        }
        # Moving one weight leaves most arguments as they were, and each kernel meets them anew.
        for name in self.functions.keys() - {"+", "-", "*", "/", "neg"}:
            self.functions[name] = lru_cache(_REMEMBERED)(self.functions[name])

    def real(self, u: Value) -> Any:
        """The nearest single number."""
        return u.head + u.tail if type(u) is Pair else u

    def add(self, u: Value, v: Value) -> Value:
        if type(u) is not Pair and type(v) is not Pair:
            return self._join(u, v)
        (a, b), (c, d) = self._pair(u), self._pair(v)
        head, lost = self._pair(self._join(a, c))
        return self._join(head, lost + b + d)

    def _pair(self, u: Value) -> Pair:
        return u if type(u) is Pair else Pair(u, self.zero)

    def _join(self, u: Any, v: Any) -> Value:
        # mpmath's own `mag` would take longer than the sum. Zero and infinity have no digits.
        _, u_digits, u_exponent, u_length = u._mpf_
        _, v_digits, v_exponent, v_length = v._mpf_
        gap = u_exponent + u_length - v_exponent - v_length
        if u_digits and v_digits and abs(gap) > self._widest_gap:
            return Pair(u, v) if gap > 0 else Pair(v, u)
        return u + v

    def negate(self, u: Value) -> Value:
        return Pair(-u.head, -u.tail) if type(u) is Pair else -u

    def subtract(self, u: Value, v: Value) -> Value:
        return self.add(u, self.negate(v))

    def multiply(self, u: Value, v: Value) -> Value:
        if type(u) is not Pair and type(v) is not Pair:
            return u * v
        (a, b), (c, d) = self._pair(u), self._pair(v)
        return self._join(a * c, a * d + b * c)

    def divide(self, u: Value, v: Value) -> Value:
        if not self.real(v):
            raise Undefined
        if type(u) is not Pair and type(v) is not Pair:
            return u / v
        (a, b), (c, d) = self._pair(u), self._pair(v)
        return self._join(a / c, (b - a / c * d) / c)

    def _argument(self, u: Value) -> Any:
        u = self.real(u)
        if not self.mp.isfinite(u) or self.mp.mag(u) > _LARGEST_ARGUMENT:
            raise Undefined
        return u

    def _plain(self, function: Callable[[Any], Any]) -> Callable[[Value], Value]:
        def apply(u: Value) -> Value:
            try:
                value = function(self._argument(u))
            except ValueError:  # a pole
                raise Undefined from None
            if isinstance(value, self.mp.mpc) or not self.mp.isfinite(value):
                raise Undefined
            return value

        return apply

    def _exp(self, u: Value) -> Value:
        if self.real(u) == -self.mp.inf:
            return self.zero
        u = self._argument(u)
        is_tiny = u and self.mp.mag(u) < -self.mp.prec // 2
        return Pair(self.one, u) if is_tiny else self.mp.exp(u)

    def _log(self, u: Value) -> Value:
        head, tail = self._pair(u)
        if not head > 0:
            raise Undefined
        return self._join(self.mp.log(head), tail / head)

    def _power(self, u: Value, v: Value) -> Value:
        (head, tail), exponent = self._pair(u), self._argument(v)
        if (head < 0 and not self.mp.isint(exponent)) or (not head and exponent < 0):
            raise Undefined
        if self.mp.mag(exponent) > 64:
            return self._exp(self.multiply(exponent, self._log(u)))
        power = head**exponent
        return self._join(power, power * exponent * tail / head) if tail else power

    def _draw(self, key: Value, element: Value) -> Value:
        def mixed(bits: int) -> int:
            for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35), (16, 1)):
                bits = (bits ^ (bits >> shift)) * factor % 2**32
            return bits

        parts = int(self.real(key) * 2**24), (int(self.real(element)) + 0x9E3779B9) % 2**32
        return self.mp.ldexp((mixed(sum(map(mixed, parts)) % 2**32) >> 9) + 0.5, -23)

    def _sigmoid(self, u: Value) -> Value:
        return self.divide(self.one, self.add(self.one, self._exp(self.negate(u))))

    def _odd(self, u: Value, near: Callable[[Any], Any], gap: Callable[[Any], Any]) -> Value:
        """An odd function that tends to 1, from its distance from 1."""
        u = self._argument(u)
        if abs(u) < 1:
            return near(u)
        value = self.subtract(self.one, gap(abs(u)))
        return value if u > 0 else self.negate(value)

    def _tanh(self, u: Value) -> Value:
        return self._odd(u, self.mp.tanh, lambda size: 2 / (1 + self.mp.exp(2 * size)))

    def _erf(self, u: Value) -> Value:
        return self._odd(u, self.mp.erf, self._erfc)

    def _erfc(self, u: Any) -> Any:
        if u > 1e100:  # mpmath would convert it to a float
            raise Undefined
        return self.mp.erfc(u)

    def _normal_cdf(self, u: Value) -> Value:
        u = self._argument(u)
        smaller = self._erfc(abs(u) / self.mp.sqrt(2)) / 2
        return smaller if u < 0 else self.subtract(self.one, smaller)


class _Rounded(Arithmetic):
    def __init__(self) -> None:
        super().__init__(384)
        self.functions = {name: self._rounded(exact) for name, exact in self.functions.items()}

    def _rounded(self, function: Callable[..., Value]) -> Callable[..., Value]:
        return lambda *arguments: self.mp.mpf(float(self.real(function(*arguments))))


@cache
def float64_arithmetic() -> Arithmetic:
    """Rounds the result of each operation, as a program that copied the formulas would."""
    return _Rounded()


@cache
def arithmetic(*, extreme: bool, coarse: bool = False) -> Arithmetic:
    """At extreme inputs, a second difference must still resolve 1e-308 beside 800.

    The `coarse` step shows how much of a derivative is the error of its differences.
    """
    return Arithmetic(1280 if extreme else 384, -60 if coarse else -64)
