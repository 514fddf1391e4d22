"""J with each sample's loss replaced by its Moreau envelope, which is smooth.

All that is known of the loss is what the kernel `loss_terms` returns.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from prspec.arrays import Floats, Integers, Rows
from prspec.kernels.problem import Evaluation, Problem
from prspec.solvers.criterion import Criterion

_MOST_CUTS = 60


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

        @np.errstate(all="ignore")
        def piece(part: slice) -> tuple[float, Floats]:
            rows, shift = self._rows[part], self._multipliers[part]
            scores, masses = self._design.scores(rows, weights)[0], self._design.masses(rows)
            found = nearest(self.problem, rows, scores + self._width * shift, self._width)
            table[0, part], table[1:, part] = scores, found
            losses = found.loss + self._width / 2 * (found.slope**2 - shift**2)
            gradient = self._design.combination(rows, (masses * found.slope)[None])
            return float(masses @ losses), gradient

        value, gradient, _ = self.problem.penalty(weights)
        for cost, slope in self.problem.over_pieces(piece):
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

    def loss_triangle(self, weights: Floats, *, turned: bool = False) -> Floats | None:
        if self.metric_root is None:  # so few samples curve that the matrix is often singular
            return None
        rows, factors = self._curved(weights)
        if not len(rows):
            return np.zeros((1, self.size))
        return self._design.root(rows, lambda part: factors[None, None, part])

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
