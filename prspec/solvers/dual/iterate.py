"""A verified point of the program, and the last step of every solver."""

from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from prspec.arrays import Floats, Integers
from prspec.solvers.dual import faces, loops
from prspec.solvers.dual.program import QuadraticProgram


class KernelMatrix(Protocol):
    def block(self, places: Integers) -> Floats: ...
    def times(self, places: Integers, factors: Floats) -> Floats: ...


@dataclass
class Iterate:
    """A feasible β, with f = Kβ computed from the kernel itself, not carried along by steps."""

    program: QuadraticProgram
    beta: Floats
    f: Floats
    #: If f is rather the scores of some weights: those, and what their distance from β's own adds
    #: to the duality gap.
    w: Floats | None = None
    excess: float = 0.0

    def __post_init__(self) -> None:
        self.G = self.program.gradient(self.beta, self.f)
        self.value = self.program.value(self.beta, self.G)
        kkt = self.program.kkt_state(self.beta, self.G)
        self.kkt = kkt._replace(gap=kkt.gap + self.excess)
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
        if self.w is not None or not 0 < len(free) <= faces.LARGEST:
            return self
        beta, part = self.beta.copy(), self.program.only(free)
        H, own = loops.held_hessian(matrix.block(free) + np.diag(part.ridge)), beta[free]
        total = None if part.total is None else float(own.sum())
        faces.maximise(H, self.G[free], own, part.lower, part.upper, total is not None)
        beta[free] = replace(part, total=total).feasible(own)
        other = self.moved_to(beta, matrix)
        return other if other.relative_gap < self.relative_gap else self
