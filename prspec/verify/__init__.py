"""Compiled kernels against the reference interpreter."""

#: The layout in which a sparse kernel is tried when all kernels are.
SPARSE = "sparse float64 int32"
