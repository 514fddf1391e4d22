"""Newton's method with a line search, or proximal Newton if J has absolute values of weights.

A Hessian may come from a sample of the rows, be reused with BFGS corrections, or be damped as in
Levenberg's method. It stops on `optimality.by_newton_decrement`, which takes none of those
corrections. A quadratic J is solved by the first step, and the others refine it.
"""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from prspec.arrays import Floats
from prspec.errors import TrainingError
from prspec.kernels.design.design import Design
from prspec.solvers import optimality
from prspec.solvers.feasibility import feasible
from prspec.solvers.hessians import DenseHessian, Hessian, Hessians, IterativeHessian, Tolerance
from prspec.solvers.line_search import ROUNDING, Found, search
from prspec.solvers.objective import Objective, Point
from prspec.solvers.optimality import Check, Step
from prspec.solvers.progress import Progress, unbounded
from prspec.solvers.proximal import FAR
from prspec.solvers.secants import Secants

#: A step that leaves less than this share of the decrease to be had shows that its Hessian is good.
_FAST = 0.03
#: A step that the search cuts below the first length, or leaves above the second, was bad or good.
_SHORT, _LONG = 0.3, 0.7
#: Steps in a row that may gain nothing, run out of products, or meet the end of the valid range.
_MOST_IDLE, _MOST_EXHAUSTED, _MOST_PINNED = 8, 25, 4
_MOST_POLISHING = 8
#: The multiply-adds of a pass that takes about as long as the Python around it.
_SMALL_PASS = 5e5
#: A matrix that costs no more multiply-adds than this is formed anew for each step.
_CHEAP_MATRIX = 2e6
#: One that costs more passes than this is reused even if it was damped.
_DEAR_MATRIX = 10
#: Beyond so many, it is reused while each step leaves this share, until the ridge's bound holds.
_BOUND_COST, _STEADY = 3, 0.3
#: In Newton steps. Each one takes a factor of e from the curvature in an exponential tail.
_LEAPS, _SCOUT_STEPS = (300, 10), 30
#: Continuation in the ridge starts after so many cuts, with so few samples for each weight.
_MOST_CUTS, _FEW_SAMPLES_EACH = 2, 4
_RIDGE_STRIDE, _MOST_STAGES, _STAGE_TOL = 10, 12, 1e-2
#: A J below this is falling without limit.
_BOTTOMLESS = -1e100


class Newton:
    """`propose` and `advance` take turns. `point` is always the lowest so far."""

    def __init__(
        self,
        objective: Objective,
        point: Point,
        tolerance: Callable[[Point], Tolerance],
        hessians: Hessians,
        tick: Callable[[], None],
        *,
        steady: bool = True,
    ) -> None:
        """Unless J's curvature is `steady`, each step gets a new Hessian."""
        self.objective, self.point, self._tolerance = objective, point, tolerance
        self._hessians, self._tick, self._steady = hessians, tick, steady
        #: That of `point`, if it has had one.
        self.check: Check | None = None
        #: The Hessian of the last proposal, and the steps that it had taken before.
        self._hessian: Hessian | None = None
        self._age, self._secants, self._reusable = 0, Secants(30), False
        self._damping, self._pinned = 0.0, 0
        #: The steps from a new Hessian that the search has cut short.
        self.cuts = 0
        #: What the last step promised, and the first one with its Hessian.
        self._decrease = self._first_decrease = math.inf

    def propose(self) -> Step:
        objective, point, hessians = self.objective, self.point, self._hessians
        tolerance, self.check = self._tolerance(point), None
        if self._hessian and objective.has_ridge_bound:  # it saves the last Hessian
            distance = optimality.ridge_bound(objective, point, sharp=not hessians.dense)
            if distance <= tolerance.goal:
                self.check = Check(point, distance, tolerance.allowed, "the duality gap")
                return Step(np.zeros(objective.size), 0.0)
        if self._reusable and (reused := self._by_reuse(tolerance)):
            return reused
        self._hessian, self._age, self._secants.pairs = None, 0, []
        hessian = hessians.at(point.weights)
        if (
            self._damping
            and (step := self._damped(hessian, tolerance)).decrease > tolerance.allowed
        ):
            return step
        check = optimality.by_newton_decrement(hessian, objective, point, tolerance)
        assert check.step is not None
        exhausted = isinstance(hessian, IterativeHessian) and hessian.exhausted
        failed = exhausted or (check.step.unbounded and hessians.stride > 1)
        if failed and not check.passed and hessians.escalate():
            self._reusable = False
            return self.propose()
        self.check, step, self._hessian = check, check.step, hessian
        if step.unbounded and objective.quadratic and not objective.proximal:
            raise unbounded()
        exact = objective.quadratic and objective.nonsmooth
        far = step.unbounded or (
            objective.proximal and not exact and step.decrease > FAR * tolerance.scale > 0
        )
        if far and not self._damping:
            # Enough for a step of about 1 in the scores; the search finds the true scale.
            share = objective.problem.scale * objective.problem.total_weight
            self._damping = objective.moments(point).slope / share or 1.0
        elif self._damping:
            self._damping /= 100
        if self._damping and not check.passed:
            damped = self._damped(hessian, tolerance)
            if far or damped.decrease > 1e-6 * tolerance.allowed:
                return damped
        self._hessian, self._damping = hessian, 0.0
        return step

    def _damped(self, hessian: Hessian, tolerance: Tolerance) -> Step:
        self._hessian = hessian.damped(self._damping)
        step = optimality.newton_step(self._hessian, self.objective, self.point, tolerance)
        if isinstance(hessian, IterativeHessian) and hessian.exhausted:
            self._hessians.escalate()
        return step

    def _by_reuse(self, tolerance: Tolerance) -> Step | None:
        """A step from the last Hessian, unless that is worn or it is time for a check."""
        hessian, objective, point = self._hessian, self.objective, self.point
        assert isinstance(hessian, DenseHessian)
        if not objective.proximal:
            noise = partial(objective.gradient_noise, point)
            vector = self._secants.solve(-point.gradient, lambda v: hessian.factor.solve(v, noise))
            step = Step(vector, abs(float(point.gradient @ vector)) / 2)
        else:
            step = optimality.newton_step(hessian, objective, point, tolerance)
        self._age += 1
        cost = hessian.objective.matrix_work / objective.pass_work
        # A few more steps may cost less than the matrix that the decrement would need.
        gaining = step.decrease <= _STEADY * self._decrease and self._age < 4 * cost
        if gaining and cost > _BOUND_COST and objective.has_ridge_bound:
            return step
        if not 2 * max(2, self._hessians.stride) * step.decrease > tolerance.goal or step.slack:
            return None
        if step.decrease <= _FAST * self._decrease or self._age < cost / 4:
            return step
        if self._hessians.stride > 1 and self._first_decrease < 1e-3 * tolerance.scale:
            self._hessians.escalate()  # the weights have hardly moved, so the sample is at fault
        return None

    def advance(self, step: Step, *, whole: bool = False) -> float:
        """Take the step as far as is good, and return that share of it. `whole` prefers 1."""
        before, hessian, hessians = self.point, self._hessian, self._hessians
        assert hessian is not None
        flatness = 0.6 if self._age or whole else 0.25
        found = search(
            self.objective, before, step.vector, self._tick, flatness=flatness, end=step.end
        )
        self.point, self._decrease = found.point, step.decrease
        self._check_range(found)
        if not self._age:
            self._first_decrease = step.decrease
            self.cuts += found.length < _SHORT
            if found.length < _SHORT and hessians.stride > 1:
                hessians.escalate()
            elif found.length and (found.length < _SHORT or self._damping):
                self._adjust_damping(hessian, step.vector, found.length)
        costly = self._steady and hessian.objective.matrix_work > _CHEAP_MATRIX
        costly = costly and isinstance(hessian, DenseHessian)
        exact = hessian.objective.quadratic and hessians.stride == 1
        dear = hessian.objective.matrix_work > _DEAR_MATRIX * self.objective.pass_work
        stale = hessian.damping and not (dear and not self.objective.proximal)
        self._reusable = costly and not (exact or stale) and found.length >= _SHORT
        if self._reusable:
            self._secants.add(found.length * step.vector, found.point.gradient - before.gradient)
        if self.point.value < _BOTTOMLESS:
            raise unbounded()
        return found.length

    @property
    def is_exact(self) -> bool:
        """Whether the last step came from a new Hessian of all the samples."""
        return (
            not self._age
            and self._hessian is not None
            and self._hessian.objective is self.objective
        )

    def _adjust_damping(self, hessian: Hessian, step: Floats, length: float) -> None:
        """Damp the Hessian so that it would have given the length that the search found."""
        objective = self.objective
        if _ridge_rules(objective) and not self._damping:
            return  # it would keep the few samples from moving to their places
        moved = hessian.objective.loss_product(hessian.weights, step[None], metric=True)[0]
        extent, curvature = float(step @ moved), 2 * self._decrease
        if not extent > 0:
            return
        if length < _SHORT:
            self._damping += _SHORT * (1 / length - 1) * curvature / extent
        elif length >= _LONG:
            spent = self._damping * extent < 1e-2 * curvature
            self._damping = 0.0 if spent else self._damping / (5 * max(length, 1))

    def _check_range(self, found: Found) -> None:
        """Steps that keep running into the end of the validated range mean a minimum beyond."""
        pinned = found.barred and self.point.max_score > 0.9 * self.objective.limit
        self._pinned = (self._pinned + (1 if found.length else _MOST_PINNED)) if pinned else 0
        if self._pinned >= _MOST_PINNED:
            self.objective.check_range(found.barred, "on the way to the minimum")

    def leave_saddle(self, check: Check) -> bool:
        """Where the gradient vanishes, try a direction in which J curves down."""
        downhill = self._hessian.downhill if self._hessian and self.objective.l1 is None else None
        if downhill is None or not self.objective.problem.facts.linear:
            return False
        if self.objective.quadratic and not self.objective.proximal:
            raise unbounded()
        unit = math.sqrt(self._tolerance(self.point).scale or 1.0)
        for length in (1.0, -1.0, 0.1, -0.1, 0.01, -0.01):
            trial = self.objective.at(
                feasible(self.objective, self.point.weights + length * unit * downhill)
            )
            if trial.value < self.point.value - check.allowed - ROUNDING * abs(trial.value):
                self.point, self._reusable = trial, False
                return True
        return False

    def minimise(
        self, after_step: Callable[[Point], None], most: float = math.inf, cuts: float = math.inf
    ) -> Check:
        """The last check, after at `most` so many steps, or `cuts` of them.

        `after_step` hears of each point that is not yet optimal.
        """
        idle = exhausted = steps = 0
        while True:
            step, before = self.propose(), self.point
            if self.check and self.check.passed:
                if self.leave_saddle(self.check):
                    continue
                return self._polished(self.check, step)
            if steps:
                after_step(before)
            steps, length = steps + 1, self.advance(step)
            gain, tolerance = length * step.decrease, self._tolerance(before)
            idle = idle + 1 if gain <= 0.1 * tolerance.allowed else 0
            iterative = isinstance(self._hessian, IterativeHessian) and self._hessian.exhausted
            exhausted = exhausted + 1 if iterative and self.objective.linear else 0
            stuck = idle >= _MOST_IDLE or (not length and self.is_exact)
            if (stuck or exhausted >= _MOST_EXHAUSTED) and self._hessians.escalate():
                idle = exhausted = 0
            elif stuck or exhausted >= _MOST_EXHAUSTED or steps >= most or self.cuts >= cuts:
                hessian = self._hessians.at(self.point.weights)
                tolerance = self._tolerance(self.point)
                return optimality.by_newton_decrement(
                    hessian, self.objective, self.point, tolerance
                )

    def _polished(self, check: Check, step: Step) -> Check:
        """J is near enough, but the weights are only as near as its square root: improve them."""
        for _ in range(_MOST_POLISHING):
            if self.check and self.check.passed and self.check.distance <= check.distance:
                earlier, check = check, self.check
                slow = earlier is not check and check.distance > 0.6 * earlier.distance
                if slow or check.distance <= self._tolerance(check.point).goal:
                    break
            elif self.check:
                break
            if not self.advance(step, whole=True):
                break
            self._reusable = self._reusable and _ < _MOST_POLISHING - 3
            step = self.propose()
        return check


def polish_for(objective: Objective, *, dense: bool) -> float:
    """The share of the tolerance to which steps go on, with a `dense` Hessian or without."""
    if objective.quadratic and (dense or not objective.has_ridge_bound):
        return 1e-20 if objective.is_cheap else 1e-12
    if objective.is_cheap and objective.pass_work > _SMALL_PASS and objective.has_ridge_bound:
        return (
            1e-2 if dense else 1.0
        )  # the ridge's own bias is far larger than the digits that are left
    if objective.is_cheap and objective.problem.facts.linear:
        return 1e-9 if dense else 1e-4
    # Then a weight that runs away is all that is left of the step.
    return 1e-4 if objective.has_free_slopes else 1.0


def solve(
    objective: Objective, point: Point, progress: Progress, after_step: Callable[[Point], None]
) -> Check:
    """`after_step` hears of each point that is not yet optimal."""
    hessians = Hessians(objective, progress.tick, sampled=not objective.quadratic)
    polish = polish_for(objective, dense=hessians.dense)
    tolerance = partial(optimality.tolerance, objective, tol=progress.tol, polish=polish)
    run = Newton(objective, point, tolerance, hessians, progress.tick)
    check = run.minimise(after_step, cuts=_MOST_CUTS if _ridge_rules(objective) else math.inf)
    if not check.passed and run.cuts >= _MOST_CUTS and _ridge_rules(objective):
        point = _along_ridge(objective, check.point, progress)
        run = Newton(objective, point, tolerance, hessians, progress.tick, steady=False)
        check = run.minimise(after_step)
    if check.passed and check.step and objective.has_ridge_bound and not hessians.dense:
        # That bound leaves no doubt about the curvature further on, which is dear to remove.
        end = objective.at(check.point.weights + check.step.vector)
        if end.value <= check.point.value:
            bounded = optimality.by_ridge_bound(objective, end, progress.tol, sharp=True)
            check = bounded if bounded.passed else check
    while check.passed and (lower := _hidden_point(objective, hessians.sample, check, progress)):
        check = Newton(objective, lower, tolerance, hessians, progress.tick).minimise(after_step)
    if check.passed and check.diagonal is not None and objective.quadratic and hessians.dense:
        hessian = hessians.at(check.point.weights)
        assert isinstance(hessian, DenseHessian)
        if (point := _refined_precisely(hessian, check.point)) is not check.point:
            again = optimality.by_newton_decrement(hessian, objective, point, tolerance(point))
            return again if again.passed else check
    return check


def _ridge_rules(objective: Objective) -> bool:
    """Whether the samples are so few that only a ridge may hold most directions."""
    plain = objective.linear and not objective.proximal
    few = objective.count <= _FEW_SAMPLES_EACH * objective.size
    return bool(plain and few and np.mean(objective.penalty.ridge > 0) > 0.9)


def _along_ridge(objective: Objective, point: Point, progress: Progress) -> Point:
    """The minimum under a slightly stiffer ridge, by continuation from a much stiffer one.

    Where a weak ridge meets a loss with a flat part, each step ends at the next few samples that
    leave that part. Along the ridge's path, few samples change sides.
    """
    problem, ridge, weights = objective.problem, objective.penalty.ridge, 0 * point.weights
    ratio = np.mean(objective.loss_diagonal(weights)[ridge > 0] / ridge[ridge > 0])
    if not (problem.in_memory and objective.convex and _RIDGE_STRIDE < ratio < math.inf):
        return point
    for stage in range(min(int(math.log(ratio, _RIDGE_STRIDE)), _MOST_STAGES), 0, -1):
        lighter = replace(problem, scale=problem.scale / _RIDGE_STRIDE**stage)
        stiff = replace(objective, problem=lighter, journal=None)
        if (first := stiff.at(weights)).value == math.inf:
            return point
        tolerance = partial(optimality.tolerance, stiff, tol=_STAGE_TOL)
        hessians = Hessians(stiff, progress.tick, sampled=False)
        run = Newton(stiff, first, tolerance, hessians, progress.tick, steady=False)
        weights = run.minimise(lambda _: None, _SCOUT_STEPS).point.weights
    return found if (found := objective.at(weights)).value < math.inf else point


def _hidden_point(
    objective: Objective, sample: Objective, check: Check, progress: Progress
) -> Point | None:
    """A point that is lower than the decrement has shown."""
    point = check.point
    lower = point.value - check.allowed - ROUNDING * abs(point.value)
    # Beside large columns, the L1 term's slope along that shift is below the gradient's rounding.
    if (weights := objective.with_best_shift(point.weights)) is not point.weights:
        point = objective.at(weights)
    if not point.value < lower and optimality.curvature_fades(sample, check):
        point = _beyond(objective, check, progress)
    return point if point.value < lower else None


def _beyond(objective: Objective, check: Check, progress: Progress) -> Point:
    """The end of a run that starts so far along the step that what fades is gone."""
    assert check.step is not None
    leaps = (check.point.weights + length * check.step.vector for length in _LEAPS)
    starts = (objective.at(feasible(objective, leap)) for leap in leaps)
    if start := next((start for start in starts if start.value < math.inf), None):
        tolerance = partial(optimality.tolerance, objective, tol=progress.tol)
        hessians = Hessians(objective, progress.tick, sampled=True)
        with suppress(TrainingError):  # the leap may have led out of the validated range
            scout = Newton(objective, start, tolerance, hessians, progress.tick)
            return scout.minimise(lambda _: None, _SCOUT_STEPS).point
    return check.point


def _refined_precisely(hessian: DenseHessian, point: Point) -> Point:
    """Along nearly dependent columns, a plain gradient is too noisy for the last digits."""
    objective, weights = hessian.objective, point.weights
    plain = type(objective) is Objective and type(objective.design) is Design
    plain = plain and not objective.proximal and objective.has_metric
    if not (plain and hessian.factor.is_narrow):
        return point
    for _ in range(2):
        gradient = objective.total("precise gradient", Design.precise_gradient, weights)
        weights = weights - hessian.factor.solve(gradient + objective.penalty.at(weights)[1])
    return objective.at(weights)
