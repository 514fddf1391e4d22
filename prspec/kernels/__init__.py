"""Loading and running generated kernels: the cache, threads, training drivers and solvers."""
