"""A program whose kernel has known features, by proximal steps with Newton's method inside.

Each round maximises the program less ‖β − centre‖²/(2σ), and then moves the centre and raises σ.
In terms of the weights w and the bias b, a round minimises a convex, piecewise quadratic function
whose Hessian involves only the free samples. So a step costs one pass over the features, and
neither their units nor a large C slow it down, as they do steps on pairs of variables.

This is the proximal point method (Rockafellar, 1976) with semismooth Newton steps. A round ends
when the Newton decrement is small beside its move in β; the caller tests the duality gap.
"""

import math
from collections.abc import Callable

import numpy as np

from prspec.arrays import Floats, Integers
from prspec.kernels.linalg import EPSILON, solve_definite
from prspec.solvers.dual import loops
from prspec.solvers.dual.features import Features
from prspec.solvers.dual.program import QuadraticProgram, Unbounded

#: The factor by which σ rises after an easy round, and the most Newton steps in one.
_GROWTH, _MOST_STEPS = 5.0, 60


class Proximal:
    def __init__(
        self, program: QuadraticProgram, features: Features, start: Floats, largest: float
    ) -> None:
        """`largest` is the |β| at which a variable has run away."""
        self._program, self._features = program, features
        self.beta = start
        self.steps = 0
        self._w, self._b = np.zeros(features.width), 0.0
        #: target − w·x − b
        self._residual = program.target.copy()
        self._largest = largest
        biased = program.total is not None
        #: The curvature of b: without an equality, it is the weight of the constant feature.
        self._bias_curvature = 0.0 if biased else 1 / (features.intercept or 1e-200)
        widths = program.upper - program.lower
        self._sigma = min(float(widths.max()) / program.unit, 100 / self._features.size)

    @property
    def weights(self) -> tuple[Floats, float]:
        """w and w0 of the score w·x + w0."""
        return self._w, self._b - float(self._w @ self._features.centre)

    def estimated_gradient(self) -> Floats:
        """G, if w is that of β, which it is only after an exact round."""
        biased = self._program.total is not None
        return self._residual + self._b * biased - self._program.ridge * self.beta

    def advance(self, *, exact: bool, pulse: Callable[[], None] = lambda: None) -> None:
        """One round. Unless it is `exact`, β may miss the equality."""
        program, features, centre = self._program, self._features, self.beta
        stiffness = 1 / (program.ridge + 1 / self._sigma)
        # Updated in place: from the residual, its rounding errors would be multiplied by σ.
        wish = stiffness * (centre / self._sigma + self._residual)
        beta, combined = np.zeros(len(wish)), np.zeros(features.width)
        last, settled = math.inf, 0
        for step in range(_MOST_STEPS + 1):
            earlier, beta = beta, np.clip(wish, program.lower, program.upper)
            changed = np.flatnonzero(beta != earlier)
            combined += features.combine(changed, (beta - earlier)[changed])
            if step == _MOST_STEPS or settled > exact:
                break
            slope_w = self._w / features.slope - combined
            slope_b = self._bias_curvature * self._b + (program.total or 0.0) - beta.sum()
            free = np.flatnonzero(program.free(wish))
            move_w, move_b = self._direction(free, stiffness, slope_w, slope_b)
            descent = -float(slope_w @ move_w + slope_b * move_b)
            enough = (1e-20 if exact else 0.02) * np.square(beta - centre).sum() / self._sigma
            if not descent > enough or (settled and descent >= last):
                break
            change = features.dots(move_w) + move_b
            own = move_w @ move_w / features.slope + self._bias_curvature * move_b**2
            t = self._step_length(descent, float(own), wish, stiffness, change)
            self._w, self._b = self._w + t * move_w, self._b + t * move_b
            self._residual = self._residual - t * change
            wish -= t * stiffness * change
            # A whole step that frees and binds nobody has reached the minimum, up to rounding.
            same = abs(t - 1) < 1e-3 and np.array_equal(free, np.flatnonzero(program.free(wish)))
            last, settled, self.steps = descent, (settled + 1) * same, self.steps + 1
            pulse()
        self.beta = beta
        if not np.abs(beta).max() < self._largest:
            raise Unbounded
        if step < _MOST_STEPS / 2:
            self._sigma = min(_GROWTH * self._sigma, 0.1 / EPSILON / self._features.size)

    def _step_length(
        self, descent: float, own: float, wish: Floats, stiffness: Floats, change: Floats
    ) -> float:
        """Where the slope along the line, which is piecewise linear and rises, is 0."""
        low, high, t = 0.0, math.inf, 1.0
        bounds = self._program.lower, self._program.upper
        for _ in range(60):
            slope, curvature = loops.along_line(t, wish, stiffness, change, *bounds)
            slope, curvature = slope + t * own - descent, curvature + own
            if abs(slope) <= 1e-3 * descent:
                return t
            low, high = (t, high) if slope < 0 else (low, t)
            t = t - slope / curvature if curvature else math.nan
            if not low < t < high:
                t = 4 * low if high == math.inf else max(math.sqrt(low * high), high / 16)
        return low

    def _direction(
        self, free: Integers, stiffness: Floats, slope_w: Floats, slope_b: float
    ) -> tuple[Floats, float]:
        """Newton's step, from the smaller of two systems: over the samples, or the features."""
        features, own = self._features, stiffness[free]
        if not len(free):
            return -features.slope * slope_w, -slope_b / (self._bias_curvature or stiffness.max())
        if len(free) < features.width:
            matrix = features.slope * features.products(free) + np.diag(1 / own)
            known = features.slope * features.dots(slope_w, free)
            to_known, to_ones = solve_definite(matrix, np.array([known, np.ones(len(free))]).T).T
            move_b = (to_known.sum() - slope_b) / (to_ones.sum() + self._bias_curvature)
            pull = features.combine(free, to_known - move_b * to_ones)
            return features.slope * (pull - slope_w), float(move_b)
        plain = np.append(np.full(features.width, 1 / features.slope), self._bias_curvature)
        hessian = features.moments(free, own) + np.diag(plain)
        move = solve_definite(hessian, -np.append(slope_w, slope_b))
        return move[:-1], float(move[-1])
