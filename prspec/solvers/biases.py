"""How biases are tied to the weights of their columns: through the columns' means.

Counts and pixels are far from centred, so a step in their weights mostly shifts every score, as
the bias does. Measured from their means, with each sample's curvature as its weight, they do not.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from prspec.arrays import Floats, Integers
from prspec.kernels.design.coefficients import Layout
from prspec.kernels.design.design import Design
from prspec.kernels.support import kernel
from prspec.solvers.objective import Objective

#: Biases alone are taken to gain at most so many times what their curvature promises.
_DOUBT = 1e3
#: A nearly constant column keeps this share of its curvature, since the rest may be rounding.
_LEAST_LEFT = 1e-6


@dataclass(frozen=True)
class Biases:
    layout: Layout
    #: Each bias's curvature.
    curvature: Floats
    #: For each weight, its column's mean and the reciprocal of its ridge. Both are 0 without one.
    means: Floats
    slack: Floats

    @classmethod
    def at(cls, objective: Objective, weights: Floats) -> "Biases | None":
        """None unless each predictor is w·x + w0, and the penalty is smooth and has a ridge."""
        design, slack = objective.design, objective.penalty.slack
        if type(objective) is not Objective or type(design) is not Design or not objective.linear:
            return None
        layout = design.coefficients.layout
        if not (layout and design.in_place and slack.any()) or objective.proximal:
            return None
        sums = objective.column_sums(weights)
        if not ((curvature := layout.biases(sums)).min() > 0 and curvature.max() < np.inf):
            return None
        means = np.zeros(len(sums))
        np.divide(layout.slopes(sums), curvature[:, None], out=layout.slopes(means))
        layout.slopes(means)[layout.slopes(slack) == 0] = 0
        return cls(layout, curvature, means, slack)

    def apart_from(self, places: Integers) -> "Biases":
        """With these weights' columns left as they are."""
        if not self.means[places].any():
            return self
        means = self.means.copy()
        means[places] = 0
        return replace(self, means=means)

    def inverse_diagonal(self, diagonal: Floats) -> Floats:
        """That of the Hessian in the centred variables."""
        out = np.zeros(len(diagonal))
        _centred_inverse(self.curvature, *map(self.layout.slopes, (diagonal, self.means, out)))
        return out

    def scaled(self, residual: Floats, factors: Floats) -> Floats:
        """Jacobi's step in the centred variables, without the biases' own part in it."""
        out, layout = np.empty(len(residual)), self.layout
        arrays = map(layout.slopes, (residual, factors, self.means, out))
        layout.biases(out)[:] = _centred_steps(layout.biases(residual).copy(), *arrays)
        return out

    @cached_property
    def _reach(self) -> Floats:
        means, slack = map(self.layout.slopes, (self.means, self.slack))
        return np.asarray(np.einsum("ci,ci,ci->c", means, means, slack))

    def most_gain(self, gradient: Floats) -> float:
        """If all other weights have a ridge: the biases' gain, and then that of the others."""
        own = np.square(self.layout.biases(gradient))
        others = np.sqrt(_weighted_square(gradient, self.slack)) + np.sqrt(own @ self._reach)
        return float(others**2 + _DOUBT * np.sum(own / self.curvature)) / 2


@kernel
def _centred_inverse(curvature: Any, diagonal: Any, means: Any, out: Any) -> None:
    for c in range(len(out)):
        for i in range(out.shape[1]):
            whole = diagonal[c, i] if diagonal[c, i] > 0 else 1.0
            out[c, i] = 1 / max(whole - curvature[c] * means[c, i] ** 2, _LEAST_LEFT * whole)


@kernel
def _centred_steps(of_biases: Any, residual: Any, factors: Any, means: Any, out: Any) -> Any:
    for c in range(len(out)):
        pull, moved = of_biases[c], 0.0
        for i in range(out.shape[1]):
            out[c, i] = step = factors[c, i] * (residual[c, i] - means[c, i] * pull)
            moved -= means[c, i] * step
        of_biases[c] = moved
    return of_biases


@kernel
def _weighted_square(vector: Any, weights: Any) -> float:
    total = 0.0
    for i in range(len(vector)):
        total += vector[i] * vector[i] * weights[i]
    return total
