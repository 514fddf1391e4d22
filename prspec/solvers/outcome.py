"""What a run is told, and what it reports."""

from collections.abc import Callable
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any

from prspec.arrays import Floats, Rows

#: One epoch's line of `history_`: at least `epoch` and `criterion`.
Record = dict[str, float]


@dataclass
class Monitor:
    """How a run keeps in touch with its caller."""

    #: Called after each epoch with its record, to which it may add, and the weights.
    #: A string that it returns ends the run, and is the reason.
    epoch_done: Callable[[Record, Floats], str | None] = lambda record, weights: None
    #: Called a few times a second at least, with the epochs done so far. It may raise.
    tick: Callable[[float], None] = lambda epochs: None
    #: Hears the rows of each step of a rule and the weights after it, for as long as it returns
    #: True in that epoch. Until then the kernel takes one step a call.
    step_done: Callable[[Rows, Floats], bool] | None = None
    #: Hears each `Position` from which a rule's run could go on.
    reached: Callable[[Any], None] | None = None


class Status(Enum):
    """How a run ended. Code decides by this, never by the words that go with it."""

    #: The final check of optimality passed, or a stated rule came to rest.
    CONVERGED = auto()
    EPOCH_LIMIT = auto()
    #: The caller ended it, as early stopping does, or it was to take one pass only.
    STOPPED = auto()
    #: No step makes progress, though the point is not optimal.
    STALLED = auto()
    #: The criterion improves as some parameters grow without limit, as for separable classes.
    DIVERGING = auto()


@dataclass
class Outcome:
    weights: Floats
    #: J at `weights`.
    criterion: float
    status: Status
    #: Why the run ended, as a phrase that can follow "Stopped: ".
    reason: str
    history: list[Record]
    #: The steps that changed the weights.
    updates: int
    #: Sentences for the user, shown as warnings.
    notes: list[str] = field(default_factory=list)
    #: If J is as low as it gets, but some weights have no finite best value: their columns of X,
    #: where those are known.
    runaway: tuple[int, ...] | None = None

    @property
    def converged(self) -> bool:
        return self.status is Status.CONVERGED
