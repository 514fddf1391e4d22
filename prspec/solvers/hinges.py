"""A piecewise linear loss with a ridge penalty, by the solvers for linear duals.

Such a loss is a sum of hinges, so its dual is the programme of a linear support vector machine with
a variable for each hinge. The hinges are found from tangents of the loss. Those bound any convex
loss from below, so the dual bounds J even if a kink was missed.
"""

from typing import Any, NamedTuple

import numpy as np

from prspec.arrays import Floats
from prspec.kernels.problem import Problem
from prspec.solvers.criterion import Criterion, Point
from prspec.solvers.dual import linear
from prspec.solvers.dual.features import Features
from prspec.solvers.dual.programme import Programme
from prspec.solvers.run import Run

_MOST_PROBES, _FARTHEST = 12, 1e30
#: If this many epochs do not halve the gap, the next method takes over.
_PATIENCE = 12
_EXTRA_ROUNDS, _MOST_HINGES = 3, 2000


class Hinges(NamedTuple):
    """loss(s) = base + Σ max(low·(s − kink), high·(s − kink)), with a row for each term."""

    base: Floats
    kink: Floats
    low: Floats
    high: Floats


def hinges_of(problem: Problem) -> Hinges | None:
    """None if the loss curves somewhere, or has more than a few pieces."""
    rows = problem.samples.rows

    def tangent(scores: Floats | float) -> Floats:
        """Its value at 0, and its slope."""
        terms = problem.loss_terms(rows, np.full((1, len(rows)), scores))
        return np.array([terms.loss - terms.slope[0] * scores, terms.slope[0]])

    # Only slopes can be read far away; the values are taken as near as those slopes hold.
    slopes, far = [tangent(side * _FARTHEST)[1] for side in (-1, 1)], 1.0
    while not np.array_equal([(left := tangent(-far))[1], (last := tangent(far))[1]], slopes):
        if (far := 32 * far) > _FARTHEST**0.5:
            return None
    first, right = left, last
    found: list[tuple[Floats, ...]] = []
    for _ in range(_MOST_PROBES):
        jump = right[1] - left[1]
        kink = np.divide(left[0] - right[0], jump, out=np.zeros(len(rows)), where=jump > 0)
        between = tangent(kink)
        above = between[0] - left[0] + (between[1] - left[1]) * kink
        if (missed := above > 1e-14 * (far * np.abs(slopes).sum(axis=0) + np.abs(left[0]))).any():
            right = np.where(missed, between, right)
            continue
        found.append((kink, np.zeros(len(rows)), jump) if found else (kink, left[1], right[1]))
        if np.array_equal(right[1], last[1]):
            return Hinges(first[0] + first[1] * found[0][0], *np.swapaxes(found, 0, 1))
        left, right = right, last
    return None


class _Ridge(NamedTuple):
    """The penalty's curvature in each weight on a column of X, and in the bias if there is one."""

    columns: float
    bias: float | None


def _ridge_of(criterion: Criterion) -> _Ridge | None:
    """None unless each column of X has one weight, and the penalty draws them alike towards 0."""
    design, samples, curvature = criterion.design, criterion.problem.samples, criterion.ridge()
    if not design or design.sources is None or curvature is None:
        return None
    if samples.sparse and samples.centre is not None:  # `Features` centres only dense rows
        return None
    width = samples.X.shape[1]
    order = np.argsort(design.sources)
    columns, biases = np.split(curvature[design.positions[0, order]], [width])
    plain = np.array_equal(design.sources[order], np.arange(max(criterion.size, width)))
    if not (plain and columns.min() == columns.max() > 0):
        return None
    return _Ridge(float(columns[0]), float(biases[0]) if len(biases) else None)


def ascend(criterion: Criterion, best: Point, run: Run) -> tuple[Point, bool]:
    """The lowest point found, and whether the duality gap shows it to be within `tol`."""
    problem, design, ridge = criterion.problem, criterion.design, _ridge_of(criterion)
    if not (design and ridge and (hinges := hinges_of(problem))):
        return best, False
    rows, terms = problem.samples.rows, len(hinges.kink)
    masses = design.masses(rows)
    lower, upper = (np.ravel(-masses / ridge.columns * ends) for ends in (hinges.high, hinges.low))
    free_bias = ridge.bias == 0
    if free_bias and not lower.sum() < 0 < upper.sum():
        return best, False
    programme = Programme(
        hinges.kink.ravel(), np.zeros(len(lower)), lower, upper, 0.0 if free_bias else None
    )
    intercept = ridge.columns / ridge.bias if ridge.bias else 0.0
    features = Features(
        problem.samples.X, np.tile(rows, terms), problem.threads, 1.0, intercept, centred=free_bias
    )
    if not np.isfinite(features.size):
        return best, False
    base = float(masses @ hinges.base) + problem.penalty(np.zeros(criterion.size)).value

    def lowest(best: Point, weights: tuple[Floats, float]) -> Point:
        (w, bias), flat, centre = weights, np.empty(criterion.size), problem.samples.centre
        bias += 0.0 if centre is None else float(w @ centre)
        flat[design.positions[0]] = np.append(w, bias)[design.sources]
        return min(criterion.at(flat, with_gradient=False), best, key=lambda point: point.value)

    def climb(method: linear.Method, best: Point) -> tuple[Point, bool]:
        def one_epoch() -> tuple[float, dict[str, Any]]:
            return method.epoch(run.tick)[1], method.state()

        shortfalls: list[float] = []
        certified = 0
        while not method.is_spent:
            place = type(method).__name__, len(shortfalls), certified
            shortfall, state = criterion.remembered(one_epoch, *place)
            method.restore(state)
            best, dual = lowest(best, method.weights), method.point
            if dual.shortfall <= run.tol:
                dual = dual.polished(features)
                best = lowest(best, linear.weights_of(dual, features))
            gap, allowed = best.value - base - ridge.columns * dual.value, run.tol * abs(best.value)
            if certified or gap <= allowed:
                certified += 1
                if is_refined(criterion, certified, gap, 1e-6 * allowed):
                    break
                continue
            run.epoch(best.weights, best.value)
            shortfalls.append(shortfall)
            if len(shortfalls) > _PATIENCE and not shortfall < shortfalls[-1 - _PATIENCE] / 2:
                break
        return best, certified > 0

    within_tol = False
    if not criterion.forms_matrix:
        best, within_tol = climb(linear.CoordinateAscent(programme, features, run.tol), best)
    # Newton's system is over the weights or over the hinges, whichever are fewer.
    if not within_tol and (criterion.forms_matrix or len(features) <= _MOST_HINGES):
        best, within_tol = climb(linear.NewtonRounds(programme, features, run.tol), best)
    return best, within_tol


def is_refined(criterion: Criterion, rounds: int, gap: float, goal: float) -> bool:
    """Whether to stop after so many rounds within `tol`. Cheap ones go on to more digits."""
    cheap = criterion.is_cheap and criterion.forms_matrix
    return not cheap or rounds > _EXTRA_ROUNDS or gap <= goal
