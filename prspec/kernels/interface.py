"""The name and the type of each generated kernel and table."""

from collections.abc import Callable, Mapping
from typing import Any, Generic, Literal, NamedTuple, Protocol, TypedDict, TypeVar

import numpy as np

from prspec.arrays import Floats, Integers, Rows, Vector
from prspec.language import Spec
from prspec.language.model import Value

T = TypeVar("T", covariant=True)

#: A sample in each row; for a `sparse` kernel, CSR's (data, indices, indptr).
Features = Vector | tuple[Vector, Vector, Vector]
#: For each row of X, as a float: z, which is +1 or -1; t; or the class's index. Several targets
#: are a matrix. If the spec has columns, they follow the target in a tuple.
Target = Floats | tuple[Floats, ...]
#: One for each row of X, or none at all.
SampleWeight = Floats
#: With the rows of X to visit, in order.
Data = tuple[Features, Target, SampleWeight, Rows]
#: All the spec's weights as one vector, and two that are laid out like it.
Weights = Floats
Gradient = Floats
Direction = Floats
#: In the order of `constant_names`, and then the elements of a spec's `fixed` values.
Constants = Floats
#: In the order of the spec's `size_names`; `block` is the rows taken at once.
Sizes = Integers
#: An array that the kernel fills, and one that it adds to.
Out = Floats
Total = Floats
#: The size of the largest pre-activation, scores included, or NaN if one was.
Largest = float


class Kernel(str, Generic[T]):
    """The name of a generated function whose type is T."""

    @property
    def sparse(self) -> "Kernel[T]":
        return Kernel(f"{self}_sparse")


class Table(str, Generic[T]):
    """The name of plain data, of type T, that the compiler found out."""


def constant_names(spec: Spec) -> tuple[str, ...]:
    """The order of each kernel's `constants`. n is the samples' total weight; d is their width."""
    return (*spec.constants, "n", "d")


def constant_vector(spec: Spec, constants: Mapping[str, Value], n: float, d: float) -> Floats:
    return np.array([*(constants[name] for name in spec.constants), n, d], np.float64)


#: Fills a column for each of the rows.
Outputs = Callable[[Features, Target, Rows, Weights, Constants, Sizes, Out], Largest]
SCORES, PREDICTIONS = Kernel[Outputs]("scores"), Kernel[Outputs]("predictions")
#: What a rule that is not compiled reads of a sample, and how many values that is.
SAMPLE_VALUES, SAMPLE_VALUE_COUNT = Kernel[Outputs]("sample_values"), Table[int]("SAMPLE_VALUES")
#: Fills a row for each of the rows: the gradient of its score.
Design = Callable[[Features, Target, Rows, Weights, Constants, Sizes, Out], None]
DESIGN = Kernel[Design]("design")

#: The float multiplies every loss. Returns their weighted sum; if asked, adds its gradient.
LossGradient = Callable[
    [*Data, Weights, Constants, Sizes, float, bool, Total], tuple[float, Largest]
]
LOSS_GRADIENT = Kernel[LossGradient]("loss_gradient")
HessianProduct = Callable[[*Data, Weights, Constants, Sizes, float, Direction, Total], None]
HESSIAN_PRODUCT = Kernel[HessianProduct]("hessian_product")
#: The float multiplies what is added. Returns the whole penalty.
PenaltyGradient = Callable[[Weights, Constants, Sizes, float, Total], float]
PENALTY_GRADIENT = Kernel[PenaltyGradient]("penalty_gradient")
PenaltyProduct = Callable[[Weights, Constants, Sizes, float, Direction, Total], None]
PENALTY_PRODUCT = Kernel[PenaltyProduct]("penalty_product")
#: From the predictors and a direction in them: the losses, their slopes, and their curvatures
#: times the direction. All five have a column for each of the rows.
LossTerms = Callable[
    [Features, Target, Rows, Constants, Sizes, Floats, Floats, Out, Out, Out], None
]
LOSS_TERMS = Kernel[LossTerms]("loss_terms")
#: For a loss over groups. Steps are `fixed` for given rows, or part of the loss, of its slopes in
#: the scores, or of the two sweeps that give their change along a direction.
Phase = Literal["fixed", "value", "slope", "tangent", "curvature"]
#: Each step's phase, its link, its kernel, and the arrays that it reads and writes.
GroupStep = tuple[Phase, int | None, int | None, tuple[str, ...], tuple[str, ...]]
GROUP_STEPS = Table[tuple[GroupStep, ...]]("GROUP_STEPS")
#: Each takes inputs and outputs; over pairs, each row's start and end too; constants and sizes.
GROUPS = Kernel[tuple[Callable[..., None], ...]]("groups")
#: It takes the weights, followed by a direction.
SCORE_CHANGES = Kernel[Outputs]("score_changes")

#: The fields of `Facts`.
FACTS = Table[Mapping[str, Any]]("FACTS")


class Controls(NamedTuple):
    """For a run of steps."""

    #: Multiplies each sample's weight.
    scale: float
    #: So far: the steps on which the rule ran, and all the steps.
    k: float
    seen: float
    #: The run stops before a step whose `Largest` is beyond this.
    limit: float
    #: For single samples, how many rows ahead to prefetch; for mini-batches, their size.
    rows: int


#: A row for each of the rule's own vectors. Rules change it in place, as they do the weights.
State = Floats
#: The rows taken, k, the steps that changed the weights, and the sum of the losses met.
Progress = tuple[int, float, int, float, Largest]
STEPS = Kernel[Callable[[Data, Weights, State, Constants, Sizes, Controls], Progress]]("steps")
#: What a team shares. For p pieces, zeros: 8p + 8 counters, p gradients, p rows of 8 results.
Shared = tuple[Integers, Floats, Floats]
#: Each member of the team calls it, with its number. The result is member 0's.
BatchSteps = Callable[[Data, Weights, State, Constants, Sizes, Controls, Shared, int], Progress]
BATCH_STEPS = Kernel[BatchSteps]("steps")


class Hessian(Protocol):
    def times(self, vector: Floats) -> Floats: ...

    def solve(self, vector: Floats) -> Floats: ...


#: What every form of a rule starts with. The last is k.
RuleInputs = tuple[Weights, State, Gradient, Constants, Sizes, float]
#: Then the steps so far, and the first and the end of the weights to step. Whether any changed.
COMPILED_RULE = Kernel[Callable[[*RuleInputs, float, int, int], bool]]("rule")
#: Then the Hessian, and the sample's values. Whether the rule ran.
VECTOR_RULE = Kernel[Callable[[*RuleInputs, Hessian, Floats], bool]]("rule")
SHOULD_STOP = Kernel[Callable[[*RuleInputs, Hessian], bool]]("should_stop")

#: What a density takes of one class: the parameters, or views of them, that ARGUMENTS names.
#: Its `constants` end with the stated sizes. Its sparse rows have, in place of `indptr`, a row
#: each with their first place and their end.
Arguments = tuple[Floats | float, ...]
ARGUMENTS, ESTIMATES = Table[list[str]]("ARGUMENTS"), Table[list[str]]("ESTIMATES")
#: For each averaged function of x, the sizes of its indices.
MEANS = Table[dict[str, list[str]]]("MEANS")
#: For each second moment: its two means, and whether it is a whole matrix.
MOMENTS = Table[dict[str, tuple[str, str, bool]]]("MOMENTS")
#: The same with a first axis for the classes. What they share may have only one entry.
Stacked = tuple[Floats, ...]
#: Fills a row for each class.
LOG_DENSITIES = Kernel[Callable[[Features, Stacked, Constants, Out], None]]("log_densities")


class Degrees(TypedDict):
    """What is proved of the log density as a function of x."""

    #: 1 or 2 if it is a polynomial of that degree at most, and whether it mixes features.
    whole: int | None
    mixed: bool
    #: Whether it is finite on the features' domain, and differs linearly between the classes.
    linear: bool
    #: Whether the classes have a quadratic term in common.
    common_square: bool


DEGREES = Table[Degrees]("DEGREES")
#: If it is `linear`: at one x, each class's value and slopes, up to terms that all have.
TANGENTS = Kernel[Callable[[Floats, Stacked, Constants, Out, Out], None]]("tangents")
#: The weighted sum of the log densities, its gradient by each argument, and for each real
#: parameter the sum of the squared slopes.
Likelihood = Callable[
    [Features, SampleWeight, Arguments, Constants], tuple[float, Arguments, Arguments]
]
LOG_LIKELIHOOD = Kernel[Likelihood]("log_likelihood")
#: One class's log prior, and its gradient by each argument.
LOG_PRIOR = Kernel[Callable[[Arguments, Constants], tuple[float, Arguments]]]("log_prior")
#: The MEANS, then the MOMENTS about them, with a first axis for some groups of rows. It takes the
#: rows, their shares, which sum to 1 in each group, and the places at which groups start and end.
Statistics = tuple[Floats, ...]
GroupStatistics = Callable[[Features, Integers, SampleWeight, Integers, Constants], Statistics]
STATISTICS = Kernel[GroupStatistics]("statistics")
#: The ESTIMATES, from d and from statistics with a first axis for the classes, n first.
Estimate = Callable[[Statistics, int, Constants], Arguments]
ESTIMATE, POSTERIOR = Kernel[Estimate]("estimate"), Kernel[Estimate]("posterior")


class PairForm(TypedDict):
    #: Which of squared_distance, dot, x_square and u_square a formula of x and u reads. With none,
    #: it reads the features themselves.
    products: list[str]
    #: Whether a feature that is 0 in both can be left out.
    skips_zeros: bool


PAIRWISE = Table[dict[str, PairForm]]("PAIRWISE")
#: A block with ‖x − u‖², or else x·u, which becomes the result; x·u; x·x; u·u.
PairsFromProducts = Callable[[Out, Floats, Floats, Floats, Constants], None]
#: From an x in each row, and a u in each column.
PairsFromFeatures = Callable[[Out, Floats, Floats, Constants], None]
#: Whether the distance is proved to rank samples as ‖x − u‖ does.
EUCLIDEAN_ORDER = Table[bool]("EUCLIDEAN_ORDER")
#: From distances.
LOG_VOTES = Kernel[Callable[[Floats, Constants, Out], None]]("log_votes")
#: A block of log windows, the log weights of its columns, and each row's sum as exp(top)·total.
ADD_WINDOWS = Kernel[Callable[[Floats, Floats, Total, Total], None]]("add_windows")
#: Rows, the same less a common centre, and the squares of those.
Side = tuple[Floats, Floats, Floats]
#: The same for all pairs of a query and a sample.
RadialWindows = Callable[[Side, Side, Floats, Constants, Total, Total], None]
ADD_RADIAL_WINDOWS = Kernel[RadialWindows]("add_radial_windows")

#: From alpha, z and K·(z·alpha): the dual's terms and gradient. Returns the rest of the dual.
DualGradient = Callable[[Floats, Floats, Floats, Constants, Out, Out], float]
DUAL_GRADIENT = Kernel[DualGradient]("dual_gradient")
#: For one z: the coupling and the ridge; the bounds and the equality's total.
OfClass = Callable[[float, Constants], tuple[float, ...]]
DUAL_CURVATURE, CONSTRAINTS = Kernel[OfClass]("dual_curvature"), Kernel[OfClass]("constraints")
#: A slope and an intercept in x·u. The slope is 0 if it is not linear.
LinearKernel = Callable[[Constants], tuple[float, float]]
LINEAR_KERNEL = Kernel[LinearKernel]("linear_kernel")

#: For a kernel with a loss: scores between which that is at most quadratic, as formulas.
JOINTS = Table[tuple[str, ...] | None]("JOINTS")
#: The samples; their kernel matrix, their w·φ(x), and the bias; then the scale, k and the ridge;
#: and what `expansion.Steps` holds. Returns k, and the steps that changed w.
CoefficientSteps = Callable[
    [
        tuple[Target, SampleWeight, Rows],
        *tuple[Floats, Floats, Floats, Constants, Sizes],
        tuple[float, float, float],
        tuple[Out, Out, Out],
    ],
    tuple[float, int],
]
COEFFICIENT_STEPS = Kernel[CoefficientSteps]("coefficient_steps")
