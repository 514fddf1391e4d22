"""A convex, piecewise linear loss of one score, as its kinks and the slopes between them."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from prspec.arrays import Floats, Rows
from prspec.kernels.design import loops
from prspec.kernels.problem import Problem
from prspec.language.evaluation import evaluate
from prspec.language.parser import parse

_parsed = lru_cache(64)(parse)


def sorted_scores(problem: Problem, rows: Rows, formulas: Sequence[str]) -> Floats:
    """Formulas of the target and the constants, with a rising column for each sample."""
    samples = problem.samples
    z = samples.target[rows] if samples.rivals == 1 else np.ones(len(rows))
    t = z if problem.spec.task == "regression" else 1.0 * (z > 0)
    values = {**problem.constants, "d": problem.shapes.sizes["d"], "z": z, "t": t}
    values |= {c.name: a[rows] for c, a in zip(problem.spec.columns, samples.columns, strict=True)}
    found = [evaluate(_parsed(formula), values) + np.zeros(len(rows)) for formula in formulas]
    return np.sort(np.where(np.isfinite(found), found, 0.0), axis=0)


class Hinges(NamedTuple):
    """Each array has a column for each sample."""

    #: In rising order.
    kinks: Floats
    #: Before each kink, and after the last.
    slopes: Floats
    #: The loss at the first kink.
    base: Floats

    @classmethod
    def of(cls, problem: Problem, rows: Rows) -> "Hinges":
        """The compiler has found the kinks; the validated kernel gives the rest."""
        kinks = sorted_scores(problem, rows, problem.facts.kinks)
        room = np.maximum(1, np.abs(kinks[[0, -1]]))
        between = [kinks[0] - room[0], *(kinks[1:] + kinks[:-1]) / 2, kinks[-1] + room[1]]
        slopes = np.vstack([problem.loss_terms(rows, score[None]).slope for score in between])
        # At kinks that coincide, the kernel's slope may be that of any piece.
        slopes = np.maximum.accumulate(np.minimum(slopes, slopes[-1]))
        bends = np.ravel(np.diff(slopes, axis=0).any(axis=1))
        bends[0] |= not bends.any()
        kinks, slopes = kinks[bends], slopes[np.append(True, bends)]
        return cls(kinks, slopes, problem.loss_terms(rows, kinks[:1]).loss)

    def smoothed(self, part: slice, scores: Floats, radius: float) -> Floats:
        """Rows of the loss, its slope and curvature, and the gap that this slope leaves."""
        out = np.zeros((4, len(scores)))
        out[0] = self.base[part]
        kinks, slopes = (np.ascontiguousarray(array[:, part]) for array in self[:2])
        loops.smoothed_hinges(scores, kinks, slopes, radius, out)
        return out
