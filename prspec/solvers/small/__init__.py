"""Newton's method in one compiled call, where Python between the sums would take most of the time.

It is for convex losses of linear predictors under L1 and L2 penalties, and takes only the easy
cases: where it gives up, the general solvers start afresh. With a matrix it stops on the Newton
decrement, and with conjugate gradients on `optimality.by_ridge_bound`. A table with more columns
than rows is first replaced by coordinates in the span of its rows.
"""

from collections.abc import Callable
from functools import lru_cache, reduce

import numpy as np
from scipy.linalg import lapack

from prspec.arrays import Floats, Integers
from prspec.kernels import threads
from prspec.kernels.design.coefficients import Coefficients
from prspec.kernels.design.derivatives import LossSums, mixed_direction
from prspec.kernels.design.design import Design
from prspec.kernels.design.features import FeatureMatrix
from prspec.kernels.samples import read_only
from prspec.solvers import newton, optimality
from prspec.solvers.objective import Objective
from prspec.solvers.optimality import Check, Step
from prspec.solvers.progress import Progress
from prspec.solvers.small import steps, sums

#: The most multiply-adds in a pass and in a Hessian, and the most predictors of all the rows.
_PASS_WORK, _MATRIX_WORK, _PREDICTORS = 1e6, 3e7, 40_000
#: Up to so many coefficients a matrix is faster than products, and up to so many it may be formed.
_FEW_COEFFICIENTS, _MOST_COEFFICIENTS = 100, 200
_ROWS_EACH = 80
_LEAST_WIDTH, _COLUMNS_A_PRODUCT = 64, 4
#: The share of `tol` to which conjugate gradients go on.
_POLISH = 1e-2
#: A nearly constant column keeps this share of its mean square, since the rest may be rounding.
_LEAST_SPREAD = 1e-6
#: The values of X that are copied at once.
_BLOCK_VALUES = 1 << 19

_NO_ROWS = tuple(read_only(np.empty(0, kind)) for kind in (np.float64, np.uint32, np.uint32))
_NO_COLUMNS = np.empty(0), np.empty(0), np.empty(0, np.int64)
Entries = tuple[Integers, Integers, Floats, Floats]


def solve(objective: Objective, start: Floats, progress: Progress) -> Check | None:
    """A check that has passed, or None."""
    problem, design = objective.problem, objective.design
    plain = type(objective) is Objective and type(design) is Design and design.in_place
    if not (plain and design and problem.in_memory and objective.linear and objective.convex):
        return None
    c, penalty = design.coefficients, objective.penalty
    count, rows = c.linear + c.bare, objective.count
    if penalty.general or penalty.nonsmooth or rows * count > _PREDICTORS:
        return None
    if not (terms := problem.compiled_terms):
        return None
    Y, ridge, l1 = design.matrix(slice(None), start)[0], penalty.ridge, penalty.l1
    owners = c.owners[:, :-1]
    ridged = l1 is None and not c.bare and c.one_to_one and bool((owners >= 0).all())
    ridged = ridged and bool((ridge[owners] > 0).all())
    span = _Span.of(design, Y, ridge) if ridged and not Y.sparse and c.width > 2 * rows else None
    width = rows + 1 if span else c.width
    # For one score of dense or many rows, the general solvers' matrices beat conjugate gradients.
    by_products = ridged and (count > 1 or (Y.sparse and rows <= _ROWS_EACH * width))
    most = _FEW_COEFFICIENTS if by_products else _MOST_COEFFICIENTS
    dearest = _MATRIX_WORK / (10 if by_products and Y.stored < width / 4 else 1)
    direct = count * width <= most and rows * (count * width) ** 2 <= dearest
    work = rows * count * (width if span or direct or not Y.sparse else 2 * Y.stored)
    if work > _PASS_WORK or not (direct or by_products) or (l1 is not None and count > 1):
        return None
    if c.size > _PASS_WORK / 4:
        return None
    # On easy tables, a step takes far fewer products than a matrix costs.
    is_dear = direct and ridged and count == 1 and width >= _LEAST_WIDTH and not objective.quadratic
    budget = width // _COLUMNS_A_PRODUCT if is_dear else 0

    places, shares = problem.samples.rows, design.shares(slice(None))
    if span:
        if not span.factorise():
            return None
        table, entries, ridge = (span.table, _NO_ROWS, places), span.entries, span.ridge
        start, shifts = np.zeros(len(ridge)), span.shifts(objective.shifts)
    else:
        entries, shifts = _entries(c), objective.shifts
        if direct or not Y.sparse:
            table = np.ascontiguousarray(Y.dense(places).T), _NO_ROWS, places
        elif tuple(part.dtype for part in Y.form[1:]) == (np.uint32, np.uint32):
            table = (
                np.empty((0, 0)),
                (read_only(Y.form[0].astype(float, copy=False)), *Y.form[1:]),
                places,
            )
        else:
            return None
    columns = _NO_COLUMNS
    if budget or not direct:
        mean = shares / shares.sum()
        if len(table[0]):
            moments = table[0] @ mean, np.square(table[0]) @ mean
        else:
            moments = (
                Y.combine(places, mean[None])[0],
                Y.combine(places, mean[None], squared=True)[0],
            )
        columns = _columns(*moments, entries, count)
    mix = np.repeat(mixed_direction(count)[:, None], rows, axis=1)
    task = (
        table,
        entries,
        (*terms, shares, mix),
        (ridge, np.zeros(len(ridge)) if l1 is None else l1),
    )
    goals = newton.polish_for(objective, dense=True) * progress.tol, _POLISH * progress.tol
    settings = *goals, objective.limit, objective.quadratic, budget
    trail, values, last, matrix, step, fall = steps.descend(task, start, shifts, columns, settings)
    if fall < 0 or not len(trail):
        return None

    outward: Callable[[Floats], Floats] = span.weights if span else np.copy
    weights, found = outward(trail[-1]), last[0]
    if matrix.size and not span:
        loss, gradient = float(found[sums.LOSS]), last[1] - ridge * weights
        known = LossSums(loss, gradient, float(found[sums.MAX_SCORE]), found[sums.MOMENTS :])
        point = objective.given(weights, known, matrix)
        allowed = optimality.tolerance(objective, point, progress.tol).allowed
        check = optimality.of_step(point, Step(step, fall), allowed, 1.0)
    else:
        check = optimality.by_ridge_bound(objective, objective.at(weights), progress.tol)
    if not check.passed or check.point.value == np.inf:
        return None
    for earlier, value in zip(outward(trail[:-1]), values.tolist(), strict=False):
        progress.epoch(earlier, value)
    return check


def _columns(
    means: Floats, squares: Floats, entries: Entries, count: int
) -> tuple[Floats, Floats, Integers]:
    """For each weight: its column's variance and mean, and its bias, as in `solvers.biases`."""
    (place, weight, factor, fixed), width = entries, len(means)
    row, column = np.divmod(place, width)
    owners = np.full(len(fixed), -1)
    owners[place] = weight
    biases = owners[width - 1 :: width][row]
    means = means[column] * ((column < width - 1) & (biases >= 0))
    spreads = np.maximum(squares[column] - means**2, _LEAST_SPREAD * squares[column])
    return spreads * (factor / count) ** 2, means * factor / factor[biases], np.maximum(biases, 0)


@lru_cache(16)
def _entries(c: Coefficients) -> Entries:
    """Here a bare predictor is a row of coefficients too, of which only the last is not 0."""
    cut, places = c.linear * c.width, np.arange(len(c.fixed))
    places[cut:] = cut + (np.arange(c.bare) + 1) * c.width - 1
    fixed = np.bincount(places, c.fixed, cut + c.bare * c.width).astype(np.float64)
    return places[c.place], c.weight, c.factor, fixed


class _Span:
    """Under one ridge, each row of coefficients is βᵀX. With XXᵀ = LLᵀ, Lᵀβ has the same norm."""

    def __init__(self, design: Design, Y: FeatureMatrix, ridge: Floats) -> None:
        self._design, self._Y, self._rows = design, Y, design.problem.samples.rows
        c, width = design.coefficients, len(self._rows) + 1
        self._owners, every = c.owners, np.arange(c.linear * width)
        self.entries = every, every, np.ones(len(every)), np.zeros(len(every))
        self.ridge = ridge[c.owners[:, [0] * (width - 1) + [-1]]].ravel()

    @classmethod
    def of(cls, design: Design, Y: FeatureMatrix, ridge: Floats) -> "_Span | None":
        c = design.coefficients
        plain = (c.owners >= 0).all() and (c.factor == 1).all() and not c.fixed.any()
        return cls(design, Y, ridge) if plain and np.ptp(ridge[c.owners[:, :-1]]) == 0 else None

    def factorise(self) -> bool:
        X, rows, length = self._Y.X, self._rows, max(64, _BLOCK_VALUES // len(self._rows))

        def product(first: int) -> Floats:
            block = X[:, first : first + length]
            block = block if len(rows) == len(X) else block[rows]
            block = block - self._Y.centre[first : first + length]
            return np.asarray(block @ block.T)

        parts = threads.in_order(
            product, range(0, X.shape[1], length), self._design.problem.threads
        )
        gram = reduce(np.add, parts)
        gram.flat[:: len(gram) + 1] *= 1 + 1e-13  # rows may repeat each other
        self._root, failed = lapack.dpotrf(gram.T, lower=1)
        self.table = np.vstack([self._root.T, np.ones(len(rows))])
        return not failed and bool(np.isfinite(self._root.diagonal()).all())

    def shifts(self, whole: Integers) -> Integers:
        """Of the columns that may shift, only the biases need holding: the others have a ridge."""
        count, width = len(self._owners), len(self._rows) + 1
        biases = np.arange(1, count + 1)[:, None] * width - 1
        return (
            biases if whole.size and self._owners[0, -1] in whole[0] else np.empty((1, 0), np.int64)
        )

    def weights(self, coordinates: Floats) -> Floats:
        """For one vector, or each row of a matrix."""
        V, shape = coordinates.reshape(-1, len(self._rows) + 1), self._owners.shape
        out = np.empty((*coordinates.shape[:-1], self._owners.size))
        if len(V):
            beta = lapack.dtrtrs(self._root, V[:, :-1].T, lower=1, trans=1)[0].T
            W = self._Y.combine(self._rows, beta)
            W[:, -1] = V[:, -1]
            out[..., self._owners] = W.reshape(*coordinates.shape[:-1], *shape)
        return out
