"""The step that minimises a quadratic model of J plus norms, under linear constraints.

A guess names the face of the minimum, Newton's method on that face solves for it, and multipliers
check it. So zeros, ties and bounds are exact. The guess is the face of the last step; or where the
proximal step has a closed form, that of coordinate descent; or else an interior-point method's.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from prspec.arrays import Floats, Vector
from prspec.kernels.nonsmooth import Nonsmooth, Separable
from prspec.solvers import interior
from prspec.solvers.curvature import Bend, Curvature, OfHessian, OnFace, curvature_of, positive
from prspec.solvers.faces import Face
from prspec.solvers.hessians import (
    MOST_WITH_DESIGN,
    DenseHessian,
    Hessian,
    IterativeHessian,
    Solution,
    Tolerance,
)
from prspec.solvers.objective import Point
from prspec.solvers.proximal import FAR, is_enough
from prspec.solvers.sweeps import sweep_groups

#: The sweeps in each round, and the solves on faces after a guess.
_SWEEPS, _SOLVES = (30, 100, 100, 300, 300, 1000), 12
_ROUNDS_WITH_PRODUCTS, _MOST_ROUNDS, _HALVINGS = 6, 100, 12
#: A working set starts with about this many weights besides those that are free.
_NEWCOMERS = 100
#: Shares of the scale of J: a gain that rounding can fake, and the least gap that is sought.
_NOISE, _LEAST_GAP = 1e-15, 1e-13
#: Multipliers may be this share outside their range, and get so many corrections.
_LEEWAY, _CORRECTIONS, _RELEASES = 1e-9, 8, 8


class _End(NamedTuple):
    weights: Floats
    face: Face
    #: The last solve, if the weights are the minimum on the face, or it has a ray.
    found: Solution | None


@dataclass(frozen=True)
class _Model:
    """The vectors of its solutions are weights, not steps, which would round the ties apart."""

    part: Nonsmooth
    curvature: OfHessian
    centre: Floats
    gradient: Floats
    noise: Callable[[], Floats]
    tolerance: Tolerance

    def slopes(self, weights: Floats) -> Floats:
        moved = weights - self.centre
        return self.gradient + self.curvature.times(moved) if moved.any() else self.gradient

    def gain(self, weights: Floats, slopes: Floats, moved: Floats) -> float:
        step = moved - weights
        smooth = float((slopes + self.curvature.times(step) / 2) @ step)
        return -smooth - self.part.rise(weights, moved)

    def gained(self, weights: Floats) -> float:
        return self.gain(self.centre, self.gradient, weights)

    def curves_down(self, weights: Floats) -> bool:
        return bool((step := weights - self.centre) @ self.curvature.times(step) < 0)

    def is_downhill(self, weights: Floats) -> bool:
        step = weights - self.centre
        return bool(self.gradient @ step + self.part.slope(self.centre, step, 1) < 0)

    def face(self, held: Vector) -> Face:
        return Face(self.part, held, self.curvature.stiffness)

    def of_norms(self, weights: Floats, held: Vector) -> tuple[Floats, Bend | None]:
        """The gradient and the Hessian of the norms that are not held."""
        part, u = self.part, self.part.at(weights)
        lengths = np.where(held, np.inf, part.lengths(u))
        signs, curvatures = u / lengths[part.block], part.strength / lengths * part.is_group
        rows = curvatures[part.block]
        bend = Bend(part, rows, np.sqrt(rows) * signs) if curvatures.any() else None
        return part.transposed(part.strength[part.block] * signs), bend


def minimum(
    hessian: Hessian,
    point: Point,
    part: Nonsmooth,
    noise: Callable[[], Floats],
    tolerance: Tolerance,
) -> Solution:
    """Its vector is the end of the step."""
    model = _Model(part, curvature_of(hessian), point.weights, point.gradient, noise, tolerance)
    if part.separable and isinstance(hessian, IterativeHessian):
        return _by_working_sets(model, part.separable, hessian)
    return _minimum(model, point.weights)


def _minimum(model: _Model, weights: Floats) -> Solution:
    separable, matrix = model.part.separable, model.curvature.matrix
    if separable is None or matrix is None:
        end = _descend(model, weights, 4)
        if end.found and (end.found.rays is not None or not _overloaded(model, end).any()):
            return end.found._replace(vector=end.weights)
        return _by_interior_points(model, end.weights)
    slopes, gained, tolerance = model.slopes(weights), model.gained(weights), model.tolerance
    metric, held = _metric(separable, model.curvature), None
    for sweeps in _SWEEPS:
        sweep_groups(matrix, metric, *separable, guess := weights.copy(), slopes.copy(), sweeps)
        end = _descend(model, guess, _SOLVES)
        gained += (last := model.gain(weights, slopes, end.weights))
        weights, slopes = end.weights, model.slopes(end.weights)
        if end.found:
            # If the same face comes back, only rounding calls the others in.
            same = held is not None and last <= max(1e-3 * tolerance.goal, _NOISE * tolerance.scale)
            waiting = _promises(separable, metric, weights, slopes)[end.face.variable < 0].any()
            if end.found.rays is not None or same or not waiting:
                return end.found._replace(vector=weights)
            held = end.face.held
        if is_enough(last, gained, tolerance):
            return Solution(weights, math.inf)
    return _by_interior_points(model, weights)


def _descend(model: _Model, weights: Floats, most: int) -> _End:
    """Towards the minimum on the weights' face, holding each kink that is met on the way."""
    part, tolerance = model.part, model.tolerance
    face = model.face(part.held(weights))
    for _ in range(most):
        slopes, (pull, bend) = model.slopes(weights), model.of_norms(weights, face.held)
        if not face.dimension:
            return _End(weights, face, Solution(np.zeros(len(weights))))
        found = model.curvature.on_face(
            OnFace(face, bend, -(slopes + pull), model.noise), tolerance
        )
        step, is_ray = found.vector, found.rays is not None
        arrivals = part.arrivals(weights, step, face.held)
        first, promised = float(arrivals.min()), -float((slopes + pull) @ step) / 2
        if is_ray and first == math.inf:
            return _End(weights, face, found)
        exact = first > 1 and not is_ray and (bend is None or promised <= _NOISE * tolerance.scale)
        # Holding all the kinks on a long step at once is fast. Only the first is sure to descend.
        lengths = [] if is_ray else [length for length in (1, 0.5, 0.1) if length > first]
        lengths += [(first if is_ray else min(first, 1)) / 2**k for k in range(_HALVINGS)]
        for length in lengths:
            held = face.held | (arrivals <= length * (1 + _LEEWAY))
            if landed := face.landing(weights + length * step, held):
                least = -_NOISE * tolerance.scale if length == first else 0.0
                exact = exact and landed[1] is face
                if exact or model.gain(weights, slopes, landed[0]) > least:
                    break
            exact = False
        else:
            settled = not is_ray and promised <= max(
                1e-3 * tolerance.allowed, _NOISE * tolerance.scale
            )
            return _End(
                weights,
                face,
                found._replace(slack=found.slack + abs(promised)) if settled else None,
            )
        same, (weights, face) = landed[1] is face, landed
        if exact:
            return _End(weights, face, found)
        if same and length == 1 and promised <= max(tolerance.goal / 4, 1e-11 * tolerance.scale):
            # Newton's method on the groups' norms leaves far less than its last step promised.
            left = promised if promised > 1e-9 * tolerance.scale else 0.0
            return _End(weights, face, found._replace(slack=found.slack + left))
        if (held := part.held(weights) | face.held).sum() > face.held.sum():
            face = model.face(held)
    return _End(weights, face, None)


def _overloaded(model: _Model, end: _End, multipliers: Floats | None = None) -> Vector:
    """The held blocks that cannot balance the slopes with multipliers in their ranges.

    If their rows are dependent, those are sought by alternating projections from the given ones.
    """
    blocks = end.face.held.copy()
    if not blocks.any():
        return blocks
    rows = end.face.held[model.part.block]
    part, pull = model.part.only(rows), model.slopes(end.weights)
    pull = pull + model.of_norms(end.weights, end.face.held)[0]
    y = np.zeros(len(part.offset)) if multipliers is None else multipliers[rows]
    shares = 1 / positive(part.by_row(part.coefficient**2))
    solve = Bend(part, shares).inverse(np.zeros(part.size), np.ones(part.size))
    leeway = 1e-13 * shares * part.by_row(np.abs(part.coefficient * pull[part.column]))
    below, radius = part.is_inequality[part.block], np.where(part.is_norm, part.strength, np.inf)
    independent = len(y) == part.size - end.face.dimension
    for _ in range(1 if independent else _CORRECTIONS):
        for _ in range(2):
            y = y - shares * part.times(solve(pull + part.transposed(y)))
        excess = (part.lengths(y) / radius)[part.block]
        if not (wrong := ~(excess <= 1 + _LEEWAY) | (below & (y < -leeway))).any():
            break
        y = np.where(below & (y < 0), -y / 2, y / np.maximum(excess, 1) ** 1.5)
    blocks[end.face.held] = part.by_block(wrong.astype(np.float64)) > 0
    return blocks


def _by_interior_points(model: _Model, weights: Floats) -> Solution:
    tolerance, part = model.tolerance, model.part
    best, gained, most = weights, model.gained(weights), math.inf
    scale = max(tolerance.scale, 1e5 * tolerance.allowed)
    least_gap, last_gap = max(1e-3 * tolerance.goal, _LEAST_GAP * scale), math.inf
    earlier, reached, ends = b"", 0.0, dict[bytes, _End]()
    given = model.curvature, model.slopes, model.noise, weights, scale
    for at in interior.iterates(part, *given):
        reached, held = model.gained(at.weights), at.held
        steady, earlier = held.tobytes() == earlier, held.tobytes()
        if at.gap > (1e-3 if steady else 1e-7) * max(scale, abs(reached)):
            continue
        is_late = at.gap <= max(1e3 * least_gap, 0.1 * tolerance.allowed)
        # A kink too slight to matter looks held. Its multiplier on the face shows that it is not.
        for _ in range(_RELEASES if is_late else 2):
            if (end := ends.get(held.tobytes())) is None or end.found is None:
                if not (landed := model.face(held).landing(at.weights, held)):
                    held = held & part.is_equality
                    continue
                end = ends[held.tobytes()] = _descend(model, landed[0], _SOLVES if is_late else 4)
                if (gain := model.gained(end.weights)) > gained:
                    best, gained = end.weights, gain
            if end.found and end.found.rays is not None:
                return end.found._replace(vector=end.weights)
            overloaded = _overloaded(model, end, at.multipliers)
            if end.found and not overloaded.any():
                return end.found._replace(vector=end.weights)
            if gained >= reached - at.gap or not (held & overloaded).any():
                break
            held = held & ~overloaded
        left = reached + at.gap - gained
        if gained > tolerance.allowed and 0 <= left <= 1e-6 * gained:
            return Solution(best, math.inf)
        most = reached + at.gap if is_late and at.is_balanced() else most
        stuck, last_gap = at.gap > 0.9 * last_gap, at.gap
        if most - gained <= (0.1 * tolerance.allowed if stuck else 10 * least_gap):
            break
    if not ends and reached > FAR * tolerance.scale:
        return Solution(best, math.inf, np.empty((0, len(best))))
    return Solution(best, max(most - gained, 0.0))


def _metric(separable: Separable, curvature: Curvature) -> Floats:
    """For each group, a bound on its curvature; without a matrix, a guess."""
    members, starts, sizes = separable.members, separable.starts[:-1], curvature.stiffness
    if curvature.matrix is not None and len(starts) < len(members):
        counts = np.diff(separable.starts)
        rows = np.repeat(members, lengths := np.repeat(counts, counts))
        first = np.cumsum(lengths) - lengths
        columns = members[
            np.arange(len(rows)) + np.repeat(np.repeat(starts, counts) - first, lengths)
        ]
        sizes = np.maximum(sizes, np.bincount(rows, np.abs(curvature.matrix[rows, columns])))
    return np.maximum.reduceat(sizes[members], starts)


def _proximal_step(separable: Separable, metric: Floats, weights: Floats, slopes: Floats) -> Floats:
    sweep_groups(np.empty((0, 0)), metric, *separable, moved := weights.copy(), slopes.copy(), 1)
    return moved


def _promises(separable: Separable, metric: Floats, weights: Floats, slopes: Floats) -> Floats:
    """What each weight gains by a proximal gradient step."""
    promises = (_proximal_step(separable, metric, weights, slopes) - weights) ** 2 / 2
    promises[separable.members] *= np.repeat(metric, np.diff(separable.starts))
    return promises


def _by_working_sets(model: _Model, separable: Separable, hessian: IterativeHessian) -> Solution:
    """The matrix is formed for the free weights, and for the groups that would gain most."""
    part, tolerance, metric = model.part, model.tolerance, _metric(separable, model.curvature)
    members, starts, counts = separable.members, separable.starts[:-1], np.diff(separable.starts)
    weights, slopes, gained = model.centre, model.gradient, 0.0
    free = model.face(part.held(weights)).variable >= 0
    working = first = np.logical_or.reduceat(free[members], starts)
    for rounds in range(_MOST_ROUNDS):
        promises = np.add.reduceat(_promises(separable, metric, weights, slopes)[members], starts)
        promises[working] = 0
        if (rounds or not working.any()) and not promises.any():
            return Solution(weights)
        order = np.argsort(-promises / counts, kind="stable")[: np.count_nonzero(promises)]
        working = first | np.logical_or.reduceat(free[members], starts)
        working[
            order[: 1 + np.cumsum(counts[order]).searchsorted(_NEWCOMERS + free.sum() // 2)]
        ] = True
        working |= np.logical_or.reduceat((weights != model.centre)[members], starts)
        only = np.sort(members[np.repeat(working, counts)])
        if len(only) > 1.5 * MOST_WITH_DESIGN or not hessian.objective.has_metric:
            return _by_conjugate_gradients(
                model, separable, metric, weights, convex=hessian.objective.convex
            )
        matrix = DenseHessian(hessian.objective, hessian.weights, only)
        inner = _Model(
            part.only(np.isin(part.column, only), only),
            curvature_of(matrix.damped(hessian.damping) if hessian.damping else matrix),
            model.centre[only],
            model.gradient[only],
            lambda only=only: model.noise()[only],  # type: ignore[misc]
            tolerance,
        )
        found, weights = _minimum(inner, weights[only]), weights.copy()
        weights[only], free[only] = (
            found.vector,
            inner.face(inner.part.held(found.vector)).variable >= 0,
        )
        gained, before, slopes = inner.gained(found.vector), gained, model.slopes(weights)
        if found.rays is not None or is_enough(gained - before, gained, tolerance):
            return found._replace(vector=weights, slack=math.inf)
        if rounds and gained - before <= max(1e-3 * tolerance.goal, _NOISE * tolerance.scale):
            return found._replace(vector=weights)  # only rounding calls the others in
        working &= found.slack <= tolerance.goal
    return Solution(weights, math.inf)


def _by_conjugate_gradients(
    model: _Model, separable: Separable, metric: Floats, weights: Floats, *, convex: bool
) -> Solution:
    """For many free weights: a proximal gradient step opens a face, for inexact solves on it."""
    slopes, stiffer, tolerance = model.slopes(weights), 1.0, model.tolerance
    for _ in range(_ROUNDS_WITH_PRODUCTS):
        for _ in range(_HALVINGS):
            guess = _proximal_step(separable, stiffer * metric, weights, slopes)
            if model.gain(weights, slopes, guess) >= 0:
                break
            guess, stiffer = weights, 4 * stiffer
        end = _descend(model, guess, 2)
        if not convex and model.curves_down(end.weights):
            # Such a model has no minimum worth seeking, and may lead uphill.
            return Solution(end.weights if model.is_downhill(end.weights) else guess, math.inf)
        last = model.gain(weights, slopes, end.weights)
        weights, slopes = end.weights, model.slopes(end.weights)
        if end.found and end.found.rays is not None:
            return end.found._replace(vector=weights)
        waiting = _promises(separable, metric, weights, slopes)[end.face.variable < 0].sum()
        slack = end.found.slack + 100 * waiting if end.found else math.inf
        if (
            slack <= tolerance.goal
            or last <= 0
            or model.gained(weights) > max(tolerance.allowed, 3 * last)
        ):
            break
    return Solution(weights, slack)
