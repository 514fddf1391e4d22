"""How the weights that minimise J would vary from one sample of rows to the next.

H is J's own Hessian, the penalty's included, over the weights that no kink holds. All is computed
along directions Z with Z·H·Zᵀ = I, so that nearly dependent columns cost their digits only once.
"""

import math
from dataclasses import replace
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
from scipy.linalg import eigh

from prspec.arrays import Floats, Integers, Vector
from prspec.errors import DataError
from prspec.kernels import linalg
from prspec.kernels.design import gradients
from prspec.kernels.design.derivatives import Derivatives
from prspec.kernels.design.design import Design
from prspec.kernels.nonsmooth import Nonsmooth
from prspec.kernels.problem import Problem
from prspec.language.model import COUPLED
from prspec.language.structure import structure_of
from prspec.language.syntax import COMPARISONS, names_in, walk
from prspec.solvers import divergence
from prspec.solvers.coupled import objective_of
from prspec.solvers.faces import Face
from prspec.solvers.hessians import MOST_IF_NEEDED
from prspec.solvers.objective import Objective
from prspec.solvers.optimality import Check, Step

Errors = Literal["robust", "model", "least-squares"]

#: With no lesser pivot, Gram matrices have digits enough, and the rows need not be asked again.
_AMPLE = 1e-5
#: Where the loss has less than this share of J's curvature, the penalty alone decides.
_NO_SHARE = 1e-8
#: The resolution of a curvature that is a difference of terms, as between cut points and a score.
_COARSE = 1e-6
_BRANCHES = {"abs", "sign", "max", "min", "max_over", "min_over", *COMPARISONS}


def held_weights(objective: Objective, weights: Floats) -> Vector:
    """Whether each is at a kink of the penalty, or in an inequality that is tight."""
    held = np.zeros(len(weights), bool)
    if part := objective.nonsmooth:
        held[part.column[(part.held(weights) & ~part.is_equality)[part.block[part.row]]]] = True
    return held if objective.l1 is None else held | ((objective.l1 > 0) & (weights == 0))


def has_kinks(problem: Problem) -> bool:
    """What is not proved smooth still is, where it has a value, if no weight picks a branch."""
    spec = problem.spec
    read = spec.needed_for("loss") | spec.needed_for(COUPLED)
    bodies = (spec.formulas[name].body for name in read & spec.learned & spec.formulas.keys())
    parts = (part for body in bodies for part in walk(body) if names_in(part) & spec.learned)
    kinds = {getattr(part, "function", None) or getattr(part, "reducer", None) for part in parts}
    return problem.facts.loss == "kinked" and not _BRANCHES.isdisjoint(kinds)


class Variation(NamedTuple):
    """The covariance is Zᵀ·`matrix`·Z."""

    matrix: Floats
    #: Of Student's t; infinite for the normal distribution.
    freedom: float = math.inf
    groups: int = 0
    #: If it is an estimate from so many random blocks of rows.
    blocks: int = 0

    @classmethod
    def of_groups(cls, slopes: Floats, count: int) -> "Variation":
        if count < 2:
            raise DataError("errors by group need at least two groups, and there is one")
        return cls(slopes.T @ slopes * count / (count - 1), count - 1, count)


class NoMinimumError(Exception):
    """J curves down, or has no finite curvature."""


class Minimum:
    """J near given weights. Vectors are in the spec's own weights, unless they are private."""

    def __init__(self, problem: Problem, weights: Floats, *, gauss_newton: bool = False) -> None:
        objective = replace(objective_of(problem), gauss_newton=gauss_newton)
        self.objective, self._weights = objective, objective.inward(weights)
        self.held = held_weights(objective, weights)
        self._free, part = np.flatnonzero(~self.held), objective.nonsmooth
        face = part and Face(part, part.held(weights), np.ones(len(weights)))
        self._free = np.sort(face.free) if face else self._free
        if len(self._free) > MOST_IF_NEEDED:
            raise DataError(
                f"standard errors for {len(self._free):,} weights are not supported; the limit is "
                f"{MOST_IF_NEEDED:,}. Use fewer features, or an L1 penalty."
            )
        #: Rows that span the moves of the free weights, if ties or equations bind them.
        self._basis = None
        if face and not face.is_mask:
            self._basis = face.expanded(np.eye(face.dimension))[:, self._free]
            self.held[self._free] |= ~self._basis.any(axis=0)
        if face:
            self.held |= face.variable < 0
        self._point = objective.at(self._weights)
        objective.check_range(self._point.max_score, "at the fitted weights")
        penalty, self._pull = objective.penalty.at(self._weights)
        #: The sum of the rows' losses.
        self.loss = (self._point.value - penalty) / problem.scale
        of_kinks = self._of_kinks(objective)
        self._gradient, self._pull = self._point.gradient + of_kinks, self._pull + of_kinks
        self._whiten()

    def _of_kinks(self, objective: Objective) -> Floats:
        """The gradient of the absolute values and the norms, where they have one."""
        if part := objective.nonsmooth:
            unit, _ = _open_norms(part, self._weights)
            return part.transposed(part.strength[part.block] * unit)
        return np.sign(self._weights) * (0.0 if objective.l1 is None else objective.l1)

    def _of_penalty(self) -> Floats:
        """Its Hessian over the free weights."""
        objective, free = self.objective, self._free
        matrix = objective.penalty.added_to(np.zeros((len(free),) * 2), self._weights, self._only)
        if (part := objective.nonsmooth) and part.is_group.any():
            unit, stiffness = _open_norms(part, self._weights)
            for row, place in zip(matrix, free, strict=True):
                change = part.times(1.0 * (np.arange(objective.size) == place))
                across = change - unit * part.by_block(unit * change)[part.block]
                row += part.transposed(stiffness * across)[free]
        return matrix

    @property
    def _only(self) -> Integers | None:
        return None if len(self._free) == self.objective.size else self._free

    def _whole(self, vectors: Floats) -> Floats:
        whole = np.zeros((len(vectors), self.objective.size))
        whole[:, self._free] = vectors if self._basis is None else vectors @ self._basis
        return whole

    def _reduced(self, slopes: Floats) -> Floats:
        """From those in the free weights to those along the basis."""
        return slopes if self._basis is None else slopes @ self._basis.T

    def _whiten(self) -> None:
        objective, weights, free = self.objective, self._weights, self._free
        if self.held.all():
            raise NoMinimumError
        of_loss, of_penalty = objective.loss_matrix(weights, self._only), self._of_penalty()
        diagonal = np.zeros(objective.size)
        diagonal[free] = of_loss.diagonal() + of_penalty.diagonal()
        sizes = objective.column_sizes(diagonal)[free]
        sizes = sizes if self._basis is None else np.linalg.norm(self._basis * sizes, axis=1)
        of_loss, of_penalty = (self._reduced(self._reduced(m).T) for m in (of_loss, of_penalty))
        matrix = of_loss + of_penalty
        if not (np.isfinite(matrix).all() and math.isfinite(self.loss)):
            raise NoMinimumError
        if not objective.convex and linalg.made_positive(matrix)[1] is not None:
            raise NoMinimumError

        def from_rows(directions: Floats) -> Floats:
            return self._reduced(objective.loss_product(weights, self._whole(directions))[:, free])

        # Only YᵀDY with one predictor has no more than the square of rounding along its null space.
        exact = objective.design and structure_of(objective.problem.spec).one_score
        resolution = linalg.RESOLUTION if exact else _COARSE
        factor = linalg.factorise(
            matrix, lambda Z: from_rows(Z) + Z @ of_penalty, sizes, resolution
        )
        if not factor.rank:
            raise NoMinimumError
        Z, self._ample = factor.inverse_root, factor.least > _AMPLE
        seen = (Z @ of_loss if self._ample else from_rows(Z)) @ Z.T
        seen = (seen + seen.T) / 2
        try:
            shares, turn = eigh(seen, seen + Z @ of_penalty @ Z.T)
        except np.linalg.LinAlgError:
            raise NoMinimumError from None
        self._Z = self._whole(turn.T @ Z)
        null = factor.null / np.linalg.norm(factor.null * factor.units, axis=1, keepdims=True)
        self._null = np.vstack([self._whole(null), self._Z[np.abs(shares) < _NO_SHARE]])
        #: The number of weights that the data determine; less, as far as a penalty shrinks them.
        self.parameters = float(shares.sum()) if of_penalty.any() else float(factor.rank)

    def _outward(self, vectors: Floats) -> Floats:
        moved = [self.objective.outward(vector, change=True) for vector in vectors]
        return np.reshape(moved, vectors.shape)

    @cached_property
    def Z(self) -> Floats:
        return self._outward(self._Z)

    @property
    def null(self) -> Floats:
        """Rows, of about the length of Z's, along which the loss does not change."""
        return self._outward(self._null)

    @property
    def step(self) -> Floats:
        """Newton's step, which at a minimum is nothing."""
        return -(self._Z @ self._gradient) @ self.Z

    @property
    def shrinkage(self) -> Floats:
        """How far the penalty has moved the weights, to first order."""
        return -(self._Z @ self._pull) @ self.Z

    @property
    def runs_away(self) -> bool:
        slopes = self._Z @ self._gradient
        step = Step(-slopes @ self._Z, float(slopes @ slopes) / 2)
        check = Check(self._point, 0.0, 1e-6 * abs(self._point.value), "", step)
        return not self.objective.proximal and divergence.runs_away(self.objective, check)

    def of_likelihood(self) -> Variation:
        return Variation(self.objective.problem.scale * np.eye(len(self._Z)))

    def of_least_squares(self) -> Variation:
        """Whatever factor the squared error has cancels between the loss and its curvature."""
        freedom = self.objective.problem.total_weight - self.parameters
        variance = 2 * self.loss / freedom if freedom > 1e-6 else math.nan
        return Variation(variance * self.of_likelihood().matrix, freedom)

    def slopes_under(self, problem: Problem) -> Floats:
        """Those along Z of another J, at the same weights."""
        other = replace(self.objective, problem=problem)
        return self._Z @ (other.at(self._weights).gradient + self._of_kinks(other))

    def robust(self, by_group: bool, rows: Problem) -> Variation:
        """For independent rows or groups. In `rows`, what stands for no repeats counts twice."""
        objective, weights, Z = self.objective, self._weights, self._Z
        spec, scale = rows.spec, rows.scale
        if spec.grouped:
            objective, weights, Z = _Plain(objective.problem), objective.outward(weights), self.Z
        elif structure_of(spec).split is not None and not spec.per_class:
            objective = replace(objective, gauss_newton=True)  # its Jacobian gives gradients too
        if self.objective.problem.total_weight * rows.score_count <= self.parameters:
            return Variation(np.full((len(Z), len(Z)), np.nan))  # every row is fitted exactly
        if by_group:
            given = gradients.along, weights, Z, True
            sums = objective.total("groups", *given, combine=gradients.joined)
            return Variation.of_groups(sums[:, :-1], int(np.count_nonzero(sums[:, -1])))
        objective = replace(objective, problem=rows)
        if self._ample and objective.design:
            products = objective.total("products", gradients.outer_products, weights, self._only)
            return Variation(scale * Z[:, self._free] @ products @ Z[:, self._free].T)
        return Variation(scale * objective.total("along", gradients.along, weights, Z, False))


def _open_norms(part: Nonsmooth, weights: Floats) -> tuple[Floats, Floats]:
    """For the rows of the norms that are not 0: their direction, and strength over length."""
    u, is_open = part.at(weights), part.is_norm & ~part.held(weights)
    lengths = np.where(is_open, part.lengths(u), np.inf)[part.block]
    return u / lengths, part.strength[part.block] / lengths


class _Plain(Objective):
    """Its sums come from the spec's own kernels, and not from a design."""

    linear = False


def is_squared_error(problem: Problem, weights: Floats) -> bool:
    """Whether each row's loss is a parabola in its one score, with a least value of 0."""
    objective = Objective(problem, gauss_newton=True)
    if not (structure_of(problem.spec).one_score and objective.design):
        return False
    loss, misfit = objective.total("misfit", _misfit, weights)
    return bool(misfit <= 1e-6 * loss)


def _misfit(batch: Derivatives, weights: Floats) -> Floats:
    assert isinstance(batch, Design)
    loss, (slope,), (curvature,) = batch.terms(slice(None), batch.all_predictors(weights))
    return np.array([loss, np.abs(loss - slope**2 / curvature / 2)]) @ batch.shares(slice(None))
