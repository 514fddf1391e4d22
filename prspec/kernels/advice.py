"""Explanations for a run that went badly."""

import math

import numpy as np

from prspec.arrays import Floats
from prspec.kernels.problem import Problem
from prspec.kernels.samples import Samples
from prspec.language.syntax import calls_in, names_in

_ROWS_LOOKED_AT = 200
#: Standardising does little for features whose size is within this factor of 1.
_STANDARD_SIZE = 3


def feature_sizes(samples: Samples) -> tuple[float, float] | None:
    """The least and the greatest of the features' typical sizes, unless they are standard."""
    rows = samples.rows_of_X(samples.rows[:: max(1, len(samples) // _ROWS_LOOKED_AT)])
    X = samples.X[rows].astype(np.float64)
    with np.errstate(all="ignore"):
        squares, present = (X.multiply(X) if samples.sparse else X * X), (X != 0).sum(axis=0)
        sizes = np.sqrt(np.ravel(squares.sum(axis=0) / np.maximum(present, 1)))
    sizes = sizes[sizes > 0]
    if len(sizes) == 0 or 1 / _STANDARD_SIZE < sizes.max() < _STANDARD_SIZE:
        return None
    return sizes.min(), sizes.max()


def scaling(problem: Problem, *, steps_too_long: bool = False) -> str:
    """A sentence if the features' units hinder a rule with one learning rate."""
    rule = problem.spec.rule
    # Newton's steps, like those of `update: auto`, are the same in any units.
    if rule is None or "solve" in calls_in(*(line.body for line in rule.lines)):
        return ""
    read = problem.spec.needed_for("g")
    if any(f.name in read and "x" in names_in(f.body) for f in problem.spec.statistics):
        return ""  # the spec measures its features itself
    sizes = feature_sizes(problem.samples)
    if sizes is None or (steps_too_long and sizes[1] < 1):
        return ""
    return (
        f"The features are not standardised (typical sizes run from {sizes[0]:.2g} to "
        f"{sizes[1]:.2g}): this rule needs --standardize, or a StandardScaler in Python."
    )


def overflow(problem: Problem, step: float, last_finite: Floats) -> str:
    """Why the weights, or the scores that they give, stopped being numbers."""
    size = float(np.abs(last_finite).max())
    before = problem.evaluate(last_finite)
    largest = f" (the largest weight was {size:.3g})" if math.isfinite(size) else ""
    undefined = math.isfinite(before.max_score) and (
        math.isnan(before.value) or np.isnan(before.gradient).any()
    )
    if size < 1e6 and undefined:
        return (
            f"training failed at step {step:,.0f}: the criterion or its gradient has no value at "
            "these weights. A formula is outside its domain (a log or a root of a negative "
            "number, or 0/0). Check the targets, or start from other weights."
        )
    cause = "The learning rate is probably too large for these features: lower it."
    if size < 1e6 and math.isfinite(before.value) and before.max_score < 100:
        cause = "The rule divides by zero, or its learning rate is far too large."
    units = scaling(problem, steps_too_long=True)
    return f"training overflowed at step {step:,.0f}{largest}. {cause} {units}".rstrip()


def twins(problem: Problem, weights: Floats) -> list[str]:
    """A sentence for each index whose units start identical, and so get identical updates."""
    notes, parts = [], problem.shapes.split(weights)
    for size in problem.spec.sizes if not problem.facts.linear else ():
        count, owners = problem.shapes.sizes[size], []
        for weight in problem.spec.weights:
            owners += [(weight, axis) for axis, name in enumerate(weight.shape) if name == size]
        # Layers of equal width share a size, so each letter's arrays are compared on their own.
        for letter in dict.fromkeys(weight.indices[axis] for weight, axis in owners):
            columns = [
                np.moveaxis(parts[weight.name], axis, 0).reshape(count, -1)
                for weight, axis in owners
                if weight.indices[axis] == letter
            ]
            units = np.hstack(columns)
            distinct = len({unit.tobytes() for unit in units + 0.0})
            if distinct < count and units.shape[1] > 1:
                notes.append(
                    f"The {count} units that `{letter}` counts start as only {distinct} distinct "
                    "one(s). Identical units get identical updates and can never differ: give "
                    "the weights random initial values, such as uniform(-0.1, 0.1)."
                )
    return notes
