"""A verified point of the program, and the last step of every solver."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from prspec.arrays import Floats, Integers
from prspec.solvers.dual.program import QuadraticProgram
from prspec.solvers.dual.subproblem import exact_on_face

#: With more free variables than this, solving for them exactly is not worth its time.
_LARGEST_FACE = 600


class KernelMatrix(Protocol):
    def block(self, places: Integers) -> Floats: ...
    def times(self, places: Integers, factors: Floats) -> Floats: ...


@dataclass
class Iterate:
    """A feasible β, with f = Kβ computed from the kernel itself, not carried along by steps."""

    program: QuadraticProgram
    beta: Floats
    f: Floats

    def __post_init__(self) -> None:
        self.G = self.program.gradient(self.beta, self.f)
        self.value = self.program.value(self.beta, self.G)
        self.kkt = self.program.kkt_state(self.beta, self.G)
        self.relative_gap = self.program.relative_gap(self.kkt, self.value)

    @classmethod
    def at(cls, program: QuadraticProgram, matrix: KernelMatrix, beta: Floats) -> "Iterate":
        support = np.flatnonzero(beta)
        return cls(program, beta, matrix.times(support, beta[support]))

    @classmethod
    def start(cls, program: QuadraticProgram, matrix: KernelMatrix) -> "Iterate":
        return cls.at(program, matrix, program.feasible(np.zeros(len(program))))

    def moved_to(self, beta: Floats, matrix: KernelMatrix) -> "Iterate":
        changed = np.flatnonzero(beta != self.beta)
        if 2 * len(changed) > np.count_nonzero(beta):
            return Iterate.at(self.program, matrix, beta)
        f = self.f + matrix.times(changed, (beta - self.beta)[changed])
        return Iterate(self.program, beta, f)

    def polished(self, matrix: KernelMatrix) -> "Iterate":
        """Once it is known which variables are free, one linear system gives all their digits."""
        free = np.flatnonzero(self.program.free(self.beta))
        if not 0 < len(free) <= _LARGEST_FACE:
            return self
        beta, part = self.beta.copy(), self.program.only(free)
        beta[free] = exact_on_face(part, matrix.block(free), beta[free], self.G[free])
        other = self.moved_to(beta, matrix)
        return other if other.relative_gap < self.relative_gap else self
