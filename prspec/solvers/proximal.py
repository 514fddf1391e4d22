"""The step that minimises a quadratic model plus absolute values of single weights."""

import numpy as np

from prspec.arrays import Floats
from prspec.kernels import cache
from prspec.solvers.criterion import Point
from prspec.solvers.models import Matrix, Model, Solution

_SWEEPS, _WORKING_SET = 50, 500
_ROUNDS_WITH_MATRIX, _ROUNDS_WITH_PRODUCTS = 100, 4


def steepest(gradient: Floats, weights: Floats, l1: Floats | None) -> Floats:
    """The shortest subgradient, which is zero just at a minimum."""
    if l1 is None:
        return gradient
    at_zero = gradient - np.clip(gradient, -l1, l1)
    return np.where(weights == 0, at_zero, gradient + l1 * np.sign(weights))


def l1_step(model: Model, point: Point, l1: Floats, accuracy: float, negligible: float) -> Solution:
    """Guess the signs, solve exactly for them, and repeat. Zeros of the result are exact."""
    weights, slopes, gained = point.weights.copy(), point.gradient.copy(), 0.0
    scales = np.where(model.diagonal > 0, model.diagonal, np.inf)
    rounds = _ROUNDS_WITH_MATRIX if isinstance(model, Matrix) else _ROUNDS_WITH_PRODUCTS
    # Where columns are nearly dependent, no weight can gain much by moving alone.
    delicate = isinstance(model, Matrix) and model.root is not None
    for _ in range(rounds):
        if isinstance(model, Matrix) and not delicate:
            sweep = cache.native("prspec.solvers.native").sweep
            sweep(model.matrix, l1, weights, slopes, _SWEEPS)
        pull = steepest(slopes, weights, l1)
        free = (weights != 0) | (l1 == 0)
        # Only the most promising weights leave zero, so that the system stays well posed.
        waiting = np.flatnonzero(~free & (pull != 0))
        most = len(waiting) if delicate else max(10, int(free.sum()) // 2)
        free[waiting[np.argsort(-(pull[waiting] ** 2) / scales[waiting])[:most]]] = True
        if not free.any():
            return Solution(weights - point.weights)
        step, complete, _ = model.solve(-pull * free, accuracy, negligible, free)
        signs = np.where(weights == 0, -np.sign(pull), np.sign(weights)) * (l1 > 0)
        promised = -float(pull @ step) / 2
        while delicate and (wrong := (weights == 0) & (step * signs < 0)).any():
            free &= ~wrong
            step = (
                model.solve(-pull * free, accuracy, negligible, free)[0] if free.any() else 0 * step
            )
        weights, slopes, gain = _along(model, weights, slopes, l1, step, signs)
        gained += gain
        outside = steepest(slopes, weights, l1) ** 2 / scales
        left = promised - gain + float(outside[weights == 0].sum())
        if left <= max(negligible, accuracy**2 * gained):
            return Solution(weights - point.weights, complete)
        if gain == 0:
            break
    few = np.count_nonzero(weights) <= 0.8 * _WORKING_SET
    if few and not (complete or isinstance(model, Matrix)):
        return _on_working_set(model, point, l1, weights, slopes, negligible)
    return Solution(weights - point.weights, False)


def _on_working_set(
    model: Model, point: Point, l1: Floats, weights: Floats, slopes: Floats, negligible: float
) -> Solution:
    """Conjugate gradients fail where the non-zero weights rival the samples in number.

    If those weights are few, form the columns of the matrix for them and their likely successors.
    """
    scales = np.where(model.diagonal > 0, model.diagonal, np.inf)
    columns: dict[int, Floats] = {}
    while True:
        promise = steepest(slopes, weights, l1) ** 2 / scales
        promise[np.flatnonzero(weights)] = np.inf
        promise[list(columns)] = 0
        if promise.sum() <= negligible or len(columns) >= _WORKING_SET:
            return Solution(weights - point.weights, bool(promise.sum() <= negligible))
        most = 20 + (0 if columns else np.count_nonzero(weights))
        for place in np.argsort(-promise)[: min(most, np.count_nonzero(promise))]:
            columns[place] = model.times(1.0 * (np.arange(len(weights)) == place))
        chosen, tall = list(columns), np.array(list(columns.values()))
        square = Matrix((tall[:, chosen] + tall[:, chosen].T) / 2, convex=False).positive()
        part = point._replace(weights=weights[chosen], gradient=slopes[chosen])
        step = l1_step(square, part, l1[chosen], 1e-6, negligible).vector
        weights[chosen] += step
        slopes = slopes + step @ tall


def _along(
    model: Model, weights: Floats, slopes: Floats, l1: Floats, step: Floats, signs: Floats
) -> tuple[Floats, Floats, float]:
    """Go along `step`, holding at zero each weight that would lose its sign."""
    step = np.where((weights == 0) & (step * signs < 0), 0.0, step)
    arrivals = np.where(step * signs < 0, -weights / step, np.inf)
    first = min(1.0, float(arrivals.min()))
    lengths = [length for length in 0.25 ** np.arange(6) if length > first]
    for length in [*lengths, *(first * 0.25 ** np.arange(6))]:
        moved = np.where(arrivals <= length, 0.0, weights + length * step)
        change = model.times(moved - weights)
        gain = -float((slopes + l1 * signs + change / 2) @ (moved - weights))
        if gain > 0:
            return moved, slopes + change, gain
    return weights, slopes, 0.0
