"""A spec's kernels bound to data and constants: J and its derivatives for any weights."""

import math
import operator
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Any, ClassVar, Generic, NamedTuple, Self, TypeVar

import numpy as np

from prspec.arrays import Floats, Rows
from prspec.errors import TrainingError
from prspec.kernels import interface, threads
from prspec.kernels.constants import Constants
from prspec.kernels.interface import Data, Kernel, Outputs, constant_vector
from prspec.kernels.means import Coupling
from prspec.kernels.module import Kernels
from prspec.kernels.samples import Samples, check_finite, layout_of
from prspec.kernels.shapes import Shapes
from prspec.language import WeightedSpec
from prspec.language.evaluation import evaluate
from prspec.language.facts import Facts
from prspec.language.groups import linked, pullback
from prspec.language.means import LOSS_FACTOR, lagrangian
from prspec.language.model import Value
from prspec.language.parser import parse
from prspec.language.predictions import prediction_outputs
from prspec.language.structure import structure_of

if TYPE_CHECKING:
    from prspec.kernels.groups.loss import GroupLoss

R = TypeVar("R")

_MANY_GROUPS = 20
#: The multiply-adds that a row costs in a scan, and a pair in a kernel, with their exponentials.
_SCAN_WORK, _PAIR_WORK = 40, 10


class Evaluation(NamedTuple):
    value: float
    #: All zeros if it was not asked for.
    gradient: Floats
    #: The largest size of a score or of an activation's input. NaN if one was.
    max_score: float

    def joined(self, other: "Evaluation") -> "Evaluation":
        max_score = float(np.maximum(self.max_score, other.max_score))
        return Evaluation(self.value + other.value, self.gradient + other.gradient, max_score)


class LossTerms(NamedTuple):
    """For each sample, unweighted. Scores and slopes have a row for each class, or one row."""

    loss: Floats
    slope: Floats
    #: The Hessian in the scores, times the direction that was given.
    curvature: Floats


class Bound(NamedTuple, Generic[R]):
    """A validated kernel for the problem's data."""

    call: R
    #: Whether it needs dense rows.
    dense: bool
    limit: float


_parsed = lru_cache(64)(parse)
_entry_points: dict[object, object] = {}


@lru_cache(16)
def _facts(kernels: Kernels, shapes: Shapes, constants: Constants) -> Facts:
    facts = Facts(**kernels.table(interface.FACTS))
    if all(np.all(evaluate(_parsed(a), constants, shapes.sizes)) for a in facts.assumptions):
        return facts
    return Facts(linear=facts.linear, penalty="none" if facts.penalty == "none" else "kinked")


@lru_cache(256)
def _terms_read_features(spec: WeightedSpec) -> bool:
    structure = structure_of(spec)
    given = [predictor.formula.name for predictor in structure.predictors]
    return bool((structure.split or spec).needed_for("loss", given) & {"x", "y"})


def _largest(sizes: list[float]) -> float:
    return math.nan if any(map(math.isnan, sizes)) else float(max(sizes))


@lru_cache(16)
def _shapes_of(spec: WeightedSpec, like: Shapes) -> Shapes:
    return replace(like, spec=spec)


@dataclass(frozen=True, eq=False)
class Problem:
    """J(a) = `scale`·Σ weight·loss + `share`·penalty, over the flat vector of weights `a`."""

    kernels: Kernels
    shapes: Shapes
    #: The spec's constants, its `fixed` values at their full shapes, and `n`.
    constants: Mapping[str, Value]
    samples: Samples
    scale: float = 1.0
    share: float = 1.0
    threads: int = 1
    #: If not, `samples` are a few examples; `loss`, `loss_product` and `merged` reach the rest.
    in_memory: ClassVar[bool] = True

    @classmethod
    def of(
        cls,
        kernels: Kernels,
        shapes: Shapes,
        constants: Mapping[str, Value],
        samples: Samples,
        threads: int = 1,
    ) -> "Problem":
        """The criterion as the spec states it."""
        total, samples = (
            samples.total_weight,
            samples.as_whole() if shapes.spec.grouped else samples,
        )
        scale = 1 / total if shapes.spec.reduce == "mean" else 1.0
        return cls(kernels, shapes, {**constants, "n": total}, samples, scale, 1.0, threads)

    def with_constants(self, values: Mapping[str, Value]) -> Self:
        return replace(self, constants={**self.constants, **values})

    def with_spec(self, spec: WeightedSpec) -> Self:
        """The same samples, under a transformation of the spec."""
        shapes = _shapes_of(spec, self.shapes)
        return replace(self, kernels=self.kernels.build(spec), shapes=shapes)

    def with_column(self, spec: WeightedSpec, values: Floats) -> Self:
        """Under a transformation that has added a column."""
        samples = replace(self.samples, columns=(*self.samples.columns, values))
        return replace(self.with_spec(spec), samples=samples)

    def rounded(self, values: Floats) -> Floats:
        """In the precision that the kernels take."""
        return values.astype(self.spec.precision, copy=False)

    def estimate(self, rows: Rows) -> "Problem":
        """The same J, estimated from some of the samples."""
        samples = self.samples.only(rows)
        return replace(
            self, samples=samples, scale=self.scale * self.total_weight / samples.total_weight
        )

    def thinned(self, stride: int) -> "Problem":
        """The same J, estimated from one sample, at a random place, in each run of `stride`.

        Of many groups, it takes whole ones.
        """
        samples = self.samples
        if np.count_nonzero(samples.group_totals) > _MANY_GROUPS * stride:
            lots = np.random.default_rng([stride, 4]).integers(
                stride, size=len(samples.group_totals)
            )
            return self.estimate(samples.rows[lots[samples.groups_of(samples.rows)] == 0])
        starts = np.arange(0, len(self.samples) - stride + 1, stride)
        places = starts + np.random.default_rng(stride).integers(stride, size=len(starts))
        return self.estimate(self.samples.rows[places])

    def step(self, rows: Rows) -> "Problem":
        """The criterion whose gradient a rule sees on a step over `rows`."""
        samples = self.samples.only(rows)
        if self.spec.reduce == "sum":
            return replace(self, samples=samples, share=samples.total_weight / self.n)
        return replace(self, samples=samples, scale=self.scale * len(self.samples) / len(rows))

    @property
    def count(self) -> int:
        """The number of samples, wherever they are."""
        return len(self.samples)

    @property
    def total_weight(self) -> float:
        return self.samples.total_weight

    @property
    def n(self) -> float:
        """The total weight of the training rows."""
        return float(self.constants["n"])

    @property
    def spec(self) -> WeightedSpec:
        return self.shapes.spec

    @property
    def size(self) -> int:
        return self.shapes.count

    @property
    def score_count(self) -> int:
        return math.prod(self.shapes.shape(self.spec.formulas["g"]))

    @cached_property
    def constant_array(self) -> Floats:
        plain = constant_vector(self.spec, self.constants, self.n, self.shapes.sizes["d"])
        given = {"epoch": 1.0, "epochs": 1.0, **self.constants}
        return np.concatenate([plain, *(np.ravel(given[f.name]) for f in self.spec.fixed)])

    @cached_property
    def coupling(self) -> "Coupling[Problem]":
        """For a spec with means of weights. Its `inner` problem is that of the Lagrangian."""
        self.kernels.limit("means")
        total = self.total_weight
        inner = self.with_spec(lagrangian(self.spec)).with_constants(
            {LOSS_FACTOR: self.scale * total}
        )
        return Coupling(self.spec, replace(inner, scale=1 / total))

    @cached_property
    def groups(self) -> "GroupLoss":
        """For a loss that reads other rows."""
        from prspec.kernels.groups.loss import GroupLoss  # only now, since it loads Numba

        fixed = self.constant_array, self.shapes.array
        return GroupLoss(self.spec, self.kernels, self.samples, self.scale, fixed, self.threads)

    @cached_property
    def group_work(self) -> float:
        """What the loss of a row costs, beyond its score."""
        if not self.spec.grouped:
            return 0.0
        sizes = np.bincount(self.samples.groups_of(self.samples.rows)).astype(np.float64)
        pairs = _PAIR_WORK * float(sizes @ sizes) / len(self.samples) / 2
        return sum(pairs if link.pair else _SCAN_WORK for link in linked(self.spec).links)

    def _pullback(self, slopes: Floats) -> "Problem":
        """The problem whose J is the sum of `slopes` times the scores."""
        samples = self.samples
        column = np.asarray(np.bincount(samples.rows, slopes, samples.X.shape[0]), np.float64)
        once = replace(samples, rows=np.unique(samples.rows), weight=np.empty(0))
        return replace(self, samples=once, scale=1.0).with_column(pullback(self.spec), column)

    @cached_property
    def facts(self) -> Facts:
        """What the derivation proved, less whatever these constants void."""
        return _facts(self.kernels, self.shapes, Constants(self.constants))

    @cached_property
    def row_work(self) -> float:
        X = self.samples.X
        if self._skips_zeros:
            return float(8 + 2 * self.shapes.work * X.nnz / math.prod(X.shape))
        return 8 + self.shapes.work

    @cached_property
    def _skips_zeros(self) -> bool:
        in_place = structure_of(self.spec).in_place
        return self.samples.sparse and (
            in_place or self.kernels.has(interface.LOSS_GRADIENT.sparse)
        )

    @cached_property
    def pace(self) -> int:
        """How much faster than plain loops the kernels get through `row_work`."""
        matrices = any(len(weight.axes) > 1 for weight in self.spec.weights)
        return 6 if matrices and not self._skips_zeros else 1

    def kernel(self, name: Kernel[R]) -> Bound[R]:
        """The kernel for these rows: its sparse form if they are sparse and it has one."""
        X = self.samples.X
        dense = not (self.samples.sparse and self.kernels.has(name.sparse))
        name, layout = (name, X.dtype.type.__name__) if dense else (name.sparse, layout_of(X))
        return Bound(self.kernels.get(name, layout), dense, self.kernels.limit(name, layout))

    def merged(
        self, function: Callable[..., R], *inputs: Any, combine: Callable[[R, R], R] = operator.add
    ) -> R:
        """`function(problem, *inputs)`, where `combine` joins its results for parts of the data."""
        return function(self, *inputs)

    def over_pieces(self, function: Callable[[slice], R], factor: float = 1) -> Iterator[R]:
        """Call `function`, in threads, on fixed slices of `samples.rows`; results come in order.

        `factor` is how many times the cost of a score it spends on each row.
        """
        # Each piece has a gradient of its own, which must not cost more than its rows.
        work = self.row_work / self.pace
        pieces = threads.slices(len(self.samples), work * factor, math.ceil(4 * self.size / work))
        return threads.in_order(function, pieces, self.threads)

    def _accumulate(
        self, add: Callable[[Data, Floats], R], *, dense: bool
    ) -> Iterator[tuple[list[R], Floats]]:
        """For each piece, the results of `add`, and the vector that it added to."""

        def piece(part: slice) -> tuple[list[R], Floats]:
            total = np.zeros(self.size, self.spec.precision)
            calls = self.samples.arguments(self.samples.rows[part], dense=dense)
            return [add(data, total) for _, data in calls], total

        return self.over_pieces(piece)

    def loss(self, weights: Floats, *, with_gradient: bool = True) -> Evaluation:
        """J without the penalty. Terms in means count here, wherever the author wrote them."""
        if self.spec.coupled:
            return Evaluation(*self.coupling.loss(weights, with_gradient=with_gradient))
        if self.spec.grouped:
            scores, max_score = self.outputs(interface.SCORES, weights, 1)
            _, value, slopes = self.groups.at(scores[0])
            gradient = (
                self._pullback(slopes).loss(weights).gradient if with_gradient else 0 * weights
            )
            return Evaluation(value, gradient, max_score)
        return self.merged(Problem._own_loss, weights, with_gradient, combine=Evaluation.joined)

    def _own_loss(self, weights: Floats, with_gradient: bool) -> Evaluation:
        value, gradient, max_score = 0.0, np.zeros(self.size), 0.0
        kernel = self.kernel(interface.LOSS_GRADIENT)
        fixed = (
            self.rounded(weights),
            self.constant_array,
            self.shapes.array,
            self.scale,
            with_gradient,
        )
        with np.errstate(all="ignore"):
            for results, part in self._accumulate(
                lambda data, total: kernel.call(*data + fixed, total), dense=kernel.dense
            ):
                if with_gradient:
                    gradient += part
                for cost, far in results:
                    value, max_score = value + cost, float(np.maximum(max_score, far))
        return Evaluation(value, gradient, max_score)

    def penalty(self, weights: Floats) -> Evaluation:
        gradient = np.zeros(self.size)
        if not self.kernels.has(interface.PENALTY_GRADIENT):
            return Evaluation(0.0, gradient, 0.0)
        fixed = self.constant_array, self.shapes.array, self.share
        gradient = self.rounded(gradient)
        value = self.kernels.get(interface.PENALTY_GRADIENT)(
            self.rounded(weights), *fixed, gradient
        )
        return Evaluation(self.share * value, np.asarray(gradient, np.float64), 0.0)

    def evaluate(self, weights: Floats, *, with_gradient: bool = True) -> Evaluation:
        """J and its gradient in one pass. Whether to trust them is for `is_sound` to say."""
        loss, penalty = self.loss(weights, with_gradient=with_gradient), self.penalty(weights)
        with np.errstate(all="ignore"):
            gradient = loss.gradient + penalty.gradient if with_gradient else loss.gradient
        return Evaluation(loss.value + penalty.value, gradient, loss.max_score)

    def is_sound(self, result: Evaluation) -> bool:
        """Whether a result is finite, and within the range where the kernel was validated."""
        finite = (
            math.isfinite(result.value + result.max_score) and np.isfinite(result.gradient).all()
        )
        return bool(finite) and result.max_score <= self.limit()

    def limit(self, *, with_hessian: bool = False) -> float:
        """The size of score up to which J and its derivatives were found to be accurate."""
        if self.spec.coupled:
            return self.coupling.inner.limit(with_hessian=with_hessian)
        if self.spec.grouped:
            return min(self.limit_of_terms(), self.kernel(interface.SCORES).limit)
        limit = self.kernel(interface.LOSS_GRADIENT).limit
        if with_hessian and self.kernels.has(interface.HESSIAN_PRODUCT):
            return min(limit, self.kernel(interface.HESSIAN_PRODUCT).limit)
        return limit

    def check_range(self, max_score: float, limit: float, when: str) -> None:
        """Explain a score beyond `limit` with an error, if it is finite or X is at fault."""
        if not math.isfinite(max_score):
            check_finite(self.samples.X)
        elif max_score > limit:
            raise TrainingError(
                f"{when}, a score or an activation's input reached {max_score:.4g}, but the "
                f"formulas of `{self.spec.name}` are accurate in float64 only up to ±{limit:g}. "
                "Standardise the features, add a penalty, or restate the formula with `softplus`, "
                "`log1p` or `expm1`."
            )

    def loss_product(self, weights: Floats, direction: Floats) -> Floats:
        """The Hessian of J without the penalty, times `direction`."""
        if self.spec.coupled:
            return self.coupling.product(weights, direction)
        if self.spec.grouped:
            scores = self.outputs(interface.SCORES, weights, 1)[0][0]
            changes = self.outputs(interface.SCORE_CHANGES, np.append(weights, direction), 1)[0][0]
            product = self._pullback(self.groups.curvature(scores)(changes)).loss(weights).gradient
            return product + self._pullback(self.groups.at(scores).slopes).loss_product(
                weights, direction
            )
        return self.merged(Problem._own_product, weights, direction)

    def _own_product(self, weights: Floats, direction: Floats) -> Floats:
        product = np.zeros(self.size)
        if self.kernels.has(interface.HESSIAN_PRODUCT):
            kernel = self.kernel(interface.HESSIAN_PRODUCT)
            weights, direction = self.rounded(weights), self.rounded(direction)
            fixed = weights, self.constant_array, self.shapes.array, self.scale, direction
            for _, part in self._accumulate(
                lambda data, total: kernel.call(*data + fixed, total), dense=kernel.dense
            ):
                product += part
        return product

    def penalty_product(self, weights: Floats, direction: Floats) -> Floats:
        weights, direction, product = map(self.rounded, (weights, direction, np.zeros(self.size)))
        if self.kernels.has(interface.PENALTY_PRODUCT):
            fixed = self.constant_array, self.shapes.array, self.share
            self.kernels.get(interface.PENALTY_PRODUCT)(weights, *fixed, direction, product)
        return np.asarray(product, np.float64)

    def hessian_times(self, weights: Floats, direction: Floats) -> Floats:
        return self.loss_product(weights, direction) + self.penalty_product(weights, direction)

    def scores(self, weights: Floats) -> Floats:
        """g, with a column for each sample and a row for each class, or one row."""
        return self._outputs(interface.SCORES, weights, self.score_count)

    def predictions(self, weights: Floats) -> Floats:
        """The classes' log probabilities, or the value, with a column for each sample."""
        height = len(prediction_outputs(self.spec)) * self.score_count
        return self._outputs(interface.PREDICTIONS, weights, height)

    def _outputs(self, name: Kernel[Outputs], weights: Floats, height: int) -> Floats:
        out, max_score = self.outputs(name, weights, height)
        self.check_range(max_score, self.kernel(name).limit, "while predicting")
        return out

    def outputs(self, name: Kernel[Outputs], weights: Floats, height: int) -> tuple[Floats, float]:
        """What a kernel with a result for each sample gives, unchecked, and the largest score."""
        kernel, out = self.kernel(name), np.empty((height, len(self.samples)))
        fixed = self.rounded(weights), self.constant_array, self.shapes.array

        def piece(part: slice) -> float:
            max_scores, rows = [], self.samples.rows[part]
            for place, (X, target, _, some) in self.samples.arguments(rows, dense=kernel.dense):
                values = self.kernels.blank((height, len(some)))
                max_scores.append(kernel.call(X, target, some, *fixed, values))
                out[:, part][:, place] = values
            return _largest(max_scores)

        return out, _largest([0.0, *self.over_pieces(piece)])

    def loss_terms(
        self, rows: Rows, predictors: Floats, direction: Floats | None = None
    ) -> LossTerms:
        """The loss of each of `rows` at any given predictors. Needs the kernel `loss_terms`."""
        samples, kernel = self._terms_kernel
        direction = np.ones(predictors.shape) if direction is None else direction
        parts, blank = [], self.kernels.blank
        for place, (X, target, _, some) in samples.arguments(rows, dense=True):
            at, along = (np.ascontiguousarray(array[:, place]) for array in (predictors, direction))
            results = blank((1, len(some))), blank(at.shape), blank(at.shape)
            fixed = self.constant_array, self.shapes.array_for_terms
            kernel.call(X, target, some, *fixed, at, along, *results)
            parts.append(results)
        loss, slope, curvature = (
            parts[0] if len(parts) == 1 else map(np.hstack, zip(*parts, strict=True))
        )
        return LossTerms(loss[0], slope, curvature)

    @property
    def compiled_terms(self) -> tuple[object, tuple[object, ...]] | None:
        """What compiled code needs to call `loss_terms` on all the rows, unless that reads X."""
        from prspec.kernels.support import entry_point, types_of  # only now, since it loads Numba

        samples, kernel = self._terms_kernel
        if samples is self.samples:
            return None
        ((_, (X, target, _, rows)),) = samples.arguments(samples.rows, dense=True)
        given = X, target, rows, self.constant_array, self.shapes.array_for_terms
        if (key := (kernel.call, types_of(*given))) not in _entry_points:
            _entry_points[key] = entry_point(kernel.call, None, *given, *np.empty((5, 1, 1)))
        return _entry_points[key], given

    def limit_of_terms(self) -> float:
        """The size of the predictors up to which `loss_terms` was found to be accurate."""
        return (
            self.kernels.limit(interface.GROUPS)
            if self.spec.grouped
            else self._terms_kernel[1].limit
        )

    @cached_property
    def _terms_kernel(self) -> tuple[Samples, Bound[interface.LossTerms]]:
        """Unless the loss reads features, one compiled form serves every layout of X."""
        reads = _terms_read_features(self.spec)
        samples = self.samples if reads else replace(self.samples, X=np.empty((1, 1)))
        layout = samples.X.dtype.type.__name__
        call = self.kernels.get(interface.LOSS_TERMS, layout)
        limit = self.kernels.limit(interface.LOSS_TERMS, layout)
        return samples, Bound(call, True, limit)

    def design(self, rows: Rows, weights: Floats) -> Floats:
        """Y, dense: the gradient of the score for each of `rows`. Needs the kernel `design`.

        With a score for each class, it is that of one class in its own weights.
        """
        kernel, shapes = self.kernel(interface.DESIGN), self.shapes.of_one_class
        Y = self.kernels.blank((len(rows), shapes.count))
        for place, (X, target, _, some) in self.samples.arguments(rows, dense=True):
            kernel.call(X, target, some, weights, self.constant_array, shapes.array, Y[place])
        return Y
