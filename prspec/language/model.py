"""A checked spec: what every later stage starts from."""

import hashlib
import json
import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import Any, ClassVar

from prspec.arrays import Floats
from prspec.errors import DataError, did_you_mean
from prspec.language.schema import Domain, Keep, Order, Precision, Protocol, Strategy, Task
from prspec.language.sizes import CLASSES, FEATURES, TERMS, Access
from prspec.language.source import composed
from prspec.language.syntax import ROW, Call, Expr, Formula, Name, OverGroup, names_in, needed_for

#: The formula for the part of J that is made of means, with the sign that is minimised.
COUPLED = "J#means"
#: A constant, or an array of them.
Value = float | Floats


@dataclass(frozen=True)
class ArrayConstant:
    #: Its body is the default, unless that is `listed`.
    formula: Formula
    listed: Floats | None = None


@dataclass(frozen=True)
class Column:
    name: str
    domain: Domain
    #: Whether it has a value for each class or target.
    per_class: bool = False


@dataclass(frozen=True, kw_only=True, eq=False)
class Spec:
    """What the specs of all families share."""

    family: ClassVar[str]

    name: str
    description: str
    task: Task
    constants: Mapping[str, float]
    arrays: Mapping[str, ArrayConstant] = field(default_factory=dict)
    columns: tuple[Column, ...] = ()
    #: Whether the target is a matrix, with a column for each label or value.
    several_targets: bool = False
    multiclass: Strategy | None
    #: The spec in built-in types, with `extends` and named forms resolved. It loads as it is.
    document: Mapping[str, Any]
    #: The transformations, if any, by which the spec was made from the document's.
    variant: str = ""
    #: For each size that a fixed subscript bounds: its least value, and the read that needs it.
    least_sizes: Mapping[str, tuple[int, str]] = field(default_factory=dict)

    @cached_property
    def digest(self) -> str:
        # The order of formulas and constants matters; that of the top-level keys does not.
        content = json.dumps([sorted(self.document.items()), self.variant])
        return hashlib.sha256(content.encode()).hexdigest()[:16]

    def variant_after(self, step: str) -> str:
        return f"{self.variant}; {step}" if self.variant else step

    @property
    def grouped(self) -> bool:
        """Whether a row's loss reads other rows."""
        return False

    @property
    def has_classes(self) -> bool:
        """Whether each row belongs to one class."""
        return self.task in ("binary", "multiclass")

    @cached_property
    def prediction_columns(self) -> tuple[Column, ...]:
        return self.columns

    @property
    def least_features(self) -> int:
        return self.least_sizes.get(FEATURES, (0, ""))[0]

    @property
    def module_name(self) -> str:
        return self.name.replace("-", "_").replace(".", "_").replace(" ", "_")

    def constants_with(self, overrides: Mapping[str, Any] | None) -> dict[str, float]:
        """The plain constants in declared order, with `overrides` in place of their defaults."""
        values = dict(self.constants)
        for key, value in (overrides or {}).items():
            name = composed(str(key))
            if name in self.arrays:
                continue
            if name not in values:
                known = [*values, *self.arrays]
                advice = did_you_mean(name, known) or f"It has: {', '.join(known) or 'none'}."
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
    #: Which of `epoch` and `epochs` it reads.
    clock: tuple[str, ...] = ()
    #: Whether its criterion ties rows together, by means or groups, so that a step takes passes.
    coupled: bool = False

    @property
    def per_sample(self) -> bool:
        return self.protocol in ("single-sample", "online")

    @property
    def compiled(self) -> bool:
        """Whether whole runs of steps are one kernel. Others cost a pass over the data each."""
        return self.protocol != "batch" and "H" not in self.reads and not self.coupled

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


@dataclass(frozen=True)
class Constraint:
    """One comparison, for each value of its free indices at which the `condition` holds."""

    #: Named as it is written. Its body, the difference of the sides, is 0 or at most 0.
    formula: Formula
    stated: Call
    condition: Expr | None
    #: The same body, as a sum of weights times constants and statistics.
    linear: Expr

    @property
    def is_equality(self) -> bool:
        return self.stated.function == "=="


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
    #: In order. J is `loss`, reduced, plus any `penalty`, which reads no mean, and any `COUPLED`.
    criterion: tuple[Formula, ...]
    reduce: str
    #: The criterion's formulas as the author wrote them, if it is `coupled`.
    stated_criterion: tuple[Formula, ...] = ()
    #: Whether the author's J is the negative of the one that is minimised.
    maximizes: bool = False
    #: The means that read no weight, in order. Other formulas take them as constants.
    statistics: tuple[Formula, ...] = ()
    computed: tuple[Access, ...] = ()
    constraints: tuple[Constraint, ...] = ()
    #: The means of weights that those read.
    constraint_means: tuple[Formula, ...] = ()
    #: Whether the loss reads the positions of rows.
    reads_row: bool = False
    #: Formulas with random draws, as they are stated. In `formulas`, draws are their means.
    noisy_formulas: tuple[Formula, ...] = ()
    #: Of the kernels' arithmetic, and of the weights that they take.
    precision: Precision = "float64"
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

    @property
    def per_class(self) -> bool:
        """Whether each class or target has a score of its own."""
        return bool(self.formulas["g"].axes)

    @property
    def coupled(self) -> bool:
        """Whether J has means that read weights, and so is no sum over the rows."""
        return COUPLED in self.formulas

    @cached_property
    def grouped(self) -> bool:
        needed = (self.formulas.get(name) for name in self.needed_for("loss"))
        return any(formula and isinstance(formula.body, OverGroup) for formula in needed)

    @cached_property
    def fixed(self) -> tuple[Formula, ...]:
        """What kernels find in `constants` after the plain ones. Scalars come first."""
        clock = (Formula(name, (), Name(name)) for name in (self.rule.clock if self.rule else ()))
        given = *(array.formula for array in self.arrays.values()), *self.statistics, *clock
        return tuple(sorted(given, key=lambda formula: bool(formula.axes)))

    @cached_property
    def row_inputs(self) -> frozenset[str]:
        """The inputs that differ from one row to the next."""
        names = [column.name for column in self.columns] + ([ROW] if self.reads_row else [])
        return frozenset({"x", "y", "z", "t", "label", *names})

    @cached_property
    def sizing(self) -> frozenset[str]:
        """The names that sizes, and the ranges of subscripts, may depend on."""
        reads = (part for access in self.computed for part in (access.position, *access.guards))
        return frozenset(names_in(self.features.degree, *self.sizes.values(), *reads))

    @cached_property
    def prediction_columns(self) -> tuple[Column, ...]:
        read = needed_for(self.formulas.values(), "g", *(formula.name for formula in self.predict))
        return tuple(column for column in self.columns if column.name in read)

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


@lru_cache(64)
def in_float32(spec: WeightedSpec) -> WeightedSpec:
    return replace(spec, variant=spec.variant_after("float32"), precision="float32")
