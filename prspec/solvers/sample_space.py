"""Sample-space (kernelised) Newton's method, where the samples are fewer than the weights.

Under a ridge penalty with the diagonal Hessian P, the best weights are P⁻¹Yᵀβ for some β with an
entry for each sample, apart from a few weights b that have no penalty. Once K = YP⁻¹Yᵀ is formed,
a step reads no row of Y, and factorises K only for the samples whose loss curves. K has half the
digits of Y, so it stops on `optimality.by_ridge_bound`, from the true gradient.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack

from prspec.arrays import Floats, Rows
from prspec.kernels import threads
from prspec.kernels.design.design import Design
from prspec.solvers import optimality
from prspec.solvers.line_search import search
from prspec.solvers.objective import Objective, Point
from prspec.solvers.optimality import Check
from prspec.solvers.progress import Progress

#: K then takes 128 MB, and so may the part of it that is factorised.
_MOST_SAMPLES = 4000
_MOST_FREE, _FEW_WEIGHTS = 10, 200
#: The values of Y in the block that all threads share. Each has one of its own, half as large.
_BLOCK_VALUES = 1 << 23
#: Samples are left out of the factorisation while they add this share to the penalty's curvature.
_NEGLIGIBLE = 0.02
_STEPS_AN_EPOCH, _MOST_EPOCHS = 10, 15
#: Steps go on to this share of `tol`, relative to the penalty.
_ACCURACY = 1e-4


@dataclass(frozen=True)
class SampleGram:
    rows: Rows
    #: The diagonal of P⁻¹, with 0 for the weights that have no penalty.
    inverse_ridge: Floats
    K: Floats
    #: The columns of Y for those weights.
    free: Floats

    @classmethod
    def of(
        cls, objective: Objective, design: Design, progress: Progress, shared: dict[str, object]
    ) -> "SampleGram":
        rows, inverse = objective.problem.samples.rows, objective.penalty.slack
        # One-vs-rest has the same K for every class.
        last = shared.pop("sample gram", None)
        same = isinstance(last, cls) and np.array_equal(last.rows, rows)
        if not (isinstance(last, cls) and same and np.array_equal(last.inverse_ridge, inverse)):
            del last
            last = cls(rows, inverse, *_products(design, inverse, progress))
        shared["sample gram"] = last
        return last


def _applies(objective: Objective) -> bool:
    """Whether J has the form for it, and K is smaller than the Hessian."""
    problem, design, count = objective.problem, objective.design, objective.count
    if not (design and problem.in_memory and problem.facts.one_score):
        return False
    if objective.size <= _FEW_WEIGHTS or count > min(_MOST_SAMPLES, objective.size):
        return False
    if design.in_place and problem.samples.sparse:
        return False
    penalty = objective.penalty
    return (
        not penalty.general
        and not objective.proximal
        and int(np.sum(penalty.ridge <= 0)) <= _MOST_FREE
    )


def _products(design: Design, inverse_ridge: Floats, progress: Progress) -> tuple[Floats, Floats]:
    """K, and the columns of Y that are no part of it."""
    problem, count = design.problem, design.problem.count
    length = min(max(2, _BLOCK_VALUES // problem.size), 512)
    K, free, zeros = np.empty((count, count)), [], np.zeros(problem.size)
    for start in range(0, count, length):
        own = slice(start, min(start + length, count))
        left = design.jacobian(own, zeros)
        free.append(left[:, inverse_ridge == 0])
        left *= inverse_ridge

        def fill(first: int, own: slice = own, left: Floats = left) -> None:
            other = slice(first, min(first + length // 2, own.stop))
            with np.errstate(all="ignore"):
                K[own, other] = left @ design.jacobian(other, zeros).T

        for _ in threads.in_order(fill, range(0, own.stop, length // 2), problem.threads):
            progress.tick()
        K[:start, own] = K[own, :start].T
    return K, np.vstack(free)


class _InSpan:
    """J as a function of β, Kβ and b, end to end. Carrying Kβ along makes a line search cheap."""

    l1 = nonsmooth = None

    def __init__(self, objective: Objective, design: Design, gram: SampleGram) -> None:
        self.problem, self.count, self._gram = objective.problem, objective.count, gram
        self.convex, self.limit, self._design = objective.convex, objective.limit, design
        self._shares = design.shares(slice(0, self.count))
        self._offsets = design.all_predictors(np.zeros(objective.size))[0]

    def parts(self, vector: Floats) -> list[Floats]:
        return np.split(vector, [self.count, 2 * self.count])

    def weights(self, vector: Floats) -> Floats:
        (beta, _, b), inverse = self.parts(vector), self._gram.inverse_ridge
        weights = inverse * self._design.combination(beta, np.zeros(len(inverse)))
        weights[inverse == 0] = b
        return weights

    def _scores(self, f: Floats, b: Floats) -> Floats:
        return np.asarray(f + self._gram.free @ b + self._offsets)[None]

    def at(self, weights: Floats) -> Point:
        beta, f, b = self.parts(weights)
        terms = self.problem.loss_terms(self._gram.rows, scores := self._scores(f, b))
        slopes, max_score = self._shares * terms.slope[0], float(np.abs(scores).max())
        value = float(self._shares @ terms.loss + beta @ f / 2)
        gradient = np.concatenate([f / 2, slopes + beta / 2, slopes @ self._gram.free])
        sound = math.isfinite(value + gradient.sum()) and max_score <= self.limit
        return Point(weights, value if sound else math.inf, gradient, max_score)

    def newton_step(self, vector: Floats) -> tuple[Floats, float] | None:
        """The step, and the most that the weights with a penalty can gain by the penalty's bound.

        None if K has too few digits for it.
        """
        (beta, f, b), K, F = self.parts(vector), self._gram.K, self._gram.free
        terms = self.problem.loss_terms(self._gram.rows, self._scores(f, b))
        residual, D = beta + self._shares * terms.slope[0], self._shares * abs(terms.curvature[0])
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


def solve(
    objective: Objective, start: Point, progress: Progress, shared: dict[str, object]
) -> Check | None:
    """The check of the lowest point found, or None if the method does not apply."""
    if start.weights.any() and not objective.convex:
        return None  # steps start from 0, which may lie in another valley
    if not (_applies(objective) and (design := objective.design)):
        return None
    gram = SampleGram.of(objective, design, progress, shared)
    inner, best = _InSpan(objective, design, gram), Check(start, math.inf, 0.0, "")
    point = inner.at(np.zeros(2 * objective.count + gram.free.shape[1]))
    for _ in range(_MOST_EPOCHS if point.value < math.inf else 0):
        point, ended = _epoch(inner, point, progress)
        found = objective.at(inner.weights(point.weights))
        if found.value < math.inf:
            check = optimality.by_ridge_bound(objective, found, progress.tol)
            best = check if check.passed or found.value < best.point.value else best
        if ended or best.passed:
            break
        progress.epoch(best.point.weights, best.point.value)
    return best


def _epoch(inner: _InSpan, point: Point, progress: Progress) -> tuple[Point, bool]:
    """A lower point, and whether steps have come to an end."""
    for _ in range(_STEPS_AN_EPOCH):
        if not (proposed := inner.newton_step(point.weights)):
            return point, True
        (step, bound), (beta, f, _) = proposed, inner.parts(point.weights)
        decrease = abs(float(point.gradient @ step)) / 2
        if max(bound, decrease) <= _ACCURACY * progress.tol * float(beta @ f):
            return point, True
        found = search(inner, point, step, progress.tick, flatness=0.01)
        if not found.length:
            return point, True
        point = found.point
    return point, False
