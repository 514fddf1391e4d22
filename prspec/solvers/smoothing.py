"""Kinks of any kind, by a smoothing homotopy: Newton's method on ever sharper roundings of J.

Each |u| becomes √(u² + ρ²), and ρ falls in stages. For a piecewise linear loss the smoothed slopes
are feasible multipliers, so it stops on a duality gap. For any other kink a rounded copy of the
spec is compiled, and it stops when sharpening no longer changes J or moves the weights downhill.
"""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from prspec.arrays import Floats
from prspec.language.rounding import RADIUS, rounded
from prspec.solvers import lbfgs, optimality
from prspec.solvers.faces import Face
from prspec.solvers.hessians import Hessians, Tolerance
from prspec.solvers.line_search import ROUNDING, search
from prspec.solvers.newton import Newton
from prspec.solvers.objective import Objective, Point
from prspec.solvers.optimality import Check
from prspec.solvers.progress import Progress

_SHRINK, _MOST_STAGES, _MOST_STEPS, _MOST_SHIFTS = 6.0, 60, 200, 4
#: A stage is solved to this share of its gap: a sample on a kink would hide any larger slope.
_STAGE_ACCURACY = 1e-5
#: Where passes are cheap, stages go on to this share of the tolerance.
_POLISH = 1e-4
#: A gap this far below the first is rounding, where J's minimum is 0.
_LEAST_SHARE = 1e-14
#: A wide rounding would make a network's units linear, and alike.
_NETWORK_RADIUS = 0.01


class _Path:
    """The minima of the stages so far."""

    def __init__(self, start: Floats, progress: Progress) -> None:
        self.minima, self._progress = [start], progress
        self._escalations = 0

    def start(self, stage: Objective, point: Point) -> Point:
        """Near its end, the path is a straight line in the radius."""
        if len(self.minima) < 3:
            return point
        last, step = self.minima[-1], (self.minima[-1] - self.minima[-2]) / _SHRINK
        if part := stage.nonsmooth:
            held = part.held(last)
            held |= part.arrivals(last, step, held) <= 1
            landed = Face(part, held, np.ones(len(last))).landing(last + step, held)
            end = landed[0] if landed else last
            return search(
                stage, point, end - last, self._progress.tick, flatness=0.5, end=end
            ).point
        if stage.l1 is not None:
            step = np.where((last * (last + step) <= 0) & (stage.l1 > 0), -last, step)
        return search(stage, point, step, self._progress.tick, flatness=0.5).point

    def follow(
        self, stage: Objective, point: Point, gap: float, after_step: Callable[[Point], None]
    ) -> Check:
        tick, allowed = self._progress.tick, _STAGE_ACCURACY * gap
        hessians = Hessians(stage, tick, sampled=False, escalations=self._escalations)
        tolerance = Tolerance(allowed, allowed, gap)
        for _ in range(_MOST_SHIFTS):
            newton = Newton(stage, point, lambda _: tolerance, hessians, tick, steady=False)
            check = newton.minimise(after_step, _MOST_STEPS)
            # Beside large columns, rounding hides the L1 term's slope along that shift.
            if (shifted := stage.with_best_shift(check.point.weights)) is check.point.weights:
                break
            if not (point := stage.at(shifted)).value < check.point.value - check.allowed:
                break
        self.minima.append(check.point.weights)
        self._escalations = hessians.escalations
        return check


def solve_hinges(objective: Objective, start: Point, progress: Progress) -> Check:
    path, point = _Path(start.weights, progress), start
    radius = optimality.hinge_sums(objective, start.weights).distance or 1.0
    stage = replace(objective, radius=radius)
    gap = first_gap = optimality.hinge_sums(stage, start.weights).complementarity
    best, steepness = Check(start, math.inf, 0.0, "the duality gap"), first_gap / radius
    polish = _POLISH if objective.is_cheap else 1.0
    for _ in range(_MOST_STAGES):
        if not point.gradient.any() and not objective.penalty.absolute(point.weights):
            return best._replace(point=point, distance=0.0)
        smooth = path.start(stage, stage.first(path.minima[-1]))
        expected = gap or first_gap or 1.0
        inner = path.follow(stage, smooth, expected, lambda _: None)
        sums = optimality.hinge_sums(stage, inner.point.weights)
        if inner.distance > 10 * _STAGE_ACCURACY * sums.complementarity and inner.passed:
            path.minima.pop()
            expected = sums.complementarity
            inner = path.follow(stage, inner.point, expected, lambda _: None)
            sums = optimality.hinge_sums(stage, inner.point.weights)
        point, gap = objective.first(inner.point.weights), sums.complementarity
        # Where J ends at 0, its own size is no scale.
        allowed = max(
            sums.allowed(objective, point, progress.tol),
            _LEAST_SHARE * first_gap * (abs(point.value) <= 10 * gap),
        )
        feasible = inner.passed or inner.distance <= 1e3 * _STAGE_ACCURACY * gap
        distance = gap + inner.distance if feasible else math.inf
        # What the stage allowed beyond what was asked of it is the scores' rounding, squared and
        # over the radius. J itself rises with only the first power of that rounding.
        squared = max(inner.allowed - _STAGE_ACCURACY * expected, 0.0)
        rounding = 10 * min(squared, math.sqrt(squared * radius * steepness))
        check = Check(point, distance, max(allowed, rounding), best.measure, None, inner.diagonal)
        if best.passed and not check.passed:
            break
        best = check
        if check.distance <= max(polish * allowed, sums.rounding / 4) or gap <= sums.rounding / 10:
            break
        if not check.passed:
            progress.epoch(point.weights, point.value)
        radius, gap = radius / _SHRINK, gap / _SHRINK
        stage = replace(objective, radius=radius)
    if start.value < best.point.value - ROUNDING * abs(start.value):
        return best._replace(point=start)
    return best


def rounded_copy(objective: Objective) -> Objective | None:
    """None if nothing in the formulas makes a kink, though smoothness was not proved."""
    problem = objective.problem
    parts = {"loss": problem.facts.loss == "kinked", "penalty": objective.penalty.kinked}
    if (spec := rounded(problem.spec, [name for name in parts if parts[name]])) is None:
        return None
    return replace(objective, problem=problem.with_spec(spec), original=problem)


def solve_rounded(
    objective: Objective,
    copy: Objective,
    start: Floats,
    progress: Progress,
    watch: Callable[[Objective, Point], None],
) -> Check:
    if not math.isfinite(objective.value(start)):
        objective.first(start)  # says why
    path, radius = _Path(start, progress), 1.0 if objective.linear else _NETWORK_RADIUS
    passed: Check | None = None
    best, gap, first_gap, spread = None, math.inf, 0.0, 0.0

    def after_step(point: Point) -> None:
        watch(stage, point)
        if not objective.linear:
            progress.epoch(point.weights, objective.value(point.weights))

    for _ in range(_MOST_STAGES):
        problem = copy.problem.with_constants({RADIUS: radius})
        journal = copy.journal and copy.journal.within("rounded", radius)
        stage = replace(copy, problem=problem, journal=journal)
        before = stage.at(path.minima[-1]) if best else stage.first(start)
        if before.value == math.inf:  # so sharp a rounding has lost its digits
            break
        point = path.start(stage, before)
        scale = optimality.tolerance(stage, point, 1.0).scale
        gap = min(gap, scale) if objective.linear else 100 * min(gap, scale)
        if not objective.linear:
            loose = Tolerance(_STAGE_ACCURACY * gap / 10, 0.0, scale)
            given = after_step, progress.tick, progress.epochs_left // 4
            point = lbfgs.approach(stage, point, lambda _, loose=loose: loose, *given)  # type: ignore[misc]
        inner = path.follow(stage, point, gap, after_step)
        point = inner.point
        value, moved = objective.value(point.weights), before.weights - point.weights
        pull = before.gradient + (0 if stage.l1 is None else stage.l1 * np.sign(before.weights))
        fall = float(pull @ moved)
        if part := stage.nonsmooth:
            fall = float(before.gradient @ moved) + part.slope(before.weights, moved, -1)
        gap = max(abs(fall) / _SHRINK, abs(point.value - value) - ROUNDING * abs(value))
        # Only the wider stages have the curvature to show how far the samples lie from the kinks.
        slope, _, curvature = stage.moments(point)
        first_gap, spread = (
            first_gap or gap,
            max(spread, slope / curvature if curvature else math.inf),
        )
        dispersion = (slope * spread / 2 if slope else spread) + stage.penalty_scale(point.weights)
        allowed = max(
            progress.tol * min(abs(value), dispersion),
            _LEAST_SHARE * first_gap * (abs(value) <= 10 * gap),
        )
        settled = inner.passed or inner.distance <= 1e3 * _STAGE_ACCURACY * gap
        distance = gap + inner.distance if settled else math.inf
        check = Check(
            point._replace(value=value),
            distance,
            allowed,
            "the change as the kinks sharpen",
            None,
            inner.diagonal,
        )
        if check.passed:
            polished = passed or not (objective.is_cheap and objective.linear)
            passed = _with_exact_zeros(objective, check, path.minima[-2], radius)
            if polished:
                return passed
        elif passed:
            return passed
        if best is None or value <= best.point.value + ROUNDING * abs(value):
            best = check
        if radius < _LEAST_SHARE * min(1.0, point.max_score or 1.0):
            break
        if not passed:
            progress.epoch(point.weights, value)
        radius, gap = radius / _SHRINK, gap / _SHRINK or allowed
    assert best is not None
    return passed or best


def _with_exact_zeros(objective: Objective, check: Check, earlier: Floats, radius: float) -> Check:
    """Weights that shrink with the radius sit on a kink at zero."""
    point = check.point
    shrinking = np.abs(point.weights) < np.abs(earlier) * 2 / _SHRINK
    candidates = shrinking | (np.abs(point.weights) < 10 * radius), shrinking
    for vanishing in candidates if objective.penalty.kinked else ():
        zeroed = np.where(vanishing & ~objective.penalty.quadratic, 0.0, point.weights)
        if objective.nonsmooth and objective.nonsmooth.violated(zeroed).any():
            continue
        if (value := objective.value(zeroed)) <= point.value + ROUNDING * abs(point.value):
            return check._replace(point=point._replace(weights=zeroed, value=value))
    return check
