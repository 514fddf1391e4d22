"""What a trace holds."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from prspec.arrays import Floats, Rows
from prspec.kernels.problem import Problem


@dataclass(frozen=True, eq=False)
class Step:
    """Vectors hold all the weights, flattened in declared order."""

    #: Both count from 1.
    number: int
    epoch: int
    #: The step's samples. In Kesler's construction, each row of X stands for several.
    samples: Rows
    #: The row of X, from 0, if the step had one sample.
    sample: int | None
    #: Before the step: a number for one sample and one score, else an array with samples first.
    #: None for a solver's iteration, or a step over very many samples.
    g: Any
    #: Before the step: the criterion over its samples, whose gradient is the rule's `grad`.
    criterion: float
    correction: Floats
    #: After the step.
    weights: Floats


@dataclass(eq=False)
class Trajectory:
    """The training of one vector of weights."""

    problem: Problem = field(repr=False)
    start: Floats
    steps: list[Step] = field(default_factory=list, repr=False)
    #: Whether `steps` goes on to the end of the run.
    complete: bool = True
    #: Such as "setosa against the rest", if there are several runs.
    name: str = ""
    #: The weights that training returned; None if it failed.
    end: Floats | None = None

    @property
    def path(self) -> Floats:
        """The initial weights, then those after each recorded step."""
        return np.array([self.start, *(step.weights for step in self.steps)])
