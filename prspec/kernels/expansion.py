"""A score as a sum over the samples, and what a rule's steps do to it."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from prspec.arrays import Floats, Rows
from prspec.kernels import interface
from prspec.kernels.problem import Problem
from prspec.kernels.shapes import Shapes
from prspec.language.evaluation import evaluate
from prspec.language.primal import PrimalSpec


def ridge_of(spec: PrimalSpec, problem: Problem) -> float:
    """The penalty is half of this, times ‖w‖²."""
    return float(evaluate(spec.ridge, problem.constants, problem.shapes.sizes))


@dataclass(frozen=True, eq=False)
class Expansion:
    """w = Σ beta[p]·φ(x_p), and w0. Each array has a row for each score."""

    beta: Floats
    #: w·φ(x) for each sample, which is K·beta.
    sums: Floats
    #: One column.
    bias: Floats

    @classmethod
    def constant(cls, bias: Floats, samples: int) -> "Expansion":
        beta, sums = np.zeros((2, len(bias), samples))
        return cls(beta, sums, bias.reshape(-1, 1))

    @property
    def scores(self) -> Floats:
        return self.sums + self.bias

    @property
    def squared_norm(self) -> float:
        """‖w‖²."""
        return float(np.vdot(self.beta, self.sums))

    def dot(self, other: "Expansion") -> float:
        """The inner product of (w, w0) with another's."""
        return float(np.vdot(self.beta, other.sums) + np.vdot(self.bias, other.bias))

    def plus(self, factor: float, other: "Expansion") -> "Expansion":
        pairs = (self.beta, other.beta), (self.sums, other.sums), (self.bias, other.bias)
        return Expansion(*(own + factor * added for own, added in pairs))


class Steps(NamedTuple):
    """Step p makes w ← shrinks[p]·w + steps[:, p]·φ(x_p)."""

    shrinks: Floats
    steps: Floats
    #: Before each step, and after the last.
    biases: Floats
    #: The samples' own w·φ(x) at the end.
    sums: Floats
    k: float
    updates: int

    @classmethod
    def take(
        cls, problem: Problem, ridge: float, rows: Rows, gram: Floats, at: Expansion, k: float
    ) -> "Steps":
        """`gram` and the `sums` of `at` are those of `rows` alone."""
        samples, sums, bias = problem.samples, np.array(at.sums, order="C"), at.bias[:, 0].copy()
        shrinks, steps = np.ones(len(rows)), np.zeros(at.sums.shape)
        biases = problem.kernels.blank((len(bias), len(rows) + 1))
        scale = problem.scale * len(samples) if problem.spec.reduce == "mean" else 1.0
        k, updates = problem.kernels.get(interface.COEFFICIENT_STEPS)(
            (samples.row_values, samples.weight, rows),
            *(gram, sums, bias),
            *(problem.constant_array, problem.shapes.array),
            (scale, k, ridge),
            (shrinks, steps, biases),
        )
        biases[:, -1] = bias
        return cls(shrinks, steps, biases, sums, k, updates)

    def at_end(self) -> tuple[float, Floats]:
        """The factor of the first w in the last, and that of each φ(x_p)."""
        left = np.cumprod(self.shrinks[::-1])[::-1]
        return float(left[0]), self.steps * np.append(left[1:], 1.0)

    def summed(self) -> tuple[float, Floats]:
        """The same for the sum of w after each step."""
        lasting = [1.0]
        for shrink in self.shrinks[:0:-1].tolist():
            lasting.append(1 + shrink * lasting[-1])
        return float(self.shrinks[0] * lasting[-1]), self.steps * lasting[::-1]


def predictions_at(problem: Problem, scores: Floats) -> Floats:
    """What the linear spec predicts if the scores are its features, and it passes them on.

    `scores` has a column for each row of X.
    """
    count = len(scores)
    shapes = Shapes.of(problem.spec, problem.constants, count, count)
    samples = replace(problem.samples, X=np.ascontiguousarray(scores.T))
    given = replace(problem, shapes=shapes, samples=samples)
    return given.predictions(np.append(np.eye(count), np.zeros(count)))
