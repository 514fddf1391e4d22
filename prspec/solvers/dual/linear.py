"""A linear kernel: work with the weights, so that time grows only as the number of samples.

With few features or few samples, it takes rounds of `Proximal`; otherwise, dual coordinate ascent
(Hsieh, Chang, Lin, Keerthi and Sundararajan, 2008). Both stop once the relative duality gap of a
feasible point is within `tol`, or rounding hides any further gain.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np

from prspec.arrays import Floats
from prspec.solvers.dual import loops
from prspec.solvers.dual.features import Features
from prspec.solvers.dual.iterate import Iterate
from prspec.solvers.dual.program import QuadraticProgram, Unbounded, rounding
from prspec.solvers.dual.progress import GapProgress
from prspec.solvers.dual.proximal import Proximal

#: Exact rounds in a row that may fail to halve the gap, before rounding is held to be the cause.
_PATIENCE = 8
#: Newton's method factorises a matrix over the features or the samples, whichever are fewer.
_LARGEST_SYSTEM = 2000
#: An epoch of coordinate ascent has the work of so many sweeps over all samples, and at most.
_SWEEPS, _MOST_SWEEPS = 30, 100
#: The weight of the equality's square, beside the mean of K's diagonal.
_STIFFNESS = 0.02


def solve(program: QuadraticProgram, features: Features, progress: GapProgress) -> Iterate:
    if len(features) <= _LARGEST_SYSTEM and features.width > 2 * len(features):
        beta = solve(program, features.fewer(), progress).beta
        return Iterate.at(program, features, beta)
    small = min(len(features), features.width) <= _LARGEST_SYSTEM
    method = (NewtonRounds if small else CoordinateAscent)(program, features, progress.tol)
    while not (progress.exhausted or method.point.relative_gap <= progress.tol or method.is_spent):
        value, gap = method.epoch(progress.pulse, last=len(progress.history) == progress.epochs - 1)
        progress.epoch_done(value, gap, method.updates)
    return method.point.polished(features)


def weights_of(point: Iterate, features: Features, w: Floats | None = None) -> tuple[Floats, float]:
    """w, unless it is given, and w0 of the score w·x + w0."""
    if w is None:
        w = features.weights(point.beta) if point.w is None else point.w
    bias = point.kkt.bias - float(w @ features.centre)
    return w, bias + features.intercept * float(point.beta.sum())


class Method(ABC):
    """A way to the maximum, an epoch at a time. `point` is the last one that was verified."""

    def __init__(self, program: QuadraticProgram, features: Features, tol: float) -> None:
        self._program, self._features, self._tol = program, features, tol
        self.point, self.updates, self._epochs = Iterate.start(program, features), 0, 0

    @abstractmethod
    def epoch(self, pulse: Callable[[], None], *, last: bool = False) -> tuple[float, float]:
        """Returns the program's value and relative gap, or estimates unless it is the `last`."""

    @property
    @abstractmethod
    def is_spent(self) -> bool:
        """Whether rounding hides any further gain."""

    @property
    @abstractmethod
    def weights(self) -> tuple[Floats, float]:
        """w and w0, which may be ahead of `point`."""

    @property
    @abstractmethod
    def residuals(self) -> Floats:
        """The targets less the scores of those weights."""

    def state(self) -> dict[str, Any]:
        """Plain data from which `restore` goes on."""
        return _numbers_of(self) | {
            "point": (self.point.beta, self.point.f, self.point.w, self.point.excess)
        }

    def restore(self, state: dict[str, Any]) -> None:
        vars(self).update(state, point=Iterate(self._program, *state["point"]))


def _numbers_of(owner: object) -> dict[str, Any]:
    return {name: v for name, v in vars(owner).items() if isinstance(v, int | float | np.ndarray)}


class CoordinateAscent(Method):
    """One variable at a time, with the equality held by an augmented Lagrangian."""

    def __init__(self, program: QuadraticProgram, features: Features, tol: float) -> None:
        super().__init__(program, features, tol)
        self._beta, biased = self.point.beta, program.total is not None
        self._constant = _STIFFNESS * features.size if biased else features.intercept
        self._w = self._verified = weights_of(self.point, features)[0]
        self._b = np.array([0.0 if biased else self._constant * self._beta.sum()])

    @property
    def is_spent(self) -> bool:
        noise = rounding(self._beta, self._features.size, self._program.unit)
        return self.point.kkt.violation <= noise

    @property
    def weights(self) -> tuple[Floats, float]:
        return weights_of(self.point, self._features, self._verified)

    @property
    def residuals(self) -> Floats:
        return self._program.target - self.point.f - self.point.kkt.bias

    def epoch(self, pulse: Callable[[], None], *, last: bool = False) -> tuple[float, float]:
        point, program, features = self.point, self._program, self._features
        beta, w, b = (array.copy() for array in (self._beta, self._w, self._b))
        self._beta, self._w, self._b = beta, w, b
        arrays = (getattr(program, name) for name in program.ARRAYS)
        terms, rng = (*arrays, features.slope, self._constant), np.random.default_rng(self._epochs)
        active = rng.permutation(np.flatnonzero(program.unsettled(point.beta, point.G, point.kkt)))
        misses, visits = np.empty(len(beta)), 0
        for seed in rng.integers(2**62, size=_MOST_SWEEPS):
            self.updates += features.sweep(active, terms, (beta, w, b, misses))
            visits, excess = visits + len(active), beta.sum() - (program.total or 0.0)
            shift = 0.0 if program.total is None else self._constant * excess
            b += shift
            pulse()
            active, gap, worst = loops.reshuffle(active, misses, program.lower, program.upper, seed)
            value = abs(float(beta @ program.target - w @ w / features.slope / 2))
            met = (
                gap <= self._tol * value
                and max(worst, abs(shift)) ** 2 <= self._tol * program.unit**2
            )
            if met or visits >= _SWEEPS * len(beta):
                break
        if not np.abs(beta).max() < program.largest(features.size):
            raise Unbounded
        self._verified = features.weights(beta := program.feasible(beta))
        f = features.dots(self._verified) + features.intercept * float(beta.sum())
        self.point = Iterate(program, beta, f)
        self._epochs += 1
        return self.point.value, self.point.relative_gap


class NewtonRounds(Method):
    """Rounds of `Proximal`, which are solved exactly only near the end."""

    def __init__(self, program: QuadraticProgram, features: Features, tol: float) -> None:
        super().__init__(program, features, tol)
        largest = program.largest(features.size)
        usual = features.usual_size if features.width <= _LARGEST_SYSTEM else None
        self._solver, self._lopsided = (
            Proximal(program, features, self.point.beta, largest, usual),
            bool(usual),
        )
        self._exact, self._idle = False, 0

    @property
    def is_spent(self) -> bool:
        return self._idle >= _PATIENCE

    @property
    def weights(self) -> tuple[Floats, float]:
        return self._solver.weights

    @property
    def residuals(self) -> Floats:
        return self._solver.residuals

    def epoch(self, pulse: Callable[[], None], *, last: bool = False) -> tuple[float, float]:
        program, solver, best = self._program, self._solver, self.point
        exact = self._exact or last
        solver.advance(exact=exact, pulse=pulse)
        if exact:
            beta = program.feasible(solver.beta)
            point = (
                solver.with_own_weights(beta)
                if self._lopsided
                else Iterate.at(program, self._features, beta)
            )
            if point.relative_gap > self._tol:
                point = point.polished(self._features)
            self._idle = 0 if point.relative_gap < best.relative_gap / 2 else self._idle + 1
            self.point = point if point.value > best.value or not self._idle else best
            value, gap = self.point.value, self.point.relative_gap
        else:
            G = solver.estimated_gradient()
            value = program.value(solver.beta, G)
            gap = program.relative_gap(program.kkt_state(solver.beta, G), value)
        self._exact = bool(exact or gap <= max(30 * self._tol, 1e-7) or self._epochs > 40)
        self.updates, self._epochs = solver.steps, self._epochs + 1
        return value, gap

    def state(self) -> dict[str, Any]:
        return super().state() | {"_solver": _numbers_of(self._solver)}

    def restore(self, state: dict[str, Any]) -> None:
        vars(self._solver).update(state["_solver"])
        super().restore(state | {"_solver": self._solver})
