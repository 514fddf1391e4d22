"""The final check of optimality, which alone decides whether a run has converged.

A check takes the weights, and evaluates on all the data how much J could still fall. It knows
nothing of the steps that led there. Its tolerance is made of slopes, so neither a constant in the
loss nor a far outlier can loosen it.
"""

import math
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np

from prspec.arrays import Floats
from prspec.kernels.design.design import Design
from prspec.kernels.linalg import EPSILON
from prspec.solvers import active_set
from prspec.solvers.biases import Biases
from prspec.solvers.hessians import DenseHessian, Hessian, Tolerance
from prspec.solvers.objective import Objective, Point
from prspec.solvers.proximal import l1_step

#: With n samples, a fall of `tol` times the dispersion is a step of √(n·tol) standard errors. So
#: beyond this many the tolerance tightens, and the step stays within a tenth of one by default.
_MANY_SAMPLES = 10_000
#: Scores are taken to be this exact, relative to their terms.
_SCORE_ROUNDING = 32 * EPSILON
#: A gradient cannot show a smaller share of the dispersion.
_LEAST_SHARE = 1e-20
#: A dispersion this many times what the slopes make of the scores themselves gives way to that.
_MOST_FELT = 1e3
#: A bias is taken to be this ill-conditioned where nothing has measured it.
_BIAS_CONDITION = 1e6


class Step(NamedTuple):
    vector: Floats
    #: The fall of J that the quadratic model promises: half the squared Newton decrement.
    decrease: float
    #: How much more that model could give. It is infinite if it has no minimum.
    slack: float = 0.0
    #: Whether the model falls along a direction with no curvature.
    unbounded: bool = False
    #: Where it ends, if adding the vector could round a tie apart or miss a bound.
    end: Floats | None = None


class Check(NamedTuple):
    point: Point
    #: How far J may be above its minimum, and how far it may be for an optimal point.
    distance: float
    allowed: float
    #: What measures that, in words.
    measure: str
    step: Step | None = None
    #: The Hessian's diagonal, unless that Hessian has shown every weight to be determined.
    diagonal: Floats | None = None

    @property
    def passed(self) -> bool:
        return self.distance <= self.allowed


def tolerance(objective: Objective, point: Point, tol: float, polish: float = 1.0) -> Tolerance:
    """The goal is `polish` times what is allowed."""
    of_penalty = objective.penalty_scale(point.weights)
    dispersion = objective.dispersion(point, of_penalty)
    scale = min(abs(point.value), dispersion)
    if objective.linear and (slope := objective.moments(point).slope):
        # Where all samples are in a tail, the dispersion is vast, and says nothing.
        felt = slope * max(point.max_score, 1.0) + of_penalty
        share = min(1.0, _MANY_SAMPLES / objective.count)
        scale = min(scale, share * dispersion if share * dispersion < _MOST_FELT * felt else felt)
        scale = max(scale, _LEAST_SHARE / tol * min(dispersion, felt))
    return Tolerance(tol * scale, polish * tol * scale, scale)


def newton_step(hessian: Hessian, objective: Objective, point: Point, tolerance: Tolerance) -> Step:
    noise: Callable[[], Floats] = cache(lambda: objective.gradient_noise(point))
    weights, gradient, l1 = point.weights, point.gradient, objective.l1
    end = None
    if part := objective.nonsmooth:
        end, slack, rays = active_set.minimum(hessian, point, part, noise, tolerance)
        step = end - weights
        decrease = -float((gradient + hessian.times(step) / 2) @ step) - part.rise(weights, end)
    elif l1 is None:
        dense = isinstance(hessian, DenseHessian)
        step, slack, rays = hessian.solve(-gradient, noise, *(() if dense else (tolerance,)))
        decrease = -float(gradient @ step) / 2
    else:
        step, slack, rays = l1_step(hessian, point, l1, noise, tolerance)
        kept = (weights + step) * weights > 0
        rise = np.where(kept, np.sign(weights) * step, np.abs(weights + step) - np.abs(weights))
        decrease = -float(np.sum((gradient + hessian.times(step) / 2) * step + l1 * rise))
    decrease = abs(decrease) if math.isfinite(decrease) else math.inf
    return Step(step, decrease, slack, rays is not None, end)


def by_newton_decrement(
    hessian: Hessian, objective: Objective, point: Point, tolerance: Tolerance
) -> Check:
    """`hessian` is that at the point, with no damping."""
    allowed = allowance(tolerance, hessian.diagonal, point.weights)
    step = newton_step(hessian, objective, point, tolerance._replace(allowed=allowed))
    # The samples that a Hessian leaves out only add curvature, which bounds its error.
    check = of_step(point, step, allowed, objective.count / max(hessian.objective.count, 1))
    regular = isinstance(hessian, DenseHessian) and hessian.is_regular
    return check if regular else check._replace(diagonal=hessian.diagonal)


def allowance(tolerance: Tolerance, diagonal: Floats, weights: Floats) -> float:
    return max(tolerance.allowed, _SCORE_ROUNDING**2 * float(np.abs(diagonal) @ weights**2))


def of_step(point: Point, step: Step, allowed: float, doubt: float) -> Check:
    """The Hessian that gave the step is at most `doubt` times the true one, in any direction."""
    distance = max(2.0, doubt) * step.decrease + step.slack
    return Check(point, distance, allowed, "the Newton decrement", step)


def ruling_share(size: int) -> float:
    """The more weights there are, the smaller the share of the diagonal that one row can rule."""
    return min(0.5, 5 / size)


def curvature_fades(sample: Objective, check: Check) -> bool:
    """Whether the decrement may rest on curvature that is gone just past its step.

    A far outlier among the features, or a row that is about to leave a hinge, can hold a weight
    so stiffly that the step is tiny, and then let go. `sample` is what gave the Hessian.
    """
    if check.step is None or sample.quadratic or not (sample.linear and sample.has_metric):
        return False
    weights, step = check.point.weights, check.step.vector
    here, past = sample.loss_diagonal(weights), weights + 4 * step
    least = ruling_share(sample.size) * (here + np.abs(sample.penalty.diagonal(weights)))
    if np.any(here - sample.loss_diagonal(past) > least):
        return True
    bent = sample.loss_product(past, step[None]) + sample.penalty.times(past, step[None])
    return bool(check.step.decrease > max(bent[0] @ step, _LEAST_SHARE * abs(check.point.value)))


def ridge_bound(objective: Objective, point: Point, *, sharp: bool = False) -> float:
    """For a convex loss under a ridge penalty, J is within Σ gradient²/2λ of its minimum.

    If `sharp`, a pass measures how the biases bear on the other weights.
    """
    if sharp and (biases := Biases.at(objective, point.weights)):
        return biases.most_gain(point.gradient)
    ridge, curvature = objective.penalty.ridge, objective.moments(point).curvature
    least = np.where(ridge > 0, ridge, curvature / _BIAS_CONDITION)
    return float(np.sum(point.gradient**2 / least)) / 2


def by_ridge_bound(objective: Objective, point: Point, tol: float, *, sharp: bool = False) -> Check:
    allowed = tolerance(objective, point, tol).allowed
    return Check(point, ridge_bound(objective, point, sharp=sharp), allowed, "the duality gap")


class HingeSums(NamedTuple):
    """For a piecewise linear loss: what some multipliers leave of the duality gap, and scales."""

    complementarity: float
    #: A typical sample's distance from a kink, and the loss as if none were much further away.
    distance: float
    scale: float
    #: What rounding in the scores adds to the gap.
    rounding: float
    #: The loss itself, if there are multipliers.
    loss: float

    def allowed(self, objective: Objective, point: Point, tol: float) -> float:
        scale = min(abs(point.value), self.scale + objective.penalty_scale(point.weights))
        return max(tol * scale, self.rounding)


def hinge_sums(
    objective: Objective, weights: Floats, multipliers: Floats | None = None
) -> HingeSums:
    """The `multipliers` have a row for each kink, and are by default those of the smoothed loss."""
    sums = objective.total("hinge sums", _hinge_sums, weights, multipliers)
    return HingeSums(sums[0], sums[1] / sums[4], sums[2], sums[3], sums[5])


def _hinge_sums(design: Design, weights: Floats, multipliers: Floats | None) -> Floats:
    count = design.problem.count
    whole, (kinks, slopes, _) = slice(0, count), design.hinges
    scores, shares = design.all_predictors(weights)[0], design.shares(whole)
    beyond, jumps = scores - kinks, np.diff(slopes, axis=0) * shares
    loss = 0.0
    if multipliers is not None:
        loss = float(design.terms(whole, scores[None]).loss @ shares)
        gap = np.sum(jumps * np.abs(beyond) * np.where(beyond > 0, 1 - multipliers, multipliers))
    else:
        gap = np.sum(shares * design.hinges.smoothed(whole, scores, design.radius or 1.0)[3])
    nearest = np.abs(beyond).min(axis=0)
    distance = float(np.median(nearest[:: count // 2000 + 1]))
    rounding = 2 * EPSILON * float(jumps.sum(axis=0) @ np.abs(scores))
    sizes = np.abs(np.take_along_axis(slopes, (beyond > 0).sum(axis=0)[None], axis=0)[0]) * shares
    scale = sizes @ np.minimum(nearest, 2 * distance)
    return np.array([gap, count * distance, scale, rounding, count, loss])


def by_duality_gap(
    objective: Objective, weights: Floats, multipliers: Floats, slopes: Floats, tol: float
) -> Check:
    """For hinges under a ridge penalty, in memory, given a feasible point of the dual.

    `multipliers` hold the share of each jump that it takes, and `slopes` the weighted slopes that
    this gives the samples.
    """
    design, ridge = objective.design, objective.penalty.ridge
    assert design is not None
    sums = hinge_sums(objective, weights, multipliers)
    value = sums.loss + objective.penalty.at(weights)[0]
    residual = design.combination(slopes, weights) + ridge * weights
    # A bias has no penalty, and rounding alone keeps its residual from 0.
    gaps = np.where(ridge > 0, residual**2 / ridge / 2, np.abs(residual * weights))
    point, distance = Point(weights, value, residual, 0.0), sums.complementarity + gaps.sum()
    return Check(point, float(distance), sums.allowed(objective, point, tol), "the duality gap")
