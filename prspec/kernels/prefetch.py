"""A hint to the processor, for the solvers' own Numba loops."""

from prspec.kernels.support import prefetch_to_l2

prefetch = prefetch_to_l2
