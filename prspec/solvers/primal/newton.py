"""A smooth loss, by Newton's method in the kernel's feature space.

Conjugate gradients find each step, with one product with K an iteration. The span of some landmarks
and the bias are solved for exactly (deflation), which leaves them only what the landmarks miss.

The gradient in w is Σ r[p]·φ(x_p), with r = ridge·beta + cost·slope. Where the bias is at its best,
−cost·slope/ridge is a feasible point of the dual, and the duality gap there is rᵀKr/(2·ridge).
"""

import math
from functools import cached_property

import numpy as np

from prspec.arrays import Floats
from prspec.errors import TrainingError
from prspec.kernels.expansion import Expansion
from prspec.kernels.linalg import EPSILON, cholesky, made_positive
from prspec.language import Auto
from prspec.solvers.dual.progress import GapProgress
from prspec.solvers.outcome import Outcome, Status
from prspec.solvers.primal.criterion import Criterion
from prspec.solvers.primal.landmarks import Landmarks
from prspec.wording import counted

#: A landmark that the others give to this share would only cost beta its digits.
_RESOLUTION = 1e-10
#: Operations that take as long as a kernel value: one that is held, and one beside its features.
_HELD_COST, _VALUE_COST = 12, 40
#: Up to this many samples, steps cost so little that they go on to the square of `tol`.
_FEW = 300
_ENDLESS = 1e100
#: This many iterations ask for more landmarks, up to so many weights.
_SLOW, _MOST_COARSE = 60, 2500
_MOST_ITERATIONS, _MOST_COARSE_STEPS, _MOST_TRIALS, _IDLE_EPOCHS = 200, 50, 80, 4


def solve(criterion: Criterion, limits: Auto) -> tuple[Expansion, Outcome]:
    with np.errstate(all="ignore"):
        return _Newton(criterion, limits).run()


class _Point:
    def __init__(self, criterion: Criterion, at: Expansion) -> None:
        self.at, self.scores = at, at.scores
        loss, self.slope, _ = criterion.terms(self.scores)
        self.penalty = criterion.ridge / 2 * at.squared_norm
        self.value = float(loss.sum()) + self.penalty
        self.rounding = 8 * EPSILON * (float(np.abs(loss).sum()) + abs(self.penalty))
        #: The coefficients of the gradient in w.
        self.pull = criterion.ridge * at.beta + self.slope
        if not np.abs(self.scores).max() <= criterion.problem.limit_of_terms():
            self.value = math.nan

    @cached_property
    def is_sound(self) -> bool:
        return math.isfinite(self.value + float(self.slope.sum()))

    def slope_along(self, step: Expansion) -> float:
        return float(np.vdot(self.pull, step.sums) + self.slope.sum(axis=1) @ step.bias[:, 0])


class _Newton:
    def __init__(self, criterion: Criterion, limits: Auto) -> None:
        self._criterion, self._ridge = criterion, criterion.ridge
        self._progress = GapProgress(limits.epochs, limits.tol, criterion.tick)
        self._gram = criterion.gram(self._progress.pulse, held=criterion.fits_in_cache)
        self._scores, self._updates = criterion.problem.score_count, 0
        self._point = self._start()
        self._first = self._point.value
        count, held, U = len(criterion), criterion.fits_in_cache, criterion.pairs.U
        room = max(criterion.cache / 8 / count - count * held, 64)
        self._most_landmarks = int(min(count, room, _MOST_COARSE / self._scores))
        # At first, as many as make the coarse Hessian cost about what a product with K does.
        cost = _HELD_COST if held else _VALUE_COST + U.size / U.shape[0]
        self._choose_landmarks(max(math.sqrt(cost * count), _FEW * (count <= _FEW)) / self._scores)

    def _choose_landmarks(self, wanted: float) -> None:
        self._tried, self._iterations = int(min(wanted, self._most_landmarks)), 0
        places = np.random.default_rng(0).choice(len(self._criterion), self._tried, replace=False)
        vars(self).pop("_landmarks", None)  # so that the two are never held together
        self._landmarks = Landmarks.of(self._gram, np.sort(places), _RESOLUTION)
        self._factorise()

    def _start(self) -> _Point:
        """The best of a few constant scores."""
        criterion, samples = self._criterion, self._criterion.problem.samples
        levels = [np.full(self._scores, level) for level in (0.0, 1.0, -1.0)]
        if criterion.problem.spec.task == "regression":
            targets = samples.target[samples.rows].reshape(len(criterion), -1)
            levels += [np.median(targets, axis=0), targets.mean(axis=0)]
        starts = (Expansion.constant(level, len(criterion)) for level in levels)
        points = [point for start in starts if (point := _Point(criterion, start)).is_sound]
        if not points:
            raise TrainingError("the loss has no finite value at any constant score that was tried")
        return min(points, key=lambda point: point.value)

    def _curved(self, direction: Floats) -> Floats:
        """The loss's Hessian in the scores, times a direction."""
        if self._scores == 1:
            return self._bend * direction
        return self._criterion.terms(self._point.scores, direction).curvature

    def _look(self) -> None:
        """One score's curvature is kept, and where it is negative, left out."""
        if self._scores == 1:
            self._bend = np.maximum(self._criterion.terms(self._point.scores).curvature, 0)

    def _factorise(self) -> None:
        """The Hessian in the landmarks' coordinates."""
        self._look()
        point, size, count = self._point, self._landmarks.features.shape[1], self._scores
        hessian = np.empty((count, size, count, size))
        for c, unit in enumerate(np.eye(count)):
            column = self._curved(np.outer(unit, np.ones(len(self._criterion))))
            for other in range(c + 1):
                block = self._landmarks.weighted_square(column[other], self._progress.pulse)
                hessian[c, :, other] = hessian[other, :, c] = block
        # Where the loss is straight, this keeps the bias from leaping out of sight.
        damping = np.abs(point.slope.sum(axis=1)) / (1e3 * (1 + np.abs(point.scores).max()))
        damping += 1e-10 * np.abs(hessian[:, -1, :, -1]).max()
        ridges = np.column_stack([np.full((count, size - 1), self._ridge), damping])
        matrix = hessian.reshape(count * size, -1) + np.diag(ridges.ravel())
        convex = count == 1 or self._criterion.problem.facts.convex
        self._factor = cholesky(matrix if convex else made_positive(matrix)[0])
        self._factorised_at = point

    def _coordinates(self, pull: Floats, bias: Floats) -> Floats:
        """Of a gradient, in the landmarks' basis."""
        coordinates = pull @ self._landmarks.features
        coordinates[:, -1] = bias
        return coordinates

    def _coarse_step(self, gradient: Floats) -> Expansion:
        weights = -self._factor.solve(gradient.ravel()).reshape(gradient.shape)
        return self._landmarks.expansion(weights)

    def _allowed(self, tol: float) -> float:
        """A share of J; of its fall, if a constant in the loss makes that less."""
        point = self._point
        return tol * max(min(abs(point.value), self._first - point.value), point.penalty)

    def _settle(self, goal: float) -> float:
        """Steps that need no product with K. Returns what the bias may still gain."""
        last = math.inf
        for _ in range(_MOST_COARSE_STEPS):
            point = self._point
            gradient = self._coordinates(point.pull, point.slope.sum(axis=1))
            step = self._coarse_step(gradient)
            gain = -point.slope_along(step) / 2
            gap = gain + float(np.square(gradient[:, :-1]).sum()) / self._ridge / 2
            if gap <= goal or (gain <= point.rounding and not gain < last / 2):
                break
            if gain > last / 10 and self._factorised_at is not point:
                self._factorise()
                step = self._coarse_step(gradient)
            last = gain
            if not self._search(step):
                break
        return abs(gain)

    def run(self) -> tuple[Expansion, Outcome]:
        progress, count = self._progress, len(self._criterion)
        tol = max(progress.tol, 1e-10)
        aim, gaps = (tol**2 if count <= _FEW else tol), list[float]()
        goal = 1e-3 * abs(self._first)
        while True:
            of_bias = self._settle(goal)
            point = self._point
            product = self._gram.times_all(point.pull)
            gap = abs(float(np.vdot(point.pull, product))) / self._ridge / 2 + of_bias
            relative = max(gap - point.rounding, 0) and gap / max(self._allowed(1), 1e-300)
            progress.epoch_done(point.value, relative, self._updates)
            gaps.append(gap)
            recent = [record["criterion"] for record in progress.history[-_IDLE_EPOCHS:]]
            idle = len(gaps) > _IDLE_EPOCHS and recent[0] - recent[-1] <= point.rounding
            idle = idle and not gap < min(gaps[:-_IDLE_EPOCHS]) / 2
            if gap <= self._allowed(aim) or idle or progress.exhausted:
                break
            if relative <= tol and len(gaps) > 1 and not gap < gaps[-2] / 2:
                break
            goal = max(self._allowed(aim) / 4, gap * min(0.07, math.sqrt(relative)) ** 1.5)
            if not self._search(self._newton_step(product, goal)):
                break
            goal /= 4
        return self._point.at, self._outcome(relative <= tol, tol)

    def _newton_step(self, product: Floats, goal: float) -> Expansion:
        """`product` is K times the gradient's coefficients. The model's gap ends within `goal`."""
        point, ridge = self._point, self._ridge
        self._look()
        pull, bias = point.pull, point.slope.sum(axis=1)
        step = Expansion.constant(np.zeros(self._scores), len(self._criterion))
        last: tuple[Expansion, Floats, Floats, float] | None = None
        gaps, gains = [float(np.vdot(pull, product)) / ridge / 2], []
        inexact = self._criterion.problem.facts.loss != "quadratic"
        for iteration in range(_MOST_ITERATIONS):
            if iteration == 2 and self._factorised_at is not point:
                self._factorise()
            # The step that the penalty alone would take, and the coarse step from its end.
            fine = Expansion(-pull / ridge, -product / ridge, np.zeros(step.bias.shape))
            curved = self._curved(fine.sums)
            coarse = self._coarse_step(self._coordinates(curved, bias + curved.sum(axis=1)))
            direction = fine.plus(1, coarse)
            if last:
                overlap = np.vdot(last[1], direction.sums) + last[2] @ direction.bias[:, 0]
                direction = direction.plus(-float(overlap) / last[3], last[0])
            curved = self._curved(direction.scores)
            change, bias_change = ridge * direction.beta + curved, curved.sum(axis=1)
            bend = float(np.vdot(change, direction.sums) + bias_change @ direction.bias[:, 0])
            slope = float(np.vdot(pull, direction.sums) + bias @ direction.bias[:, 0])
            if not bend > 0:
                return step if last else step.plus(-math.copysign(1, slope), direction)
            step = step.plus(-slope / bend, direction)
            pull, bias = pull - slope / bend * change, bias - slope / bend * bias_change
            gains.append(slope * slope / bend / 2)
            # Nash and Sofer's test: an inexact model is not worth its last gains.
            if inexact and len(gains) * gains[-1] <= 0.2 * sum(gains):
                break
            # If the gap goes on falling as it has, the next product can be saved.
            if last and gaps[-1] * gaps[-1] <= goal * gaps[-2] / 2:
                break
            self._iterations += 1
            if self._iterations >= _SLOW and self._tried < self._most_landmarks:
                self._choose_landmarks(2.5 * self._tried + 8)
                break
            last, product = (direction, change, bias_change, bend), self._gram.times_all(pull)
            gaps.append(float(np.vdot(pull, product)) / ridge / 2)
            if gaps[-1] <= goal:
                break
        return step

    def _search(self, step: Expansion) -> bool:
        """Move to where the slope along `step` has mostly gone. False if nowhere is lower."""
        point, first = self._point, self._point.slope_along(step)
        low, high, length = 0.0, math.inf, 1.0
        for _ in range(_MOST_TRIALS if first < 0 else 0):
            trial = _Point(self._criterion, point.at.plus(length, step))
            slope = trial.slope_along(step)
            lower = trial.is_sound and trial.value <= self._point.value + point.rounding
            if lower:
                self._point = trial
                if abs(slope) <= -0.2 * first or length * -first <= point.rounding:
                    break
            low, high = (length, high) if lower and slope < 0 else (low, length)
            length = 2 * length if high == math.inf else (low + high) / 2 if low else high / 3
            if high - low <= 0.01 * low:
                break
        if self._point.value < -_ENDLESS * (1 + abs(self._first)):
            raise TrainingError("J has no minimum: the loss falls faster than the penalty rises")
        self._updates += self._point is not point
        return self._point is not point

    def _outcome(self, converged: bool, tol: float) -> Outcome:
        progress, point = self._progress, self._point
        status, reason = Status.STALLED, "rounding errors hide any further gain"
        if converged:
            status, reason = Status.CONVERGED, f"the duality gap is within {tol:g} of J"
            if not self._criterion.problem.facts.convex:
                reason = "the gradient has vanished; J is not known to be convex"
        elif progress.exhausted:
            status = Status.EPOCH_LIMIT
            reason = f"reached the limit of {counted(progress.epochs, 'epoch')}"
        elif np.abs(point.scores).max() > 0.99 * (
            limit := self._criterion.problem.limit_of_terms()
        ):
            self._criterion.problem.check_range(1.0001 * limit, limit, "in training")
        return Outcome(point.at.beta, point.value, status, reason, progress.history, self._updates)
