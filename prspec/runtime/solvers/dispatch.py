"""Run the chosen solver, and report how it ended."""

import numpy as np

from prspec.runtime import threads
from prspec.runtime.arrays import Floats
from prspec.runtime.outcome import Monitor, Outcome
from prspec.runtime.solvers import direct, multipliers, newton, quasi_newton, smoothing
from prspec.runtime.solvers.choice import choose
from prspec.runtime.solvers.criterion import Criterion
from prspec.runtime.solvers.run import Run, StoppedError
from prspec.spec import Auto

_SOLVERS = {
    "direct": direct.solve,
    "newton": newton.solve,
    "quasi-newton": quasi_newton.solve,
    "multipliers": multipliers.solve,
    "smoothing": smoothing.solve,
}


def solve(criterion: Criterion, start: Floats, settings: Auto, monitor: Monitor) -> Outcome:
    run = Run(settings, monitor)
    with threads.one_blas_thread(), np.errstate(all="ignore"):
        try:
            ending = _SOLVERS[choose(criterion.facts).method](criterion, start, run)
        except StoppedError as stopped:
            ending = stopped.ending
    return run.outcome(ending)
