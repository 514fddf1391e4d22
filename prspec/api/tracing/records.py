"""What a trace holds."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from prspec.arrays import Floats, Rows
from prspec.kernels.problem import Problem
from prspec.training import Fitted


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
class Run:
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


@dataclass(frozen=True, eq=False, repr=False)
class Trace:
    """A sequence of the recorded steps, run after run. It prints as a table."""

    #: One, or one for each two-class problem.
    runs: list[Run]
    labels: list[str]
    #: None if training failed.
    fitted: Fitted | None

    @property
    def steps(self) -> list[Step]:
        return [step for run in self.runs for step in run.steps]

    @property
    def weights(self) -> dict[str, Any]:
        """What training returned, like an estimator's `weights_`."""
        return self.fitted.weights if self.fitted else {}

    def __iter__(self) -> Iterator[Step]:
        return iter(self.steps)

    def __len__(self) -> int:
        return sum(len(run.steps) for run in self.runs)

    def __getitem__(self, place: Any) -> Any:
        return (self.runs[0].steps if len(self.runs) == 1 else self.steps)[place]

    def __str__(self) -> str:
        from prspec.api.tracing.table import as_text

        return as_text(self)

    def __repr__(self) -> str:
        return f"<trace of {self.runs[0].problem.spec.name}: {len(self):,} steps>"

    def _repr_html_(self) -> str:
        from prspec.api.tracing.table import as_html

        return as_html(self)
