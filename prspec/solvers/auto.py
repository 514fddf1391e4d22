"""`update: auto`: what training calls."""

from typing import Any

from prspec.arrays import Floats
from prspec.kernels.problem import Problem
from prspec.language import Auto
from prspec.solvers import continuing, dispatch, remembering
from prspec.solvers.continuing import minimise_with_piece
from prspec.solvers.criterion import Criterion
from prspec.solvers.outcome import Monitor, Outcome

__all__ = ["empty_memory", "minimise", "minimise_with_piece"]


def minimise(
    problem: Any,
    start: Floats,
    settings: Auto,
    monitor: Monitor,
    journal: Any,
    shared: dict[str, Any],
) -> tuple[Outcome, dict[str, Any]]:
    criterion = Criterion(problem) if type(problem) is Problem else problem.criterion()
    criterion = remembering.Remembering(criterion, journal) if journal else criterion
    outcome = dispatch.solve(criterion, start, settings, monitor, shared)
    return outcome, continuing.after_fit(criterion, outcome.weights)


def empty_memory(start: Floats) -> dict[str, Any]:
    return vars(continuing.Expansion.empty(start))
