"""Run a generated module's text in plain Python.

Compiling takes ten times as long as validating, so thousands of modules can be tried only this
way. An index out of range also raises here, where compiled code would read stray memory.
"""

import builtins
import math
from collections.abc import Callable
from functools import cache
from types import ModuleType, SimpleNamespace
from typing import Any
from unittest.mock import MagicMock

import numba
import numpy as np
from scipy import special

from prspec.compiler.schedule.support import elementary
from prspec.compiler.schedule.support import special as distributions
from prspec.kernels.module import Kernels

_MATH = SimpleNamespace(
    **{name: getattr(math, name) for name in ("inf", "nan", "pi", "isnan", "isinf", "isfinite")},
    **{name: getattr(np, name) for name in ("sqrt", "sin", "cos", "tan", "sinh", "cosh")},
    **{name: getattr(np, name) for name in ("copysign", "log", "exp")},
    atan=np.arctan,
    erf=special.erf,
    erfc=special.erfc,
    # Near its roots, SciPy's has other last digits than the one that compiled code calls.
    lgamma=numba.vectorize(lambda u: math.lgamma(float(u))),
)


def _njit(**options: Any) -> Callable[[Any], Any]:
    def decorate(function: Any) -> Any:
        def call(*arguments: Any) -> Any:
            # Python's own floats raise where compiled code gives infinity or NaN.
            with np.errstate(all="ignore"):
                return function(*(np.float64(a) if type(a) is float else a for a in arguments))

        return function if options.get("forceinline") else call

    return decorate


def _import(name: str, *arguments: Any) -> Any:
    if name.startswith("numba"):
        return _numba()
    return _MATH if name == "math" else builtins.__import__(name, *arguments)


@cache
def _numba() -> Any:
    return MagicMock(njit=_njit, intrinsic=lambda function: None, register_jitable=lambda f: f)


def _matrix_product(out: Any, keep: float, factor: float, *operands: Any) -> None:
    A, B, transposed, (height, width, depth) = operands
    A, B = (M.T if flip else M for M, flip in zip((A, B), transposed, strict=True))
    if A.shape[0] < height or B.shape[1] < width or depth > min(A.shape[1], B.shape[0]):
        raise IndexError("the product reaches outside a matrix")
    corner = out[:height, :width]
    corner[...] = factor * A[:height, :depth] @ B[:depth, :width] + (keep * corner if keep else 0)


def _advance(counters: Any, place: int, value: int) -> int:
    old, counters[place] = counters[place], max(counters[place], value)
    return old


def _poisoned(shape: Any, dtype: Any = np.float64) -> Any:
    """`np.empty` whose use before it is filled cannot go unnoticed."""
    return np.full(shape, math.nan if np.dtype(dtype).kind == "f" else 2**30, dtype)


def _returning_float64(function: Any) -> Callable[..., Any]:
    return lambda *arguments: np.float64(function(*map(float, arguments)))


_REPLACEMENTS = {
    "np": SimpleNamespace(**vars(np) | {"empty": _poisoned}),
    "borrowed": lambda array: array,
    "prefetch": lambda array, offset: None,
    "prefetch_row": lambda array, row: None,
    "matrix_product": _matrix_product,
    "observe": lambda counters, place: counters[place],
    "advance": _advance,
} | {
    name: _returning_float64(function)
    for module in (elementary, distributions)
    for name, function in vars(module).items()
    if hasattr(function, "py_func") and name not in ("split_exp", "to_bits", "from_bits")
}


class InterpretedKernels(Kernels):
    @staticmethod
    def load(code: str) -> ModuleType:
        module = ModuleType("interpreted")
        namespace = vars(module)
        namespace["__builtins__"] = vars(builtins) | {"__import__": _import}
        exec(compile(code, "<generated>", "exec"), namespace)
        namespace |= {name: new for name, new in _REPLACEMENTS.items() if name in namespace}
        namespace.pop("multiply_matrices", None)  # it works on addresses
        return module
