"""The conjugate of a convex loss that is linear or quadratic between its joints.

The graph of the loss's slope against the score is a rising line of straight segments: upright at a
kink, slanted where the loss curves, and level elsewhere. The conjugate has the same graph with the
axes exchanged. Each segment that is not level adds a bounded part s to the slope, and

    loss(g) = offset + Σ max over low ≤ s ≤ high of  s·(g − score) − compliance·s²/2
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from prspec.arrays import Floats, Integers
from prspec.kernels.design.hinges import sorted_scores
from prspec.kernels.linalg import EPSILON
from prspec.kernels.problem import Problem


class Segments(NamedTuple):
    #: Each one's sample, as a place in the problem's rows. These never fall.
    sample: Integers
    score: Floats
    #: The inverse of the curvature; 0 at a kink.
    compliance: Floats
    low: Floats
    high: Floats

    @classmethod
    def of(cls, problem: Problem, joints: Sequence[str]) -> "Segments":
        """The compiler has found the joints; the validated kernel gives the rest."""
        rows = problem.samples.rows
        at = sorted_scores(problem, rows, joints)
        room = np.maximum(1, np.abs(at[[0, -1]]))
        inside = np.vstack([at[0] - room[0], (at[1:] + at[:-1]) / 2, at[-1] + room[1]])
        terms = [problem.loss_terms(rows, score[None]) for score in inside]
        slope, bend = np.vstack([t.slope for t in terms]), np.vstack([t.curvature for t in terms])
        ends = np.pad(at, ((1, 1), (0, 0)), constant_values=(-np.inf, np.inf))
        with np.errstate(all="ignore"):
            first, last = (
                slope + np.where(bend > 0, bend * (end - inside), 0)
                for end in (ends[:-1], ends[1:])
            )
            # Between joints that coincide, the kernel's slope may be that of any piece.
            for piece in range(1, len(at)):
                empty = at[piece] - at[piece - 1] <= 4 * EPSILON * np.abs(at[piece])
                first[piece, empty] = last[piece, empty] = last[piece - 1, empty]
            terms_of_ends = np.abs(slope) + bend * np.abs(inside)
            noise = 64 * EPSILON * (terms_of_ends[:-1] + terms_of_ends[1:])
            first[1:] = np.where(first[1:] - last[:-1] > noise, first[1:], last[:-1])
            # A slope that is never 0 has a part that never changes.
            fixed = np.clip(0, first[:1], last[-1:])
            low, high = np.vstack([last[:-1], first]), np.vstack([first[1:], last])
            used = np.vstack([high > low, fixed != 0])
            used[len(at) : -1] &= bend > 0
            origin = np.clip(0, low, high)
            score = np.vstack([at, inside + (origin[len(at) :] - slope) / bend, at[:1]])
            compliance = np.vstack([np.zeros(at.shape), 1 / bend, np.zeros(fixed.shape)])
            low, high = np.vstack([low - origin, fixed]), np.vstack([high - origin, fixed])
        parts = (array.T[used.T] for array in (score, compliance, low, high))
        return cls(np.nonzero(used.T)[0], *parts)

    def losses(self, scores: Floats) -> Floats:
        """Each sample's, less its offset."""
        excess = scores[self.sample] - self.score
        with np.errstate(all="ignore"):
            best = np.clip(np.where(excess, excess / self.compliance, 0), self.low, self.high)
        values = best * (excess - self.compliance * best / 2)
        return np.asarray(np.bincount(self.sample, values, len(scores)), np.float64)
