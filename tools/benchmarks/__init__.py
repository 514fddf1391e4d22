"""Workloads for `tools/benchmark.py`. Every module here registers its own."""

import os

# These slow the peers' BLAS, which reads them when NumPy is first imported.
for _name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
    os.environ.pop(_name, None)
# The first run of a command then leaves its bytecode, as an installation would have.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
