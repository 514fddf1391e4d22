"""The decorators that compile a function with Numba, and keep the result in prspec's cache."""

from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import Any, TypeVar, cast

import numba

from prspec.errors import PrspecError
from prspec.kernels import cache

F = TypeVar("F", bound=Callable[..., Any])

if numba.config.DISABLE_JIT:
    raise PrspecError("prspec compiles its kernels, which NUMBA_DISABLE_JIT forbids. Unset it.")

primitives: ModuleType
try:
    from prspec.kernels.support import private

    primitives, HAS_PRIVATE_API = private, True
except (ImportError, AttributeError, LookupError):
    from prspec.kernels.support import plain

    primitives, HAS_PRIVATE_API = plain, False


def _compiled(function: F, **options: Any) -> F:
    # No kernel is passed to another, and the wrapper for that would take a tenth of the compiling.
    jit = partial(numba.njit, error_model="numpy", no_cfunc_wrapper=True, **options)
    if not HAS_PRIVATE_API:  # unguarded, a cache that two processes fill can run the wrong code
        return cast(F, jit()(function))
    # Numba caches beside a function's file, and misses an edit to any other file.
    copy = cache.copy_of_module(function.__globals__)
    function.__code__ = function.__code__.replace(co_filename=str(copy))
    compiled = jit(cache=True)(function)
    primitives.guard_cache(compiled, partial(cache.lock, copy.parent))
    return cast(F, compiled)


def kernel(function: F) -> F:
    """Sums may be reordered, so that they use vector instructions. NaN and infinity stay intact."""
    return _compiled(function, nogil=True, fastmath={"reassoc", "contract"})


def unreordered_kernel(function: F) -> F:
    """For sums whose order matters, and for sparse loops, which reordering only slows down."""
    return _compiled(function, nogil=True, fastmath={"contract"})


def exact_kernel(function: F) -> F:
    """Each operation is rounded as it is written."""
    return _compiled(function, nogil=True, fastmath=False)


def inline(function: F) -> F:
    """Evaluated in the order written, and inlined so that the caller's loop can be vectorised."""
    return _compiled(function, forceinline=True, fastmath={"contract"})
