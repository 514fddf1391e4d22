"""Each row's predictors under the fit that leaves it out, by one Newton step from the whole fit.

With Z the predictors' gradients in coordinates where J's Hessian is the identity, A = ZZᵀ, and s
and D the row's slope and curvature, the step moves them by (I − AD)⁻¹(As − Zg). Here g is what
the penalty's larger or smaller share, beside the remaining rows, makes of J's gradient.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.linalg import qr, solve_triangular

from prspec.arrays import Floats, Integers
from prspec.errors import DataError
from prspec.kernels import linalg
from prspec.kernels.design.design import Design
from prspec.kernels.design.features import FeatureMatrix, every_row
from prspec.kernels.penalty import Penalty
from prspec.solvers.hessians import MOST_IF_NEEDED, MOST_WITH_DESIGN
from prspec.solvers.objective import Objective

#: A row whose leverage is this near to 1 is the only one to determine some weights.
_ALONE = 1e-7
_BLOCK_VALUES = 1 << 21


def refusal(cause: str) -> DataError:
    return DataError(
        f"leave-one-out from one fit is not supported {cause}. Give a number of folds instead."
    )


def check(objective: Objective) -> Design:
    problem, penalty, design = objective.problem, objective.penalty, objective.design
    causes = {
        "for a loss that reads other rows": problem.spec.coupled or problem.spec.grouped,
        "unless the scores are linear in the weights": not (objective.linear and design),
        "for a loss with a kink": problem.facts.loss == "kinked",
        "for norms, constraints or other kinks than those of an L1 penalty": penalty.kinked
        or penalty.nonsmooth,
        "with Kesler's construction": problem.samples.rivals > 1,
        "for a single row": problem.count < 2,
    }
    for cause in filter(causes.get, causes):
        raise refusal(cause)
    assert design is not None
    return design


class _Coordinates(NamedTuple):
    """A row of mean weight leaves the Hessian I and `gradient`; any other shifts both."""

    #: A column for each coordinate, over the weights that are free to move.
    basis: Floats
    gradient: Floats
    #: What each further mean weight adds to the gradient, and to the Hessian's diagonal.
    gradient_shift: Floats
    stiffness_shift: Floats


def predictors(objective: Objective, weights: Floats) -> Floats:
    """A row for each predictor and a column for each sample. NaN where the step cannot tell."""
    design, count, l1 = check(objective), objective.count, objective.l1
    found = design.all_predictors(weights)
    free = np.flatnonzero(np.ones(len(weights)) if l1 is None else (weights != 0) | (l1 == 0))
    if not len(free):
        return found
    shares = design.shares(slice(0, count))
    excess = shares / shares.mean() - 1 if np.ptp(shares) else np.zeros(count)
    basis, gradient, *shifts = _coordinates(objective, design, weights, free, even=not excess.any())
    columns, c = design.coefficients.only(free)
    changes = [c(column, change=True) for column in np.ascontiguousarray(basis.T)]
    W, bare = (np.stack(arrays, axis=1) for arrays in zip(*changes, strict=True))
    units, alone = np.eye(len(found)), 0
    length = max(1, _BLOCK_VALUES // (len(found) * (len(found) + len(gradient)) + c.width))
    for start in range(0, count, length):
        part = slice(start, min(start + length, count))
        Y, rows = design.matrix(part, weights)
        X = Y.X[rows][:, columns] if Y.sparse else Y.X[np.ix_(rows, columns)]
        Z = FeatureMatrix(X, Y.centre[columns]).times(every_row(X), W.reshape(-1, c.width))
        Z = Z.T.reshape(len(rows), c.linear, -1)
        Z = np.concatenate([Z, np.broadcast_to(bare, (len(rows), *bare.shape))], axis=1)
        here, more = np.ascontiguousarray(found[:, part]), excess[part, None]
        slopes = (design.terms(part, here).slope * shares[part]).T[..., None]
        bent = [design.terms(part, here, np.outer(u, np.ones(len(rows)))).curvature for u in units]
        D = np.multiply(bent, shares[part]).transpose(2, 0, 1)
        softer, pull = Z, gradient
        if excess.any():
            softer, pull = Z / (1 + more * shifts[1])[:, None], gradient + more * shifts[0]
        A = softer @ Z.swapaxes(1, 2)
        system, right = units - A @ D, A @ slopes - softer @ pull[..., None]
        lonely = np.flatnonzero(~(np.abs(np.linalg.det(system)) > _ALONE))
        moves = [
            _alone(
                objective, weights, free, basis @ softer[row].T, A[row], D[row], right[row, :, 0]
            )
            for row in lonely
        ]
        system[lonely], alone = units, alone + len(lonely)
        right[lonely, :, 0] = np.reshape(moves, (-1, len(found)))
        found[:, part] += np.linalg.solve(system, right)[..., 0].T
    return found if l1 is None or alone < count else np.full_like(found, np.nan)


def _coordinates(
    objective: Objective, design: Design, weights: Floats, free: Integers, *, even: bool
) -> _Coordinates:
    problem, whole = objective.problem, objective.penalty
    left = 1 - 1 / problem.count
    share = problem.share * (left if problem.spec.reduce == "mean" else 1)
    rest = Penalty(replace(problem.with_constants({"n": problem.n * left}), share=share))
    span = _span(objective, design, weights, free)
    if span is not None:
        directions = np.zeros((span.shape[1], len(weights)))
        directions[:, free] = span.T
        of_loss = objective.loss_product(weights, directions)[:, free] @ span
        matrices = [(span.T * penalty.ridge[free]) @ span for penalty in (rest, whole)]
    else:
        kept = objective.quadratic and objective.size <= MOST_WITH_DESIGN
        only = None if kept or len(free) == len(weights) else free
        of_loss = objective.loss_matrix(weights, only)
        of_loss = of_loss[np.ix_(free, free)] if only is None else of_loss
        matrices = [penalty.added_to(0 * of_loss, weights, free) for penalty in (rest, whole)]
    factor = linalg.cholesky(of_loss + matrices[0])
    pivots, basis = factor.order[: factor.rank], np.zeros((len(of_loss), factor.rank))
    inverse = solve_triangular(factor.R[:, : factor.rank], np.eye(factor.rank), check_finite=False)
    basis[pivots], stiffness = inverse / factor.units[pivots, None], np.zeros(factor.rank)
    if not even:
        stiffness, vectors = np.linalg.eigh(basis.T @ (matrices[0] - matrices[1]) @ basis)
        basis = basis @ vectors
    basis = basis if span is None else span @ basis
    pulls = [
        penalty.at(weights)[1] + (0 if penalty.l1 is None else penalty.l1 * np.sign(weights))
        for penalty in (rest, whole)
    ]
    gradient, shift = objective.loss(weights).gradient + pulls[0], pulls[0] - pulls[1]
    return _Coordinates(basis, gradient[free] @ basis, shift[free] @ basis, stiffness)


def _span(objective: Objective, design: Design, weights: Floats, free: Integers) -> Floats | None:
    """With far more weights than rows, under an L2 penalty: all the changes that the rows see."""
    ridge, count = objective.penalty.ridge[free], objective.count
    held = ridge > 0
    wide = held.sum() > 2 * count and objective.problem.facts.one_score
    wide = wide and not objective.penalty.general and count * len(free) <= 2 * MOST_IF_NEEDED**2
    if (count + (~held).sum() if wide else len(free)) > MOST_IF_NEEDED:
        raise refusal(f"for {len(free):,} weights that are not zero")
    if not wide:
        return None
    roots = np.sqrt(ridge[held])
    Y = design.jacobian(slice(0, count), weights)[:, free[held]] / roots
    span = np.zeros((len(free), count + (~held).sum()))
    span[held, :count] = qr(Y.T, mode="economic", check_finite=False)[0] / roots[:, None]
    span[~held, count:] = np.eye((~held).sum())
    return span


def _alone(
    objective: Objective,
    weights: Floats,
    free: Integers,
    steps: Floats,
    A: Floats,
    D: Floats,
    right: Floats,
) -> Floats:
    """Along a direction that no other row sees, the weights go to where the penalty is least.

    Each column of `steps` changes the weights so that the predictors move by that column of A.
    """
    if not np.isfinite(A + D).all():
        return np.full(len(A), np.nan)
    mixes, values, moves = np.linalg.svd(np.eye(len(A)) - A @ D)
    move = (right @ mixes / np.where(values > _ALONE, values, np.inf)) @ moves
    for mix in mixes.T[values <= _ALONE]:
        direction, here = steps @ mix, weights[free]
        direction[np.abs(direction) < _ALONE * np.abs(direction).max()] = 0
        pulls = np.abs(direction) * (0 if objective.l1 is None else objective.l1[free])
        if pulls.any():  # a weighted median
            order = np.argsort(zeros := np.where(pulls > 0, -here / direction, 0))
            length = zeros[order[np.searchsorted(np.cumsum(pulls[order]), pulls.sum() / 2)]]
        else:
            named = direction * objective.penalty.named[free]
            named = named if named.any() else direction
            length = -(named @ here) / (named @ direction)
        move += length * A @ mix
    return np.asarray(move)
