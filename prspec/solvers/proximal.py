"""The step that minimises a quadratic model of J plus absolute values of single weights.

Coordinate descent guesses the signs, and an active-set method (Osborne, Presnell and Turlach)
solves for them exactly, so zeros are exact and the columns' origins and units do not matter. With
many weights it runs on a working set, which grows until no other weight would leave zero.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from prspec.arrays import Floats, Integers
from prspec.solvers.hessians import (
    MOST_WITH_DESIGN,
    DenseHessian,
    Hessian,
    IterativeHessian,
    Solution,
    Tolerance,
    falls_along,
)
from prspec.solvers.objective import Point
from prspec.solvers.sweeps import sweep

_SWEEPS, _MOST_SWEEPS, _MOST_ROUNDS = 50, 800, 1000
#: Solves in the first round that may zero several weights, and one.
_BLOCK_PIVOTS, _DROPS = 8, 20
#: A working set starts with this many weights besides those that are not zero.
_NEWCOMERS = 50
_ROUNDS_WITH_PRODUCTS = 6
#: Far from the minimum, a round that adds less than this share to the gain is the last.
_ENOUGH = 0.03
#: A model that promises this many times the scale of J has too little curvature to be trusted.
FAR = 1e4


def steepest(gradient: Floats, weights: Floats, l1: Floats) -> Floats:
    """The shortest subgradient, which is zero just at a minimum."""
    at_zero = gradient - np.clip(gradient, -l1, l1)
    return np.where(weights == 0, at_zero, gradient + l1 * np.sign(weights))


def l1_step(
    hessian: Hessian, point: Point, l1: Floats, noise: Callable[[], Floats], tolerance: Tolerance
) -> Solution:
    model = _Model(hessian, point.weights, point.gradient, l1, noise)
    if isinstance(hessian, DenseHessian):
        return _by_active_sets(model, hessian, point.weights, tolerance)
    weights, slopes, gained = point.weights, point.gradient, 0.0
    working = np.zeros(len(l1), bool)
    for rounds in range(_MOST_ROUNDS):
        support = (weights != 0) | (l1 == 0)
        newcomers = model.newcomers(
            weights, slopes, working | support, _NEWCOMERS + int(support.sum()) // 2
        )
        if rounds and not newcomers.any():
            return Solution(weights - point.weights)
        working = support | newcomers | (point.weights != 0)
        if support.sum() > MOST_WITH_DESIGN or not hessian.objective.has_metric:
            return _by_conjugate_gradients(model, hessian, weights, tolerance)
        only = np.flatnonzero(working)
        part = DenseHessian(hessian.objective, hessian.weights, only)
        part = part.damped(hessian.damping) if hessian.damping else part
        inner = model.restricted(part, only)
        found, step = _by_active_sets(inner, part, weights[only], tolerance), np.zeros(len(l1))
        step[only] = found.vector
        weights, slopes = point.weights + step, point.gradient + hessian.times(step)
        gained, before = inner.gain(inner.centre, inner.gradient, weights[only]), gained
        if found.rays is not None or is_enough(gained - before, gained, tolerance):
            return found._replace(vector=step, slack=math.inf)
        if rounds and not found.slack and gained - before <= 1e-3 * tolerance.goal:
            return Solution(step)  # only rounding calls the others in
        working &= not found.slack
    return Solution(weights - point.weights, math.inf)


def is_enough(last: float, gained: float, tolerance: Tolerance) -> bool:
    """Whether a step is good already, and too long to be the last."""
    return gained > tolerance.allowed and (
        last < _ENOUGH * gained or gained > FAR * tolerance.scale
    )


@dataclass(frozen=True)
class _Model:
    hessian: Hessian
    centre: Floats
    gradient: Floats
    l1: Floats
    noise: Callable[[], Floats]

    def restricted(self, hessian: Hessian, only: Integers) -> "_Model":
        parts = self.centre[only], self.gradient[only], self.l1[only]
        return _Model(hessian, *parts, lambda: self.noise()[only])

    def slopes(self, weights: Floats) -> Floats:
        return self.gradient + self.hessian.times(weights - self.centre)

    def gain(self, weights: Floats, slopes: Floats, moved: Floats) -> float:
        step = moved - weights
        # Sign by sign, so that no large absolute values cancel.
        rise = np.where(moved * weights > 0, np.sign(weights) * step, abs(moved) - abs(weights))
        return -float((slopes + self.hessian.times(step) / 2) @ step + self.l1 @ rise)

    def newcomers(self, weights: Floats, slopes: Floats, free: np.ndarray, most: int) -> np.ndarray:
        """The weights outside `free` that would gain most by leaving zero."""
        pull = np.where(free, 0.0, steepest(slopes, weights, self.l1))
        promise = pull**2 / np.where(self.hessian.diagonal > 0, self.hessian.diagonal, 1e-100)
        chosen = np.zeros(len(free), bool)
        chosen[np.argsort(-promise, kind="stable")[: min(most, np.count_nonzero(pull))]] = True
        return chosen

    def towards(self, weights: Floats, slopes: Floats, step: Floats, signs: Floats) -> Floats:
        """The lowest point along `step`, or its end with zeros for weights that lose their sign."""
        arrivals = np.where(step * signs < 0, -weights / step, np.inf)
        if arrivals.min(initial=np.inf) > 1:
            return weights + step
        order = np.argsort(arrivals, kind="stable")[: np.isfinite(arrivals).sum()]
        # The slope along the line rises steadily, and jumps as each weight passes through zero.
        jumps = np.append(0, np.cumsum(2 * self.l1[order] * np.abs(step[order])))
        first, curvature = (slopes + self.l1 * signs) @ step, step @ self.hessian.times(step)
        lowest, ends = -(first + jumps) / curvature, np.append(arrivals[order], np.inf)
        piece = int(np.argmax(lowest <= ends))
        length = min(max(lowest[piece], ends[piece - 1] if piece else 0.0), 1.0)
        exact = np.where(arrivals == length, 0.0, weights + length * step)
        clipped = np.where(arrivals <= 1, 0.0, weights + step)
        return max(exact, clipped, key=lambda moved: self.gain(weights, slopes, moved))


def _by_active_sets(
    model: _Model, hessian: DenseHessian, start: Floats, tolerance: Tolerance
) -> Solution:
    l1, weights, slopes, sweeps = model.l1, start, model.slopes(start), _SWEEPS
    gained = model.gain(model.centre, model.gradient, start)
    # Sweeps cannot move a weight that has no curvature.
    pull = np.abs(steepest(slopes, weights, l1)) * (weights == 0) * (hessian.diagonal <= 0)
    ray = 1.0 * (np.arange(len(l1)) == pull.argmax())[None]
    if pull.any() and falls_along(ray, pull, model.noise()).any():
        return Solution(weights - model.centre, math.inf, ray)
    for rounds in range(_MOST_ROUNDS):
        before, earlier = weights, slopes
        sweep(hessian.matrix, l1, weights := weights.copy(), slopes.copy(), sweeps)
        weights, found = _on_face(model, hessian, weights, _DROPS * (1 + rounds))
        if found and found.rays is not None:
            return found._replace(vector=weights - model.centre)
        slopes = model.slopes(weights)
        gained += (last := model.gain(before, earlier, weights))
        if found and not steepest(slopes, weights, l1)[(weights == 0) & (l1 > 0)].any():
            break
        if is_enough(last, gained, tolerance):
            return Solution(weights - model.centre, math.inf)
        same = np.array_equal(np.sign(weights), np.sign(before))
        if not found and sweeps == _MOST_SWEEPS and last <= 0:
            break  # rounding turns a sign to and fro
        if not found:  # the guess was poor, so the next one gets longer
            sweeps = min(4 * sweeps, _MOST_SWEEPS)
        elif rounds and (same or last <= 1e-3 * tolerance.goal):
            break  # only rounding calls the others in
    return Solution(weights - model.centre, math.inf if rounds == _MOST_ROUNDS - 1 else 0.0)


def _on_face(
    model: _Model, hessian: DenseHessian, weights: Floats, most: int
) -> tuple[Floats, Solution | None]:
    """The minimum over weights that keep their signs or become zero, and the last solve.

    After `most` solves that each zero one weight, it is only a lower point, with no solve.
    """
    # Zeroing all that would change sign at once is fast, but only one at a time is sure to descend.
    start, at_once = weights, _BLOCK_PIVOTS
    for _ in range(at_once + most):
        slopes, free = model.slopes(weights), (weights != 0) | (model.l1 == 0)
        signs = np.sign(weights) * (model.l1 > 0)
        found = hessian.solve(-(slopes + model.l1 * signs) * free, model.noise, free)
        if found.rays is not None:
            pull = slopes + model.l1 * signs
            moved = _along_rays(weights, pull, signs, found.rays, model.noise())
            start = moved if start is weights else start
        elif at_once:
            moved = np.where((weights + found.vector) * signs < 0, 0.0, weights + found.vector)
        else:
            moved = model.towards(weights, slopes, found.vector, signs)
        solved = not ((moved * signs <= 0) & (signs != 0)).any()
        if at_once and found.rays is None and (solved or at_once == 1):
            blocked = weights is not start
            if blocked and model.gain(start, model.slopes(start), moved) < 0:
                moved, solved, at_once = start, False, 0
        if solved:
            return moved, found
        weights, at_once = moved, max(at_once - (found.rays is None), 0)
    return (start if at_once else weights), None


def _along_rays(
    weights: Floats, slopes: Floats, signs: Floats, null: Floats, noise: Floats
) -> Floats:
    """With more weights than the samples determine, slide downhill until enough are zero."""
    while (along := falls_along(null, slopes, noise)).any():
        steepest_ray = int(np.argmax(np.abs(along) / (np.abs(null) @ noise)))
        step = -np.sign(along[steepest_ray]) * null[steepest_ray]
        arrivals = np.where(step * signs < 0, -weights / step, np.inf)
        place = int(arrivals.argmin())
        if arrivals[place] == np.inf:
            break
        weights = np.where(arrivals <= arrivals[place], 0.0, weights + arrivals[place] * step)
        pivot = int(np.abs(null[:, place]).argmax())
        null = np.delete(
            null - np.outer(null[:, place] / null[pivot, place], null[pivot]), pivot, 0
        )
        null[:, place] = 0
    return weights


def _by_conjugate_gradients(
    model: _Model, hessian: IterativeHessian, weights: Floats, tolerance: Tolerance
) -> Solution:
    """For too many weights that are not zero: inexact solves, each for one guess of the signs."""
    l1, slopes = model.l1, model.slopes(weights)
    for _ in range(_ROUNDS_WITH_PRODUCTS):
        pull, free = steepest(slopes, weights, l1), (weights != 0) | (l1 == 0)
        # Only the most promising weights leave zero, so that the system stays well posed.
        free |= model.newcomers(weights, slopes, free, int(free.sum()) // 4 + _NEWCOMERS)
        found = hessian.solve(-pull * free, model.noise, tolerance, free)
        signs = np.where(weights == 0, -np.sign(pull), np.sign(weights)) * (l1 > 0)
        step = np.where((weights == 0) & (found.vector * signs < 0), 0.0, found.vector)
        moved = model.towards(weights, slopes, step, signs)
        gain, promised = model.gain(weights, slopes, moved), -float(pull @ found.vector) / 2
        if gain > 0:
            weights, slopes = moved, model.slopes(moved)
        outside = steepest(slopes, weights, l1) * (weights == 0)
        waiting = float(np.sum(outside**2 / np.where(hessian.diagonal, hessian.diagonal, np.inf)))
        slack = found.slack + abs(promised - gain) + 100 * waiting
        if gain <= 0 or slack <= max(tolerance.goal, 0.1 * gain):
            break
    return Solution(weights - model.centre, slack)
