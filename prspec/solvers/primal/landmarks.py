"""Nyström features: coordinates in the span of a few samples, where Newton's step is exact."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.linalg import blas, lapack

from prspec.arrays import Floats, Integers
from prspec.kernels import threads
from prspec.kernels.expansion import Expansion
from prspec.solvers.dual.gram import Gram

#: The samples in one thread's task.
_CHUNK = 2048


@dataclass(frozen=True, eq=False)
class Landmarks:
    places: Integers
    #: Upper triangular. φ(landmarks)·`inverse` is an orthonormal basis.
    inverse: Floats
    #: For each sample, φ(x) in that basis, and then a 1 for the bias.
    features: Floats
    threads: int

    @classmethod
    def of(cls, gram: Gram, candidates: Integers, resolution: float) -> "Landmarks":
        """Without those that the others give to within `resolution` of the largest value."""
        block = gram.block(candidates)
        least = resolution * float(block.diagonal().max(initial=0))
        places, inverse = candidates[:0], np.empty((0, 0))
        if least > 0:
            R, order, rank, _ = lapack.dpstrf(block.T, least)
            places = candidates[order[:rank] - 1]
            inverse = lapack.dtrtri(np.triu(R[:rank, :rank]))[0]
        features = np.ones((len(gram), len(places) + 1))

        def fill(part: slice) -> None:
            values = gram.between(np.arange(part.start, part.stop), places)
            features[part, :-1] = blas.dtrmm(1.0, inverse, values.T, trans_a=1, overwrite_b=1).T

        for _ in threads.in_order(fill, _chunks(len(gram)) if len(places) else [], gram.threads):
            gram.pulse()
        return cls(places, inverse, features, gram.threads)

    def expansion(self, weights: Floats) -> Expansion:
        """From a row of weights for each score, with the bias last."""
        beta = np.zeros((len(weights), len(self.features)))
        beta[:, self.places] = weights[:, :-1] @ self.inverse.T
        return Expansion(beta, weights[:, :-1] @ self.features[:, :-1].T, weights[:, -1:])

    def weighted_square(self, curvature: Floats, pulse: Callable[[], None]) -> Floats:
        """Σ curvature[p]·features[p]·features[p]ᵀ."""
        sign = -1.0 if curvature.sum() < 0 else 1.0
        one_sign = (sign * curvature).min() >= 0

        def square(part: slice) -> Floats:
            rows = self.features[part]
            if not one_sign:
                return (rows.T * curvature[part]) @ rows
            rows = rows * np.sqrt(sign * curvature[part, None])
            return sign * (rows.T @ rows)

        total = np.zeros((self.features.shape[1],) * 2)
        for part in threads.in_order(square, _chunks(len(curvature)), self.threads):
            total += part
            pulse()
        return total


def _chunks(count: int) -> list[slice]:
    return [slice(start, min(start + _CHUNK, count)) for start in range(0, count, _CHUNK)]
