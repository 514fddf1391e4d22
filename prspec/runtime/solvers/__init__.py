"""`update: auto`: minimise J with the solver that the proved facts call for."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from prspec.runtime.arrays import Floats
    from prspec.runtime.outcome import Monitor, Outcome
    from prspec.runtime.problem import Problem
    from prspec.spec import Auto


def minimise(
    problem: "Problem", start: "Floats", settings: "Auto", monitor: "Monitor"
) -> "Outcome":
    from prspec.runtime.solvers.newton import solve

    return solve(problem, start, settings, monitor)
