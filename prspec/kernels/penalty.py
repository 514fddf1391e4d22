"""The penalty as the solvers see it: a smooth part, plus absolute values of single weights."""

from functools import cached_property, lru_cache

import numpy as np

from prspec.arrays import Floats, Integers
from prspec.kernels.constants import Constants
from prspec.kernels.design.coefficients import entries_of
from prspec.kernels.problem import Problem
from prspec.kernels.shapes import Shapes
from prspec.language.structure import Term, structure_of
from prspec.language.syntax import names_in, needed_for

#: Products with so many vectors of random signs give the size of a diagonal.
_SIGN_VECTORS = 4


class Penalty:
    """½·Σ `ridge`·a² + Σ `l1`·|a|. Only a `general` penalty, which has more, needs its kernels."""

    def __init__(self, problem: Problem) -> None:
        self._problem, self._parts = problem, structure_of(problem.spec).penalty
        constants, facts = Constants(problem.constants), problem.facts
        self.ridge = 2 * problem.share * _factors(self._parts.squares, problem.shapes, constants)
        l1 = problem.share * _factors(self._parts.absolutes, problem.shapes, constants)
        concave = bool((l1 < 0).any())
        self.general = concave or bool(self._parts.rest)
        self.l1 = l1 if l1.any() and not concave else None
        #: Whether it may have kinks besides those of `l1`.
        self.kinked = concave or (
            self.general and (facts.penalty == "kinked" or self._parts.rest_has_abs)
        )

    @cached_property
    def free(self) -> np.ndarray:
        """Whether each weight is no part of the penalty."""
        return np.asarray(self.quadratic & (self.ridge == 0))

    @cached_property
    def quadratic(self) -> np.ndarray:
        """Whether each weight has no part in the penalty but its `ridge`."""
        spec, shapes = self._problem.spec, self._problem.shapes
        mask = _factors(self._parts.absolutes, shapes, Constants(self._problem.constants)) == 0
        atoms = (atom for monomial in self._parts.rest for atom in monomial.atoms)
        for name in needed_for(spec.formulas.values(), *names_in(*atoms)) & shapes.places.keys():
            mask[shapes.places[name]] = False
        return np.asarray(mask)

    @property
    def named(self) -> np.ndarray:
        """Whether each weight would be penalised if no constant were 0."""
        given = self._problem.constants
        constants = Constants(
            {**given, **{name: given[name] or 1.0 for name in self._problem.spec.constants}}
        )
        terms = self._parts.squares + self._parts.absolutes
        return np.asarray(_factors(terms, self._problem.shapes, constants) != 0)

    def at(self, weights: Floats) -> tuple[float, Floats]:
        """The whole penalty, and the gradient of its smooth part."""
        if self.general:
            value, gradient, _ = self._problem.penalty(weights)
            return value, gradient if self.l1 is None else gradient - self.l1 * np.sign(weights)
        gradient = self.ridge * weights
        absolute = 0.0 if self.l1 is None else float(self.l1 @ np.abs(weights))
        return float(gradient @ weights) / 2 + absolute, gradient

    def times(self, weights: Floats, directions: Floats) -> Floats:
        """The Hessian times each row of `directions`."""
        if not self.general:
            return self.ridge * directions
        rows = np.ascontiguousarray(directions)
        return np.array([self._problem.penalty_product(weights, row) for row in rows])

    def diagonal(self, weights: Floats) -> Floats:
        """Exact for a separable penalty; otherwise a guide to its size."""
        if self._is_separable:
            return np.asarray(self.times(weights, np.ones((1, len(weights))))[0])
        signs = np.random.default_rng(0).choice([-1.0, 1.0], (_SIGN_VECTORS, len(weights)))
        return np.asarray(np.sqrt(np.mean(self.times(weights, signs) ** 2, axis=0)))

    def added_to(self, matrix: Floats, weights: Floats, only: Integers | None = None) -> Floats:
        """`matrix` plus the Hessian, over all the weights or `only` some."""
        places = np.arange(len(weights)) if only is None else only
        if self._is_separable:
            total = matrix.copy()
            total.flat[:: len(total) + 1] += self.diagonal(weights)[places]
            return total
        units = (1.0 * (np.arange(len(weights)) == place) for place in places)
        return np.add(matrix, [self.times(weights, unit[None])[0, places] for unit in units])

    @property
    def _is_separable(self) -> bool:
        return not self.general or self._problem.facts.separable_penalty


@lru_cache(16)  # it costs as much as a small fit
def _factors(terms: tuple[Term, ...], shapes: Shapes, constants: Constants) -> Floats:
    total = np.zeros(shapes.count)
    for entries in (entries_of(term, shapes, constants) for term in terms):
        total += np.bincount(entries.weight, entries.factor, shapes.count)
    return total
