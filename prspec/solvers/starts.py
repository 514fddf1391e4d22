"""Where `update: auto` starts, if the spec's initial weights are a poor place."""

import numpy as np

from prspec.arrays import Floats
from prspec.kernels import linalg
from prspec.kernels.design.design import Design
from prspec.solvers.feasibility import feasible
from prspec.solvers.hessians import MOST_WITH_DESIGN
from prspec.solvers.objective import Objective

_REWEIGHTINGS, _SAMPLES_EACH, _LEAST_SAMPLES = 5, 25, 2000


def best_start(objective: Objective, given: Floats) -> Floats:
    """If J is not convex, weights that are not zero choose a valley, and are kept."""
    other = None
    if objective.convex and given.any():
        other = np.zeros_like(given)
    elif not (objective.convex or given.any()) and _is_linear_regression(objective):
        other = _robust_fit(objective, given)
    given = feasible(objective, given)
    other = None if other is None else feasible(objective, other)
    better = other is not None and objective.value(other) < objective.value(given)
    return other if other is not None and better else given


def _is_linear_regression(objective: Objective) -> bool:
    design = objective.design
    plain = design and design.in_place and design.coefficients.linear == 1
    small = objective.size <= MOST_WITH_DESIGN
    spec = objective.problem.spec
    return bool(
        plain and small and spec.task == "regression" and not (spec.several_targets or spec.grouped)
    )


def _robust_fit(objective: Objective, weights: Floats) -> Floats:
    """Near the least absolute deviations, by reweighted least squares on some of the rows.

    A redescending loss, such as Tukey's, is flat far from the data.
    """
    enough = max(_SAMPLES_EACH * objective.size, _LEAST_SAMPLES)
    sample = objective.thinned(max(1, objective.count // enough))
    for _ in range(_REWEIGHTINGS):
        system = sample.total("normal equations", _normal_equations, weights)
        if not np.isfinite(system).all():
            break
        weights = weights + linalg.cholesky(system[:-1]).solve(system[-1])
    return weights


def _normal_equations(design: Design, weights: Floats) -> Floats:
    """The matrix, with the right side as a last row."""
    samples, c, whole = design.problem.samples, design.coefficients, slice(0, design.problem.count)
    Y, rows = design.matrix(whole, weights)
    residuals = samples.target[rows] - design.predictors(whole, weights)[0]
    sizes = np.abs(residuals)
    factors = design.shares(whole)[None] / np.maximum(sizes, np.median(sizes) or 1.0)
    matrix = c.pull_back_matrix(np.pad(Y.gram(rows, factors)[0], (0, c.bare)))
    return np.vstack([matrix, c.pull_back(Y.combine(rows, factors * residuals), np.zeros(c.bare))])
