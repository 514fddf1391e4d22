"""An interior-point method for a quadratic model plus norms, under linear constraints.

It is Mehrotra's predictor and corrector, with Nesterov and Todd's scaling for the norms. Its steps
do not depend on units or on rank, so it finds the face of the minimum where nothing cheaper does.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from prspec.arrays import Floats, Vector
from prspec.kernels.linalg import EPSILON
from prspec.kernels.nonsmooth import Nonsmooth
from prspec.solvers.curvature import Bend, Curvature, Operator

_MOST_STEPS, _TO_BOUNDARY, _SHORTEST = 80, 0.99, 1e-8
#: An equality is a spring this many times as stiff as its weights, about a moving multiplier.
_SPRING = 1e7


class Iterate(NamedTuple):
    weights: Floats
    multipliers: Floats
    #: The blocks that are closing in on their kinks.
    held: Vector
    #: How far the model's minimum may lie below its value here.
    gap: float
    #: Whether the multipliers all but balance the slopes. If not, the gap is only a guess.
    is_balanced: Callable[[], bool]


class _Cone(NamedTuple):
    """For each norm a head, which bounds the length of its rows of the tail."""

    head: Floats
    tail: Floats


class _Cones:
    def __init__(self, norms: Nonsmooth) -> None:
        self.sum, self.lengths, self.block = norms.by_block, norms.lengths, norms.block

    def determinant(self, x: _Cone) -> Floats:
        lengths = self.lengths(x.tail)
        return (x.head - lengths) * (x.head + lengths)

    def dot(self, x: _Cone, y: _Cone) -> Floats:
        return x.head * y.head + self.sum(x.tail * y.tail)

    def rotated(self, by: _Cone, x: _Cone) -> _Cone:
        along = self.sum(by.tail * x.tail)
        shift = (x.head + along / (1 + by.head))[self.block]
        return _Cone(by.head * x.head + along, x.tail + shift * by.tail)

    def quotient(self, x: _Cone, y: _Cone, by: _Cone, determinant: Floats) -> _Cone:
        """The Jordan product of x and y, divided `by` a third."""
        block = self.block
        tail = x.head[block] * y.tail + y.head[block] * x.tail
        head = (by.head * self.dot(x, y) - self.sum(by.tail * tail)) / determinant
        return _Cone(head, (tail - head[block] * by.tail) / by.head[block])

    def urgency(self, x: _Cone, determinant: Floats, step: _Cone) -> float:
        """One over the share of a step at which x leaves the cones."""
        mixed = x.head * step.head - self.sum(x.tail * step.tail)
        root = np.sqrt(np.maximum(mixed**2 - self.determinant(step) * determinant, 0))
        return float(((root - mixed) / determinant).max(initial=0))


def iterates(
    part: Nonsmooth,
    curvature: Curvature,
    slopes: Callable[[Floats], Floats],
    noise: Callable[[], Floats],
    weights: Floats,
    scale: float,
) -> Iterator[Iterate]:
    """`scale` is about what is to be gained. The iterates end when rounding stops them."""
    norms, stiffness = part.only(part.is_norm[part.block]), curvature.stiffness
    cones, block, strength = _Cones(norms), norms.block, norms.strength
    N, L = slice(len(block)), slice(len(block), len(block) + int(part.is_inequality.sum()))
    E, count = slice(L.stop, None), max(len(strength) + L.stop - L.start, 1)
    u, y, gradient = part.at(weights), np.zeros(len(part.offset)), slopes(weights)
    softness = part.by_row(part.coefficient**2 / stiffness[part.column])
    mu = (
        max(
            scale,
            float(np.mean(gradient**2 / stiffness)),
            float(np.max(u[L.start :].clip(0) ** 2 / softness[L.start :], initial=0)),
        )
        or 1.0
    )
    # The start is on the central path of the norms, and leaves each inequality some room.
    top = mu / strength / 2 + np.hypot(mu / strength / 2, cones.lengths(u[N]))
    room = np.maximum(-u[L], 0) + np.sqrt(mu * softness[L])
    y[N], y[L] = (strength / top)[block] * u[N], mu / room

    def errors() -> Floats:
        return noise() + EPSILON * part.by_column(np.abs(part.coefficient * y[part.row]))

    for _ in range(_MOST_STEPS):
        primal, dual = _Cone(top, u[N]), _Cone(strength, -y[N])
        of_primal, of_dual = cones.determinant(primal), cones.determinant(dual)
        if not ((of_primal > 0).all() and (of_dual > 0).all()):
            return
        p, q, products = np.sqrt(of_primal), np.sqrt(of_dual), cones.dot(primal, dual)
        mu, unit = (products.sum() + room @ y[L]) / count, np.sqrt(2 + 2 * products / (p * q))
        pivot = _Cone(
            (top / p + strength / q) / unit, (u[N] / p[block] + y[N] / q[block]) / unit[block]
        )
        spread = 1 + 2 * cones.sum(pivot.tail**2)
        rows, relief = np.zeros((2, len(y)))
        rows[N], rows[L] = (q / p / np.where(norms.is_group, 1, spread))[block], y[L] / room
        relief[N] = np.sqrt(2 * norms.is_group * q / p / spread)[block] * pivot.tail
        if E.start < len(y):
            whole = stiffness + Bend(part, rows).diagonal
            rows[E] = _SPRING / part.by_row(part.coefficient**2 / whole[part.column])[E]
        bend = Bend(part, rows, relief if norms.is_group.any() else None)
        solve, residual = curvature.inverse(bend, errors), gradient + part.transposed(y)
        goal, goal_room = _Cone(-top, -u[N]), -room
        for corrected in (False, True):
            aims = np.concatenate([goal.tail, -(u[L] + room + goal_room), -u[E]])
            step = solve(part.transposed(bend.of_rows(aims)) - residual)
            du = part.times(step)
            dy, d_room = bend.of_rows(du - aims), -(du[L] + u[L] + room)
            d_top = goal.head + 2 * pivot.head * cones.sum(pivot.tail * (du - aims)[N]) / spread
            d_primal, d_dual = _Cone(d_top, du[N]), _Cone(0 * strength, -dy[N])
            urgency = max(
                cones.urgency(primal, of_primal, d_primal),
                cones.urgency(dual, of_dual, d_dual),
                float(np.max(np.maximum(-d_room / room, -dy[L] / y[L]), initial=0)),
            )
            length = 1 / max(urgency / _TO_BOUNDARY, 1)
            if corrected:
                break
            second = cones.dot(d_primal, d_dual).sum() + d_room @ dy[L]
            target = mu * min(max(1 - length + length**2 * second / count / mu, 0), 1) ** 3
            inverse = _Cone(pivot.head, -pivot.tail)
            scaled = cones.rotated(inverse, d_primal), cones.rotated(pivot, d_dual)
            bent = cones.rotated(
                pivot, cones.quotient(*scaled, cones.rotated(pivot, dual), of_dual)
            )
            goal = _Cone(
                target * strength / of_dual - top - bent.head,
                target * y[N] / of_dual[block] - u[N] - bent.tail,
            )
            goal_room = (target - d_room * dy[L]) / y[L] - room
        if not (length > _SHORTEST and np.isfinite(step).all()):
            return
        # Tapia's indicators: of a slack and its multiplier, the one that falls faster ends at 0.
        slack = strength - cones.lengths(y[N])
        closing = (
            1 + length * d_top / top < (strength - cones.lengths((y + length * dy)[N])) / slack
        )
        held = np.concatenate([closing, d_room / room < dy[L] / y[L], np.ones(len(y[E]), bool)])
        weights, u, y = weights + length * step, u + length * du, y + length * dy
        top, room, gradient = top + length * d_top, room + length * d_room, slopes(weights)
        residual = gradient + part.transposed(y)
        gap = (
            top @ strength - y[N] @ u[N] + y[L] @ (room + abs(u[L] + room)) + abs(y[E]) @ abs(u[E])
        )
        gap += abs(residual @ step) + residual @ (residual / stiffness)
        yield Iterate(weights, y, held, gap, partial(_is_balanced, solve, residual, mu))


def _is_balanced(solve: Operator, residual: Floats, mu: float) -> bool:
    """Then a change of the multipliers that keeps them inside their cones removes the residual."""
    return bool(abs(residual @ solve(residual)) <= mu / 100)
