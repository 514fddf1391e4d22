"""`update: auto`: choose a solver from the criterion's structure, and judge where it ends."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np

from prspec.arrays import Floats
from prspec.kernels import threads
from prspec.kernels.problem import Problem
from prspec.language import Auto
from prspec.solvers import (
    divergence,
    dual_ascent,
    gauss_newton,
    incremental,
    lbfgs,
    newton,
    optimality,
    sample_space,
    smoothing,
)
from prspec.solvers.centring import Centring, far_medians
from prspec.solvers.hessians import Tolerance
from prspec.solvers.objective import Journal, Objective, Point
from prspec.solvers.optimality import Check
from prspec.solvers.outcome import Monitor, Outcome, Status
from prspec.solvers.progress import Progress, StoppedError
from prspec.solvers.shortest import NullSpace

Memory = dict[str, Floats]
_ADD_A_PENALTY = "Add a penalty, such as lambda/2 * sum(i, w[i]^2) with lambda > 0"
#: The square of a column this many times its spread from 0 has lost too many digits to count on.
_FAR_COLUMN = 1e5


def minimise(
    problem: Problem,
    start: Floats,
    settings: Auto,
    monitor: Monitor,
    journal: Journal | None,
    shared: dict[str, object],
) -> tuple[Outcome, Memory]:
    """Also what lets pieces follow. `shared` holds work for the fit's other binary subproblems."""
    with threads.one_blas_thread(), np.errstate(all="ignore"):
        objective = Objective(problem, Centring.of(problem), journal=journal)
        outcome = _solve(objective, objective.inward(start), settings, monitor, shared)
        return outcome, incremental.memory_after_fit(objective, outcome.weights)


def minimise_with_piece(
    problem: Problem,
    start: Floats,
    memory: Mapping[str, Floats] | None,
    settings: Auto,
    monitor: Monitor,
) -> tuple[Outcome, Memory]:
    """`memory` is None for the first piece, and then what the last call returned."""
    with threads.one_blas_thread(), np.errstate(all="ignore"):
        pieces = incremental.Pieces(problem, start, memory)
        outcome = _solve(pieces.objective, pieces.start, settings, monitor, {})
        return outcome, pieces.memory_at(outcome.weights)


def _solve(
    objective: Objective, start: Floats, settings: Auto, monitor: Monitor, shared: dict[str, object]
) -> Outcome:
    progress, separation = (
        Progress(settings, monitor, objective.outward),
        divergence.Separation(objective),
    )

    def watch(stage: Objective, point: Point) -> None:
        if separation.holds_at(stage, point):
            reason = (
                "the classes are separable, so with no penalty J has no minimum and the weights "
                f"would grow for ever. {_ADD_A_PENALTY}"
            )
            weights = point.weights
            if objective.linear:
                weights = objective.inward(
                    NullSpace(objective, weights, None).shortest(objective.outward(weights))
                )
            value = objective.value(weights)
            raise StoppedError(progress.outcome(weights, value, Status.DIVERGING, reason))

    zeros = np.zeros_like(start)
    if objective.convex and start.any() and objective.value(zeros) < objective.value(start):
        start = zeros
    try:
        return _judged(objective, _descend(objective, start, progress, watch, shared), progress)
    except StoppedError as stopped:
        return stopped.outcome


def _descend(
    objective: Objective,
    start: Floats,
    progress: Progress,
    watch: Callable[[Objective, Point], None],
    shared: dict[str, object],
) -> Check:
    if smoothing.has_hinges(objective):
        first = objective.first(start)
        return dual_ascent.solve(objective, progress) or smoothing.solve_hinges(
            objective, first, progress
        )
    if copy := smoothing.rounded_copy(objective):
        if not math.isfinite(objective.value(start)):
            objective.first(start)
        return smoothing.solve_rounded(objective, copy, start, progress, watch)

    def after_epoch(point: Point) -> None:
        watch(objective, point)
        progress.epoch(point.weights, point.value)

    point, most = newton.head_start(objective, start, progress.tick), progress.epochs_left * 3 // 4
    check = None
    if objective.problem.facts.linear:
        check = sample_space.solve(objective, point, progress, shared)
    elif gauss_newton.applies(objective):
        check = gauss_newton.solve(objective, point, progress, most)
    else:

        def tolerance(point: Point) -> Tolerance:
            return optimality.tolerance(objective, point, progress.tol)

        point = lbfgs.approach(objective, point, tolerance, after_epoch, progress.tick, most)
    if check and check.passed:
        return check
    return newton.solve(objective, check.point if check else point, progress, after_epoch)


def _judged(objective: Objective, check: Check, progress: Progress) -> Outcome:
    """The one place where a run is called converged."""
    point, linear = check.point, objective.problem.facts.linear
    if not check.passed:
        reason = "stalled: no step lowers J, though it is not known to be at its minimum"
        return progress.outcome(point.weights, point.value, Status.STALLED, reason)
    runaway = (not linear or newton.has_free_slopes(objective)) and divergence.runs_away(
        objective, check
    )
    if runaway and not linear and gauss_newton.applies(objective):
        reason = (
            "J keeps falling as some weights grow, so this is no minimum. Try other initial weights"
        )
        return progress.outcome(point.weights, point.value, Status.DIVERGING, reason)
    null = (
        NullSpace(objective, point.weights, check.diagonal)
        if objective.linear and (check.diagonal is not None or runaway)
        else None
    )
    if null and (column := _lost_column(objective, null)) is not None:
        reason = (
            f"stalled: J may be above its minimum. Column {column} (counted from 0) lies so far "
            "from 0 for its spread that the features made from it lose their digits, so centre it"
        )
        return progress.outcome(point.weights, point.value, Status.STALLED, reason)
    weights, value = point.weights, point.value
    if null:
        shortest = objective.inward(null.shortest(outer := objective.outward(weights)))
        if not np.array_equal(objective.outward(shortest), outer):
            there = objective.value(shortest)
            if there <= value + check.allowed + 1e-13 * abs(value):
                weights, value = shortest, there
            else:
                null.known = False
        if not null.known:
            progress.notes.append(
                "Many weights minimise J, and these may not be the shortest of them: the features "
                "are too ill-conditioned to tell. Standardise them, or add a penalty."
            )
    if value == 0 and not weights.any() and objective.problem.facts.kinks:
        progress.notes.append(
            "J is least with all weights zero, which decides nothing. Give the loss a margin, as "
            "in max(0, 1 - z*g), or train it by a stated rule."
        )
    reason = f"J is within tol = {progress.tol:g} of its minimum, by {check.measure}"
    outcome = progress.outcome(weights, value, Status.CONVERGED, reason)
    if runaway and null and check.step:
        columns = divergence.columns_behind(objective, check.step.vector, null)
        return replace(outcome, runaway=columns)
    return outcome


def _lost_column(objective: Objective, null: NullSpace) -> int | None:
    """A column whose rounding, and not the data, may have made the mapped features dependent."""
    if objective.design is None or objective.design.in_place:
        return None
    if null.dimension <= max(0, objective.size - objective.count * objective.problem.score_count):
        return None
    medians = np.abs(far_medians(objective.problem, _FAR_COLUMN, varying=True))
    return int(medians.argmax()) if medians.any() else None
