"""Weights that meet the constraints, or an error that names some that nothing meets."""

from collections.abc import Callable
from functools import partial

import numpy as np

from prspec.arrays import Floats
from prspec.errors import TrainingError
from prspec.kernels.nonsmooth import Nonsmooth
from prspec.solvers import interior
from prspec.solvers.curvature import Curvature
from prspec.solvers.faces import Face
from prspec.solvers.objective import Objective


def feasible(objective: Objective, weights: Floats) -> Floats:
    """Near the given weights, by how far a change moves the scores."""
    part = objective.nonsmooth
    if part is None or not part.violated(weights).any():
        return weights
    metric = partial(objective.loss_diagonal, weights, metric=True)
    return inside(part, weights, metric if objective.has_metric else None)


def inside(part: Nonsmooth, weights: Floats, metric: Callable[[], Floats] | None = None) -> Floats:
    sources = [*range(len(part.constraints))]
    for attempt in dict.fromkeys((metric, None)):
        if (found := _projection(part, sources, weights, attempt)) is not None:
            return found
    for source in [*sources]:
        others = [other for other in sources if other != source]
        if others and _projection(part, others, weights, None) is None:
            sources = others
    names = [f"`{part.constraints[source].formula.name}`" for source in sources]
    listed = f"{', '.join(names[:-1])} and {names[-1]} together" if names[1:] else names[0]
    raise TrainingError(f"no weights meet {listed}. Loosen or remove one of the constraints.")


def _projection(
    whole: Nonsmooth, sources: list[int], weights: Floats, metric: Callable[[], Floats] | None
) -> Floats | None:
    part = whole.only(np.isin(whole.source, sources)[whole.block])
    start = np.clip(weights, *part.bounds)
    if not (violated := part.violated(start)).any():
        return start
    if part.is_single.all() or not np.diff(part.starts).all():
        return None
    curvature = Curvature(metric() if metric else np.ones(len(start)))
    face = Face(part, violated | part.is_equality, curvature.stiffness)
    if landed := face.landing(start, face.held):
        return landed[0]
    given = lambda at: curvature.times(at - start), lambda: 0 * start, start, 0.0
    for at in interior.iterates(part, curvature, *given):
        if landed := face.landing(at.weights, at.held):
            return landed[0]
    return None
