"""Newton's method among the samples, where they are fewer than the weights.

Under a ridge penalty with the diagonal Hessian P, the best weights are P⁻¹Yᵀβ for some β with an
entry for each sample, apart from a few weights b that have no penalty. Once K = YP⁻¹Yᵀ is formed,
a step reads no row of Y, and factorises K only for the samples whose loss curves.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack

from prspec.arrays import Floats, Rows
from prspec.kernels import threads
from prspec.kernels.problem import Evaluation, Problem
from prspec.solvers.criterion import Criterion, Point
from prspec.solvers.run import Run
from prspec.solvers.search import search

#: K then takes 128 MB, and so may the part of it that is factorised.
_MOST_SAMPLES = 4000
_MOST_FREE = 10
#: The values of Y in the block that all threads share. Each has one of its own, half as large.
_BLOCK_VALUES = 1 << 23
#: Samples are left out of the factorisation while they add this share to the penalty's curvature.
_NEGLIGIBLE = 0.02
_STEPS_AN_EPOCH, _MOST_EPOCHS = 10, 15


@dataclass(frozen=True)
class Span:
    rows: Rows
    #: The diagonal of P⁻¹, with 0 for the weights that have no penalty.
    softness: Floats
    K: Floats
    #: The columns of Y for those weights.
    free: Floats

    @classmethod
    def of(cls, criterion: Criterion, run: Run) -> "Span | None":
        """None unless J has the form for it, and K is small beside Y."""
        problem, design, count = criterion.problem, criterion.design, criterion.count
        if not (design and problem.in_memory and criterion.facts.one_score):
            return None
        small = design.sources is None or (
            8 * count <= criterion.size and not problem.samples.sparse
        )
        if criterion.forms_matrix or count > min(_MOST_SAMPLES, criterion.size) or not small:
            return None
        ridge = criterion.ridge()
        if ridge is None or np.sum(ridge == 0) > _MOST_FREE:
            return None
        rows = problem.samples.rows
        softness = np.divide(1, ridge, out=np.zeros(len(ridge)), where=ridge > 0)
        # One-vs-rest has the same K for every class.
        last: Span | None = run.shared.pop("span", None)
        if not (
            last and np.array_equal(last.rows, rows) and np.array_equal(last.softness, softness)
        ):
            del last
            last = cls(rows, softness, *_products(problem, softness, run))
        run.shared["span"] = last
        return last if np.isfinite(last.K.diagonal()).all() else None

    def weights(self, criterion: Criterion, beta: Floats, b: Floats) -> Floats:
        design, used = criterion.design, np.flatnonzero(beta)
        assert design is not None

        def piece(part: slice) -> Floats:
            return design.combination(self.rows[used[part]], beta[None, used[part]])

        pieces = threads.slices(len(used), criterion.size, least=64)
        sums = threads.in_order(piece, pieces, criterion.problem.threads)
        weights = self.softness * sum(sums, np.zeros(criterion.size))
        weights[self.softness == 0] = b
        return weights


def _products(problem: Problem, softness: Floats, run: Run) -> tuple[Floats, Floats]:
    """K, and the columns of Y that are no part of it."""
    rows, length = problem.samples.rows, min(max(2, _BLOCK_VALUES // problem.size), 512)
    K, free, space = np.empty((len(rows), len(rows))), [], np.empty((length, problem.size))
    for start in range(0, len(rows), length):
        own = slice(start, min(start + length, len(rows)))
        left = problem.design(rows[own], space)
        free.append(left[:, softness == 0])
        left *= softness

        def fill(first: int, own: slice = own, left: Floats = left) -> None:
            other = slice(first, min(first + length // 2, own.stop))
            with np.errstate(all="ignore"):
                K[own, other] = left @ problem.design(rows[other]).T

        for _ in threads.in_order(fill, range(0, own.stop, length // 2), problem.threads):
            run.tick()
        K[:start, own] = K[own, :start].T
    return K, np.vstack(free)


class _InSpan(Criterion):
    """J as a function of β, Kβ and b, end to end. Carrying Kβ along makes a line search cheap."""

    def __init__(self, criterion: Criterion, span: Span) -> None:
        super().__init__(criterion.problem, criterion)
        assert criterion.design is not None
        zeros, self._span = np.zeros(criterion.size), span
        self._masses = criterion.design.masses(span.rows)
        self._offsets = 0.0
        if not criterion.problem.spec.plainly_linear:
            self._offsets = criterion.design.scores(span.rows, zeros)[0]
        self._least_penalty = criterion.problem.penalty(zeros).value

    def parts(self, vector: Floats) -> list[Floats]:
        return np.split(vector, [self.count, 2 * self.count])

    def _scores(self, f: Floats, b: Floats) -> Floats:
        return (f + self._span.free @ b + self._offsets)[None]

    def evaluate(self, weights: Floats, *, with_gradient: bool = True) -> Evaluation:
        beta, f, b = self.parts(weights)
        terms = self.problem.loss_terms(self._span.rows, scores := self._scores(f, b))
        slopes = self._masses * terms.slope[0]
        value = float(self._masses @ terms.loss + beta @ f / 2) + self._least_penalty
        gradient = np.concatenate([f / 2, slopes + beta / 2, slopes @ self._span.free])
        return Evaluation(value, gradient, float(np.abs(scores).max()))

    def newton_step(self, vector: Floats) -> tuple[Floats, float] | None:
        """The step, and the most that the weights with a penalty can gain by the penalty's bound.

        None if K has too few digits for it.
        """
        (beta, f, b), K, F = self.parts(vector), self._span.K, self._span.free
        terms = self.problem.loss_terms(self._span.rows, self._scores(f, b))
        residual, D = beta + self._masses * terms.slope[0], self._masses * abs(terms.curvature[0])
        order = np.argsort(shares := D * K.diagonal(), kind="stable")
        flat, curved = np.split(order, [np.searchsorted(shares[order].cumsum(), _NEGLIGIBLE)])
        curved.sort()
        step, by_b = -residual, np.zeros((self.count, len(b)))
        if len(curved):
            step[curved], roots = 0, np.sqrt(D[curved])
            matrix = K[np.ix_(curved, curved)]
            matrix *= roots
            matrix *= roots[:, None]
            matrix.flat[:: len(curved) + 1] += 1
            known = residual[curved] / roots + roots * (K @ step)[curved]
            right = np.column_stack([known, roots[:, None] * F[curved]])
            _, solved, failed = lapack.dposv(matrix.T, right, lower=1, overwrite_a=1)
            if failed:
                return None
            step[curved], by_b[curved] = -roots * solved[:, 0], roots[:, None] * solved[:, 1:]
        # At the minimum, β is orthogonal to the columns that have no penalty.
        reduced = F.T @ by_b + F[flat].T * D[flat] @ F[flat]
        if not np.isfinite(reduced).all():
            return None
        move = np.linalg.lstsq(reduced, (beta + step) @ F)[0]
        step -= by_b @ move
        return np.concatenate([step, K @ step, move]), float(residual @ K @ residual) / 2


def descend(criterion: Criterion, best: Point, run: Run) -> tuple[Point, bool]:
    """The lowest point found, and whether its gradient shows it to be within `tol`."""
    if best.weights.any() and not criterion.facts.convex:
        return best, False  # steps start from 0, which may lie in another valley
    if not (span := Span.of(criterion, run)):
        return best, False
    inner = _InSpan(criterion, span)
    point = inner.at(np.zeros(2 * criterion.count + span.free.shape[1]))
    for _ in range(_MOST_EPOCHS if point.value < math.inf else 0):
        point, decrease, ended = _epoch(inner, point, run)
        beta, _, b = inner.parts(point.weights)
        found = criterion.at(span.weights(criterion, beta, b))
        # K has half the digits of Y, so the verdict comes from the kernels themselves.
        bound = float(found.gradient**2 @ span.softness) / 2
        doubt = max(bound, 2 * decrease) + abs(found.value - point.value)
        if doubt <= run.tol * abs(found.value) < math.inf:
            return found, True
        best = min(found, best, key=lambda point: point.value)
        if ended:
            break
        run.epoch(best.weights, best.value)
    return best, False


def _epoch(inner: _InSpan, point: Point, run: Run) -> tuple[Point, float, bool]:
    """A lower point, the decrease still promised there, and whether steps have come to an end."""
    for _ in range(_STEPS_AN_EPOCH):
        if not (proposed := inner.newton_step(point.weights)):
            return point, math.inf, True
        step, bound = proposed
        decrease = abs(float(point.gradient @ step)) / 2
        if max(bound, decrease) <= 1e-3 * run.tol * abs(point.value):
            return point, decrease, True
        found = search(inner, point, step, run.tick, flatness=0.01)
        if not found.length:
            return point, decrease, True
        point = found.point
    return point, math.inf, False
