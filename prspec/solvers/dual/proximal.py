"""A program whose kernel has known features, by proximal steps with Newton's method inside.

Each round maximises the program less ‖β − centre‖²/(2σ), and then moves the centre and raises σ.
In terms of the weights w and the bias b, a round minimises a convex, piecewise quadratic function
whose Hessian involves only the free samples. So a step costs one pass over the features, and
neither their units nor a large C slow it down, as they do steps on pairs of variables.

This is the proximal point method (Rockafellar, 1976) with semismooth Newton steps. A round ends
when the Newton decrement is small beside its move in β; the caller tests the duality gap.

Each round moves the scores less than the last. So its steps visit only the samples that so large a
move could free, and one pass at its end shows that the others have stayed at their bounds.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from prspec.arrays import Floats, Integers
from prspec.kernels.linalg import EPSILON, solve_definite
from prspec.solvers.dual import loops
from prspec.solvers.dual.features import Features
from prspec.solvers.dual.iterate import Iterate
from prspec.solvers.dual.program import QuadraticProgram, Unbounded

#: The factor by which σ rises after an easy round, and the most Newton steps in one.
_GROWTH, _MOST_STEPS = 5.0, 60
#: Samples are left out of a round's steps only if that leaves out more than so many.
_WORTH_LEAVING = 1000


class _Round(NamedTuple):
    """Some samples' part in a round. β is the wish, clipped to the bounds."""

    features: Features
    wish: Floats
    stiffness: Floats
    lower: Floats
    upper: Floats
    centre: Floats
    beta: Floats


class Proximal:
    def __init__(
        self,
        program: QuadraticProgram,
        features: Features,
        start: Floats,
        largest: float,
        usual_size: float | None = None,
    ) -> None:
        """`largest` is the |β| at which a variable has run away; `usual_size` is the features'."""
        self._program, self._features = program, features
        self.beta = start
        self.steps = 0
        self._w, self._b = np.zeros(features.width), 0.0
        #: target − w·x − b
        self._residual = program.target.copy()
        self._largest = largest
        #: Σ β·x, and the most that the last round moved a score.
        self._combined, self._radius = np.zeros(features.width), math.inf
        biased = program.total is not None
        #: The curvature of b: without an equality, it is the weight of the constant feature.
        self._bias_curvature = 0.0 if biased else 1 / (features.intercept or 1e-200)
        # The system over the features does not feel their units, and that over the samples does.
        self._by_features, self._size = usual_size is not None, usual_size or features.size
        widths = program.upper - program.lower
        self._sigma = min(float(widths.max()) / program.unit, 100 / self._size)

    @property
    def weights(self) -> tuple[Floats, float]:
        """w and w0 of the score w·x + w0."""
        return self._w, self._b - float(self._w @ self._features.centre)

    def with_own_weights(self, beta: Floats) -> Iterate:
        """A feasible β, with scores from w: where Σ β·x has lost its digits, w has not."""
        features = self._features
        f, apart = features.dots(self._w), self._w - features.weights(beta)
        constant = features.intercept * float(beta.sum())
        excess = float(apart @ apart) / features.slope / 2
        return Iterate(self._program, beta, f + constant, self._w, excess)

    def estimated_gradient(self) -> Floats:
        """G, if w is that of β, which it is only after an exact round."""
        biased = self._program.total is not None
        return self._residual + self._b * biased - self._program.ridge * self.beta

    @property
    def residuals(self) -> Floats:
        """The targets less the scores."""
        return self._residual

    def advance(self, *, exact: bool, pulse: Callable[[], None] = lambda: None) -> None:
        """One round. Unless it is `exact`, β may miss the equality."""
        program, features, centre = self._program, self._features, self.beta
        stiffness = 1 / (program.ridge + 1 / self._sigma)
        # Updated in place: from the residual, its rounding errors would be multiplied by σ.
        wish = stiffness * (centre / self._sigma + self._residual)
        first, before, radius = self.steps, self._residual, self._radius
        # The sum is made anew at first, and where the errors of its updates would matter.
        afresh = exact or radius == math.inf
        beta = np.zeros(len(wish)) if afresh else centre.copy()
        self._combined = np.zeros(features.width) if afresh else self._combined.copy()
        everyone = _Round(features, wish, stiffness, program.lower, program.upper, centre, beta)
        self._follow(everyone)
        while True:
            outside = np.maximum(program.lower - wish, wish - program.upper)
            near = (outside <= radius * stiffness).nonzero()[0]
            if not 0 < len(near) < min(len(wish) / 2, len(wish) - _WORTH_LEAVING):
                drift = self._newton(everyone, 0.0, math.inf, exact, pulse)[0]
                self._residual = self._residual - drift
                break
            some = _Round(features.only(near), *(array[near] for array in everyone[1:]))
            rest = float(beta.sum() - some.beta.sum())
            own, move_w, move_b, within = self._newton(some, rest, 2 * radius, exact, pulse)
            drift = features.dots(move_w) + move_b
            drift[near], self._residual = own, self._residual - drift
            wish -= stiffness * drift
            wish[near], beta[near] = some.wish, some.beta
            if not self._follow(everyone)[0] and within:
                break
            radius *= 4
        self.beta, self._radius = beta, float(np.abs(self._residual - before).max()) or radius
        if not np.abs(beta).max() < self._largest:
            raise Unbounded
        if self.steps - first < _MOST_STEPS / 2:
            self._sigma = min(_GROWTH * self._sigma, 0.1 / EPSILON / self._size)

    def _follow(self, samples: _Round) -> tuple[int, Integers, float, float]:
        """Bring β up to the wishes. Returns how many changed, the free ones, Σβ, and its move²."""
        bounds = samples.lower, samples.upper
        changed, by, free, total, move = loops.clip(
            samples.wish, *bounds, samples.centre, samples.beta
        )
        if len(changed):
            self._combined += samples.features.combine(changed, by)
        return len(changed), free, total, move

    def _newton(
        self, samples: _Round, rest: float, reach: float, exact: bool, pulse: Callable[[], None]
    ) -> tuple[Floats, Floats, float, bool]:
        """Minimise, with a sum of `rest` held in the other samples.

        Returns the moves of the scores, w and b, and whether no step went beyond `reach`.
        """
        features, wish, stiffness = samples[:3]
        drift, moved_w, moved_b = np.zeros(len(wish)), np.zeros(features.width), 0.0
        _, free, total, move = self._follow(samples)
        last, settled = math.inf, 0
        for _ in range(_MOST_STEPS):
            slope_w = self._w / features.slope - self._combined
            slope_b = self._bias_curvature * self._b + (self._program.total or 0.0) - rest - total
            move_w, move_b = self._direction(features, free, stiffness, slope_w, slope_b)
            descent = -float(slope_w @ move_w + slope_b * move_b)
            enough = (1e-20 if exact else 0.02) * move / self._sigma
            if not descent > enough or (settled and descent >= last):
                break
            change = features.dots(move_w) + move_b
            own = move_w @ move_w / features.slope + self._bias_curvature * move_b**2
            line = wish, stiffness, change, samples.lower, samples.upper
            t = loops.step_length(descent, float(own), *line)
            if reach < math.inf and t * np.abs(change).max() > reach:
                return drift, moved_w, moved_b, False
            self._w, self._b = self._w + t * move_w, self._b + t * move_b
            moved_w, moved_b = moved_w + t * move_w, moved_b + t * move_b
            loops.take_step(t, change, stiffness, wish, drift)
            earlier, (_, free, total, move) = free, self._follow(samples)
            # A whole step that frees and binds nobody has reached the minimum, up to rounding.
            same = abs(t - 1) < 1e-3 and np.array_equal(free, earlier)
            last, settled, self.steps = descent, (settled + 1) * same, self.steps + 1
            pulse()
            if settled > exact:
                break
        return drift, moved_w, moved_b, True

    def _direction(
        self, features: Features, free: Integers, stiffness: Floats, slope_w: Floats, slope_b: float
    ) -> tuple[Floats, float]:
        """Newton's step, from the smaller of two systems: over the samples, or the features."""
        own = stiffness[free]
        if not len(free):
            return -features.slope * slope_w, -slope_b / (self._bias_curvature or stiffness.max())
        if len(free) < features.width and not self._by_features:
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
