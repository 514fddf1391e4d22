"""The method of multipliers, for a convex loss of one linear score, whatever its kinks.

Each round minimises, by Newton's method, J with each loss replaced by its Moreau envelope, shifted
by that sample's multiplier. The envelope's slopes are the next multipliers, and with them comes
a duality gap. All that is known of the loss is what the kernel `loss_terms` returns.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from prspec.runtime.arrays import Floats, Integers, Rows
from prspec.runtime.problem import Evaluation, Problem
from prspec.runtime.solvers import hinges, smoothing
from prspec.runtime.solvers.criterion import Criterion, Point
from prspec.runtime.solvers.descent import Descent
from prspec.runtime.solvers.models import Factors
from prspec.runtime.solvers.newton import CHEAP_PASS
from prspec.runtime.solvers.proximal import steepest
from prspec.runtime.solvers.run import Ending, Run
from prspec.runtime.solvers.search import ROUNDING

_MOST_STEPS, _MOST_CUTS, _EXTRA_ROUNDS = 60, 60, 3


class Nearest(NamedTuple):
    """For each sample, the score s that minimises loss(s) + (s − v)²/2σ, and what holds there."""

    score: Floats
    loss: Floats
    #: The envelope's slope at v, which is a slope of the loss at s.
    slope: Floats
    #: The envelope's curvature at v: 1/σ where s is at a kink.
    curvature: Floats


def nearest(problem: Problem, rows: Rows, given: Floats, width: float) -> Nearest:
    """The proximal points of `given`, with σ = `width`."""

    def probe(places: Integers | slice, scores: Floats) -> Floats:
        terms = problem.loss_terms(rows[places], scores[None])
        return np.array([scores, terms.loss, terms.slope[0], terms.curvature[0]])

    # The point lies between v and v − σ·slope(v), and is the latter if the slope stays the same.
    near = probe(slice(None), given)
    found = probe(slice(None), given - width * near[2])
    places = np.flatnonzero(found[2] != near[2])
    found[3] = np.nan_to_num(1 / (width + 1 / np.abs(found[3])))
    near, far, v = near[:, places], found[:, places], given[places]
    low, high = np.where(near[0] < far[0], near, far), np.where(near[0] < far[0], far, near)
    last = near
    for cut in range(_MOST_CUTS):
        if not len(places):
            break
        # The two tangents bound the loss from below, and are all of it around a single kink.
        span = high[0] - low[0]
        corner = low[0] + (high[2] * span - (high[1] - low[1])) / (high[2] - low[2])
        corner = np.where(np.isfinite(corner), np.clip(corner, low[0], high[0]), low[0] + span / 2)
        guess = np.fmin(np.fmax(corner, v - width * high[2]), v - width * low[2])
        newton = last[0] - (last[0] + width * last[2] - v) / (1 + width * last[3])
        curved = (last[3] > 0) & (low[0] < newton) & (newton < high[0]) & (cut % 3 != 2)
        last = probe(places, np.clip(np.where(curved, newton, guess), low[0], high[0]))
        excess = last[0] + width * last[2] - v
        size = np.abs(last[0]) + np.abs(v)
        smooth = np.abs(excess) <= 4e-16 * (size + width * np.abs(last[2]))
        bound = np.maximum(*(end[1] + end[2] * (last[0] - end[0]) for end in (low, high)))
        noise = 1e-15 * (np.abs(low[1]) + np.abs(high[1]) + size * (abs(low[2]) + abs(high[2])))
        tight = ~curved & (last[1] - bound <= noise) & np.isfinite(noise)
        done = smooth | tight | (cut == _MOST_CUTS - 1)
        slope = np.where(smooth, last[2], np.clip((v - last[0]) / width, low[2], high[2]))
        kinked = ~smooth & (high[2] - low[2] > 2 * span * (low[3] + high[3]))
        curvature = np.where(kinked, 1 / width, 1 / (width + 1 / np.abs(last[3])))
        found[:, places] = last[0], last[1], slope, curvature
        low, high = np.where(excess < 0, last, low), np.where(excess < 0, high, last)
        places = places[~done]
        v, low, high, last = (array[..., ~done] for array in (v, low, high, last))
    return Nearest(*found)


class Envelope(Criterion):
    """The smooth criterion of one round."""

    def __init__(self, criterion: Criterion, multipliers: Floats, width: float) -> None:
        super().__init__(criterion.problem, criterion)
        assert criterion.design is not None
        self._design, self._rows = criterion.design, criterion.problem.samples.rows
        self._multipliers, self._width = multipliers, width
        self._seen: tuple[Floats, Floats] | None = None

    def evaluate(self, weights: Floats, *, with_gradient: bool = True) -> Evaluation:
        #: Each sample's score, then the rows of its `Nearest`.
        table = np.empty((5, self.count))

        def piece(part: slice) -> tuple[float, Floats]:
            rows, shift = self._rows[part], self._multipliers[part]
            scores, masses = self._design.scores(rows, weights)[0], self._design.masses(rows)
            found = nearest(self.problem, rows, scores + self._width * shift, self._width)
            table[0, part], table[1:, part] = scores, found
            losses = found.loss + self._width / 2 * (found.slope**2 - shift**2)
            gradient = self._design.combination(rows, (masses * found.slope)[None])
            return float(masses @ losses), gradient

        def quietly(part: slice) -> tuple[float, Floats]:
            with np.errstate(all="ignore"):
                return piece(part)

        value, gradient, _ = self.problem.penalty(weights)
        for cost, slope in self.problem.over_pieces(quietly):
            value, gradient = value + cost, gradient + slope
        self._seen = weights, table
        return Evaluation(value, gradient, float(np.abs(table[0]).max()))

    def state(self, weights: Floats) -> tuple[Floats, Nearest]:
        """The scores, and their proximal points."""
        if self._seen is None or self._seen[0] is not weights:
            self.evaluate(weights)
        assert self._seen is not None
        return self._seen[1][0], Nearest(*self._seen[1][1:])

    def _curved(self, weights: Floats) -> tuple[Rows, Floats]:
        """The samples that have any curvature, which near the end are few, and its size."""
        curvature = self.state(weights)[1].curvature
        places = np.flatnonzero(curvature)
        return self._rows[places], self._design.masses(self._rows[places]) * curvature[places]

    def loss_matrix(self, weights: Floats) -> Floats:
        rows, factors = self._curved(weights)
        return self._design.gram(rows, factors[None, None])

    def loss_triangle(self, weights: Floats) -> None:
        return None

    def loss_diagonal(self, weights: Floats) -> Floats:
        rows, factors = self._curved(weights)
        return self._design.combination(rows, factors[None], squared=True)

    def loss_product(self, weights: Floats) -> Callable[[Floats], Floats]:
        rows, factors = self._curved(weights)
        problem = replace(self.problem, samples=self.problem.samples.only(rows))

        def times(direction: Floats) -> Floats:
            def piece(part: slice) -> Floats:
                moved = self._design.scores(rows[part], direction) - offsets[:, part]
                return self._design.combination(rows[part], factors[part] * moved)

            return sum(problem.over_pieces(piece), np.zeros(self.size))

        if not len(rows):
            return np.zeros_like
        offsets = self._design.scores(rows, np.zeros(self.size))
        return times


def solve(criterion: Criterion, start: Floats, run: Run) -> Ending:
    problem, design = criterion.problem, criterion.design
    if not (design and design.is_cheap and problem.in_memory):  # it keeps a number for each sample
        return smoothing.solve(criterion, start, run)
    first, rows = criterion.first(start), problem.samples.rows
    best, masses = first, design.masses(rows)
    if not criterion.forms_matrix:
        best, within_tol = hinges.ascend(criterion, first, run)
        if within_tol:
            return _ending(best, run)
    terms = problem.loss_terms(rows, design.scores(rows, start))
    # In these units a typical sample is about one step of its slope away from no loss.
    width = float(masses @ np.abs(terms.loss) / (masses @ terms.slope[0] ** 2))
    width = width if 0 < width < math.inf else 1.0
    narrowest, multipliers = 1e-7 * width, np.zeros(len(rows))
    weights, gap, strictness = best.weights, abs(best.value) or 1.0, 0.01
    metric = criterion.metric(start, whole=criterion.forms_matrix)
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
            cheap = criterion.pass_work < CHEAP_PASS and criterion.forms_matrix
            if not cheap or certified > _EXTRA_ROUNDS or gap <= max(1e-6 * allowed, floor):
                return _ending(best, run)
        elif idle >= 15 and least_gap <= 1e-10 * abs(first.value):
            return Ending(best.weights, best.value, True, "J is at its minimum, to rounding")
        elif idle >= 15:
            reason = f"stalled: the duality gap stays at {least_gap:.2g}"
            return Ending(best.weights, best.value, False, reason)
        else:
            run.epoch(best.weights, best.value)
        strictness = max(strictness / 30, 1e-14) if residual > slack else strictness
        if residual < 10 * slack or (steps <= 2 and slack > allowed / 10):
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
    if criterion.facts.separable_penalty:
        shares = np.fmin(
            shares, slopes**2 / (2 * np.abs(criterion.penalty_diagonal(point.weights)))
        )
    if metric.ndim == 1:
        return float(shares.sum())
    # Weight by weight is too gloomy where columns are nearly dependent; measure in scores too.
    pull = abs(slopes @ Factors(metric, convex=True).solve(slopes, 0.0))
    extent = sum(math.sqrt(abs(vector @ metric @ vector)) for vector in (point.weights, moved))
    return min(float(shares.sum()), math.sqrt(pull) * extent)


def _ending(best: Point, run: Run) -> Ending:
    if best.value == 0 and not best.weights.any():
        run.notes.append(
            "J is least with all weights zero, which decides nothing. Give the loss a margin, as "
            "in max(0, 1 - z*g), or train it by a stated rule."
        )
    return run.optimum(best.weights, best.value, "the duality gap")
