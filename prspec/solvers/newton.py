"""Newton's method for a smooth J, with or without absolute values of single weights."""

import math
from collections.abc import Callable

from prspec.arrays import Floats
from prspec.solvers import separation, span
from prspec.solvers.criterion import Criterion, Point
from prspec.solvers.descent import Descent, Proposal
from prspec.solvers.run import Ending, Run, unbounded
from prspec.solvers.search import ROUNDING

_MOST_EXTRA_STEPS = 6
#: Steps in a row for which conjugate gradients may fail before the run is given up.
_MOST_EXHAUSTED = 25
_PILOT_STRIDE, _PILOT_SAMPLES_EACH, _PILOT_STEPS = 32, 25, 12
_MEASURE = "the Newton decrement"


def solve(criterion: Criterion, start: Floats, run: Run) -> Ending:
    point, first_value = _head_start(criterion, start, run)
    point, within_tol = span.descend(criterion, point, run)
    if within_tol:
        # The ridge bounds J from below only if no weight is free of it.
        ridge = criterion.ridge()
        proved = ridge is not None and bool(ridge.all())
        return run.optimum(point.weights, point.value, _MEASURE)._replace(proved=proved)
    return finish(Descent(criterion, point, run.tick), first_value, run)


def finish(
    descent: Descent,
    first_value: float,
    run: Run,
    epoch: Callable[[Floats, float], None] | None = None,
    tol: float | None = None,
) -> Ending:
    """Descend to the minimum. With its own `epoch` and `tol`, this is a stage of a longer run."""
    criterion, idle, steps, whole = descent.criterion, 0, 0, epoch is None
    epoch, tol, exhausted = epoch or run.epoch, tol or run.tol, 0
    watch = separation.Watch(criterion, first_value, run.tol)
    while True:
        point = descent.point
        allowed = max(tol * abs(point.value), 1e-26 * abs(first_value))
        if ending := watch.ending(point):
            return ending
        if not criterion.facts.linear and 0 <= point.value <= tol**2 * first_value:
            return Ending(point.weights, point.value, True, "J has fallen to zero")
        proposal = descent.propose(allowed)
        if proposal.distance <= allowed:
            if criterion.facts.linear and descent.leave_saddle(allowed):
                continue
            if whole:
                proposal = _refine(descent, proposal, allowed)
            if point.value - descent.point.value <= 2 * allowed:
                run.notes += watch.notes(descent.point, proposal.step) if whole else []
                return run.optimum(descent.point.weights, descent.point.value, _MEASURE)
            continue
        if steps:
            epoch(point.weights, point.value)
        steps, moved = steps + 1, descent.advance(proposal)
        descent.check_range()
        gain = point.value - descent.point.value
        idle = 0 if gain > ROUNDING * abs(point.value) else idle + 1
        if not moved or idle >= 8:
            point = descent.point
            if proposal.decrease <= max(
                allowed, ROUNDING * max(abs(first_value), abs(point.value))
            ):
                return Ending(point.weights, point.value, True, "J is at its minimum, to rounding")
            reason = "stalled: no step lowers J, though its gradient is not small"
            return Ending(point.weights, point.value, False, reason)
        exhausted = exhausted + 1 if proposal.exhausted and criterion.facts.linear else 0
        if exhausted >= _MOST_EXHAUSTED:
            reason = (
                f"stalled: J is too ill-conditioned to be solved for {criterion.size:,} weights"
            )
            return Ending(descent.point.weights, descent.point.value, False, reason)
        if descent.point.value < -1e100:
            raise unbounded()


def _refine(descent: Descent, proposal: Proposal, allowed: float) -> Proposal:
    """J is near enough, but the weights are only as near as its square root: improve them."""
    criterion = descent.criterion
    cheap = criterion.is_cheap and criterion.facts.linear
    goal = allowed * (1e-9 if cheap and criterion.forms_matrix else 1e-3 if cheap else 0.125)
    for left in reversed(range(_MOST_EXTRA_STEPS if cheap else 1)):
        if proposal.decrease <= goal or not descent.advance(proposal) or not left:
            break
        proposal = descent.propose(max(goal, 1e-3 * allowed))
    return proposal


def _head_start(criterion: Criterion, start: Floats, run: Run) -> tuple[Point, float]:
    """A point to begin at, and about what J is at `start`. Large sets get a pilot run."""
    stride = min(_PILOT_STRIDE, criterion.count // max(_PILOT_SAMPLES_EACH * criterion.size, 2000))
    if stride >= 4 and criterion.facts.linear:
        if guess := criterion.guess(start, stride):
            weights, first_value, expected = guess
            point = criterion.at(weights)
            # Parts that are unlike one another each promise far more than their average keeps.
            if point.value - expected < (first_value - expected) / 4:
                return point, first_value
        pilot = criterion.thinned(stride)
        first = pilot.at(start)
        if first.value < math.inf:
            point = criterion.at(pilot_run(pilot, first, run.tick).weights)
            if point.value < first.value:
                return point, first.value
    point = criterion.first(start)
    return point, point.value


def pilot_run(pilot: Criterion, first: Point, tick: Callable[[], None]) -> Point:
    descent = Descent(pilot, first, tick)
    for _ in range(_PILOT_STEPS):
        # The pilot's own minimum is about this far from the true one.
        allowed = abs(descent.point.value) * pilot.size / pilot.count / 10
        proposal = descent.propose(allowed)
        if proposal.decrease <= allowed or not descent.advance(proposal):
            break
    return descent.point
