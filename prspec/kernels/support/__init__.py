"""What generated kernels import. Each name is described where it is defined.

    jit         the decorators, which compile a function and cache it
    elementary  exp, log, sigmoid, tanh and the like, in forms that vectorise
    special     distribution functions, and the derivatives of lgamma
    machine     a float's bits, and prefetching
    products    products of thin matrices
    teams       threads that share the steps of one mini-batch kernel
    moments     means and second moments
    windows     running sums of exponentials

`private` holds all use of Numba's private API, and `plain` stands in if that has changed.
"""

# ruff: noqa: F403
from prspec.kernels.support.elementary import *
from prspec.kernels.support.jit import *
from prspec.kernels.support.machine import *
from prspec.kernels.support.moments import *
from prspec.kernels.support.products import *
from prspec.kernels.support.special import *
from prspec.kernels.support.teams import *
from prspec.kernels.support.windows import *
