"""Limited-memory BFGS, for scores that are not linear in the weights.

Far from a minimum its cautious, cheap steps find better valleys than Newton's do. It cannot tell
how far the minimum is, so Newton's method has the last word.
"""

from collections.abc import Callable

import numpy as np

from prspec.arrays import Floats
from prspec.solvers import newton
from prspec.solvers.criterion import Criterion, Point
from prspec.solvers.descent import Descent
from prspec.solvers.models import Secants
from prspec.solvers.run import Ending, Run
from prspec.solvers.search import search

_MEMORY = 20
#: An epoch is this many steps, each a pass over the data: about the cost of one Newton step.
_STEPS_AN_EPOCH = 10


def solve(criterion: Criterion, start: Floats, run: Run) -> Ending:
    first = criterion.first(start)
    point = approach(criterion, first, run, run.epoch, run.tol, run.epochs_left * 3 // 4)
    return newton.finish(Descent(criterion, point, run.tick), first.value, run)


def approach(
    criterion: Criterion,
    point: Point,
    run: Run,
    epoch: Callable[[Floats, float], None],
    tol: float,
    epochs: int,
) -> Point:
    """Descend until an epoch gains less than `tol` of J."""
    secants, first_value = Secants(_MEMORY), point.value

    def scaled(vector: Floats) -> Floats:
        if not secants.pairs:
            return vector / max(float(np.linalg.norm(vector)), 1e-300)
        _, change, curvature = secants.pairs[-1]
        return vector * (curvature / float(change @ change))

    for _ in range(epochs if criterion.l1 is None else 0):
        before = point.value
        for _ in range(_STEPS_AN_EPOCH):
            step = secants.solve(-point.gradient, scaled)
            found = search(criterion, point, step, run.tick, flatness=0.9)
            if not found.length:
                return point
            secants.add(found.length * step, found.point.gradient - point.gradient)
            point = found.point
        if before - point.value <= tol * abs(before) or 0 <= point.value <= tol**2 * first_value:
            break
        epoch(point.weights, point.value)
    return point
