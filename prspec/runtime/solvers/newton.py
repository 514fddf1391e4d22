"""Newton's method with a line search."""

import numpy as np

from prspec.runtime.arrays import Floats
from prspec.runtime.hessian import hessian
from prspec.runtime.outcome import Monitor, Outcome, Record
from prspec.runtime.problem import Problem
from prspec.spec import Auto


def solve(problem: Problem, start: Floats, settings: Auto, monitor: Monitor) -> Outcome:
    weights, here = start, problem.evaluate(start)
    problem.check_reach(here.reach, problem.limit(), "at the start")
    history: list[Record] = []
    converged, reason = False, f"reached the limit of {settings.epochs:,} epochs"
    while not converged and len(history) < settings.epochs:
        matrix = hessian(problem, weights)
        units = np.sqrt(np.abs(np.diag(matrix)))
        units[units == 0] = 1
        values, vectors = np.linalg.eigh(matrix / np.outer(units, units))
        values = np.maximum(np.abs(values), 1e-12)
        step = -vectors @ (vectors.T @ (here.gradient / units) / values) / units
        slope = here.gradient @ step
        if -slope <= settings.tol * abs(here.value):
            converged, reason = True, f"J is within tol = {settings.tol:g} of its minimum"
        for length in 0.5 ** np.arange(60):
            trial = problem.evaluate(weights + length * step)
            if problem.is_sound(trial) and trial.value <= here.value + 1e-4 * length * slope:
                weights, here = weights + length * step, trial
                break
        history.append({"epoch": len(history) + 1, "criterion": here.value})
        monitor.tick(len(history))
        if stop := monitor.epoch_done(history[-1], weights):
            reason = stop
            break
    return Outcome(weights, here.value, converged, reason, history, len(history))
