"""Notice when J has no minimum, because it keeps falling as some weights grow."""

import math

import numpy as np

from prspec.arrays import Floats
from prspec.kernels.design.derivatives import Derivatives
from prspec.solvers import gauss_newton
from prspec.solvers.epochs import mistakes
from prspec.solvers.objective import Objective, Point
from prspec.solvers.optimality import Check
from prspec.solvers.shortest import NullSpace

#: The loss has all but vanished when its curvature has fallen to this share of the first.
_VANISHED = 1e-6
#: At a minimum, J rises again this many Newton steps further on.
_FAR = 6
#: A step is rounding unless it is this share of some weight, and gains this share of the tolerance.
_STRIDE, _NOISE = 1e-3, 1e-14
#: A column is named if it moves the scores by this share of what the leading one does.
_LEADING = 0.5


class SeparableError(Exception):
    def __init__(self, weights: Floats) -> None:
        self.weights = weights


class Separation:
    """Watches a classifier with no penalty for weights that get every sample right."""

    def __init__(self, objective: Objective) -> None:
        spec = objective.problem.spec
        self._applies = (
            spec.task != "regression"
            and not (spec.coupled or spec.grouped)
            and objective.penalty.unpenalised.all()
        )
        self._most = 0.0

    def watch(self, objective: Objective, point: Point) -> None:
        if not self._applies:
            return
        curvature = objective.moments(point).curvature
        problem = objective.original or objective.problem
        self._most = max(self._most, curvature)
        vanished = 0 < curvature <= _VANISHED * self._most
        if vanished and (part := objective.nonsmooth):
            vanished = part.allows_growth(point.weights)
        if vanished and not mistakes(problem, objective.outward(point.weights)):
            raise SeparableError(point.weights)


def runs_away(objective: Objective, check: Check) -> bool:
    """Whether J, though as low as it gets, is still falling far along the last Newton step."""
    if check.step is None or objective.quadratic:
        return False
    problem = objective.problem
    # A network's units may saturate and grow for ever at no cost to its fit.
    watched = objective.has_free_slopes if problem.facts.linear else gauss_newton.applies(objective)
    if not watched:
        return False
    moves = np.abs(check.step.vector) > _STRIDE * np.abs(check.point.weights)
    if not (moves.any() and check.step.decrease > _NOISE * check.allowed):
        return False
    if (
        objective.nonsmooth
        and objective.nonsmooth.room(check.point.weights, check.step.vector) < math.inf
    ):
        return False
    far = objective.at(check.point.weights + _FAR * check.step.vector)
    slope = float(far.gradient @ check.step.vector)
    if objective.nonsmooth:
        slope += objective.nonsmooth.slope(far.weights, check.step.vector, 1)
    return far.value < math.inf and slope < 0


def columns_behind(objective: Objective, step: Floats, null: NullSpace) -> tuple[int, ...]:
    """The columns of X whose weights make up most of a step's change of the scores."""
    design = objective.design
    if not (design and design.in_place):
        return ()
    change = design.coefficients(null.shortest(objective.outward(step, change=True)), change=True)
    ranges = objective.total("ranges", _ranges, combine=_greater).sum(axis=0)
    moves = np.abs(change[0][:, :-1]).max(axis=0) * ranges
    if not moves.max() > _LEADING * np.abs(change[1]).max(initial=0):
        return ()
    leading = np.argsort(-moves, kind="stable")[: np.sum(moves > _LEADING * moves.max())]
    return tuple(leading.tolist())


def _greater(left: Floats, right: Floats) -> Floats:
    return np.maximum(left, right)


def _ranges(batch: Derivatives) -> Floats:
    """Each column's greatest value, and its least with the sign turned."""
    X = batch.problem.samples.X
    ends = X.max(axis=0), -X.min(axis=0)
    return np.array(
        [np.ravel(end.toarray() if batch.problem.samples.sparse else end) for end in ends],
        np.float64,
    )
