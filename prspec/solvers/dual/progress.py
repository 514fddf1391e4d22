"""The limits of a run on a dual, and its record. Its measure is the relative duality gap."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

from prspec.solvers.dual.iterate import Iterate
from prspec.solvers.outcome import Outcome, Record, Status
from prspec.wording import counted

#: A smaller relative gap than this counts as convergence, whatever was asked for.
FINEST = 1e-10


def why_converged(tol: float) -> str:
    return f"the duality gap is within {max(tol, FINEST):g} of the dual"


@dataclass
class GapProgress:
    epochs: int
    tol: float
    #: Takes the share of the work that is done. It may raise.
    tick: Callable[[float], None]
    #: For each epoch: the program's value as `criterion`, the relative `gap`, and `updates`.
    history: list[Record] = field(default_factory=list)
    _share: float = 0.0
    _updates: int = 0

    def pulse(self, gap: float = 1.0) -> None:
        """The gap falls by about the same factor in equal times."""
        if 0 < gap < 1:
            goal = min(max(self.tol, FINEST), 0.5)
            self._share = max(self._share, min(0.99, math.log(gap) / math.log(goal)))
        self.tick(max(self._share, len(self.history) / self.epochs))

    def epoch_done(self, value: float, gap: float, updates: int) -> None:
        """`updates` counts from the start."""
        record = {"criterion": value, "gap": min(gap, 1.0), "updates": updates - self._updates}
        self.history.append({"epoch": len(self.history) + 1, **record})
        self._updates = updates
        self.pulse(gap)

    @property
    def exhausted(self) -> bool:
        return len(self.history) >= self.epochs

    def outcome(self, point: Iterate) -> Outcome:
        status, reason = Status.STALLED, "rounding errors hide any further gain"
        if point.relative_gap <= max(self.tol, FINEST):
            status, reason = Status.CONVERGED, why_converged(self.tol)
        elif self.exhausted:
            status = Status.EPOCH_LIMIT
            reason = f"reached the limit of {counted(self.epochs, 'epoch')}"
        updates = int(sum(record["updates"] for record in self.history))
        return Outcome(point.beta, point.value, status, reason, self.history, updates)
