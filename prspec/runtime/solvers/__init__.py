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
    # `derive` imports this package for `choice`, and should not wait for SciPy.
    from prspec.runtime.solvers.criterion import Criterion
    from prspec.runtime.solvers.dispatch import solve

    return solve(Criterion(problem), start, settings, monitor)
