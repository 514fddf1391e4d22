"""What a run is told, and what it reports."""

from collections.abc import Callable
from dataclasses import dataclass, field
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


@dataclass
class Outcome:
    weights: Floats
    #: J at `weights`.
    criterion: float
    converged: bool
    #: Why the run ended, as a phrase that can follow "Stopped: ".
    reason: str
    history: list[Record]
    #: The steps that changed the weights.
    updates: int
    #: Sentences for the user, shown as warnings.
    notes: list[str] = field(default_factory=list)
