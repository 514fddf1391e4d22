"""The penalty as the solvers see it: a smooth part, absolute values, norms and constraints."""

from functools import cached_property, lru_cache

import numpy as np

from prspec.arrays import Floats, Integers
from prspec.kernels.constants import Constants
from prspec.kernels.design.coefficients import entries_of
from prspec.kernels.forms import Forms, of_constraint, of_norm
from prspec.kernels.nonsmooth import Nonsmooth
from prspec.kernels.problem import Problem
from prspec.kernels.shapes import Shapes
from prspec.language.structure import Term, structure_of, without_norms
from prspec.language.syntax import names_in, needed_for

#: Products with so many vectors of random signs give the size of a diagonal.
_SIGN_VECTORS = 4


class Penalty:
    """½·Σ `ridge`·a² + Σ `l1`·|a| + norms. Only a `general` one, which has more, needs kernels."""

    def __init__(self, problem: Problem, *, with_norms: bool = True) -> None:
        """Unless it is `with_norms`, they are a part of the rest."""
        self._problem, self._parts = problem, (parts := structure_of(problem.spec).penalty)
        self._constants = constants = Constants(problem.constants)
        self.ridge = 2 * problem.share * _factors(parts.squares, problem.shapes, constants)
        l1 = problem.share * _factors(parts.absolutes, problem.shapes, constants)
        concave = bool((l1 < 0).any())
        self.l1 = l1 if l1.any() and not concave else None
        #: Whether norms are taken out. Then the kernels are those of the smooth rest alone.
        self.has_norms = with_norms and bool(parts.norms) and not (concave or parts.rest_has_abs)
        self.has_norms = self.has_norms and _norms(problem.shapes, constants) is not None
        if self.has_norms and parts.rest:
            rest = problem.with_spec(without_norms(problem.spec))
            self.has_norms = rest.facts.penalty != "kinked"
            self._problem = rest if self.has_norms else problem
        left_in = bool(parts.norms) and not self.has_norms
        self.general = concave or left_in or bool(parts.rest)
        #: Whether it may have kinks besides those of `l1` and `nonsmooth`.
        self.kinked = (
            concave
            or left_in
            or (self.general and (self._problem.facts.penalty == "kinked" or parts.rest_has_abs))
        )
        #: The norms and the constraints, if there are any, and with them `l1`.
        self.nonsmooth = None
        if with_norms and (self.has_norms or problem.spec.constraints):
            given = problem.shapes, constants, problem.share
            self.nonsmooth = _nonsmooth(*given, self.l1 is not None, self.has_norms)

    @cached_property
    def slack(self) -> Floats:
        """The reciprocal of each weight's ridge, or 0 if it has none."""
        return np.asarray(1 / np.where(self.ridge > 0, self.ridge, np.inf))

    @cached_property
    def free(self) -> np.ndarray:
        """Whether each weight is no part of the penalty, nor of a constraint."""
        return np.asarray(self.quadratic & (self.ridge == 0))

    @cached_property
    def unpenalised(self) -> np.ndarray:
        return np.asarray(self._only_ridge & (self.ridge == 0))

    @cached_property
    def quadratic(self) -> np.ndarray:
        """Whether each weight has no part in the penalty but its `ridge`, and no constraint."""
        mask = self._only_ridge.copy()
        if self.nonsmooth:
            mask[self.nonsmooth.column] = False
        return mask

    @cached_property
    def _only_ridge(self) -> np.ndarray:
        spec, shapes = self._problem.spec, self._problem.shapes
        mask = _factors(self._parts.absolutes, shapes, self._constants) == 0
        if not (self._parts.rest or self._parts.norms or self.nonsmooth):
            return np.asarray(mask)
        names = names_in(*(atom for monomial in self._parts.rest for atom in monomial.atoms))
        if self.nonsmooth:
            mask &= self.nonsmooth.pulls == 0
        for norm in () if self.has_norms else self._parts.norms:
            names |= names_in(*(term.weight for square in norm.squares for term in square.terms))
        for name in needed_for(spec.formulas.values(), *names) & shapes.places.keys():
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
            if self.has_norms:
                return value + self.absolute(weights), gradient
            return value, gradient if self.l1 is None else gradient - self.l1 * np.sign(weights)
        gradient = self.ridge * weights
        return float(gradient @ weights) / 2 + self.absolute(weights), gradient

    def value(self, weights: Floats) -> float:
        if self.general:
            return self.at(weights)[0]
        return float(np.einsum("i,i,i", self.ridge, weights, weights)) / 2 + self.absolute(weights)

    def absolute(self, weights: Floats) -> float:
        """The absolute values and the norms."""
        if self.nonsmooth:
            return self.nonsmooth.value(weights)
        return 0.0 if self.l1 is None else float(self.l1 @ np.abs(weights))

    def times(self, weights: Floats, directions: Floats) -> Floats:
        """The Hessian times each row of `directions`."""
        if not self.general:
            return self.ridge * directions
        rows = np.ascontiguousarray(directions)
        return np.array([self._problem.penalty_product(weights, row) for row in rows])

    def diagonal(self, weights: Floats) -> Floats:
        """Exact for a separable penalty; otherwise a guide to its size."""
        if not self.general:
            return self.ridge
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


@lru_cache(16)
def _norms(shapes: Shapes, constants: Constants) -> list[Forms] | None:
    """None unless they are convex."""
    found = [of_norm(norm, shapes, constants) for norm in structure_of(shapes.spec).penalty.norms]
    sound = ((f.strength > 0).all() and np.isfinite(f.coefficient).all() for f in found)
    return found if all(sound) else None


@lru_cache(16)
def _nonsmooth(
    shapes: Shapes, constants: Constants, share: float, with_l1: bool, with_norms: bool
) -> Nonsmooth | None:
    spec = shapes.spec
    norms = [*(_norms(shapes, constants) or ())] if with_norms else []
    limits = [(c, of_constraint(c, shapes, constants)) for c in spec.constraints]
    if not any(len(forms.offset) for forms in (*norms, *(forms for _, forms in limits))):
        return None
    if with_l1:
        norms.append(
            Forms.singles(_factors(structure_of(spec).penalty.absolutes, shapes, constants))
        )
    norms = [forms._replace(strength=share * forms.strength) for forms in norms]
    part = Nonsmooth.of(shapes.count, norms, limits)
    return part if len(part.offset) else None
