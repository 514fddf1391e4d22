"""A checked spec: what every later stage starts from."""

import hashlib
import json
import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar

from prspec.errors import DataError, did_you_mean
from prspec.language.schema import Keep, Order, Protocol, Strategy, Task
from prspec.language.scope import CLASSES, FEATURES, TERMS
from prspec.language.source import composed
from prspec.language.syntax import Expr, Formula, Name, names_in, needed_for


@dataclass(frozen=True, kw_only=True, eq=False)
class Spec:
    """What the specs of all families share."""

    family: ClassVar[str]

    name: str
    description: str
    task: Task
    constants: Mapping[str, float]
    multiclass: Strategy | None
    #: The spec in built-in types, with `extends` and named forms resolved. It loads as it is.
    document: Mapping[str, Any]
    #: Marks a spec that was made from the document's by a transformation.
    variant: str = ""
    #: For each size that a fixed subscript bounds: its least value, and the read that needs it.
    least_sizes: Mapping[str, tuple[int, str]] = field(default_factory=dict)

    @cached_property
    def digest(self) -> str:
        # The order of formulas and constants matters; that of the top-level keys does not.
        content = json.dumps([sorted(self.document.items()), self.variant])
        return hashlib.sha256(content.encode()).hexdigest()[:16]

    @property
    def least_features(self) -> int:
        return self.least_sizes.get(FEATURES, (0, ""))[0]

    @property
    def module_name(self) -> str:
        return self.name.replace("-", "_").replace(".", "_").replace(" ", "_")

    def constants_with(self, overrides: Mapping[str, Any] | None) -> dict[str, float]:
        """All constants in declared order, with `overrides` in place of their defaults."""
        values = dict(self.constants)
        for key, value in (overrides or {}).items():
            name = composed(str(key))
            if name not in values:
                advice = did_you_mean(name, values) or f"It has: {', '.join(values) or 'none'}."
                raise DataError(f"the spec `{self.name}` has no constant `{name}`. {advice}")
            try:
                values[name] = float(value)
            except (TypeError, ValueError, OverflowError):
                values[name] = math.nan
            if not math.isfinite(values[name]):
                raise DataError(f"the constant `{name}` must be a finite number, not {value!r}")
        return values


@dataclass(frozen=True)
class Features:
    """How `y` comes from `x`: by `degree`, by `formulas`, or with neither, as `[1, x]`."""

    degree: Expr | None = None
    formulas: tuple[Expr, ...] = ()

    @property
    def augmented(self) -> bool:
        return self.degree is None and not self.formulas


@dataclass(frozen=True)
class Auto:
    epochs: int = 1000
    tol: float = 1e-6


@dataclass(frozen=True, kw_only=True)
class Rule:
    protocol: Protocol
    order: Order
    batch_size: int
    state: tuple[Formula, ...]
    lines: tuple[Formula, ...]
    #: The names in `lines` and `stop` that are vectors shaped like the weights.
    vectors: frozenset[str]
    when: Expr | None
    stop: Expr | None
    epochs: int
    tol: float
    keep: Keep

    @property
    def per_sample(self) -> bool:
        return self.protocol in ("single-sample", "online")

    @property
    def compiled(self) -> bool:
        """Whether whole runs of steps are one kernel. Others cost a pass over the data each."""
        return self.protocol != "batch" and "H" not in self.reads

    @cached_property
    def reads(self) -> set[str]:
        """The names that a step reads."""
        return names_in(self.when, *(line.body for line in self.lines))


@dataclass(frozen=True)
class Expectation:
    """`diff(of, by...)` as the author worked it out. `stated` has the free indices of all three."""

    of: Name
    by: tuple[Name, ...]
    stated: Formula


@dataclass(frozen=True, kw_only=True, eq=False)
class WeightedSpec(Spec):
    """A discriminant with weights, trained by minimising a criterion."""

    family: ClassVar[str] = "weighted"

    #: The formula of each size that the author fixed.
    sizes: Mapping[str, Expr]
    #: Each array, with its initial value as the body.
    weights: tuple[Formula, ...]
    features: Features
    #: In order; one is `g`.
    discriminant: tuple[Formula, ...]
    #: In order; one is `loss`, and one may be `penalty`.
    criterion: tuple[Formula, ...]
    reduce: str
    update: Rule | Auto
    #: In order; the last is `probability` or `value`. May be empty.
    predict: tuple[Formula, ...]
    expect: tuple[Expectation, ...]

    @cached_property
    def formulas(self) -> dict[str, Formula]:
        return {f.name: f for f in (*self.discriminant, *self.criterion, *self.predict)}

    @cached_property
    def learned(self) -> frozenset[str]:
        """The weights, and the formulas that depend on them."""
        names = {weight.name for weight in self.weights}
        for formula in self.formulas.values():
            if names_in(formula.body) & names:
                names.add(formula.name)
        return frozenset(names)

    def needed_for(self, name: str, given: Collection[str] = ()) -> set[str]:
        """The names that a formula reads, directly or not, without looking into `given`."""
        return needed_for(self.formulas.values(), name, given=given)

    @cached_property
    def loss_reads_weights(self) -> bool:
        """Whether the loss depends on the weights other than through the scores."""
        return any(w.name in self.needed_for("loss", given=["g"]) for w in self.weights)

    @cached_property
    def loss_reads_features(self) -> bool:
        """Whether the loss needs more of a sample than its scores and its target."""
        return bool(self.needed_for("loss", given=["g"]) & {"x", "y"})

    @property
    def size_names(self) -> tuple[str, ...]:
        """The order of the kernels' `sizes`. `block` is the number of rows handled at once."""
        return (FEATURES, TERMS, CLASSES, *self.sizes, "block")

    @property
    def rule(self) -> Rule | None:
        return self.update if isinstance(self.update, Rule) else None
