"""Kinks of any kind: minimise a copy of the spec with its kinks rounded, ever more sharply."""

from dataclasses import replace

import numpy as np

from prspec.arrays import Floats
from prspec.language.rounding import RADIUS, rounded
from prspec.solvers import newton, quasi_newton
from prspec.solvers.criterion import Criterion, Point
from prspec.solvers.descent import Descent
from prspec.solvers.run import Ending, Run
from prspec.solvers.search import ROUNDING

_SHRINK, _LEAST_RADIUS = 5.0, 1e-14


def solve(criterion: Criterion, start: Floats, run: Run) -> Ending:
    problem, facts = criterion.problem, criterion.facts
    kinked = [name for name in ("loss", "penalty") if getattr(facts, name) == "kinked"]
    spec = rounded(problem.spec, kinked)
    if spec is None:  # nothing in the formulas makes a kink, though smoothness was not proved
        return (newton.solve if facts.linear else quasi_newton.solve)(criterion, start, run)
    smooth = replace(
        problem, kernels=problem.kernels.build(spec), shapes=replace(problem.shapes, spec=spec)
    )
    # The true J may have no gradient at a kink, as with a norm at zero.
    first = best = criterion.first(start, with_gradient=False)

    def epoch(weights: Floats, _: float) -> None:
        nonlocal best
        best = min(criterion.at(weights, with_gradient=False), best, key=lambda point: point.value)
        run.epoch(best.weights, best.value)

    # A wide rounding would make a network's units linear, and alike.
    radius = 1.0 if facts.linear else 0.01
    path, last_value, distance = [start], first.value, abs(first.value)
    while True:
        stage = criterion.of(replace(smooth, constants={**problem.constants, RADIUS: radius}))
        point = stage.first(path[-1])
        if len(path) > 2:  # near its end, the path of minima is a straight line in the radius
            ahead = stage.at(path[-1] + (path[-1] - path[-2]) / _SHRINK)
            point = min(point, ahead, key=lambda point: point.value)
        tol = min(max(0.01 * distance / (abs(best.value) or 1.0), run.tol / 100), 1e-4)
        if not facts.linear:
            point = quasi_newton.approach(stage, point, run, epoch, tol, run.epochs_left // 4)
        descent = Descent(stage, point, run.tick, steady=stage.matrix_work > 20 * stage.pass_work)
        ending = newton.finish(descent, first.value, run, epoch, tol)
        path.append(ending.weights)
        here = criterion.at(ending.weights, with_gradient=False)
        best = min(here, best, key=lambda point: point.value)
        distance = max(abs(ending.value - here.value), abs(last_value - here.value) / 2)
        allowed = max(run.tol * abs(here.value), ROUNDING * abs(first.value))
        if distance <= allowed and ending.converged and tol <= run.tol:
            best = _with_exact_zeros(criterion, best, path, radius)
            return run.optimum(best.weights, best.value, "the change as the kinks sharpen")
        if radius < _LEAST_RADIUS or "separable" in ending.reason:
            reason = ending.reason if not ending.converged else "stalled: J jumps at a kink"
            return Ending(best.weights, best.value, False, reason)
        epoch(ending.weights, ending.value)
        radius, last_value = radius / _SHRINK, here.value


def _with_exact_zeros(
    criterion: Criterion, best: Point, path: list[Floats], radius: float
) -> Point:
    """Weights that shrink with the radius sit on a kink at zero."""
    if criterion.facts.penalty != "kinked":
        return best
    shrinking = np.abs(path[-1]) < np.abs(path[-2]) * 2 / _SHRINK
    for vanishing in (shrinking | (np.abs(path[-1]) < 10 * radius), shrinking):
        zeroed = criterion.at(np.where(vanishing, 0.0, best.weights), with_gradient=False)
        if zeroed.value <= best.value + ROUNDING * abs(best.value):
            return zeroed
    return best
