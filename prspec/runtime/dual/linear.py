"""A linear kernel: work with the weights, so that time grows only as the number of samples."""

import numpy as np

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


def solve(programme: Programme, features: Features, run: Run) -> Point:
    if len(features) <= _LARGEST_SYSTEM and features.width > 2 * len(features):
        beta = solve(programme, features.fewer(), run).beta
        return Point.at(programme, features, beta)
    start = Point.at(programme, features, programme.feasible(np.zeros(len(programme))))
    small = min(len(features), features.width) <= _LARGEST_SYSTEM
    return (_by_newton if small else _by_coordinates)(start, features, run).polished(features)


def _by_coordinates(point: Point, features: Features, run: Run) -> Point:
    """One variable at a time, with the equality held by an augmented Lagrangian."""
    programme, rng, updates = point.programme, np.random.default_rng(0), 0
    total, largest = programme.total, programme.largest(features.size)
    constant = features.intercept if total is None else 0.02 * features.size
    terms = *(getattr(programme, name) for name in programme.ARRAYS), features.slope, constant
    beta = point.beta.copy()
    w = features.slope * features.combine(np.arange(len(beta)), beta)
    b = np.array([constant * beta.sum() if total is None else 0.0])
    while not (run.exhausted or point.shortfall <= run.tol):
        if point.standing.violation <= rounding(beta, features.size, programme.unit):
            break
        active = np.flatnonzero(programme.unsettled(point.beta, point.G, point.standing))
        for _ in range(max(_SWEEPS, min(len(beta) // len(active), 100))):
            updates += features.sweep(rng.permutation(active), terms, (beta, w, b))
            b += 0.0 if total is None else constant * (beta.sum() - total)
            run.pulse()
        if not np.abs(beta).max() < largest:
            raise Unbounded
        point = Point.at(programme, features, programme.feasible(beta))
        run.epoch_done(point.value, point.shortfall, updates)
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
