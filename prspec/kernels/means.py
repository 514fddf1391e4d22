"""Means over the rows, from the kernels of the specs that `language.means` makes."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Generic, Protocol, TypeVar

import numpy as np

from prspec.arrays import Floats, Integers
from prspec.kernels.shapes import Shapes
from prspec.language.means import Average, averages_of, levels, means_of
from prspec.language.model import WeightedSpec
from prspec.language.syntax import names_in

#: A value, its gradient, and the largest score.
Evaluation = tuple[float, Floats, float]


class Sums(Protocol):
    """What a coupling needs of the Lagrangian's problem."""

    @property
    def shapes(self) -> Shapes: ...
    def loss(self, weights: Floats, *, with_gradient: bool = True) -> Evaluation: ...
    def penalty(self, weights: Floats) -> Evaluation: ...
    def loss_product(self, weights: Floats, direction: Floats) -> Floats: ...
    def penalty_product(self, weights: Floats, direction: Floats) -> Floats: ...


S = TypeVar("S", bound=Sums)


@dataclass(frozen=True)
class _Completion:
    weights: Floats
    #: With the averages and their multipliers.
    whole: Floats
    value: float
    max_score: float
    #: A conditional mean that has no rows, as may happen in a mini-batch. F is then left out.
    empty: Average | None


class Coupling(Generic[S]):
    """J's terms in means: a pass over the rows for each level of them, forwards and backwards."""

    def __init__(self, spec: WeightedSpec, inner: S) -> None:
        self.inner, self._spec = inner, spec
        self._last: _Completion | None = None
        self._levels = [
            [average for formula in level for average in averages_of(formula)]
            for level in levels(spec, means_of(spec))
        ]

    @cached_property
    def places(self) -> list[tuple[Integers, Integers]]:
        """For each level, where its averages and their multipliers lie among the weights."""
        at = self.inner.shapes.places
        return [
            (
                np.concatenate([at[average.value.name].ravel() for average in level]),
                np.concatenate([at[average.multiplier.name].ravel() for average in level]),
            )
            for level in self._levels
        ]

    def _padded(self, vector: Floats) -> Floats:
        return np.pad(vector, (0, self.inner.shapes.count - len(vector)))

    def _forwards(self, weights: Floats) -> _Completion:
        if self._last is not None and np.array_equal(self._last.weights, weights):
            return self._last
        whole = self._padded(weights)
        for means, _ in self.places:
            whole[means] = 1  # until they are known, they should at least be in a domain
        value, max_score, empty = 0.0, 0.0, None
        for level, (means, multipliers) in zip(self._levels, self.places, strict=True):
            value, gradient, max_score = self.inner.loss(whole)
            whole[means] = gradient[multipliers]
            parts = self.inner.shapes.split(whole)
            shares = (average for average in level if average.is_share and not self._moves(average))
            if empty := next((s for s in shares if not parts[s.value.name].all()), None):
                whole[means] = 1  # later terms are multiplied by 0, and so must have a value
                break
        if empty is None:
            value += self.inner.penalty(whole)[0]
        self._last = _Completion(weights.copy(), whole, value, max_score, empty)
        return self._last

    def _moves(self, share: Average) -> bool:
        return bool(names_in(share.term.body) & self._spec.learned)

    def empty_mean(self, weights: Floats) -> Average | None:
        return self._forwards(weights).empty

    def _backwards(
        self, whole: Floats, pull: Floats, over_rows: Callable[[Floats], Floats]
    ) -> None:
        """Fill in the multipliers. Those of the last level follow from F alone."""
        for depth, (means, multipliers) in enumerate(reversed(self.places)):
            whole[multipliers] = pull[means] + (over_rows(whole)[means] if depth else 0)

    def completed(self, weights: Floats) -> Floats:
        """The Lagrangian's weights at which its gradient is J's."""
        found = self._forwards(weights)
        if found.empty is None and not any(found.whole[mu].any() for _, mu in self.places):
            pull = self.inner.penalty(found.whole)[1]
            self._backwards(found.whole, pull, lambda whole: self.inner.loss(whole)[1])
        return found.whole

    def loss(self, weights: Floats, *, with_gradient: bool = True) -> Evaluation:
        with np.errstate(all="ignore"):
            found, gradient = self._forwards(weights), np.zeros(len(weights))
            if with_gradient:
                whole = self.completed(weights)
                gradient = self.inner.loss(whole)[1][: len(weights)]
                if found.empty is None:
                    gradient = gradient + self.inner.penalty(whole)[1][: len(weights)]
        return found.value, gradient, found.max_score

    def product(self, weights: Floats, direction: Floats) -> Floats:
        whole = self.completed(weights)
        if self._forwards(weights).empty:
            return self.inner.loss_product(whole, self._padded(direction))[: len(weights)]
        return self.reduced(
            direction,
            lambda change: self.inner.loss_product(whole, change),
            lambda change: self.inner.penalty_product(whole, change),
        )

    def reduced(
        self,
        direction: Floats,
        over_rows: Callable[[Floats], Floats],
        of_means: Callable[[Floats], Floats],
    ) -> Floats:
        """H·direction, from products with the Hessians of the Lagrangian's two parts."""
        change = self._padded(direction)
        for means, multipliers in self.places:
            change[means] = over_rows(change)[multipliers]
        self._backwards(change, pull := of_means(change), over_rows)
        return (over_rows(change) + pull)[: len(direction)]
