"""Limited-memory BFGS (Liu and Nocedal), for scores that are not linear in the weights.

Far from a minimum its cautious, cheap steps find better valleys than Newton's do. It cannot tell
how far the minimum is, so it stops when an epoch gains little, and Newton's method goes on.
"""

from collections.abc import Callable

import numpy as np

from prspec.arrays import Floats
from prspec.solvers.hessians import Tolerance
from prspec.solvers.line_search import search
from prspec.solvers.objective import Objective, Point
from prspec.solvers.secants import Secants

_MEMORY = 20
#: An epoch is this many steps, each a pass over the data: about the cost of one Newton step.
_STEPS_AN_EPOCH = 10


def approach(
    objective: Objective,
    point: Point,
    tolerance: Callable[[Point], Tolerance],
    after_epoch: Callable[[Point], None],
    tick: Callable[[], None],
    epochs: int,
) -> Point:
    secants = Secants(_MEMORY)

    def scaled(vector: Floats) -> Floats:
        if not secants.pairs:
            return vector / max(float(np.linalg.norm(vector)), 1e-300)
        _, change, curvature = secants.pairs[-1]
        return vector * (curvature / float(change @ change))

    for _ in range(epochs if not objective.proximal else 0):
        gain = 0.0
        for _ in range(_STEPS_AN_EPOCH):
            step = secants.solve(-point.gradient, scaled)
            found = search(objective, point, step, tick, flatness=0.9)
            if not found.length:
                return point
            gain -= found.length * float((point.gradient + found.point.gradient) @ step) / 2
            secants.add(found.length * step, found.point.gradient - point.gradient)
            point = found.point
        if abs(gain) <= tolerance(point).allowed:
            break
        after_epoch(point)
    return point
