"""A solver's record of its epochs, and its line to the caller."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from prspec.arrays import Floats
from prspec.errors import TrainingError
from prspec.language import Auto
from prspec.solvers.outcome import Monitor, Outcome, Record, Status
from prspec.wording import counted

#: Nothing finer can be told from rounding.
_FINEST_TOL = 1e-15


class StoppedError(Exception):
    """A run ends before any check of optimality."""

    def __init__(self, outcome: Outcome) -> None:
        self.outcome = outcome


def unbounded() -> TrainingError:
    return TrainingError(
        "J has no minimum: it falls without limit in some direction. Check the signs in the "
        "criterion and the range of the targets, or add a penalty on every weight."
    )


@dataclass
class Progress:
    settings: Auto
    monitor: Monitor
    #: From the solver's variables to the spec's weights.
    outward: Callable[[Floats], Floats]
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

    def epoch(self, weights: Floats, value: float) -> None:
        """Record an epoch after which the solver wants to go on."""
        if reason := self._record(weights, value):
            raise StoppedError(self.outcome(weights, value, Status.STOPPED, reason))
        if self.epochs_left <= 0:
            reason = f"reached the limit of {counted(self.settings.epochs, 'epoch')}"
            raise StoppedError(self.outcome(weights, value, Status.EPOCH_LIMIT, reason))

    def _record(self, weights: Floats, value: float) -> str | None:
        self._updates += self._last is None or not np.array_equal(weights, self._last)
        self._last = weights
        self.history.append({"epoch": len(self.history) + 1, "criterion": value})
        self.tick()
        return self.monitor.epoch_done(self.history[-1], self.outward(weights))

    def outcome(self, weights: Floats, value: float, status: Status, reason: str) -> Outcome:
        if weights is not self._last and self.epochs_left > 0:
            self._record(weights, value)
        weights = self.outward(weights)
        return Outcome(weights, value, status, reason, self.history, self._updates, self.notes)
