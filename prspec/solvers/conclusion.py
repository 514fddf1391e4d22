"""From a run's last check to its outcome: the one place where `auto` is called converged."""

from dataclasses import replace

import numpy as np

from prspec.arrays import Floats
from prspec.solvers import divergence
from prspec.solvers.centring import far_medians
from prspec.solvers.line_search import ROUNDING
from prspec.solvers.objective import Objective
from prspec.solvers.optimality import Check
from prspec.solvers.outcome import Outcome, Status
from prspec.solvers.progress import Progress
from prspec.solvers.shortest import NullSpace

#: The square of a column this many times its spread from 0 has lost too many digits to count on.
_FAR_COLUMN = 1e5
_STALLED = "stalled: no step lowers J, though it is not known to be at its minimum"
_LOST_DIGITS = (
    "stalled: J may be above its minimum. Column {} (counted from 0) lies so far from 0 for its "
    "spread that the features made from it lose their digits, so centre it"
)
_FLAT = (
    "stalled: the loss is flat at every sample, so these weights may be far from any minimum. Give "
    "initial weights nearer to the data, or widen the loss"
)
_RUNAWAY = "J keeps falling as some weights grow, so this is no minimum. Try other initial weights"
_SEPARABLE = (
    "the classes are separable, so with no penalty J has no minimum and the weights would grow "
    "for ever. Add a penalty, such as lambda/2 * sum(i, w[i]^2) with lambda > 0"
)
_NOT_SHORTEST = (
    "Many weights minimise J, and these may not be the shortest of them: the features are too "
    "ill-conditioned to tell. Standardise them, or add a penalty."
)
_NO_MARGIN = (
    "J is least with all weights zero, which decides nothing. Give the loss a margin, as in "
    "max(0, 1 - z*g), or train it by a stated rule."
)


def conclude(objective: Objective, check: Check, progress: Progress) -> Outcome:
    weights, value, facts = check.point.weights, check.point.value, objective.problem.facts
    runaway = check.passed and divergence.runs_away(objective, check)
    null = NullSpace(objective, weights, check.diagonal) if check.diagonal is not None else None
    if (column := _lost_column(objective, null, stalled=not check.passed)) is not None:
        return progress.outcome(weights, value, Status.STALLED, _LOST_DIGITS.format(column))
    if not check.passed:
        return progress.outcome(weights, value, Status.STALLED, _STALLED)
    if objective.linear and not facts.convex and value and not any(objective.moments(check.point)):
        return progress.outcome(weights, value, Status.STALLED, _FLAT)
    if runaway and not facts.linear:
        return progress.outcome(weights, value, Status.DIVERGING, _RUNAWAY)
    if null and null.may_move:
        shortest = _shortest(objective, null, weights)
        there = objective.value(shortest)
        if null.known and there <= value + check.allowed + 10 * ROUNDING * abs(value):
            weights, value = shortest, there
        else:
            progress.notes.append(_NOT_SHORTEST)
    weights = objective.without_shift(weights)
    if facts.kinks and value == 0 and not weights.any():
        progress.notes.append(_NO_MARGIN)
    minimum = "its minimum" if facts.convex else "a local minimum"
    reason = f"J is within tol = {progress.tol:g} of {minimum}, by {check.measure}"
    outcome = progress.outcome(weights, value, Status.CONVERGED, reason)
    if runaway and check.step:
        null = null or NullSpace(objective, weights, None)
        columns = divergence.columns_behind(objective, check.step.vector, null)
        return replace(outcome, runaway=columns)
    return outcome


def separated(objective: Objective, weights: Floats, progress: Progress) -> Outcome:
    weights = _shortest(objective, NullSpace(objective, weights, None), weights)
    weights = objective.without_shift(weights)
    return progress.outcome(weights, objective.value(weights), Status.DIVERGING, _SEPARABLE)


def _shortest(objective: Objective, null: NullSpace, weights: Floats) -> Floats:
    return objective.inward(null.shortest(objective.outward(weights)))


def _lost_column(objective: Objective, null: NullSpace | None, *, stalled: bool) -> int | None:
    """A column whose rounding, and not the data, may have made the mapped features dependent."""
    if objective.design is None or objective.design.in_place:
        return None
    expected = max(0, objective.size - objective.count * objective.problem.score_count)
    if not (stalled or (null and null.dimension > expected)):
        return None
    medians = np.abs(far_medians(objective.problem, _FAR_COLUMN, varying=True))
    return int(medians.argmax()) if medians.any() else None
