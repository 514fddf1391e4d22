"""What goes into training and what comes out."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any, TypeVar, cast, get_args

import numpy as np

from prspec.arrays import Floats
from prspec.errors import DataError
from prspec.language import Auto, Spec
from prspec.language.schema import Order, Precision, Strategy
from prspec.solvers.outcome import Monitor, Outcome, Record

if TYPE_CHECKING:
    from prspec.kernels.problem import Problem
    from prspec.training.checkpoints import Journal

R = TypeVar("R")
_CHOICES = {
    "order": get_args(Order),
    "multiclass": get_args(Strategy),
    "precision": get_args(Precision),
}


@dataclass(frozen=True)
class Options:
    """None means what the spec says."""

    constants: Mapping[str, object] | None = None
    epochs: int | None = None
    tol: float | None = None
    order: Order | None = None
    batch_size: int | None = None
    multiclass: Strategy | None = None
    precision: Precision | None = None
    #: "balanced", or a factor for each class.
    class_weight: Any = None
    priors: Any = None
    costs: Any = None
    #: The share of the rows kept aside for early stopping, and the epochs to wait for a new best.
    holdout: float | None = None
    patience: int = 10
    initial_weights: Any = None
    #: The megabytes of kernel values that a kernel machine may keep while it trains.
    cache_size: float | None = None
    #: The data are one piece of a stream, which may lack classes; take one pass over them.
    in_pieces: bool = False
    #: For several batches: a rule runs on each from the same state, and the results are averaged.
    average: bool = False
    checkpoint: "Journal | None" = None
    seed: int = 0
    #: For messages.
    feature_names: Sequence[str] | None = None
    n_jobs: int | None = None
    #: Called often, perhaps from several threads, with the share of the work that is done.
    progress: Callable[[float], None] = lambda share: None
    #: Called as each vector of weights starts training, with its place among the binary
    #: subproblems, its `Problem`, the initial weights, and the `Monitor` to listen through.
    observer: Callable[[int, "Problem", Floats, Monitor], None] | None = None

    #: Set each run up for the `observer`, but take no step.
    dry_run: bool = False

    def __post_init__(self) -> None:
        for name in ("epochs", "batch_size", "patience"):
            value = getattr(self, name)
            self._require(
                name, isinstance(value, Integral) and int(value) >= 1, "at least 1, and whole"
            )
        tol, holdout = self.tol, self.holdout
        self._require("tol", isinstance(tol, Real) and 0 <= float(tol) < math.inf, "0 or more")
        self._require("holdout", isinstance(holdout, Real) and 0 < holdout < 1, "between 0 and 1")
        size = self.cache_size
        self._require("cache_size", isinstance(size, Real) and 0 <= float(size) < 1e12, "0 or more")
        self._require("n_jobs", isinstance(self.n_jobs, Integral) and self.n_jobs != 0, "not 0")
        self._require("seed", isinstance(self.seed, Integral) and self.seed >= 0, "0 or more")
        self._require("constants", isinstance(self.constants, Mapping), "a dict of numbers")
        for name, choices in _CHOICES.items():
            if getattr(self, name) is not None:
                self._require(name, getattr(self, name) in choices, f"one of {', '.join(choices)}")

    def limits(self, stated: Auto) -> Auto:
        return Auto(self.epochs or stated.epochs, stated.tol if self.tol is None else self.tol)

    def remembered(self, compute: Callable[[], R], *inputs: object) -> R:
        """As `Journal.remembered`, if there is a checkpoint."""
        return self.checkpoint.remembered(compute, *inputs) if self.checkpoint else compute()

    def _require(self, name: str, holds: Any, wanted: str) -> None:
        value = getattr(self, name)
        if not holds and (value is not None or getattr(Options, name) is not None):
            raise DataError(f"`{name}` must be {wanted}; got {value!r}")


@dataclass
class Report:
    """How training went, as model files and checkpoints store it."""

    criterion: float
    converged: bool
    stop_reason: str
    history: list[Record] = field(default_factory=list)
    updates: int = 0
    #: Sentences that the user should see.
    warnings: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, outcome: Outcome, warnings: list[str]) -> "Report":
        ending = outcome.criterion, outcome.converged, outcome.reason
        return cls(*ending, outcome.history, outcome.updates, warnings)


@dataclass
class Fitted:
    spec: Spec
    constants: dict[str, float]
    n_features: int
    #: How a two-class spec met more classes; None if it did not have to.
    strategy: Strategy | None
    #: What was learned, by name.
    weights: dict[str, Any]
    report: Report
    #: Any further arrays that predicting, or training on, needs.
    memory: dict[str, Any] = field(default_factory=dict)
    #: The summed sample weight of all rows, and of each class (empty for regression).
    total_weight: float = 0.0
    class_totals: Floats = field(default_factory=lambda: np.empty(0))
    priors: Floats | None = None
    #: `costs[i, j]` is that of deciding j when the truth is i.
    costs: Floats | None = None
    #: The array constants, at their full shapes.
    arrays: dict[str, Floats] = field(default_factory=dict)
    #: The means that read no weight. Like the weights, each binary subproblem has its own.
    statistics: dict[str, Floats] = field(default_factory=dict)
    #: The columns of the target, if it is a matrix.
    n_targets: int = 0
    #: Of prediction, and of any stated rule that trained it.
    precision: Precision = "float64"
    _prepared: dict[object, Any] = field(
        default_factory=dict, init=False, repr=False, compare=False
    )

    def prepared(self, make: Callable[["Fitted"], R]) -> R:
        """What predictions derive from the model alone. It is made once, and never stored."""
        if (found := self._prepared.get(make)) is None:
            found = self._prepared[make] = make(self)
        return cast(R, found)

    def editable_weights(self) -> dict[str, Any]:
        self._prepared = {}
        return self.weights

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_prepared": {}}

    @property
    def n_classes(self) -> int:
        return len(self.class_totals)
