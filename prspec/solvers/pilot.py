"""A start for a large set: the end of Newton's method on a sample of its rows."""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

import numpy as np

from prspec.arrays import Floats
from prspec.errors import TrainingError
from prspec.kernels import threads
from prspec.kernels.design.derivatives import Derivatives
from prspec.solvers.centring import Centring
from prspec.solvers.feasibility import feasible
from prspec.solvers.hessians import Hessians, Tolerance
from prspec.solvers.newton import Newton
from prspec.solvers.objective import Objective, Point

_PILOT_STRIDE, _PILOT_SAMPLES_EACH, _PILOT_STEPS = 32, 25, 12


def head_start(objective: Objective, start: Floats, tick: Callable[[], None]) -> Point:
    """The first point. On a large set, it is the end of a pilot run on a sample of the rows."""
    count, size, problem = objective.count, objective.size, objective.problem
    stride = min(_PILOT_STRIDE, count // max(_PILOT_SAMPLES_EACH * size, 2000))
    if stride < 4 or not objective.linear or objective.quadratic:
        return objective.first(start)
    pilot = objective.thinned(stride)
    first = pilot.at(start)
    if first.value < math.inf and not problem.in_memory and objective.convex:
        # The mean of a run in each batch takes one round trip in place of a dozen.
        sums = pilot.total("pilots", _own_pilot, start, pilot.problem.total_weight)
        if sums[0] > pilot.problem.total_weight / 2:
            point = objective.at(feasible(objective, sums[2:] / sums[0]))
            promised = sums[1] / sums[0]
            # Batches that are unlike one another each promise far more than their mean keeps.
            if point.value - promised < (first.value - promised) / 4:
                return point
    if first.value < math.inf:
        with suppress(TrainingError):  # the run itself will name the cause
            if (point := objective.at(_pilot_run(pilot, first, tick).weights)).value < first.value:
                return point
    return objective.first(start)


def _pilot_run(pilot: Objective, first: Point, tick: Callable[[], None]) -> Point:
    def tolerance(point: Point) -> Tolerance:
        """The pilot's own minimum is about ten times as far from the true one."""
        scale = min(abs(point.value), pilot.dispersion(point, pilot.penalty_scale(point.weights)))
        allowed = scale * pilot.size / pilot.count / 5
        return Tolerance(allowed, allowed, scale)

    newton = Newton(pilot, first, tolerance, Hessians(pilot, tick, sampled=False), tick)
    for _ in range(_PILOT_STEPS):
        step = newton.propose()
        if 2 * step.decrease <= tolerance(newton.point).allowed or not newton.advance(step):
            break
    return newton.point


def _own_pilot(batch: Derivatives, start: Floats, total_weight: float) -> Floats:
    """The batch's weight, and that times J after a pilot run on it, and times the weights there."""
    problem, weight = batch.problem, batch.problem.total_weight
    whole = replace(problem, scale=problem.scale * total_weight / weight)
    pilot = Objective(whole, Centring.of(whole, batch.centre) if batch.centre is not None else None)
    if pilot.count >= _PILOT_SAMPLES_EACH * pilot.size:
        with suppress(TrainingError), threads.one_blas_thread():
            last = _pilot_run(pilot, pilot.first(start), lambda: None)
            return np.multiply(weight, [1.0, last.value, *last.weights])
    return np.zeros(2 + len(start))
