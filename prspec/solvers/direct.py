"""A quadratic J: one linear system, solved and then refined against the true gradient."""

import math
from collections.abc import Callable

import numpy as np
from scipy.linalg import lapack

from prspec.arrays import Floats
from prspec.errors import TrainingError
from prspec.kernels.design import stacked
from prspec.solvers import newton
from prspec.solvers.criterion import Criterion, Point
from prspec.solvers.factors import in_units, root_of, units_of
from prspec.solvers.models import Products
from prspec.solvers.run import Ending, Run, unbounded

#: The most weights for which a matrix is factorised.
_MOST_WEIGHTS = 2500
#: Refinement mends Cholesky's error in a step or two, if the condition number is below this.
_WORST_CONDITION = 1e9
#: Below this, a short step needs no refinement.
_MILD_CONDITION = 1e4
_DELICATE = 1e4
_MOST_REFINEMENTS, _PILOT_STRIDE = 6, 32
_REASON = "solved directly, as J is quadratic"
_EPSILON = float(np.finfo(np.float64).eps)

#: From a gradient to the step that cancels it.
Inverse = Callable[[Floats], Floats]


def factorises(criterion: Criterion) -> bool:
    return criterion.forms_matrix or bool(criterion.design and criterion.size <= _MOST_WEIGHTS)


def solve(criterion: Criterion, start: Floats, run: Run) -> Ending:
    if not factorises(criterion):
        return _iteratively(criterion, run)
    # The answer does not depend on the start; from zero, it is the one of least norm.
    zeros = np.zeros_like(start)
    of_penalty = criterion.penalty_matrix(zeros)
    matrix = criterion.loss_matrix(zeros) + of_penalty
    run.tick()
    inverse, condition = _by_cholesky(matrix)
    if inverse and condition < _MILD_CONDITION and (ending := _in_one_pass(criterion, inverse)):
        return ending
    origin = criterion.first(zeros)
    if not np.isfinite(matrix).all():
        raise TrainingError("the features are too large to square: standardise them")
    delicate = False
    if inverse is None:
        inverse, delicate = _by_qr(criterion, matrix, of_penalty)
    point = _refined(criterion, origin, inverse, run)
    for _ in range(2 * delicate):
        run.tick()
        gradient = criterion.precise_loss_gradient(point.weights)
        gradient += criterion.problem.penalty(point.weights).gradient
        point = _at(criterion, point.weights + inverse(gradient))
    # Along a direction with no curvature, any slope is as steep at the end as at the start.
    sizes = np.sqrt(np.abs(matrix.diagonal()))
    scale = np.linalg.norm(origin.gradient / np.where(sizes > 0, sizes, np.inf))
    scale += sizes @ np.abs(point.weights) + math.sqrt(abs(origin.value))
    if (np.abs(point.gradient) > 1e-7 * scale * sizes).any():
        raise unbounded()
    return Ending(point.weights, point.value, True, _REASON)


def _in_one_pass(criterion: Criterion, inverse: Inverse) -> Ending | None:
    """From a sample's minimum, the step is so short that its rounding errors do not show."""
    if criterion.count < _PILOT_STRIDE * 30 * criterion.size or criterion.is_cheap:
        return None
    pilot, zeros = criterion.thinned(_PILOT_STRIDE), np.zeros(criterion.size)
    of_pilot = _by_cholesky(pilot.loss_matrix(zeros) + pilot.penalty_matrix(zeros))[0]
    if of_pilot is None:
        return None
    near = criterion.at(of_pilot(pilot.at(zeros).gradient))
    step = inverse(near.gradient)
    decrease = -float(near.gradient @ step) / 2
    if not (decrease <= abs(near.value) / 10 < math.inf) or near.gradient[step == 0].any():
        return None
    return Ending(near.weights + step, near.value - decrease, True, _REASON)


def _refined(criterion: Criterion, origin: Point, inverse: Inverse, run: Run) -> Point:
    point, last = origin, math.inf
    for _ in range(_MOST_REFINEMENTS):
        step = inverse(point.gradient)
        decrease = abs(float(point.gradient @ step)) / 2
        if decrease > last / 4:
            break
        if decrease <= _EPSILON * abs(point.value) and point is not origin:
            return point._replace(weights=point.weights + step)  # J cannot show so small a step
        run.tick()
        point, last = _at(criterion, point.weights + step), decrease
    return point


def _at(criterion: Criterion, weights: Floats) -> Point:
    point, problem = criterion.at(weights), criterion.problem
    if point.value == math.inf:
        problem.check_reach(point.reach, problem.limit(), "at the minimum")
        raise TrainingError("J overflows at its minimum: standardise the features and targets")
    return point


def _by_cholesky(matrix: Floats) -> tuple[Inverse | None, float]:
    """The inverse, if the matrix is positive and well conditioned, and the condition number.

    Rows of zeros are left out.
    """
    units = units_of(matrix)
    scaled = in_units(matrix, units)
    unused = np.flatnonzero(~matrix.any(axis=0))
    scaled[unused, unused] = 1
    factor, failed = lapack.dpotrf(scaled)
    norm = np.abs(scaled).sum(axis=0).max()
    reciprocal = 0.0 if failed or not math.isfinite(norm) else lapack.dpocon(factor, norm)[0]
    if not reciprocal > 1 / _WORST_CONDITION:
        return None, math.inf
    units[unused] = np.inf
    return lambda gradient: -lapack.dpotrs(factor, gradient / units)[0] / units, 1 / reciprocal


def _by_qr(criterion: Criterion, matrix: Floats, of_penalty: Floats) -> tuple[Inverse, bool]:
    """The pseudoinverse, from a triangle whose condition number is that of Y, not its square.

    Also whether that number is so large that the rounding of the gradient will show.
    """
    of_loss, below = criterion.loss_triangle(np.zeros(len(matrix))), root_of(of_penalty)
    if of_loss is None or below is None:
        R = root_of(matrix)
    else:
        R = stacked(of_loss, below) if len(below) else of_loss
    if R is None:
        raise unbounded()
    units = np.linalg.norm(R, axis=0)
    units[units == 0] = 1
    _, values, rows = np.linalg.svd(R / units)
    rank = int(np.sum(values > _EPSILON * max(len(matrix), 100) * values.max(initial=0)))
    values, rows, null = values[:rank], rows[:rank], rows[rank:].T
    # Rounding must not draw a column into a dependence, or a change of its units would show.
    null[np.linalg.norm(null, axis=1) < 1e3 * _EPSILON] = 0
    null = np.linalg.qr(null / units[:, None])[0]

    def inverse(gradient: Floats) -> Floats:
        step = -(rows @ (gradient / units) / values**2) @ rows / units
        return np.asarray(step - null @ (step @ null))

    return inverse, of_loss is not None and rank > 0 and values[0] > _DELICATE * values[-1]


def _iteratively(criterion: Criterion, run: Run) -> Ending:
    """Newton's method by conjugate gradients, then the shortest weights that score alike."""
    ending = newton.solve(criterion, np.zeros(criterion.size), run)
    if not ending.converged or criterion.problem.penalty(ending.weights).value:
        return ending
    of_loss = criterion.loss_product(ending.weights)

    def times(direction: Floats) -> Floats:
        run.tick()
        return of_loss(direction)

    # Without a preconditioner, conjugate gradients never leave the span of the samples.
    plain = Products(times, np.full(criterion.size, criterion.loss_diagonal(ending.weights).mean()))
    shortest = criterion.at(plain.solve(times(ending.weights), 1e-12, 0.0).vector)
    at_zero = criterion.at(np.zeros(criterion.size), with_gradient=False).value
    if shortest.value <= ending.value + max(run.tol * abs(ending.value), 1e-18 * abs(at_zero)):
        return ending._replace(weights=shortest.weights, value=shortest.value)
    if criterion.count < criterion.size:
        run.notes.append(
            "Many weights minimise J, and these may not be the shortest of them: the features "
            "are too ill-conditioned to tell. Standardise them, or add a penalty."
        )
    return ending
