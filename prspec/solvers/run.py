"""A solver's record of its epochs, and its line to the caller."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from prspec.arrays import Floats
from prspec.errors import TrainingError
from prspec.language import Auto
from prspec.solvers.outcome import Monitor, Outcome, Record, Status

#: Nothing finer can be told from rounding.
_FINEST_TOL = 1e-15


class Ending(NamedTuple):
    weights: Floats
    value: float
    converged: bool
    reason: str
    #: Whether a lower bound on J shows it, which holds however alike the columns are.
    proved: bool = False


class StoppedError(Exception):
    """The epochs have run out, or the caller wants no more."""

    def __init__(self, ending: Ending) -> None:
        self.ending = ending


def unbounded() -> TrainingError:
    return TrainingError(
        "J has no minimum: it falls without limit in some direction. Check the signs in the "
        "criterion and the range of the targets, or add a penalty on every weight."
    )


@dataclass
class Run:
    settings: Auto
    monitor: Monitor
    #: Work that the other two-class problems of the same fit can use.
    shared: dict[str, Any]
    history: list[Record] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    _last: Floats | None = None
    _updates: int = 0

    @property
    def tol(self) -> float:
        return max(self.settings.tol, _FINEST_TOL)

    @property
    def epochs_left(self) -> int:
        return self.settings.epochs - len(self.history)

    def tick(self) -> None:
        self.monitor.tick(len(self.history))

    def optimum(self, weights: Floats, value: float, measure: str) -> Ending:
        reason = f"J is within tol = {self.tol:g} of its minimum, by {measure}"
        return Ending(weights, value, True, reason)

    def epoch(self, weights: Floats, value: float) -> None:
        """Record an epoch after which the solver wants to go on."""
        reason, limit = self._record(weights, value), self.settings.epochs
        if not reason and self.epochs_left <= 0:
            reason = f"reached the limit of {limit:,} epoch{'s' * (limit > 1)}"
        if reason:
            raise StoppedError(Ending(weights, value, False, reason))

    def _record(self, weights: Floats, value: float) -> str | None:
        self._updates += self._last is None or not np.array_equal(weights, self._last)
        self._last = weights
        self.history.append({"epoch": len(self.history) + 1, "criterion": value})
        self.tick()
        return self.monitor.epoch_done(self.history[-1], weights)

    def outcome(self, ending: Ending) -> Outcome:
        weights, value, converged, reason, _ = ending
        if weights is not self._last and self.epochs_left > 0:
            self._record(weights, value)
        status = Status.CONVERGED if converged else Status.STALLED
        status = Status.EPOCH_LIMIT if self.epochs_left <= 0 and not converged else status
        return Outcome(weights, value, status, reason, self.history, self._updates, self.notes)
