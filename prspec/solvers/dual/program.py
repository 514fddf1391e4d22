"""The quadratic program that a dual comes to, in the signed multipliers β = z·alpha.

    maximise  target·β − ½ Σ ridge·β² − ½ βᵀKβ   subject to  lower ≤ β ≤ upper  and  Σβ = total

With f = Kβ, the gradient is G = target − ridge·β − f. At the maximum, G equals the bias for each
β between its bounds.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import numpy as np

from prspec.arrays import Floats
from prspec.kernels.linalg import EPSILON
from prspec.solvers.dual import loops

#: β is as good as infinite once rounding moves the scores by this share of the margin.
_HOPELESS = 1e-2


class Unbounded(Exception):
    """The dual rises without limit, or as far as float64 can follow."""


class KKTState(NamedTuple):
    """How far a point is from the maximum."""

    bias: float
    #: The highest G of a β that can rise, and the lowest of one that can fall.
    highest: float
    lowest: float
    #: The duality gap: if the program is concave, no point is better by more than this.
    gap: float

    @property
    def violation(self) -> float:
        return max(0.0, self.highest - self.lowest)


@dataclass(frozen=True)
class QuadraticProgram:
    ARRAYS: ClassVar = ("target", "ridge", "lower", "upper")

    target: Floats
    ridge: Floats
    lower: Floats
    upper: Floats
    #: None if the sum is free; then there is no bias.
    total: float | None
    #: The usual size of a target, if some may be far larger.
    spread: float = 0.0

    def __len__(self) -> int:
        return len(self.target)

    @cached_property
    def unit(self) -> float:
        """The size of the scores on the margins."""
        return self.spread or float(np.abs(self.target).max()) or 1.0

    def only(self, places: Any) -> "QuadraticProgram":
        """The same terms for some of the variables. Their own total is not known."""
        return replace(self, **{name: getattr(self, name)[places] for name in self.ARRAYS})

    def gradient(self, beta: Floats, f: Floats) -> Floats:
        return self.target - self.ridge * beta - f

    def value(self, beta: Floats, G: Floats) -> float:
        return float(beta @ (self.target + G)) / 2

    def free(self, beta: Floats) -> Any:
        return (self.lower < beta) & (beta < self.upper)

    def kkt_state(self, beta: Floats, G: Floats, size: float | None = None) -> KKTState:
        """`size` is Σ|β|, if these are only some of the variables."""
        far = 2 * (float(np.abs(beta).sum()) if size is None else size)
        arguments = G, beta, self.lower, self.upper, self.ridge, self.total is not None
        result = KKTState(*loops.kkt_state(*arguments, far))
        # At the origin nothing is known yet of how far the maximum is.
        return result._replace(gap=math.inf) if not far and result.violation else result

    def relative_gap(self, kkt: KKTState, value: float) -> float:
        """What `tol` bounds: the duality gap over the value, or the squared violation if larger.

        Alone, the gap would let a few samples be far off where the dual's value is large.
        """
        gap = kkt.gap and (kkt.gap / abs(value) if value else math.inf)
        return max(gap, min(kkt.violation / self.unit, 1e100) ** 2)

    def unsettled(self, beta: Floats, G: Floats, kkt: KKTState) -> Any:
        """Whether each variable is free, or violates the conditions together with some other."""
        can_rise, can_fall = beta < self.upper, beta > self.lower
        return (can_rise & (kkt.lowest <= G)) | (can_fall & (kkt.highest >= G))

    def largest(self, kernel_size: float) -> float:
        """The |β| at which a variable without a bound has run away."""
        if np.isfinite(self.upper - self.lower)[self.ridge == 0].all():
            return math.inf
        return _HOPELESS * self.unit / EPSILON / (kernel_size or 1)

    def feasible(self, beta: Floats) -> Floats:
        """A point near `beta` that meets the constraints, if any does."""
        beta = np.clip(beta, self.lower, self.upper)
        if self.total is None:
            return beta
        # Free variables first, so that making up for rounding creates no support vector.
        for movable in (self.free(beta), True):
            lack = self.total - float(beta.sum())
            if abs(lack) <= 4 * EPSILON * np.abs(beta).sum():
                break
            room = np.abs((self.upper if lack > 0 else self.lower) - beta)
            room = np.minimum(room, abs(lack)) * movable
            share = min(1.0, abs(lack) / (room.sum() or 1))
            beta = np.clip(beta + math.copysign(share, lack) * room, self.lower, self.upper)
        return beta


def rounding(beta: Floats, kernel_size: float, target_size: float) -> float:
    """The violation that cannot be told from 0."""
    return 4 * EPSILON * kernel_size * math.sqrt(beta @ beta) + 4e-12 * target_size
