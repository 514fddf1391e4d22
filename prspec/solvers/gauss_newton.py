"""Gauss-Newton steps in a trust region (Moré's form of Levenberg and Marquardt's method).

For a regression whose score is not linear in the weights. The Jacobian is the derived gradient of
the score. It stops on `optimality.by_newton_decrement` under the Gauss-Newton Hessian, which for
least squares is Bates and Watts's relative offset: a plateau does not pass it.
"""

import math
from dataclasses import replace

import numpy as np

from prspec.arrays import Floats
from prspec.kernels.design.design import has_design
from prspec.solvers import optimality
from prspec.solvers.hessians import DenseHessian
from prspec.solvers.line_search import ROUNDING
from prspec.solvers.objective import Objective, Point
from prspec.solvers.optimality import Check
from prspec.solvers.progress import Progress

#: With more weights the model is a network, for which limited-memory BFGS is faster.
_MOST_WEIGHTS = 100
_STEPS_AN_EPOCH, _MOST_TRIALS, _MOST_POLISHING = 10, 60, 100
#: Steps are cheap, so they go on to this share of the tolerance.
_POLISH = 1e-12


def applies(objective: Objective) -> bool:
    small = objective.size <= _MOST_WEIGHTS and not objective.proximal
    return small and objective.problem.spec.task == "regression" and has_design(objective.problem)


def solve(objective: Objective, point: Point, progress: Progress, epochs: int) -> Check:
    objective = replace(objective, gauss_newton=True)
    units, radius, polished = np.zeros(objective.size), 0.0, 0
    for steps in range(1, epochs * _STEPS_AN_EPOCH + 2):
        hessian = DenseHessian(objective, point.weights)
        tolerance = optimality.tolerance(objective, point, progress.tol, _POLISH)
        check = optimality.by_newton_decrement(hessian, objective, point, tolerance)
        norms = np.sqrt(hessian.diagonal)
        if ((norms == 0) & (units > 0)).any():
            check = check._replace(distance=math.inf)  # a weight has run off to where it is idle
        polished += check.passed
        if check.distance <= tolerance.goal or polished > _MOST_POLISHING:
            break
        units = np.maximum(units, norms)
        scale = np.where(units > 0, units, 1.0)
        radius = (
            radius or float(np.linalg.norm(scale * point.weights)) or math.sqrt(tolerance.scale)
        )
        lower, radius = _step(objective, point, hessian.factor.root, scale, radius, progress)
        if lower is None:
            break
        point = lower
        if steps % _STEPS_AN_EPOCH == 0 and not check.passed:
            progress.epoch(point.weights, point.value)
    return check


def _step(
    objective: Objective,
    point: Point,
    root: Floats,
    scale: Floats,
    radius: float,
    progress: Progress,
) -> tuple[Point | None, float]:
    """A lower point, if there is one, and the next radius."""
    _, values, directions = np.linalg.svd(root / scale, full_matrices=False)
    slopes = directions @ (point.gradient / scale)
    # Rounding in the scores shows in J by their slopes, and in a close fit that is the most.
    terms = float(np.linalg.norm(np.linalg.norm(root, axis=0) * point.weights))
    noise = ROUNDING * (abs(point.value) + terms * math.sqrt(abs(point.value)))
    for _ in range(_MOST_TRIALS if slopes.any() else 0):
        progress.tick()
        inside = _within(values**2, slopes, radius)
        step, length = inside @ directions / scale, float(np.linalg.norm(inside))
        if np.array_equal(point.weights + step, point.weights):
            break
        trial = objective.at(point.weights + step)
        promised = -float(slopes @ inside + np.square(values * inside).sum() / 2)
        gain = point.value - trial.value
        if promised < 10 * noise and abs(gain) < 100 * noise:  # the values cannot tell
            gain = -float((point.gradient + trial.gradient) @ step) / 2
        if not gain > promised / 4:
            radius = length / 4
        elif gain > promised * 3 / 4:
            radius = max(radius, 2 * length)
        if gain > 1e-4 * promised:
            return trial, radius
    return None, radius


def _within(curvatures: Floats, slopes: Floats, radius: float) -> Floats:
    """The minimum of a diagonal quadratic in a ball, by Newton's method on the secular equation."""
    shift = max(0.0, float(np.max(np.abs(slopes) / radius - curvatures)))
    for _ in range(_MOST_TRIALS):
        step = -slopes / np.maximum(curvatures + shift, 1e-300)
        if not (length := float(np.linalg.norm(step))) > 1.05 * radius:
            break
        shift += (length / radius - 1) / float(np.sum((step / length) ** 2 / (curvatures + shift)))
    return step
