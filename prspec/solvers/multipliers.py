"""The method of multipliers, for a convex loss of one linear score, whatever its kinks.

Each round minimises, by Newton's method, J with each loss replaced by its Moreau envelope, shifted
by that sample's multiplier. The envelope's slopes are the next multipliers, and with them comes
a duality gap.
"""

import math
from typing import Any

import numpy as np

from prspec.arrays import Floats
from prspec.errors import TrainingError
from prspec.solvers import hinges, smoothing
from prspec.solvers.criterion import Criterion, Point
from prspec.solvers.descent import Descent
from prspec.solvers.envelope import Envelope
from prspec.solvers.factors import Factors
from prspec.solvers.models import Matrix
from prspec.solvers.proximal import steepest
from prspec.solvers.run import Ending, Run
from prspec.solvers.search import ROUNDING

_MOST_STEPS = 60


def solve(criterion: Criterion, start: Floats, run: Run) -> Ending:
    problem, design = criterion.problem, criterion.design
    if not (design and design.is_cheap and problem.in_memory):  # it keeps a number for each sample
        return smoothing.solve(criterion, start, run)
    first, rows = criterion.first(start), problem.samples.rows
    best, within_tol = hinges.ascend(criterion, first, run)
    if within_tol:
        return _ending(best, run)._replace(proved=True)
    masses = design.masses(rows)
    terms = problem.loss_terms(rows, design.scores(rows, start))
    # In these units a typical sample is about one step of its slope away from no loss.
    width = float(masses @ np.abs(terms.loss) / (masses @ terms.slope[0] ** 2))
    width = width if 0 < width < math.inf else 1.0
    narrowest, widest, multipliers = 1e-7 * width, width, np.zeros(len(rows))
    weights, gap, strictness = best.weights, abs(best.value) or 1.0, 0.01
    metric = criterion.metric(start, whole=criterion.forms_matrix)
    if not np.isfinite(metric).all():
        raise TrainingError("the features are too large to square: standardise them")
    least_gap, certified, idle = math.inf, 0, 0

    def one_round() -> tuple[Any, ...]:
        envelope = Envelope(criterion, multipliers, width)
        descent = Descent(envelope, envelope.first(weights), run.tick, steady=False)
        descent.metric = metric
        steps, point = _descend(descent, strictness * gap), descent.point
        scores, found = envelope.state(point.weights)
        losses = problem.loss_terms(rows, scores[None]).loss
        value = float(masses @ losses) + problem.penalty(point.weights).value
        slack = abs(float(masses @ (losses - found.loss - found.slope * (scores - found.score))))
        return point, found.slope, steps, value, slack

    while True:
        inputs = weights, multipliers, width, strictness * gap
        point, multipliers, steps, value, slack = criterion.remembered(one_round, *inputs)
        point = Point(*point)
        residual = _residual(criterion, point, point.weights - weights, metric)
        weights = point.weights
        improved = slack + residual < 0.9 * least_gap or value < best.value - 1e-9 * abs(value)
        idle, gap = 0 if improved else idle + 1, slack + residual
        least_gap = min(gap, least_gap)
        if value <= best.value:
            best = point._replace(value=value)
        floor = ROUNDING * abs(first.value)
        allowed = max(run.tol * abs(best.value), floor)
        if certified or gap <= allowed:
            certified += 1
            if hinges.is_refined(criterion, certified, gap, max(1e-6 * allowed, floor)):
                return _ending(best, run)
        elif idle >= 15 and least_gap <= floor * (1e4 if abs(best.value) <= 100 * floor else 10):
            return Ending(best.weights, best.value, True, "J is at its minimum, to rounding")
        elif idle >= 15:
            reason = f"stalled: the duality gap stays at {least_gap:.2g}"
            return Ending(best.weights, best.value, False, reason)
        else:
            run.epoch(best.weights, best.value)
        strictness = max(strictness / 30, 1e-14) if residual > slack else strictness
        if idle >= 2 and residual > slack:
            # The slopes carry the scores' rounding errors divided by the width.
            narrowest = width = min(8 * width, widest)
        elif residual < 10 * slack or (steps <= 2 and slack > allowed / 10):
            width = max(width / (8 if steps <= 4 else 4 if steps <= 12 else 1.5), narrowest)


def _descend(descent: Descent, allowed: float) -> int:
    for steps in range(_MOST_STEPS):
        proposal = descent.propose(allowed)
        before = descent.point.value
        if (
            steps and proposal.decrease <= allowed and not descent.damping
        ) or not proposal.decrease:
            return steps
        moved = descent.advance(proposal)
        descent.check_range()
        if not moved or before - descent.point.value <= ROUNDING / 10 * abs(before):
            return steps + 1
    return _MOST_STEPS


def _residual(criterion: Criterion, point: Point, moved: Floats, metric: Floats) -> float:
    """The part of the gap that comes from a round's gradient not being quite zero."""
    slopes = steepest(point.gradient, point.weights, criterion.l1)
    shares = np.abs(slopes) * (np.abs(point.weights) + np.abs(moved))
    root = criterion.metric_root
    if root is not None:  # the minimum may then be any distance away, in weights
        shares = np.where(slopes == 0, 0.0, np.inf)
    if criterion.facts.separable_penalty:
        shares = np.fmin(
            shares, slopes**2 / (2 * np.abs(criterion.penalty_diagonal(point.weights)))
        )
    if metric.ndim == 1:
        return float(shares.sum())
    # Weight by weight is too gloomy where columns are nearly dependent; measure in scores too.
    pull = abs(slopes @ Factors(metric, convex=True, root=root).solve(slopes, 0.0))
    times = Matrix(metric, convex=True, root=root).times
    extent = sum(math.sqrt(abs(vector @ times(vector))) for vector in (point.weights, moved))
    return min(float(shares.sum()), math.sqrt(pull) * extent)


def _ending(best: Point, run: Run) -> Ending:
    if best.value == 0 and not best.weights.any():
        run.notes.append(
            "J is least with all weights zero, which decides nothing. Give the loss a margin, as "
            "in max(0, 1 - z*g), or train it by a stated rule."
        )
    return run.optimum(best.weights, best.value, "the duality gap")
