"""J's Hessian at a point: as a matrix, or as products for conjugate gradients."""

import math
from collections.abc import Callable
from copy import copy
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg.blas import daxpy

from prspec.arrays import Floats, Integers
from prspec.errors import TrainingError
from prspec.kernels import linalg
from prspec.kernels.linalg import Factor
from prspec.solvers import preconditioners
from prspec.solvers.objective import Objective

#: The most weights for which a matrix is formed at once, with a design and without; and if
#: conjugate gradients have failed.
MOST_WITH_DESIGN, MOST_BY_PRODUCTS, MOST_IF_NEEDED = 1500, 300, 5000
_MOST_PRODUCTS = 500
#: Under a ridge, conjugate gradients are tried first if a matrix costs so many passes.
_DEAREST_MATRIX = 60
#: So few are factorised as fast as a factor is updated.
_FEW_WEIGHTS = 100
#: A Hessian is estimated from no fewer samples than this for each weight, nor in all.
_SAMPLES_EACH, _LEAST_EACH, _LEAST_SAMPLES, _LONGEST_STRIDE = 100, 12, 8000, 8
#: A null vector is known only to the rank's resolution, so its slope is this much noisier.
_NULL_NOISE = 1e4
#: Under a ridge, a gain of this share of J's scale is no rounding.
_CLEAR = 1e-10


class Tolerance(NamedTuple):
    """Decreases of J."""

    #: A point from which no more can be gained is optimal.
    allowed: float
    #: Steps are worth their cost until this is left.
    goal: float
    #: One that would matter to any user.
    scale: float


class Solution(NamedTuple):
    vector: Floats
    #: How much more the exact solution may gain.
    slack: float = 0.0
    #: Rows that span directions with no curvature, if the model falls along them.
    rays: Floats | None = None


class DenseHessian:
    """Over all the weights or `only` some. It adds `damping` times the metric."""

    def __init__(self, objective: Objective, weights: Floats, only: Integers | None = None) -> None:
        self.objective, self.weights, self.only, self.damping = objective, weights, only, 0.0
        self._of_loss = objective.loss_matrix(weights, only)
        #: Whether the loss has a finite curvature, as |r|^1.5 has not at r = 0.
        self._curved = bool(np.isfinite(self._of_loss.diagonal()).all())
        self._form()

    def _form(self) -> None:
        objective, of_loss = self.objective, self._of_loss
        if self.damping or not self._curved:
            metric = _finite(objective.loss_matrix(self.weights, self.only, metric=True))
            of_loss = self.damping * metric + (of_loss if self._curved else 0)
        self.matrix = objective.penalty.added_to(of_loss, self.weights, self.only)
        # A common shift of the classes needs no step, and rounding would make it a long one.
        shifts = objective.shifts
        if self.only is not None:
            shifts = np.searchsorted(self.only, shifts[:, np.isin(shifts, self.only).all(axis=0)])
        self._shifts, self._stiffness = shifts, self.diagonal[shifts].mean(axis=0) / len(shifts)
        self.matrix[shifts[:, None], shifts] += self._stiffness
        self.sizes = self._restricted(objective.column_sizes(self._whole(self.diagonal)))
        self._factor: Factor | None = None
        self._is_refined = False
        self._face: tuple[np.ndarray, Factor] | None = None
        #: A direction in which J curves down. Such curvature is turned round in `matrix`.
        self.downhill: Floats | None = None
        if not objective.convex:
            self._factor = linalg.cholesky(self.matrix, self.sizes)
            if not self._factor.is_trusted:
                self.matrix, self.downhill = linalg.made_positive(self.matrix)
                self._factor = self._factor if self.downhill is None else None

    @property
    def diagonal(self) -> Floats:
        return self.matrix.diagonal()

    def damped(self, damping: float) -> "DenseHessian":
        other = copy(self)
        other.damping = damping
        other._form()
        return other

    def _whole(self, vectors: Floats) -> Floats:
        if self.only is None:
            return vectors
        whole = np.zeros((*vectors.shape[:-1], self.objective.size))
        whole[..., self.only] = vectors
        return whole

    def _restricted(self, vectors: Floats) -> Floats:
        return vectors if self.only is None else vectors[..., self.only]

    def _from_rows(self, directions: Floats) -> Floats:
        if self.downhill is not None:
            return directions @ self.matrix
        given = self.objective, self.weights, self.damping, self._curved
        product = self._restricted(_product(*given, self._whole(directions)))
        held = directions[:, self._shifts].sum(axis=1, keepdims=True)
        product[:, self._shifts] += self._stiffness * held
        return product

    @property
    def factor(self) -> Factor:
        factor = self._factor or linalg.cholesky(self.matrix, self.sizes)
        if not (factor.is_trusted or self._is_refined):
            factor = linalg.refined(factor, self._from_rows, self.sizes, self.objective.resolution)
            self._is_refined = True
        self._factor = factor
        return factor

    def times(self, vector: Floats) -> Floats:
        if not self._is_refined:
            return self.matrix @ vector
        root = self.factor.root
        return np.asarray((root @ vector) @ root)

    @property
    def is_regular(self) -> bool:
        """Whether the matrix alone determines every weight."""
        return self.factor.is_trusted and not self._is_refined

    def _of_face(self, free: np.ndarray) -> Factor:
        """An active-set method drops a few weights at a time, which needs no new factorisation."""
        if self._face is not None:
            last, factor = self._face
            if np.array_equal(last, free):
                return factor
            dropped = last.sum() - free.sum()
            if (
                factor.rank == last.sum() > _FEW_WEIGHTS
                and 0 < dropped < factor.rank / 20
                and last[free].all()
            ):
                self._face = free, factor.without(~free[last])
                return self._face[1]
        factor = linalg.cholesky(self.matrix[free][:, free], self.sizes[free])
        if not factor.is_trusted:
            root, resolution = self.factor.root[:, free], self.objective.resolution
            factor = linalg.of_root(root, self.sizes[free], resolution)
        self._face = free, factor
        return factor

    def solve(
        self, right: Floats, noise: Callable[[], Floats], free: np.ndarray | None = None
    ) -> Solution:
        """With `free`, a mask, the other entries of the solution are held at 0."""
        if free is None or free.all():
            free, factor = np.ones(len(right), bool), self.factor
        else:
            factor = self._of_face(free)
        vector = np.zeros(len(right))
        vector[free] = factor.solve(right[free], lambda: noise()[free])
        if factor.rank == free.sum():
            return Solution(vector)
        null = np.zeros((len(factor.null), len(right)))
        null[:, free] = factor.null
        if not falls_along(null, right, noise()).any():
            return Solution(vector)
        return Solution(vector, math.inf, null)


def falls_along(null: Floats, slopes: Floats, noise: Floats) -> Floats:
    """The slope along each null vector, or 0 if that is rounding."""
    along = null @ slopes
    return np.where(np.abs(along) > _NULL_NOISE * (np.abs(null) @ noise), along, 0.0)


class IterativeHessian:
    """Solves by preconditioned conjugate gradients."""

    downhill = None

    def __init__(
        self,
        objective: Objective,
        weights: Floats,
        tick: Callable[[], None],
        most: int,
        low_rank: bool,
    ) -> None:
        """It takes `most` products for a solution. `low_rank` asks for that preconditioner."""
        self.objective, self.weights, self.damping = objective, weights, 0.0
        self._tick, self._most, self._low_rank = tick, most, low_rank
        self._of_loss = objective.loss_diagonal(weights)
        self._curved = bool(np.isfinite(self._of_loss).all())
        #: Holds whether any solution ran out of products, with or without damping.
        self._exhausted = [False]

    @property
    def exhausted(self) -> bool:
        return self._exhausted[0]

    def damped(self, damping: float) -> "IterativeHessian":
        other = copy(self)
        other.damping = damping
        for name in ("diagonal", "_preconditioner"):
            vars(other).pop(name, None)
        return other

    @cached_property
    def diagonal(self) -> Floats:
        objective, of_loss = self.objective, self._of_loss if self._curved else 0.0
        if self.damping or not self._curved:
            metric = _finite(objective.loss_diagonal(self.weights, metric=True))
            of_loss = of_loss + self.damping * metric
        return np.asarray(of_loss + np.abs(objective.penalty.diagonal(self.weights)))

    @cached_property
    def _preconditioner(self) -> preconditioners.Preconditioner:
        given = self.objective, self.weights, self.diagonal
        if not self._curved:
            return preconditioners.Jacobi(*given)
        if self._low_rank:
            return preconditioners.LowRank(*given, self.damping)
        return preconditioners.BlockJacobi(*given, self.damping)

    def times(self, vector: Floats) -> Floats:
        return np.asarray(self.products(vector[None])[0])

    def products(self, directions: Floats) -> Floats:
        self._tick()
        return _product(self.objective, self.weights, self.damping, self._curved, directions)

    def solve(
        self,
        right: Floats,
        noise: Callable[[], Floats],
        tolerance: Tolerance,
        free: np.ndarray | None = None,
    ) -> Solution:
        given = self.times, self._preconditioner, self.diagonal, right, noise, tolerance
        return self.conjugate_gradients(*given, 1.0 if free is None else free)

    def conjugate_gradients(
        self,
        times: Callable[[Floats], Floats],
        inverse: preconditioners.Preconditioner,
        diagonal: Floats,
        right: Floats,
        noise: Callable[[], Floats],
        tolerance: Tolerance,
        mask: np.ndarray | float = 1.0,
    ) -> Solution:
        """Stops when the step is a good one, or the most that it could gain is small."""
        solution, residual, gain = np.zeros(len(right)), right * mask, 0.0

        def masked(vector: Floats) -> Floats:
            return vector if isinstance(mask, float) else vector * mask

        direction = masked(inverse(residual))
        size = first = float(residual @ direction)
        accuracy = min(0.2, max((abs(first) / (tolerance.scale or math.inf)) ** 0.25, 0.01))
        if self.objective.has_ridge_bound:  # then the slack tells when the last step is good enough
            accuracy = 1e-5 if self.objective.quadratic else min(0.3, 2 * accuracy**0.8)

        @cache
        def rounding() -> tuple[Floats, float]:
            errors = 10 * noise()
            return errors, float(np.sum(errors**2 / np.where(diagonal, diagonal, np.inf)))

        # A ridge keeps the rounding small, so it need not be measured while the residual is not.
        clear = _CLEAR * tolerance.scale if self.objective.has_ridge_bound else math.inf
        for _ in range(self._most):
            # Entry by entry too, since one with hardly any curvature would excuse all the others.
            is_rounding = size <= clear and size <= rounding()[1]
            is_rounding = is_rounding and bool((np.abs(residual) <= 10 * rounding()[0]).all())
            slack = 0.0 if is_rounding else inverse.most_gain(residual, size)
            decided = gain > tolerance.allowed or gain + slack <= tolerance.allowed
            if (
                not slack
                or gain + slack <= tolerance.goal
                or (decided and (size <= accuracy**2 * first or slack <= tolerance.goal / 4))
            ):
                return Solution(solution, slack)
            product = masked(times(direction))
            curvature = float(direction @ product)
            least = self.objective.resolution**2 * float(
                np.einsum("i,i,i", direction, direction, diagonal)
            )
            if not curvature > least:
                if curvature < -least and not self.objective.convex:
                    return Solution(solution - size / curvature * direction, slack)
                if falls_along(direction[None], right, noise()).any():
                    return Solution(solution, math.inf, direction[None])
                # A weight with next to no curvature may have drowned the others' slopes.
                real = (np.abs(residual) > rounding()[0]) & (diagonal > 0)
                left = float(np.max(residual[real] ** 2 / diagonal[real], initial=0)) / 2
                self._exhausted[0] |= left > tolerance.allowed >= gain
                # Or only rounding is left, and it may have been all that the steps followed.
                return Solution(solution if gain > tolerance.allowed else 0 * solution, gain + left)
            solution = daxpy(direction, solution, a=size / curvature)
            residual = daxpy(product, residual, a=-size / curvature)
            gain += size**2 / curvature / 2
            preconditioned = masked(inverse(residual))
            size, before = float(residual @ preconditioned), size
            direction = daxpy(direction, preconditioned, a=size / before)
        self._exhausted[0] = True
        return Solution(solution, inverse.most_gain(residual, size))


Hessian = DenseHessian | IterativeHessian


def _product(
    objective: Objective, weights: Floats, damping: float, curved: bool, directions: Floats
) -> Floats:
    product = objective.penalty.times(weights, directions)
    if curved:
        product += objective.loss_product(weights, directions)
    if damping:
        product = product + damping * objective.loss_product(weights, directions, metric=True)
    return product


def _finite(metric: Floats) -> Floats:
    if not np.isfinite(metric).all():
        raise TrainingError("the features are too large to square: standardise them")
    return metric


def most_for_a_matrix(objective: Objective) -> int:
    return MOST_WITH_DESIGN if objective.design else MOST_BY_PRODUCTS


class Hessians:
    """Forms each Hessian of a run in the cheapest way that has not yet failed."""

    def __init__(
        self, objective: Objective, tick: Callable[[], None], *, sampled: bool, escalations: int = 0
    ) -> None:
        """If `sampled`, a large set's matrix may come from some of its rows."""
        self._objective, self._tick, self._low_rank = objective, tick, False
        design, size = objective.design, objective.size
        self.dense = size <= most_for_a_matrix(objective)
        # An interior-point method solves too many systems for conjugate gradients.
        few_solves = objective.nonsmooth is None or objective.nonsmooth.separable
        if design and design.coefficients.linear > 1 and objective.problem.in_memory and few_solves:
            self.dense = size <= MOST_BY_PRODUCTS  # the matrix costs the square of the classes
        if objective.has_ridge_bound and objective.problem.in_memory:
            self.dense &= objective.matrix_work < _DEAREST_MATRIX * objective.pass_work
        self.stride = 1
        if sampled and self.dense and objective.matrix_work > objective.pass_work:
            each = max(_SAMPLES_EACH * min(1, _FEW_WEIGHTS / size), _LEAST_EACH)
            enough = max(_LEAST_SAMPLES, int(each * size))
            if objective.problem.group_work > _LEAST_SAMPLES:  # a row is in thousands of pairs
                enough //= 4
            self.stride = min(max(objective.count // enough, 1), _LONGEST_STRIDE)
        self.sample = objective.thinned(self.stride)
        self._last: Hessian | None = None
        self.escalations = 0
        for _ in range(escalations):
            self.escalate()

    def at(self, weights: Floats) -> Hessian:
        last, objective = self._last, self.sample
        if last is None or not (last.weights is weights or objective.quadratic):
            self._tick()
            self._last = last = None  # fresh memory is slow, so the old matrix is freed first
            if self.dense:
                self._last = last = DenseHessian(objective, weights)
            else:
                given = self._tick, self._most_products, self._low_rank
                self._last = last = IterativeHessian(objective, weights, *given)
        return last

    @property
    def _most_products(self) -> int:
        """Conjugate gradients may take about as long as what would replace them."""
        objective, most = self._objective, _MOST_PRODUCTS
        if self._may_use_low_rank:
            most = preconditioners.LowRank.cost_in_passes(objective)
        elif self._may_form_matrix:
            most = int(objective.matrix_work / objective.pass_work / 2)
        return min(max(most, 50), _MOST_PRODUCTS)

    @property
    def _may_use_low_rank(self) -> bool:
        return not self._low_rank and preconditioners.LowRank.applies(self._objective)

    @property
    def _may_form_matrix(self) -> bool:
        objective = self._objective
        return not self.dense and objective.has_metric and objective.size <= MOST_IF_NEEDED

    def escalate(self) -> bool:
        """Go on to a more exact way, if there is one."""
        if self.stride > 1:
            self.stride, self.sample = 1, self._objective
        elif not self.dense and self._may_use_low_rank:
            self._low_rank = True
        elif self._may_form_matrix:
            self.dense = True
        else:
            return False
        self._last, self.escalations = None, self.escalations + 1
        return True
