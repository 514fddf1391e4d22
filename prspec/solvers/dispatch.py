"""Run the chosen solver, and report how it ended."""

from dataclasses import replace
from typing import Any

import numpy as np

from prspec.arrays import Floats
from prspec.kernels import threads
from prspec.language import Auto
from prspec.language.methods import choose
from prspec.solvers import direct, doubts, multipliers, newton, quasi_newton, smoothing
from prspec.solvers.centring import Centring, origin_for
from prspec.solvers.criterion import Criterion
from prspec.solvers.outcome import Monitor, Outcome
from prspec.solvers.run import Run, StoppedError

_FAR_WORSE = 10
_SOLVERS = {
    "direct": direct.solve,
    "newton": newton.solve,
    "quasi-newton": quasi_newton.solve,
    "multipliers": multipliers.solve,
    "smoothing": smoothing.solve,
}


def solve(
    criterion: Criterion,
    start: Floats,
    settings: Auto,
    monitor: Monitor,
    shared: dict[str, Any] | None = None,
) -> Outcome:
    """`shared` holds work for the other two-class problems of the same fit."""
    # QR copes with any origin, and the shortest of several solutions would depend on it.
    by_qr = choose(criterion.facts).method == "direct" and direct.factorises(criterion)
    centring = Centring(criterion, np.zeros(0) if by_qr else origin_for(criterion))
    start = _sound_start(centring.criterion, centring.inward(start))
    return solve_centred(centring.criterion, centring, start, settings, monitor, shared)


def _sound_start(criterion: Criterion, start: Floats) -> Floats:
    """What counts as rounding is judged by J at the start, so that must not be far too high."""
    if not (criterion.facts.convex and start.any()):
        return start
    zeros = np.zeros_like(start)
    given, plain = (criterion.at(weights, with_gradient=False).value for weights in (start, zeros))
    return zeros if 0 < _FAR_WORSE * abs(plain) < given < np.inf else start


def solve_centred(
    criterion: Criterion,
    centring: Centring,
    start: Floats,
    settings: Auto,
    monitor: Monitor,
    shared: dict[str, Any] | None = None,
) -> Outcome:
    """`criterion` and `start` are centred. The monitor and the outcome get the spec's weights."""
    heard = monitor.epoch_done
    monitor = replace(monitor, epoch_done=lambda record, at: heard(record, centring.outward(at)))
    run = Run(settings, monitor, {} if shared is None else shared)
    with threads.one_blas_thread(), np.errstate(all="ignore"):
        try:
            ending = _SOLVERS[choose(criterion.facts).method](criterion, start, run)
        except StoppedError as stopped:
            ending = stopped.ending
        ending = doubts.reviewed(criterion, ending, run)
    outcome = run.outcome(ending)
    return replace(outcome, weights=centring.outward(outcome.weights))
