"""`update: auto`: run the solver that the criterion's structure calls for."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from prspec.arrays import Floats
from prspec.errors import ValidationError
from prspec.kernels import threads
from prspec.kernels.problem import Problem
from prspec.language import Auto
from prspec.language.methods import Method, choose
from prspec.solvers import (
    conclusion,
    continuation,
    dual_ascent,
    gauss_newton,
    incremental,
    lbfgs,
    newton,
    optimality,
    pilot,
    sample_space,
    small,
    smoothing,
)
from prspec.solvers.coupled import objective_of
from prspec.solvers.divergence import SeparableError, Separation
from prspec.solvers.objective import Journal, Objective, Point
from prspec.solvers.optimality import Check
from prspec.solvers.outcome import Monitor, Outcome
from prspec.solvers.progress import Progress, StoppedError
from prspec.solvers.starts import best_start

Memory = dict[str, Floats]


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
        objective = objective_of(problem, journal)
        outcome = _solve(objective, objective.inward(start), settings, monitor, shared)
        return outcome, incremental.memory_after_fit(objective, outcome.weights)


def minimise_with_piece(
    problem: Problem,
    start: Floats,
    memory: Mapping[str, Floats] | None,
    class_rows: Floats | None,
    settings: Auto,
    monitor: Monitor,
) -> tuple[Outcome, Memory]:
    """`memory` is None for the first piece, and then what the last call returned.

    `class_rows` counts the piece's rows of each class, if the problem merges some of the classes.
    """
    with threads.one_blas_thread(), np.errstate(all="ignore"):
        pieces = incremental.Pieces(problem, start, memory, class_rows)
        outcome = _solve(pieces.objective, pieces.start, settings, monitor, {})
        return outcome, pieces.memory_at(outcome.weights)


def _solve(
    objective: Objective, start: Floats, settings: Auto, monitor: Monitor, shared: dict[str, object]
) -> Outcome:
    progress = Progress(settings, monitor, objective.outward)
    start = best_start(objective, start)
    try:
        check = _descend(objective, objective.without_shift(start), progress, shared)
    except StoppedError as stopped:
        return stopped.outcome
    except SeparableError as found:
        return conclusion.separated(objective, found.weights, progress)
    return conclusion.conclude(objective, check, progress)


def _method(objective: Objective) -> Method:
    """The constants can take a kink out of the penalty, or put one in."""
    facts = objective.problem.facts
    if objective.penalty.kinked or facts.penalty == "kinked":
        facts = replace(facts, penalty="kinked" if objective.penalty.kinked else "smooth")
    return choose(objective.problem.spec, facts).method


def _descend(
    objective: Objective, start: Floats, progress: Progress, shared: dict[str, object]
) -> Check:
    method, watch = _method(objective), Separation(objective).watch
    if method is Method.HINGES and objective.has_metric:
        check = dual_ascent.solve(objective, progress)
        return check or smoothing.solve_hinges(objective, objective.first(start), progress)
    if method in (Method.HINGES, Method.ROUNDED):
        # If prspec's own rounded copy loses its digits, the spec as it is must serve.
        with suppress(ValidationError):
            if copy := smoothing.rounded_copy(objective):
                return smoothing.solve_rounded(objective, copy, start, progress, watch)

    if method is Method.NEWTON and (check := small.solve(objective, start, progress)):
        return check

    def after_epoch(point: Point) -> None:
        watch(objective, point)
        progress.epoch(point.weights, point.value)

    point, most = pilot.head_start(objective, start, progress.tick), progress.epochs_left * 3 // 4
    check = None
    if objective.problem.facts.linear:
        check = sample_space.solve(objective, point, progress, shared)
        check = check or continuation.solve(objective, point, progress)
    elif gauss_newton.applies(objective):
        check = gauss_newton.solve(objective, point, progress, most)
    else:
        tolerance = partial(optimality.tolerance, objective, tol=progress.tol)
        point = lbfgs.approach(objective, point, tolerance, after_epoch, progress.tick, most)
    if check and check.passed:
        return check
    return newton.solve(objective, check.point if check else point, progress, after_epoch)
