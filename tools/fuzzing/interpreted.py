"""Run a generated module's text in plain Python.

Compiling takes ten times as long as validating, so thousands of modules can be tried only this
way. An index out of range also raises here, where compiled code would read stray memory.
"""

import builtins
import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from types import FunctionType, ModuleType, SimpleNamespace
from typing import Any
from unittest.mock import patch

import numba
import numpy as np
from scipy import special

from prspec.compiler.stages import Generator
from prspec.kernels import support
from prspec.kernels.module import Kernels
from prspec.kernels.problem import Problem
from prspec.kernels.support import (
    batches,
    contractions,
    elementary,
    features,
    machine,
    moments,
    noise,
    plain,
    products,
    windows,
)
from prspec.kernels.support import special as special_functions
from prspec.language import Spec
from prspec.training import build

_MATH = SimpleNamespace(
    **{name: getattr(math, name) for name in ("inf", "nan", "pi", "isnan", "isinf", "isfinite")},
    **{name: getattr(np, name) for name in ("sqrt", "sin", "cos", "tan", "sinh", "cosh")},
    **{name: getattr(np, name) for name in ("copysign", "log", "exp")},
    **{f"a{name}": getattr(np, f"arc{name}") for name in ("sin", "cos", "tan", "tanh")},
    erf=special.erf,
    erfc=special.erfc,
    # Near its roots, SciPy's has other last digits than the one that compiled code calls.
    lgamma=numba.vectorize(lambda u: math.lgamma(float(u))),
)


def _kernel(function: Any) -> Any:
    def call(*arguments: Any) -> Any:
        # Python's own floats raise where compiled code gives infinity or NaN.
        with np.errstate(all="ignore"):
            return function(*(np.float64(a) if type(a) is float else a for a in arguments))

    return call


def _matrix_product(out: Any, keep: float, factor: float, *operands: Any) -> None:
    A, B, transposed, (height, width, depth) = operands
    A, B = (M.T if flip else M for M, flip in zip((A, B), transposed, strict=True))
    if A.shape[0] < height or B.shape[1] < width or depth > min(A.shape[1], B.shape[0]):
        raise IndexError("the product reaches outside a matrix")
    corner = out[:height, :width]
    corner[...] = factor * A[:height, :depth] @ B[:depth, :width] + (keep * corner if keep else 0)


def _poisoned(shape: Any, dtype: Any = np.float64) -> Any:
    """`np.empty` whose use before it is filled cannot go unnoticed."""
    return np.full(shape, math.nan if np.dtype(dtype).kind == "f" else 2**30, dtype)


def _returning_float64(function: Any) -> Callable[..., Any]:
    return lambda *arguments: np.float64(function(*map(float, arguments)))


_NUMPY = SimpleNamespace(**vars(np) | {"empty": _poisoned})


@cache
def _helpers() -> SimpleNamespace:
    """`support` in plain Python, but for the functions of one number, which stay compiled."""
    namespace: dict[str, Any] = {"Any": Any, "__builtins__": builtins}
    for module in (machine, products, contractions, batches, features, moments, windows, plain):
        for name, value in vars(module).items():
            function = getattr(value, "py_func", value)
            if getattr(function, "__module__", None) == module.__name__:
                value = FunctionType(function.__code__, namespace)
                namespace[name] = _kernel(value) if module in (batches, windows) else value
            elif isinstance(value, int):
                namespace[name] = value
    for module in (elementary, special_functions):
        for name, function in vars(module).items():
            if hasattr(function, "py_func") and name not in ("split_exp", "to_bits", "from_bits"):
                namespace[name] = _returning_float64(function)
    namespace |= {
        "np": _NUMPY,
        "math": _MATH,
        "matrix_product": _matrix_product,
        "lined_up": _poisoned,
    }
    namespace["draw"] = noise.draw  # its integers must wrap round
    return SimpleNamespace(**namespace, kernel=_kernel, unreordered_kernel=_kernel)


def _import(name: str, *arguments: Any) -> Any:
    own = {"math": _MATH, "numpy": _NUMPY, support.__name__: _helpers()}
    return own.get(name) or builtins.__import__(name, *arguments)


@contextmanager
def everywhere() -> Iterator[None]:
    """All kernels that training asks for are interpreted, and none is validated."""

    def ungated(spec: Spec, _: Any) -> Kernels:
        return InterpretedKernels(spec, Generator(spec), build.kernels_of)

    with (
        patch.multiple(build, _built={}, gated=ungated, validate=lambda spec: []),
        patch.object(Problem, "compiled_terms", None),
    ):
        yield


class InterpretedKernels(Kernels):
    @staticmethod
    def load(code: str, callees: Mapping[str, Any]) -> ModuleType:
        module = ModuleType("interpreted")
        vars(module).update(callees, __builtins__=vars(builtins) | {"__import__": _import})
        exec(compile(code, "<generated>", "exec"), vars(module))
        return module
