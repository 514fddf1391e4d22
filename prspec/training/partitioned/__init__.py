"""Training on rows that come in blocks: from a file, one after another, or on many machines.

A criterion is a sum over samples, so the kernels and solvers are those of training in memory.
"""

from prspec.data.source import Source as Parts
from prspec.training.partitioned.api import check_supported, fit, is_supported

__all__ = ["Parts", "check_supported", "fit", "is_supported"]
