"""A linear kernel: work with the weights, so that time grows only as the number of samples."""

from collections.abc import Callable

import numpy as np

from prspec.runtime.arrays import Floats
from prspec.runtime.dual.features import Features
from prspec.runtime.dual.programme import Programme, Unbounded, rounding
from prspec.runtime.dual.proximal import Proximal
from prspec.runtime.dual.run import Point, Run, shortfall

#: Exact rounds in a row that may fail to halve the gap, before rounding is held to be the cause.
_PATIENCE = 8
#: Newton's method factorises a matrix over the features or the samples, whichever are fewer.
_LARGEST_SYSTEM = 2000
#: The sweeps over the unsettled samples in an epoch of coordinate ascent.
_SWEEPS = 10
#: The weight of the equality's square, beside the mean of K's diagonal.
_STIFFNESS = 0.02


def solve(programme: Programme, features: Features, run: Run) -> Point:
    if len(features) <= _LARGEST_SYSTEM and features.width > 2 * len(features):
        beta = solve(programme, features.fewer(), run).beta
        return Point.at(programme, features, beta)
    start = Point.start(programme, features)
    small = min(len(features), features.width) <= _LARGEST_SYSTEM
    return (_by_newton if small else _by_coordinates)(start, features, run).polished(features)


def weights_of(point: Point, features: Features) -> tuple[Floats, float]:
    """w and w0 of the score w·x + w0."""
    support = np.flatnonzero(point.beta)
    w = features.slope * features.combine(support, point.beta[support])
    bias = point.standing.bias - float(w @ features.centre)
    return w, bias + features.intercept * float(point.beta.sum())


class Ascent:
    """One variable at a time, with the equality held by an augmented Lagrangian."""

    def __init__(self, point: Point, features: Features) -> None:
        self.point, self._features, self.updates = point, features, 0
        programme, beta = point.programme, point.beta.copy()
        biased = programme.total is not None
        self._constant = _STIFFNESS * features.size if biased else features.intercept
        w = features.slope * features.combine(np.arange(len(beta)), beta)
        self._state = beta, w, np.array([0.0 if biased else self._constant * beta.sum()])
        self._rng = np.random.default_rng(0)

    def epoch(self, pulse: Callable[[], None]) -> Point:
        point, features, (beta, _, b) = self.point, self._features, self._state
        programme = point.programme
        arrays = (getattr(programme, name) for name in programme.ARRAYS)
        terms = *arrays, features.slope, self._constant
        active = np.flatnonzero(programme.unsettled(point.beta, point.G, point.standing))
        for _ in range(max(_SWEEPS, min(len(beta) // max(len(active), 1), 100))):
            self.updates += features.sweep(self._rng.permutation(active), terms, self._state)
            if programme.total is not None:
                b += self._constant * (beta.sum() - programme.total)
            pulse()
        if not np.abs(beta).max() < programme.largest(features.size):
            raise Unbounded
        self.point = Point.at(programme, features, programme.feasible(beta))
        return self.point


def _by_coordinates(point: Point, features: Features, run: Run) -> Point:
    ascent = Ascent(point, features)
    while not (run.exhausted or point.shortfall <= run.tol):
        if point.standing.violation <= rounding(point.beta, features.size, point.programme.unit):
            break
        point = ascent.epoch(run.pulse)
        run.epoch_done(point.value, point.shortfall, ascent.updates)
    return point


def _by_newton(best: Point, features: Features, run: Run) -> Point:
    programme = best.programme
    solver = Proximal(programme, features, best.beta, programme.largest(features.size))
    exact, idle = False, 0
    while not (run.exhausted or best.shortfall <= run.tol or idle == _PATIENCE):
        exact = exact or len(run.history) == run.epochs - 1
        solver.advance(exact=exact, pulse=run.pulse)
        G = solver.estimated_gradient()
        value = programme.value(solver.beta, G)
        gap = shortfall(programme, programme.standing(solver.beta, G), value)
        if exact:
            point = Point.at(programme, features, programme.feasible(solver.beta))
            if point.shortfall > run.tol:
                point = point.polished(features)
            idle = 0 if point.shortfall < best.shortfall / 2 else idle + 1
            best = point if point.value > best.value or not idle else best
            value, gap = best.value, best.shortfall
        exact = exact or gap <= max(30 * run.tol, 1e-7) or len(run.history) > 40
        run.epoch_done(value, gap, solver.steps)
    return best
