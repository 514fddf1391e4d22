"""Any other loss: factorise K into features, on which `update: auto` trains the linear spec."""

import math
from dataclasses import replace

import numpy as np

from prspec.errors import DataError
from prspec.kernels.expansion import Expansion
from prspec.kernels.problem import Problem
from prspec.kernels.samples import Samples
from prspec.kernels.shapes import Shapes
from prspec.language import Auto
from prspec.solvers import auto
from prspec.solvers.outcome import Monitor, Outcome
from prspec.solvers.primal.criterion import Criterion
from prspec.solvers.primal.landmarks import Landmarks

#: What is left of K. Any less, and beta would lose more digits than the features gain.
_RESOLUTION = 1e-12


def solve(criterion: Criterion, limits: Auto) -> tuple[Expansion, Outcome]:
    given, count = criterion.problem, len(criterion)
    spec, rows = given.spec, given.samples.rows
    if not criterion.fits_in_cache:
        raise DataError(
            f"the loss of `{spec.name}` is not known to be smooth, or convex and piecewise "
            f"quadratic in one score, so training needs the whole kernel matrix of {count:,} "
            f"samples. Raise `cache_size` to {math.ceil(8e-6 * count**2)}, or use such a loss."
        )
    gram = criterion.gram(lambda: criterion.tick(0.0), held=True)
    landmarks = Landmarks.of(gram, np.arange(count), _RESOLUTION)
    rank = len(landmarks.places)
    X = np.ascontiguousarray(landmarks.features[:, :rank]) if rank else np.zeros((count, 1))
    target, *columns = (array[rows] for array in (given.samples.target, *given.samples.columns))
    samples = Samples.of(X, target, given.samples.weights_of(rows), columns=columns)
    shapes = Shapes.of(spec, given.constants, X.shape[1], given.score_count)
    problem = Problem.of(given.kernels.build(spec), shapes, given.constants, samples, given.threads)
    monitor = Monitor(tick=lambda epochs: criterion.tick(epochs / limits.epochs))
    outcome = auto.minimise(problem, np.zeros(shapes.count), limits, monitor, None, {})[0]
    found = shapes.split(outcome.weights)
    weights = np.hstack([np.atleast_2d(found["w"])[:, :rank], found["w0"].reshape(-1, 1)])
    point = landmarks.expansion(weights)
    point = replace(point, sums=gram.times_all(point.beta))
    return point, replace(outcome, criterion=criterion.value(point))
