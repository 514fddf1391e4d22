"""A rule's way back from a checkpoint: its state is small, so its latest position is stored."""

from typing import TYPE_CHECKING

from prspec.kernels.stepper import RuleState, Tally
from prspec.solvers.epochs import Position
from prspec.solvers.outcome import Monitor
from prspec.training.holdout import EarlyStopping

if TYPE_CHECKING:
    from prspec.training.checkpoints import Journal


def follow_rule(
    journal: "Journal", monitor: Monitor, stopping: EarlyStopping | None
) -> Position | None:
    """Have the run's positions marked, and return the one that an earlier run had reached."""

    def reached(position: Position) -> None:
        epochs, watched = len(position.history), stopping and stopping.state
        fields = {**vars(position), "state": vars(position.state), "tally": vars(position.tally)}
        journal.mark(lambda: [{**fields, "history": position.history[:epochs]}, watched])

    monitor.reached = reached
    if (marked := journal.marked()) is None:
        return None
    fields, watched = marked
    if stopping:
        stopping.state = watched
    rebuilt = {"state": RuleState(**fields["state"]), "tally": Tally(**fields["tally"])}
    return Position(**fields | rebuilt)
