"""What generated kernels import. Each name is described where it is defined.

    jit         the decorators, which compile a function and cache it
    elementary  exp, log, sigmoid, tanh and the like, in forms that vectorise
    single      the commonest of those in float32
    special     distribution functions, and the derivatives of lgamma
    noise       random numbers from a key
    machine     a float's bits, and prefetching
    products    products of thin matrices
    contractions  sums of products with computed subscripts
    batches     the loop over mini-batches, which threads can share
    features    the monomials of x
    moments     means and second moments
    windows     sums of windows, in logarithms

`private` holds all use of Numba's private API, and `plain` stands in if that has changed.
"""

# ruff: noqa: F403
from prspec.kernels.support.batches import *
from prspec.kernels.support.contractions import *
from prspec.kernels.support.elementary import *
from prspec.kernels.support.features import *
from prspec.kernels.support.jit import *
from prspec.kernels.support.machine import *
from prspec.kernels.support.moments import *
from prspec.kernels.support.noise import *
from prspec.kernels.support.products import *
from prspec.kernels.support.single import *
from prspec.kernels.support.special import *
from prspec.kernels.support.windows import *
