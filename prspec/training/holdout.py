"""Early stopping on a share of the rows that training does not see."""

import math
from typing import Any

import numpy as np

from prspec.arrays import Floats
from prspec.errors import DataError
from prspec.kernels.problem import Problem
from prspec.solvers.outcome import Record
from prspec.training.partitioned.problem import PartitionedProblem


def split(problem: Problem, share: float, seed: int) -> tuple[Problem, Problem]:
    """The problems to train on and to watch. In memory, groups or else classes are shared out."""
    if isinstance(problem, PartitionedProblem):
        return problem.split(share, seed)
    samples, by_class = problem.samples, problem.spec.has_classes
    rows = np.random.default_rng([seed, 1]).permutation(np.unique(samples.rows_of_X(samples.rows)))
    classes = samples.target[rows] if by_class else np.zeros(len(rows))
    held = np.zeros(samples.X.shape[0], bool)
    if samples.group is not None:
        groups = np.random.default_rng([seed, 1]).permutation(np.unique(samples.group[rows]))
        held = np.isin(samples.group, groups[: min(round(share * len(groups)), len(groups) - 1)])
    for value in np.unique(classes) if samples.group is None else ():
        members = rows[classes == value]
        held[members[: min(round(share * len(members)), len(members) - 1)]] = True
    is_held = held[samples.rows_of_X(samples.rows)]
    if not is_held.any():
        raise DataError(f"a holdout of {share:g} of {len(rows)} rows is empty; raise it")
    same = problem.kernels, problem.shapes, problem.constants
    kept, held_out = samples.only(samples.rows[~is_held]), samples.only(samples.rows[is_held])
    return Problem.of(*same, kept, problem.threads), Problem.of(*same, held_out, problem.threads)


class EarlyStopping:
    def __init__(self, held_out: Problem, patience: int) -> None:
        self._held_out, self._patience = held_out, patience
        self._least, self._waited, self._best_epoch = math.inf, 0, 0.0
        #: The weights with the least held-out loss so far.
        self.best: Floats | None = None
        self.stopped = False

    @property
    def state(self) -> tuple[Any, ...]:
        return self._least, self._waited, self._best_epoch, self.best

    @state.setter
    def state(self, state: tuple[Any, ...]) -> None:
        self._least, self._waited, self._best_epoch, self.best = state

    def epoch_done(self, record: Record, weights: Floats) -> str | None:
        loss = record["held_out"] = self._held_out.loss(weights, with_gradient=False).value
        self._waited += 1
        if loss < self._least:
            self._least, self._waited, self._best_epoch = loss, 0, record["epoch"]
            self.best = weights.copy()
        self.stopped = self._waited >= self._patience
        reason = (
            f"the held-out loss was least at epoch {self._best_epoch:.0f}, whose weights are kept"
        )
        return reason if self.stopped else None
