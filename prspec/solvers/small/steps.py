"""Newton's steps in compiled code. Each function gives up as soon as its system is not easy."""

from typing import Any

import numpy as np

from prspec.kernels.support import kernel
from prspec.solvers.small.sums import (
    MAX_SCORE,
    MOMENTS,
    VALUE,
    along,
    dot,
    evaluate,
    loss_hessian,
    product,
)
from prspec.solvers.sweeps import sweep

#: As a share of the diagonal. With such pivots, the matrix determines every weight.
_LEAST_PIVOT = 1e-6
_MOST_STEPS, _MOST_HALVINGS, _MOST_PRODUCTS, _MOST_FACES = 40, 12, 400, 12


@kernel
def _solve(matrix: Any, right: Any, free: Any) -> bool:
    """By Cholesky's method, in place of `right`. Entries that are not `free` are held at 0."""
    places, count = np.empty(len(right), np.int64), 0
    for i in range(len(right)):
        places[count] = i
        count += free[i]
    L, x = np.empty((count, count)), np.empty(count)
    for i in range(count):
        row, own = matrix[places[i]], L[i]
        for j in range(i):
            own[j] = (row[places[j]] - dot(own[:j], L[j])) * L[j, j]
        pivot = row[places[i]] - dot(own[:i], own)
        if not pivot > _LEAST_PIVOT * row[places[i]]:
            return False
        own[i] = 1 / np.sqrt(pivot)
        x[i] = (right[places[i]] - dot(own[:i], x)) * own[i]
    right.fill(0.0)
    for i in range(count - 1, -1, -1):
        right[places[i]] = solved = x[i] * L[i, i]
        for j in range(i):
            x[j] -= solved * L[i, j]
    return True


@kernel
def _by_matrix(task: Any, of_loss: Any, shifts: Any, weights: Any, gradient: Any) -> Any:
    """The minimum of the quadratic model with its absolute values, and how far it falls; or -1."""
    (ridge, l1), size, matrix = task[3], len(weights), of_loss.copy()
    for i in range(size):
        matrix[i, i] += ridge[i]
    for column in shifts.T:  # a common shift of the classes needs no step
        stiffness = matrix[column[0], column[0]] / len(column)
        for i in column:
            for j in column:
                matrix[i, j] += stiffness
    end, slopes, free = weights.copy(), gradient.copy(), np.empty(size, np.bool_)
    for _ in range(_MOST_FACES):
        if dot(l1, l1):
            sweep(matrix, l1, end, slopes, 100)
        step, holds, fall = np.empty(size), True, 0.0
        for i in range(size):
            free[i], step[i] = l1[i] == 0 or end[i] != 0, -slopes[i] - l1[i] * np.sign(end[i])
        if not _solve(matrix, step, free):
            break
        found = along(end, 1.0, step)
        for i in range(size):
            slope, change = slopes[i] + dot(matrix[i], step), found[i] - weights[i]
            if l1[i]:
                holds &= found[i] * end[i] > 0 if free[i] else abs(slope) <= l1[i]
            kept = found[i] * weights[i] > 0
            rise = np.sign(found[i]) * change if kept else abs(found[i]) - abs(weights[i])
            fall -= (gradient[i] + slope) / 2 * change + l1[i] * rise
        if holds:
            return found, abs(fall)
    return end, -1.0


@kernel
def _by_products(task: Any, point: Any, columns: Any, accuracy: float, most: int) -> Any:
    """Conjugate gradients: the step, how far the model falls, and the products that are left."""
    (_, gradient, at, bend), (spreads, means, biases) = point, columns
    ridge, size = task[3][0], len(spreads)
    step, residual, scaled = np.zeros(size), along(gradient, -2.0, gradient), np.empty(size)
    inverse, direction, curvature = np.empty(size), np.zeros(size), point[0][MOMENTS + 2]
    for i in range(size):
        inverse[i] = 1 / (ridge[i] + curvature * spreads[i])
    first = last = fall = 0.0
    while most:
        for i in range(size):
            scaled[i] = inverse[i] * (residual[i] - means[i] * residual[np.uint64(biases[i])])
        for i in range(size):
            if means[i]:
                scaled[np.uint64(biases[i])] -= means[i] * scaled[i]
        now = dot(residual, scaled)
        first = first or now
        if not now > accuracy**2 * first:
            break
        direction, last, most = along(scaled, now / last if last else 0.0, direction), now, most - 1
        bent = product(task, at, bend, direction)
        length = now / dot(direction, bent)
        fall += length * now / 2
        for i in range(size):
            step[i] += length * direction[i]
            residual[i] -= length * bent[i]
    return step, fall, most


@kernel
def _slope(task: Any, point: Any, weights: Any, step: Any) -> float:
    total = dot(point[1], step)
    for i in range(len(step)):
        total += task[3][1][i] * np.sign(weights[i]) * step[i]
    return total


@kernel
def descend(task: Any, start: Any, shifts: Any, columns: Any, settings: Any) -> Any:
    """The weights and J after each step; and at the last, J's parts, its Hessian and the next step.

    With the moments of the `columns`, conjugate gradients find the steps, until one needs more
    products than a matrix costs (`budget`, or 0 if there can be none). The run ends when what is
    left to gain is below its goal, a share of J's scale, or no longer shrinks. The caller decides
    what that is worth. Last comes the fall that the next step promises, or -1 if it has given up.
    """
    (goal, bound_goal, limit, quadratic, budget), (ridge, l1), size = settings, task[3], len(start)
    weights, point, most = start, evaluate(task, start), _MOST_PRODUCTS
    trail, values = np.empty((_MOST_STEPS, size)), np.empty(_MOST_STEPS)
    matrix, step, fall, count = np.empty((0, 0)), start, np.inf, 0
    by_products = len(columns[0]) > 0
    while True:
        sums, gradient, at, bend = point
        before, scale = fall, min(abs(sums[VALUE]), sums[MOMENTS] ** 2 / sums[MOMENTS + 2])
        scale = max(scale, sums[VALUE] - sums[1])
        if by_products:
            bound = 0.0
            for i in range(size):
                bound += gradient[i] ** 2 / (ridge[i] or sums[MOMENTS + 2] / 1e6) / 2
            if bound <= bound_goal * scale:
                return trail[:count], values[:count], point, matrix, step, 0.0
            near = min(0.25, (before / scale) ** 0.5) if count else 0.25
            accuracy = max(1e-4 if quadratic else near, 0.3 * (bound_goal * scale / bound) ** 0.5)
            step, fall, most = _by_products(task, point, columns, accuracy, budget or most)
            by_products = most > 0 or not budget
            end, fall = along(weights, 1.0, step), fall if most or budget else -1.0
        else:
            if not (quadratic and matrix.size):
                matrix = loss_hessian(task, at, bend)
            end, fall = _by_matrix(task, matrix, shifts, weights, gradient)
            step = along(end, -1.0, weights)
            if 0 <= 2 * fall <= goal * scale or 0.6 * before < fall < 1e-14 * scale:
                break
        if not 0 <= fall < np.inf or count == _MOST_STEPS:
            fall = -1.0
            break
        length, trial = 1.0, evaluate(task, end)
        for _ in range(_MOST_HALVINGS):
            enough = sums[VALUE] - 1e-3 * length * fall + 1e-14 * (abs(sums[VALUE]) + scale)
            if trial[0][VALUE] <= enough and trial[0][MAX_SCORE] <= limit:
                break
            length /= 3
            end = along(weights, length, step)
            trial = evaluate(task, end)
        else:
            fall = -1.0
            break
        # In a tail the curvature fades, and a longer step saves several.
        left = _slope(task, trial, end, step) / _slope(task, point, end, step)
        if length == 1 and 0.2 < left < 1 and fall > 1e-6 * scale and not dot(l1, l1):
            further = along(weights, min(1.3 / (1 - left), 3.0), step)
            there = evaluate(task, further)
            if there[0][VALUE] < trial[0][VALUE] and there[0][MAX_SCORE] <= limit:
                end, trial = further, there
        weights, point, values[count] = end, trial, trial[0][VALUE]
        for i in range(size):
            trail[count, i] = weights[i]
        count += 1
    if fall >= 0 and not _is_firm(task, matrix, shifts, weights, step, point[3], quadratic):
        fall = -1.0
    return trail[:count], values[:count], point, matrix, step, fall


@kernel
def _is_firm(
    task: Any, matrix: Any, shifts: Any, weights: Any, step: Any, bend: Any, quadratic: bool
) -> bool:
    """Whether the minimum is the only one, and every row keeps its curvature past the step."""
    table, entries, loss, (ridge, l1) = task
    if dot(l1, l1):
        smooth = table, entries, loss, (ridge, np.zeros(len(l1)))
        if _by_matrix(smooth, matrix, shifts, weights, step)[1] < 0:
            return False
    firm, past = True, bend if quadratic else evaluate(task, along(weights, 4.0, step))[3]
    for s in range(len(bend)):
        firm &= past[s] >= 0.99 * bend[s] or bend[s] <= 0
    return firm
