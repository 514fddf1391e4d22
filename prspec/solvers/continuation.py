"""Proximal Newton along a falling L1 or L2 penalty, for a loss of one linear score.

Each minimum is predicted from the last few, and one Hessian serves many. With many columns, the
steps read a working set, and one pass over X checks the KKT conditions of several minima on all
features. A single fit gets to its penalty by the same road.

It takes only the easy cases. Where it gives up, `newton` goes on from its last weights.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np

from prspec.arrays import Floats, Integers, Vector
from prspec.kernels.design.design import Design
from prspec.kernels.design.working_set import AllWeights, Local, SomeWeights, WorkingSet
from prspec.solvers import newton, optimality
from prspec.solvers.hessians import MOST_WITH_DESIGN
from prspec.solvers.line_search import ROUNDING
from prspec.solvers.objective import Objective, Point
from prspec.solvers.optimality import Check, Step
from prspec.solvers.pivoting import LEEWAY, Pivoting
from prspec.solvers.progress import Progress

#: Up to so many weights, all are in the working set.
_FEW = 400
#: The most minima that share a pass, and how many times the penalty may fall between two passes.
_BATCH, _BATCH_FALL, _STAGE_FALL, _LAST_FALL = 8, 1.45, 2.0, 1.2
#: A weight joins the set if its slope is expected within this share of its L1 factor.
_MARGIN, _NEWCOMERS = 0.08, 120
_MOST_STEPS, _HALVINGS, _MOST_STAGES, _MOST_MISSES, _MOST_FAILURES = 40, 8, 14, 20, 3
#: A row's curvature is renewed if it is off by the first share, once all are by the second.
_DRIFT, _MEAN_DRIFT = 0.1, 0.2
#: The most by which a row's held curvature may exceed its own. Below a share of the mean, it is 0.
_MOST_DOUBT, _NEGLIGIBLE = 5.0, 1e-3
#: A step that leaves more than this share of the decrease shows that the Hessian is worn.
_SLOW = 0.2
#: Levenberg's damping, as a share of the typical curvature, and a step that calls for more.
_FIRST_DAMPING, _LEAST_DAMPING, _DAMPING_FACTOR, _SHORT = 0.03, 0.003, 5.0, 0.2
#: A prediction's coefficients may add up to this in size.
_BOLDEST = 10


def _has_few_columns(objective: Objective) -> bool:
    size, dense = objective.size, not objective.problem.samples.sparse
    tall = objective.l1 is None or (dense and objective.count >= 8 * size)
    return size <= (MOST_WITH_DESIGN if tall else _FEW)


def applies(objective: Objective) -> bool:
    problem, design, penalty = objective.problem, objective.design, objective.penalty
    if not (type(objective) is Objective and type(design) is Design and design.in_place):
        return False
    c = design.coefficients
    return (
        problem.in_memory
        and problem.facts.one_score
        and problem.facts.loss != "kinked"
        and problem.samples.rivals == 1
        and (c.one_to_one and not c.fixed.any())
        and not (penalty.general or penalty.nonsmooth or (penalty.ridge < 0).any())
        and (penalty.l1 is not None or _has_few_columns(objective))
    )


def solve(objective: Objective, point: Point, progress: Progress) -> Check | None:
    """One fit, if it has many columns. A check that has not passed only holds a better start."""
    if not (objective.convex and applies(objective)) or _has_few_columns(objective):
        return None
    run = Continuation(objective, point.weights, progress.tick, progress.epoch)
    run.restart(point.weights, point.gradient - objective.penalty.ridge * point.weights)
    if check := next(run.follow([objective], progress.tol))[1]:
        return check
    point = min(point, objective.at(run.weights), key=lambda point: point.value)
    return Check(point, math.inf, 0.0, "nothing")


class _Penalty(NamedTuple):
    l1: Floats
    ridge: Floats
    #: Where it is along the path.
    level: float

    @classmethod
    def of(cls, objective: Objective) -> "_Penalty":
        l1, ridge = objective.l1, objective.penalty.ridge
        l1 = np.zeros(objective.size) if l1 is None else l1
        return cls(l1, ridge, float(l1.sum() or ridge.sum()))

    def value(self, weights: Floats) -> float:
        return float(self.l1 @ np.abs(weights) + (self.ridge * weights) @ weights / 2)

    def pulls(self, gradient: Floats, weights: Floats) -> Floats:
        """Over 1 for a weight that would leave zero, and 0 for one that is not held there."""
        return np.abs(gradient) / np.where((self.l1 > 0) & (weights == 0), self.l1, np.inf)


class _Minimum(NamedTuple):
    local: Local
    penalty: _Penalty
    check: Check


class Continuation:
    def __init__(
        self,
        objective: Objective,
        start: Floats,
        tick: Callable[[], None],
        after_pass: Callable[[Floats, float], None] | None = None,
    ) -> None:
        """`after_pass` hears of weights that are not yet optimal, and of J there."""
        assert objective.design is not None
        self._tick, self._after_pass, self._limit = tick, after_pass, objective.limit
        self._quadratic = objective.problem.facts.loss == "quadratic"
        few = _has_few_columns(objective)
        self._working: WorkingSet = (AllWeights if few else SomeWeights)(objective.design)
        self._pivoting, self.weights = Pivoting(self._working), start
        #: The last point, whose gradient is complete between batches, and the last few minima.
        self._here: Local | None = None
        self._past: list[_Minimum] = []
        #: The penalty under which the last point has turned out to be no minimum.
        self._missed: _Penalty | None = None
        self._given: Floats | None = None
        self._failures = 0

    def follow(
        self, objectives: Iterable[Objective], tol: float
    ) -> Iterator[tuple[Objective, Check | None]]:
        """Each in turn, with a check that has passed or None. They differ only in the penalty."""
        coming, waiting, misses = iter(objectives), list[Objective](), 0
        while waiting := [*waiting, *islice(coming, _BATCH - len(waiting))]:
            passed: Sequence[Check | None] | None = None
            tries = self._failures < _MOST_FAILURES or not self._failures % _BATCH
            if tries and applies(waiting[0]):
                passed = self._batch(waiting, tol, staged=not misses)
            misses = 0 if passed else misses + 1
            self._failures = 0 if passed else self._failures
            if passed is None or misses > _MOST_MISSES:
                self._failures, misses, passed = self._failures + 1, 0, [None]
            yield from zip(waiting, passed, strict=False)
            del waiting[: len(passed)]

    def restart(self, weights: Floats, gradient: Floats | None = None) -> None:
        """From where another solver has got to. The loss's `gradient` there saves a pass."""
        self._here, self.weights, self._past, self._given = None, weights, [], gradient

    def gradient_at(self, weights: Floats) -> Floats:
        """The loss's, which is at hand if the run is there."""
        if self._here and np.allclose(weights, self.weights, rtol=1e-14, atol=0):
            return self._here.sums.gradient
        return self._working.design.loss(weights).gradient

    def _batch(
        self, objectives: Sequence[Objective], tol: float, *, staged: bool
    ) -> list[Check] | None:
        """The first few, as far as they hold on all features. None if the first is too hard."""
        working, first = self._working, objectives[0]
        batch = [(first, _Penalty.of(first))]
        if not self._begin(batch[0][1]) or (staged and not self._approach(*batch[0], tol)):
            return None
        assert self._here is not None
        # Each minimum keeps some values for each row, which must stay few beside X.
        for objective in objectives[1 : 1 + first.size // 16]:
            if not applies(objective):
                break
            penalty = _Penalty.of(objective)
            if isinstance(working, SomeWeights):
                now = penalty.pulls(self._here.sums.gradient, self.weights)
                coming = penalty.pulls(self._expected(penalty), self.weights) > 1 - _MARGIN
                room = _NEWCOMERS + np.count_nonzero(self.weights)
                if now.max() > _BATCH_FALL or np.count_nonzero(coming) > room:
                    break
            batch.append((objective, penalty))
        if not self._screen(batch[-1][1]):
            return None
        past, found = self._past, list[_Minimum]()
        for objective, penalty in batch:
            if not (minimum := self._minimise(objective, penalty, tol)):
                break
            found.append(minimum)
        if not found:
            return None
        missed = self._first_miss(found)
        sound = self._first_fading(found[:missed])
        self._past = [*past, *found[:sound]][-3:]
        self._move(found[min(sound, len(found) - 1)].local)
        self._missed = found[sound].penalty if sound < len(found) else None
        if missed and not sound:
            return None
        if not sound and self._after_pass:
            self._after_pass(self.weights, found[0].check.point.value)
        return [minimum.check for minimum in found[:sound]]

    def _move(self, local: Local) -> None:
        self._here, self.weights = local, local.weights

    def _begin(self, penalty: _Penalty) -> bool:
        """Make sure of a point whose gradient is complete."""
        working = self._working
        if self._here is None:
            if isinstance(working, SomeWeights):
                needed = (self.weights != 0) | (penalty.l1 == 0)
                if np.count_nonzero(needed) > working.most:
                    return False
                self._pivoting.forget()
                self._admit(working, needed, 1.0 * needed)
            self._here = working.at(self.weights)
            if self._given is not None:
                self._here.sums.gradient[:] = self._given
            elif isinstance(working, SomeWeights):
                working.complete([self._here])
        return self._is_sound(self._here)

    def _is_sound(self, local: Local) -> bool:
        sums = local.sums
        finite = math.isfinite(sums.value + sums.gradient.sum())
        return finite and sums.max_score <= self._limit

    def _approach(self, objective: Objective, penalty: _Penalty, tol: float) -> bool:
        """Come down from a larger penalty in stages, so that the working set stays small."""
        scale, working = math.inf, self._working
        for _ in range(_MOST_STAGES if isinstance(working, SomeWeights) else 0):
            assert self._here is not None and isinstance(working, SomeWeights)
            pulls = penalty.pulls(self._here.sums.gradient, self.weights)
            scale = min(scale, float(pulls.max())) / _STAGE_FALL
            room = min(_NEWCOMERS + int(np.count_nonzero(self.weights)), len(pulls))
            if (scale := min(scale, float(np.partition(pulls, -room)[-room]))) < _LAST_FALL:
                break
            stage = _Penalty(scale * penalty.l1, penalty.ridge, scale * penalty.level)
            minimum = self._screen(stage) and self._minimise(objective, stage, tol, rough=True)
            if not minimum:
                return False
            working.complete([minimum.local])
            if self._after_pass:
                self._after_pass(
                    self.weights, minimum.local.sums.value + penalty.value(self.weights)
                )
        return True

    # The working set.

    def _expected(self, penalty: _Penalty, only: Integers | slice = slice(None)) -> Floats:
        """The loss's slopes at a minimum. Between changes of the face they are about linear."""
        assert self._here is not None
        if len(self._past) < 2:
            return self._here.sums.gradient[only]
        before, last = self._past[-2:]
        change = last.penalty.level - before.penalty.level
        share = (penalty.level - last.penalty.level) / (change or math.inf)
        slopes = last.local.sums.gradient[only]
        return slopes + share * (slopes - before.local.sums.gradient[only])

    def _screen(self, penalty: _Penalty) -> bool:
        """Admit the weights that are expected to leave zero on the way to a penalty."""
        working, here = self._working, self._here
        if not isinstance(working, SomeWeights):
            return True
        assert here is not None
        expected = self._expected(penalty)
        pulls, needed = (
            penalty.pulls(expected, here.weights),
            (here.weights != 0) | (penalty.l1 == 0),
        )
        if self._missed:  # these come before any that are only expected
            known = self._missed.pulls(here.sums.gradient, here.weights)
            pulls = np.maximum(pulls, np.where(known > 1, known + pulls.max(), known))
        pulls[needed] = np.inf
        most = min(working.most, _NEWCOMERS + 2 * np.count_nonzero(needed))
        wanted = pulls > 1 - _MARGIN
        if np.count_nonzero(wanted) > most:
            if np.count_nonzero(needed) > 0.9 * most:
                return False
            wanted = pulls >= np.partition(pulls, -most)[-most]
            wanted[np.flatnonzero(pulls == pulls[wanted].min())[_NEWCOMERS:]] = False
        self._admit(working, wanted, pulls)
        return True

    def _admit(self, working: SomeWeights, wanted: Vector, pulls: Floats) -> None:
        """Members that are neither wanted nor on the face give way, the least pulled first."""
        idle = ~wanted[working.members]
        idle[self._pivoting.face] = False
        idle = np.flatnonzero(idle)
        wanted[working.members] = False
        if wanted.any():
            working.admit(np.flatnonzero(wanted), idle[np.argsort(pulls[working.members[idle]])])

    def _first_miss(self, found: list[_Minimum]) -> int:
        """The first at which a weight outside the set would leave zero."""
        if not isinstance(working := self._working, SomeWeights):
            return len(found)
        working.complete([minimum.local for minimum in found])
        for place, (local, penalty, check) in enumerate(found):
            gradient = local.sums.gradient
            check.point.gradient[:] = gradient + penalty.ridge * local.weights
            holds = np.abs(gradient) <= (1 + LEEWAY) * penalty.l1
            holds[working.members] = True
            if not holds.all():
                return place
        return len(found)

    def _first_fading(self, found: list[_Minimum]) -> int:
        """The first to which `optimality.curvature_fades` applies, by the rows that lose most."""
        working = self._working
        if self._quadratic or not found:
            return len(found)
        past = [m.local.weights + 4 * m.check.step.vector for m in found if m.check.step]
        for place, scores in enumerate(working.scores(np.array(past))):
            here = found[place].local.curvatures
            lost = here - working.curvatures(scores)
            if len(rows := np.flatnonzero(~(lost <= here / 2))):
                stiffness = working.diagonal + found[place].penalty.ridge[working.members]
                ruled = working.gram(rows, lost[rows]).diagonal()
                if not (ruled <= optimality.ruling_share(len(ruled)) * stiffness).all():
                    return place
        return len(found)

    # Newton's method on the working set.

    def _minimise(
        self, objective: Objective, penalty: _Penalty, tol: float, *, rough: bool = False
    ) -> _Minimum | None:
        working, members = self._working, self._working.members
        here, decrease = self._here, math.inf
        assert here is not None
        l1, ridge = penalty.l1[members], penalty.ridge[members]
        polish = max(1e-9, newton.polish_for(objective, dense=isinstance(working, AllWeights)))
        correction, worn, damping = self._correction(here, penalty), False, 0.0
        passed: _Minimum | None = None
        expected = self._expected(penalty, members) if self._past[1:] and not self._missed else None
        for _ in range(_MOST_STEPS):
            self._tick()
            if not here.curvatures.any():
                damping = damping or self._typical(here)
            if not (doubt := self._renew(here, damping, wholly=worn)):
                break
            centre = here.weights[members]
            gradient = here.sums.gradient[members] + ridge * centre
            if correction is not None:
                gradient += correction[0] - self._times(correction[1])
            found, expected = self._pivoting.minimum(centre, gradient, l1, ridge, expected), None
            if not found:
                if damping or self._quadratic or (worn and here.curvatures.all()):
                    break
                worn, correction, damping = True, None, worn * _FIRST_DAMPING * self._typical(here)
                continue
            (end, slopes), value = found, here.sums.value + penalty.value(here.weights)
            step = np.zeros(len(here.weights))
            step[members] = change = end - centre
            rise = np.where(end * centre > 0, np.sign(centre) * change, abs(end) - abs(centre))
            before, decrease = decrease, abs(float((gradient + slopes) @ change / 2 + l1 @ rise))
            worn = decrease > _SLOW * before and not self._quadratic
            near = before < math.inf or decrease <= tol * abs(value) or rough
            if near and not (correction or damping):
                whole = here.sums.gradient + penalty.ridge * here.weights
                point = Point(here.weights, value, whole, *here.sums[2:])
                tolerance = optimality.tolerance(objective, point, 1e-3 if rough else tol, polish)
                allowed = optimality.allowance(tolerance, working.diagonal + ridge, centre)
                check = optimality.of_step(point, Step(step, decrease), allowed, 2 * doubt)
                if check.passed:
                    passed = _Minimum(here, penalty, check)
                    if rough or check.distance <= tolerance.goal or decrease > 0.6 * before:
                        break
            elif correction:
                decrease = math.inf
            lower, length = self._lower(here, step, penalty, value, 0 if correction else _HALVINGS)
            if not (lower or correction):
                if passed or (worn and here.curvatures.all()):
                    break
                worn = True
            # Where the loss has no curvature, as Huber's has not far out, a step can overshoot.
            if length < _SHORT and not (correction or passed or here.curvatures.all()):
                damping = max(_DAMPING_FACTOR * damping, _FIRST_DAMPING * self._typical(here))
            elif damping and length == 1:
                spent = damping < _LEAST_DAMPING * self._typical(here) or decrease <= tol * abs(
                    value
                )
                damping = 0.0 if spent else damping / _DAMPING_FACTOR
            here, correction = lower or here, None
        if passed:
            self._move(passed.local)
            self._past, self._missed = [*self._past[-2:], passed], None
        return passed

    def _typical(self, here: Local) -> float:
        """The curvature of a parabola with the rows' mean loss and slope."""
        assert here.sums.moments is not None
        total = self._working.shares.sum()
        return float(here.sums.moments[0] ** 2 / total / (abs(here.sums.value) or math.inf) / 2)

    def _times(self, vector: Floats) -> Floats:
        return np.asarray(self._working.matrix[: len(vector), : len(vector)] @ vector)

    def _lower(
        self, here: Local, step: Floats, penalty: _Penalty, value: float, halvings: int
    ) -> tuple[Local | None, float]:
        for length in 0.5 ** np.arange(halvings + 1):
            trial = self._working.at(here.weights + length * step)
            there = trial.sums.value + penalty.value(trial.weights)
            if self._is_sound(trial) and there <= value + ROUNDING * abs(value):
                return trial, length
        return None, 0.0

    def _correction(self, here: Local, penalty: _Penalty) -> tuple[Floats, Floats] | None:
        """The changes of the gradient and of the weights that the last minima lead one to expect.

        They tell what the quadratic model would miss on the way to the next one.
        """
        past, members = self._past, self._working.members
        if self._quadratic or len(past) < 2 or past[-1].local is not here:
            return None
        *places, goal = np.log([*(m.penalty.level for m in past), penalty.level])
        shares = [math.prod((goal - b) / (a - b) for b in places if b is not a) for a in places]
        if not np.abs(shares).sum() <= _BOLDEST:
            return None
        shares[-1] -= 1
        gradients = [m.local.sums.gradient[members] for m in past]
        return np.dot(shares, gradients), np.dot(shares, [m.local.weights[members] for m in past])

    def _renew(self, here: Local, damping: float, *, wholly: bool) -> float:
        """By how many times the held Hessian may exceed the true one. 0 if there is none."""
        working, own = self._working, here.curvatures
        own = own + damping * working.shares if damping else own
        if self._quadratic and working.held.any():
            return 1.0
        total = float(own.sum())
        if not (0 < total < math.inf and own.min() >= 0):
            return 0.0
        doubt = float(np.fmax.reduce(working.held / own))
        if (
            wholly
            or not doubt <= _MOST_DOUBT
            or np.abs(own - working.held).sum() > _MEAN_DRIFT * total
        ):
            if not (wholly or damping or self._quadratic):
                # Rows far out in a tail drift fastest, and to leave them out only adds to the step.
                own = own * (own > _NEGLIGIBLE * total / working.shares.sum() * working.shares)
            working.hold(own, np.abs(own - working.held) > (0 if wholly else _DRIFT) * own)
            self._pivoting.forget()
            doubt = 1.0 if wholly else 1 + _DRIFT
        return max(doubt, 1.0)
