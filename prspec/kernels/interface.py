"""How generated kernels are called."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from prspec.arrays import Floats
from prspec.language import Spec


def constant_names(spec: Spec) -> tuple[str, ...]:
    """The order of each kernel's `constants`. n is the samples' total weight; d is their width."""
    return (*spec.constants, "n", "d")


def constant_vector(spec: Spec, constants: Mapping[str, float], n: float, d: float) -> Floats:
    return np.array([*(constants[name] for name in spec.constants), n, d], np.float64)


class Controls(NamedTuple):
    """For a run of steps."""

    #: Multiplies each sample's weight.
    scale: float
    #: So far: the steps on which the rule ran, and all the steps.
    k: float
    seen: float
    #: The run stops before a step whose reach is beyond this.
    limit: float
    #: For single samples, how many rows ahead to prefetch; for mini-batches, their size.
    rows: int
