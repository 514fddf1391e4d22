"""A dual as its spec states it, for given samples: all of it from the generated functions."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from prspec.arrays import Floats
from prspec.errors import DataError
from prspec.kernels import interface
from prspec.kernels.module import Kernels
from prspec.solvers.dual.program import QuadraticProgram
from prspec.wording import assignments


@dataclass(frozen=True)
class StatedDual:
    """A sample of weight 2 stands for two equal rows, and its multiplier for the sum of theirs."""

    kernels: Kernels
    #: As the generated functions take them.
    constants: Floats
    z: Floats
    weight: Floats

    def _by_class(self, function: interface.Kernel[interface.OfClass]) -> Floats:
        """A row for each of the function's results: its values for z = −1 and for z = +1."""
        compiled = self.kernels.get(function)
        return np.array([compiled(z, self.constants) for z in (-1.0, 1.0)]).T

    @cached_property
    def coupling(self) -> float:
        """The factor between the dual and the program."""
        return float(self._by_class(interface.DUAL_CURVATURE)[0, 0])

    def evaluate(self, alpha: Floats, f: Floats) -> tuple[float, Floats, Floats]:
        """Given f = K·(z·alpha): the dual's constant, each sample's term, and the gradient."""
        terms, gradient = np.empty((2, len(alpha)))
        function = self.kernels.get(interface.DUAL_GRADIENT)
        offset = function(alpha / self.weight, self.z, f, self.constants, terms, gradient)
        return float(offset), terms * self.weight, gradient

    @cached_property
    def at_origin(self) -> tuple[float, Floats, Floats]:
        return self.evaluate(np.zeros(len(self.z)), np.zeros(len(self.z)))

    @cached_property
    def program(self) -> QuadraticProgram:
        ridge = self._by_class(interface.DUAL_CURVATURE)[1]
        lower, upper, (total, _) = self._by_class(interface.CONSTRAINTS)
        slopes, side = self.at_origin[2], (self.z > 0).astype(np.intp)
        if not np.isfinite(
            [self.coupling, *ridge, self.at_origin[0] + self.at_origin[1].sum(), slopes.sum()]
        ).all():
            raise self._refusal("the dual has no finite value")
        if self.coupling <= 0 or ridge.min() < 0:
            raise self._refusal("the dual does not curve downwards, so it has no single maximum")
        if not (lower < upper).all():
            raise self._refusal(f"no alpha is above {lower.max():g} and below {upper.min():g}")
        ends = (
            np.array([[-upper[0], lower[1]], [-lower[0], upper[1]]]).take(side, axis=1)
            * self.weight
        )
        if not (math.isnan(total) or ends[0].sum() <= total <= ends[1].sum()):
            raise self._refusal("no alpha within the bounds meets the equality for these classes")
        return QuadraticProgram(
            self.z * slopes / self.coupling,
            ridge[side] / self.coupling / self.weight,
            np.ascontiguousarray(ends[0]),
            np.ascontiguousarray(ends[1]),
            None if math.isnan(total) else float(total),
        )

    def _refusal(self, reason: str) -> DataError:
        spec = self.kernels.spec
        values = assignments(dict(zip(spec.constants, self.constants, strict=False)))
        setting = f" with {values}" if values else ""
        return DataError(f"`{spec.name}` cannot be trained{setting}: {reason}")

    def kkt_residuals(self, beta: Floats, gradient: Floats, bias: Floats) -> Floats:
        """By how much each sample's z·g misses its condition."""
        excess = self.z * gradient / self.coupling - bias
        can_move = np.where(excess > 0, beta < self.program.upper, beta > self.program.lower)
        return np.where(can_move, np.abs(excess), 0.0)
