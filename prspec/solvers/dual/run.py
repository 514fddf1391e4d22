"""What the two solvers share: the limits, the record of a run, and its last step."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import ClassVar, Protocol

import numpy as np

from prspec.arrays import Floats, Integers
from prspec.solvers.dual.programme import Programme, Standing
from prspec.solvers.dual.subproblem import exact_on_face
from prspec.solvers.outcome import Record

#: With more free variables than this, solving for them exactly is not worth its time.
_LARGEST_FACE = 600


class KernelMatrix(Protocol):
    def block(self, places: Integers) -> Floats: ...
    def times(self, places: Integers, factors: Floats) -> Floats: ...


@dataclass
class Point:
    """A feasible β, with f = Kβ computed from the kernel itself, not carried along by steps."""

    programme: Programme
    beta: Floats
    f: Floats

    def __post_init__(self) -> None:
        self.G = self.programme.gradient(self.beta, self.f)
        self.value = self.programme.value(self.beta, self.G)
        self.standing = self.programme.standing(self.beta, self.G)
        self.shortfall = shortfall(self.programme, self.standing, self.value)

    @classmethod
    def at(cls, programme: Programme, matrix: KernelMatrix, beta: Floats) -> "Point":
        support = np.flatnonzero(beta)
        return cls(programme, beta, matrix.times(support, beta[support]))

    @classmethod
    def start(cls, programme: Programme, matrix: KernelMatrix) -> "Point":
        return cls.at(programme, matrix, programme.feasible(np.zeros(len(programme))))

    def moved_to(self, beta: Floats, matrix: KernelMatrix) -> "Point":
        changed = np.flatnonzero(beta != self.beta)
        if 2 * len(changed) > np.count_nonzero(beta):
            return Point.at(self.programme, matrix, beta)
        f = self.f + matrix.times(changed, (beta - self.beta)[changed])
        return Point(self.programme, beta, f)

    def polished(self, matrix: KernelMatrix) -> "Point":
        """Once it is known which variables are free, one linear system gives all their digits."""
        free = np.flatnonzero(self.programme.free(self.beta))
        if not 0 < len(free) <= _LARGEST_FACE:
            return self
        beta, part = self.beta.copy(), self.programme.only(free)
        beta[free] = exact_on_face(part, matrix.block(free), beta[free], self.G[free])
        other = self.moved_to(beta, matrix)
        return other if other.shortfall < self.shortfall else self


def shortfall(programme: Programme, standing: Standing, value: float) -> float:
    """What `tol` bounds: the relative duality gap, or the squared violation if that is larger.

    Alone, the gap would let a few samples be far off where the dual's value is large.
    """
    gap = standing.gap and (standing.gap / abs(value) if value else math.inf)
    return max(gap, min(standing.violation / programme.unit, 1e100) ** 2)


@dataclass
class Run:
    #: A smaller shortfall than this counts as convergence, whatever was asked for.
    FINEST: ClassVar[float] = 1e-10

    epochs: int
    tol: float
    #: Takes the share of the work that is done. It may raise.
    tick: Callable[[float], None]
    #: For each epoch: the programme's value as `criterion`, the shortfall as `gap`, and `updates`.
    history: list[Record] = field(default_factory=list)
    _share: float = 0.0
    _updates: int = 0

    def pulse(self, gap: float = 1.0) -> None:
        """The gap falls by about the same factor in equal times."""
        if 0 < gap < 1:
            goal = min(max(self.tol, self.FINEST), 0.5)
            self._share = max(self._share, min(0.99, math.log(gap) / math.log(goal)))
        self.tick(max(self._share, len(self.history) / self.epochs))

    def epoch_done(self, value: float, gap: float, updates: int) -> None:
        """`updates` counts from the start."""
        record = {"criterion": value, "gap": min(gap, 1.0), "updates": updates - self._updates}
        self.history.append({"epoch": len(self.history) + 1, **record})
        self._updates = updates
        self.pulse(gap)

    @property
    def exhausted(self) -> bool:
        return len(self.history) >= self.epochs

    def converged(self, point: Point) -> bool:
        return point.shortfall <= max(self.tol, self.FINEST)
