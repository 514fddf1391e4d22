"""J = Σ cost[p]·loss(g[p]) + ridge/2·‖w‖², for w in a kernel's feature space."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from prspec.arrays import Floats
from prspec.kernels.expansion import Expansion
from prspec.kernels.pairwise import Pairwise
from prspec.kernels.problem import LossTerms, Problem
from prspec.solvers.dual.gram import Gram, HeldGram


@dataclass(frozen=True, eq=False)
class Criterion:
    #: The loss, its targets and its constants. Its features are not used.
    problem: Problem
    ridge: float
    pairs: Pairwise
    #: The bytes of kernel values that may be kept.
    cache: int
    #: Takes the share of the work that is done. It may raise.
    tick: Callable[[float], None]

    def __len__(self) -> int:
        return len(self.problem.samples)

    @cached_property
    def cost(self) -> Floats:
        samples = self.problem.samples
        return self.problem.scale * samples.weights_of(samples.rows)

    @property
    def fits_in_cache(self) -> bool:
        """Whether the whole kernel matrix does."""
        return 8 * len(self) ** 2 <= self.cache

    def gram(self, pulse: Callable[[], None], *, held: bool) -> Gram:
        kind = HeldGram if held else Gram
        return kind(self.pairs, self.problem.samples.rows, self.problem.threads, pulse)

    def terms(self, scores: Floats, direction: Floats | None = None) -> LossTerms:
        """Each times its sample's cost."""
        terms = self.problem.loss_terms(self.problem.samples.rows, scores, direction)
        return LossTerms(*(term * self.cost for term in terms))

    def value(self, point: Expansion) -> float:
        return float(self.terms(point.scores).loss.sum()) + self.ridge / 2 * point.squared_norm

    def check_range(self, point: Expansion, limit: float = math.inf) -> None:
        largest, limit = (
            float(np.abs(point.scores).max()),
            min(limit, self.problem.limit_of_terms()),
        )
        self.problem.check_range(largest, limit, "in training")
