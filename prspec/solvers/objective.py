"""J as the solvers see it. All that reads samples is a sum over them, wherever they are."""

import math
import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple, Protocol, TypeVar

import numpy as np

from prspec.arrays import Floats, Integers
from prspec.errors import TrainingError
from prspec.kernels.design.derivatives import Derivatives, LossSums, Moments
from prspec.kernels.design.design import Design, has_design
from prspec.kernels.design.grouped import derivatives_of
from prspec.kernels.design.loops import centre_columns
from prspec.kernels.linalg import EPSILON, RESOLUTION
from prspec.kernels.nonsmooth import Nonsmooth
from prspec.kernels.penalty import Penalty
from prspec.kernels.problem import Problem
from prspec.language.invariance import ignores_common_shift
from prspec.language.model import Value
from prspec.language.structure import structure_of
from prspec.solvers.centring import Centring

R = TypeVar("R")

#: What calling into the kernels costs, and a pass of a few milliseconds, in multiply-adds.
_CALL_WORK, _CHEAP_PASS = 100_000, 1e7
_NO_SHIFTS = np.empty((1, 0), np.int64)


class Journal(Protocol):
    """Results that a checkpoint holds. A solver that starts again retraces its steps from them."""

    def within(self, *names: object) -> "Journal": ...
    def remembered(self, compute: Callable[[], R], *inputs: object) -> R: ...


class Point(NamedTuple):
    weights: Floats
    #: J, or infinity where the kernels cannot be trusted.
    value: float
    #: That of J's smooth part.
    gradient: Floats
    max_score: float
    #: As in `LossSums`.
    moments: Floats | None = None


@dataclass(frozen=True, eq=False)
class Objective:
    problem: Problem
    #: If given, all weights here are those of the centred columns.
    centring: Centring | None = None
    #: If given, the loss's hinges are smoothed over it.
    radius: float | None = None
    #: Whether the Hessian leaves out the curvature of the score in the weights.
    gauss_newton: bool = False
    #: The problem of which this one is a smoothed copy, and whose validated range holds.
    original: Problem | None = None
    journal: Journal | None = None
    _given: list[tuple[Floats, LossSums, Floats]] = field(default_factory=list, init=False)
    _memo: dict[str, tuple[Floats, Floats]] = field(default_factory=dict, init=False)

    @property
    def size(self) -> int:
        return self.problem.size

    @property
    def count(self) -> int:
        return self.problem.count

    @property
    def resolution(self) -> float:
        """The least share of its terms at which a combination of columns is told from 0."""
        return RESOLUTION

    @cached_property
    def penalty(self) -> Penalty:
        return Penalty(self.problem)

    @property
    def l1(self) -> Floats | None:
        return self.penalty.l1

    @property
    def nonsmooth(self) -> Nonsmooth | None:
        return self.penalty.nonsmooth

    @property
    def proximal(self) -> bool:
        """Whether steps must heed absolute values, norms or constraints."""
        return self.l1 is not None or self.nonsmooth is not None

    @cached_property
    def linear(self) -> bool:
        """Whether the loss is a function of predictors that are all linear in the weights."""
        return self.problem.facts.linear and structure_of(self.problem.spec).split is not None

    @cached_property
    def convex(self) -> bool:
        """Rounding the kinks of `where` may leave a convex loss not quite so."""
        return self.problem.facts.convex

    @cached_property
    def quadratic(self) -> bool:
        """Whether the Hessian is the same everywhere."""
        facts = self.problem.facts
        return facts.loss == "quadratic" and (
            facts.penalty == "quadratic" or not self.penalty.general
        )

    @property
    def has_free_slopes(self) -> bool:
        """Whether more weights than a bias for each score have no penalty."""
        return bool(self.penalty.unpenalised.sum() > self.bias_count)

    @cached_property
    def has_ridge_bound(self) -> bool:
        """Whether the gradient alone bounds how far J can fall."""
        plain = self.linear and self.convex and not self.penalty.general
        return plain and not (self.proximal or self.has_free_slopes or self.radius or self.original)

    @property
    def bias_count(self) -> int:
        return math.prod(self.problem.shapes.shape(structure_of(self.problem.spec).score.formula))

    def _shiftable(self, chosen: np.ndarray, *factors: Floats) -> Integers:
        """Columns of `chosen` weights, one for each class, that have these `factors` alike."""
        design = self.design
        if not (
            design
            and self.problem.spec.per_class
            and ignores_common_shift((self.original or self.problem).spec)
        ):
            return _NO_SHIFTS
        owners = design.coefficients.owners
        alike = chosen[owners] & (owners >= 0)
        for values in (design.coefficients.factors, *(factor[owners] for factor in factors)):
            alike &= values == values[0]
        return np.ascontiguousarray(owners[:, alike.all(axis=0)])

    @cached_property
    def shifts(self) -> Integers:
        """Columns of weights, one for each class, whose mean is best at 0 whatever the data."""
        if not self.problem.spec.per_class:
            return _NO_SHIFTS
        return self._shiftable(self.penalty.quadratic, self.penalty.ridge)

    @property
    def shifts_of_loss(self) -> Integers:
        """Those whose mean the loss ignores, whatever the penalty makes of it."""
        return self._shiftable(np.ones(self.size, bool))

    def with_best_shift(self, weights: Floats) -> Floats:
        """Under an L1 term, a common shift of the classes is best at about their median."""
        if self.l1 is None or self.penalty.general or self.nonsmooth:
            return weights
        ridge, moved = self.penalty.ridge, self.outward(weights).copy()
        places = self._shiftable(self.l1 > 0, self.l1, ridge)
        own, count, first = moved[places], len(places), places[0]
        # Beside a ridge, it is the median of the weights and of the minima of the pieces between.
        balance = (count - 2.0 * np.arange(count + 1))[:, None]
        pulls = np.where(balance == 0, 0, balance * self.l1[first] / (count * ridge[first]))
        minima = own.mean(axis=0) * (ridge[first] > 0) + pulls
        shift = np.sort(np.vstack([own, minima]), axis=0)[count]
        moved[places] -= shift
        return self.inward(moved) if shift.any() else weights

    def without_shift(self, weights: Floats) -> Floats:
        if not self.shifts.size:
            return weights
        return self.inward(centre_columns(self.outward(weights).copy(), self.shifts))

    @cached_property
    def derivatives(self) -> Derivatives:
        """For rows that are elsewhere, this tells only their shape and their costs."""
        return derivatives_of(self.problem, *self._settings)

    @property
    def design(self) -> Design | None:
        return self.derivatives if isinstance(self.derivatives, Design) else None

    @cached_property
    def _settings(self) -> tuple[bool, Floats | None, float | None]:
        designed = (self.linear or self.gauss_newton) and has_design(self.problem)
        return designed, self.centring.centre if self.centring else None, self.radius

    def total(
        self,
        name: str,
        function: Callable[..., R],
        *inputs: object,
        combine: Callable[[R, R], R] = operator.add,
    ) -> R:
        """`function(derivatives, *inputs)` over all batches. A checkpoint knows its `name`."""

        def compute() -> R:
            if self.problem.in_memory:
                return function(self.derivatives, *inputs)
            given = self._settings, function, inputs
            return self.problem.merged(_on_batch, *given, combine=combine)

        key = f"sum of {name}", self._settings[0], self.radius, *inputs
        return self.journal.remembered(compute, *key) if self.journal else compute()

    def _method(self, name: str, *inputs: object) -> Floats:
        result: Floats = self.total(name, getattr(type(self.derivatives), name), *inputs)
        return result

    # The loss.

    def loss(self, weights: Floats) -> LossSums:
        if self._given and np.array_equal(self._given[0][0], weights):
            return self._given[0][1]
        method = type(self.derivatives).loss
        return LossSums(*self.total("loss", method, weights, combine=LossSums.joined))

    def loss_matrix(
        self, weights: Floats, only: Integers | None = None, *, metric: bool = False
    ) -> Floats:
        """With `metric`: how far a change of the weights moves the scores."""
        if (
            self._given
            and only is None
            and not metric
            and np.array_equal(self._given[0][0], weights)
        ):
            return self._given[0][2]
        if metric and not self.design:
            diagonal = self.loss_diagonal(weights)
            return np.diag(diagonal if only is None else diagonal[only])
        if only is not None or not ((self.linear and metric) or self.quadratic):
            return self._method("hessian", weights, only, metric)
        return self._kept(f"matrix {metric}", None, "hessian", weights, None, metric)

    def loss_product(self, weights: Floats, directions: Floats, *, metric: bool = False) -> Floats:
        if metric and not self.has_metric:
            return self.loss_diagonal(weights) * directions
        return self._method("product", weights, directions, metric)

    def loss_diagonal(self, weights: Floats, *, metric: bool = False) -> Floats:
        """Something positive that is as near to the diagonal as can be had cheaply."""
        if self.has_metric:
            fixed = (self.linear and metric) or self.quadratic
            key = f"diagonal {metric}", None if fixed else weights
            return self._kept(*key, "diagonal", weights, metric)
        variance = self._kept("variance", weights, "diagonal", weights)
        _, squared_slope, curvature = self._moments(weights)
        ratio = curvature / squared_slope if squared_slope and curvature else 1.0
        # A unit that is saturated now has no variance, but must not be given steps without bound.
        least = 0.0 if self.linear else (1e-2 * np.median(variance) or variance.mean() or 1.0)
        return np.asarray(ratio * (variance + least))

    def column_sums(self, weights: Floats) -> Floats:
        """Of a design: each weight's curvature with the bias of its own predictor."""
        return self._kept(
            "column sums", None if self.quadratic else weights, "column_sums", weights
        )

    def _moments(self, weights: Floats) -> Floats:
        return self._kept("moments", weights, "moments", weights)

    def _kept(self, key: str, at: Floats | None, name: str, *inputs: object) -> Floats:
        """A result that holds `at` some weights, or at all."""
        if key not in self._memo or (at is not None and self._memo[key][0] is not at):
            self._memo[key] = np.empty(0) if at is None else at, self._method(name, *inputs)
        return self._memo[key][1]

    @property
    def has_metric(self) -> bool:
        return bool(self.design and self.design.is_cheap)

    # J.

    def at(self, weights: Floats) -> Point:
        loss, (penalty, pull) = self.loss(weights), self.penalty.at(weights)
        value, gradient = loss.value + penalty, loss.gradient + pull
        sound = math.isfinite(value + loss.max_score) and bool(np.isfinite(gradient).all())
        sound = sound and loss.max_score <= self.limit
        return Point(weights, value if sound else math.inf, gradient, loss.max_score, loss.moments)

    def given(self, weights: Floats, loss: LossSums, matrix: Floats) -> Point:
        """A point at which compiled code has found the loss and its Hessian. They are kept."""
        self._given[:] = [(weights, loss, matrix)]
        return self.at(weights)

    def value(self, weights: Floats) -> float:
        """J alone, which may have no gradient there, as a norm has none at 0."""
        return self.loss(weights).value + self.penalty.value(weights)

    def first(self, weights: Floats) -> Point:
        """The starting point, or an error that says why J has no value there."""
        point = self.at(weights)
        if point.value == math.inf:
            self.check_range(point.max_score, "at the initial weights")
            raise TrainingError(
                "the criterion or its gradient has no finite value at the initial weights. A "
                "formula overflows or is outside its domain (a log or a root of a negative "
                "number, or 0/0). Check the constants and the targets, or start elsewhere."
            )
        return point

    @cached_property
    def limit(self) -> float:
        """The size of score up to which the kernels were found to be accurate."""
        problem = self.original or self.problem
        self.problem.kernels.limit("structure")
        return problem.limit_of_terms() if structure_of(problem.spec).in_place else problem.limit()

    def check_range(self, max_score: float, when: str) -> None:
        (self.original or self.problem).check_range(max_score, self.limit, when)

    def moments(self, point: Point) -> Moments:
        return Moments(*(self._moments(point.weights) if point.moments is None else point.moments))

    def dispersion(self, point: Point, of_penalty: float) -> float:
        """The scale of J that its slopes show, and no constant or far outlier can change.

        For the usual losses it is a little below J. It is infinite where the slopes cannot tell.
        """
        slope, _, curvature = self.moments(point)
        of_loss = slope**2 / curvature / 2 if curvature else math.inf
        return float(of_loss + of_penalty)

    def penalty_scale(self, weights: Floats) -> float:
        if not self.penalty.general:
            return self.penalty.value(weights)
        absolute = self.penalty.absolute(weights)
        return float(abs(weights @ self.penalty.at(weights)[1]) / 2 + absolute)

    def gradient_noise(self, point: Point) -> Floats:
        """About how far rounding may move each entry of the gradient: that of its terms' sizes."""
        if self.has_metric:
            squares = (
                self.loss_diagonal(point.weights, metric=True) * self.moments(point).squared_slope
            )
        else:
            variance = self._kept("variance", point.weights, "diagonal", point.weights)
            squares = variance * self.problem.scale * self.problem.total_weight
        pull = self.nonsmooth.pulls if self.nonsmooth else 0 if self.l1 is None else self.l1
        pull = pull + np.abs(self.penalty.at(point.weights)[1])
        return np.asarray(4 * EPSILON * (np.sqrt(squares) + pull))

    def column_sizes(self, diagonal: Floats) -> Floats:
        """From a Hessian's diagonal, the sizes to which the data's own rounding is relative."""
        return np.sqrt(
            self.centring.uncentred(np.abs(diagonal)) if self.centring else abs(diagonal)
        )

    def outward(self, weights: Floats, *, change: bool = False) -> Floats:
        return self.centring.outward(weights, change=change) if self.centring else weights

    def inward(self, weights: Floats) -> Floats:
        return self.centring.inward(weights) if self.centring else weights

    def with_penalty(self, constants: Mapping[str, Value]) -> "Objective":
        """Under other values of constants that only the penalty reads."""
        other = replace(self, problem=self.problem.with_constants(constants))
        vars(other).update(derivatives=self.derivatives, limit=self.limit, _memo=self._memo)
        return other

    def thinned(self, stride: int) -> "Objective":
        """J as estimated from one sample in each `stride`."""
        if stride == 1:
            return self
        journal = self.journal and self.journal.within("thinned", stride)
        return replace(self, problem=self.problem.thinned(stride), journal=journal)

    # Costs, in multiply-adds.

    @property
    def pass_work(self) -> float:
        return _CALL_WORK + self.count * (self.problem.row_work + self.problem.group_work)

    @property
    def is_cheap(self) -> bool:
        """Whether a pass takes a few milliseconds at most, so that weights may be refined."""
        return self.pass_work < _CHEAP_PASS

    @property
    def matrix_work(self) -> float:
        """The cost of forming the Hessian and factorising it."""
        if not self.design:
            return 2 * self.size * self.pass_work
        gram = self.count * self.design.gram_work(self.design.coefficients.width)
        return 3 * _CALL_WORK + gram + self.size**3 / 30


def _on_batch(
    problem: Problem,
    settings: tuple[bool, Floats | None, float | None],
    function: Callable[..., R],
    inputs: tuple[object, ...],
) -> R:
    return function(derivatives_of(problem, *settings), *inputs)
