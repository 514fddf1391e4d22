"""How the weights make the predictors' coefficients: a sparse linear map, from a spec's terms."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from prspec.arrays import Floats, Integers
from prspec.kernels.constants import Constants
from prspec.kernels.design.loops import add_entries, copy_matrix
from prspec.kernels.shapes import Shapes
from prspec.language.evaluation import evaluate, grids
from prspec.language.model import Value
from prspec.language.sizes import FEATURES
from prspec.language.structure import Term, structure_of
from prspec.language.syntax import Formula, Position, Subscript

_MANY_WEIGHTS = 3000


class Entries(NamedTuple):
    """A term written out for each value of its indices."""

    #: The element of the formula that it is a part of.
    element: Integers
    #: The place of its weight, and its column of X; -1 where it has none.
    weight: Integers
    column: Integers
    factor: Floats


def entries_of(
    term: Term, shapes: Shapes, constants: Mapping[str, Value], owner: Formula | None = None
) -> Entries:
    own = tuple(zip(owner.indices, owner.shape, strict=True)) if owner else ()
    axes = dict((*own, *term.summed))
    shape = [shapes.sizes[size] for size in axes.values()]
    letters = grids(dict(zip(axes, shape, strict=True)))

    def position(subscript: Subscript, size: int) -> Integers:
        """Outside the array, the term's factor is 0."""
        if isinstance(subscript, Position):
            found = evaluate(subscript.formula, constants, shapes.sizes, letters)
        else:
            found = letters[subscript] if isinstance(subscript, str) else subscript
        return np.minimum(np.maximum(np.asarray(found, np.int64), 0), size - 1)

    weight = column = np.array(-1)
    if term.weight:
        places = shapes.places[term.weight.name]
        weight = places[tuple(map(position, term.weight.subscripts, places.shape))]
    if term.feature:
        bias = int(term.feature.name == "y")
        column = position(term.feature.subscripts[0], shapes.sizes[FEATURES] + bias) - bias
    factor = evaluate(term.factor, constants, shapes.sizes, letters)
    parts = letters[own[0][0]] if own else 0, weight, column, factor
    return Entries(*(np.broadcast_to(part, shape).ravel() for part in parts))


class Layout(NamedTuple):
    """Where weights are the coefficients themselves: a matrix of slopes by rows, and the biases."""

    of_slopes: slice
    of_biases: slice
    rows: int

    def slopes(self, weights: Floats) -> Floats:
        return weights[self.of_slopes].reshape(self.rows, -1)

    def biases(self, weights: Floats) -> Floats:
        return weights[self.of_biases]


@dataclass(frozen=True, eq=False)
class Coefficients:
    """c = M·weights + `fixed`, where M has each `factor` at its `place` and `weight`.

    c holds a row of `width` coefficients for each of the first `linear` predictors, the constant
    feature's last, and then the value of each of the `bare` ones, which read no feature.
    """

    linear: int
    bare: int
    width: int
    #: The number of weights.
    size: int
    place: Integers
    weight: Integers
    factor: Floats
    fixed: Floats

    @staticmethod
    def of(shapes: Shapes, constants: Mapping[str, Value]) -> "Coefficients":
        return _coefficients(shapes, Constants(constants))

    def __call__(self, weights: Floats, *, change: bool = False) -> tuple[Floats, Floats]:
        """The rows of coefficients and the bare predictors, or their `change` along `weights`."""
        if layout := self._copied:
            W = np.empty((self.linear, self.width), order="F")
            copy_matrix(W[:, :-1], layout.slopes(weights))
            W[:, -1] = layout.biases(weights)
            return W, np.empty(0)
        c, cut = (
            np.zeros(len(self.fixed)) if change else self.fixed.copy(),
            self.linear * self.width,
        )
        add_entries(
            c, self.place, self.factor, np.require(weights, np.float64, ["C", "W"]), self.weight
        )
        return c[:cut].reshape(self.linear, self.width), c[cut:]

    def pull_back(self, rows: Floats, bare: Floats, power: int = 1) -> Floats:
        """Mᵀc: from a gradient in the coefficients to that in the weights."""
        if layout := self._copied:
            copy_matrix(layout.slopes(weights := np.empty(self.size)), rows[:, :-1])
            layout.biases(weights)[:] = rows[:, -1]
            return weights
        c = np.concatenate([rows.ravel(), bare]) if self.bare else rows.ravel()
        factor = self.factor if power == 1 else self.factor**power
        return np.asarray(add_entries(np.zeros(self.size), self.weight, factor, c, self.place))

    def pull_back_rows(self, rows: Floats) -> Floats:
        """The same for each row of a matrix, which may be returned as it is."""
        if self.one_to_one:
            result = rows if self._is_in_order else rows.take(self.place, axis=1)
            return result if (self.factor == 1).all() else result * self.factor
        from scipy.sparse import csr_array

        M = csr_array((self.factor, (self.place, self.weight)), (len(self.fixed), self.size))
        return np.asarray(rows @ M)

    def pull_back_matrix(self, matrix: Floats) -> Floats:
        """MᵀGM: from a Hessian in the coefficients to that in the weights."""
        if self._is_in_order:
            return (
                matrix if (self.factor == 1).all() else matrix * self.factor * self.factor[:, None]
            )
        return self.pull_back_rows(self.pull_back_rows(matrix).T)

    @cached_property
    def one_to_one(self) -> bool:
        """Whether each weight makes one coefficient, and no other weight makes the same."""
        once = np.array_equal(self.weight, np.arange(self.size))
        return once and np.bincount(self.place).max() == 1

    @cached_property
    def _is_in_order(self) -> bool:
        return self.one_to_one and np.array_equal(self.place, np.arange(len(self.fixed)))

    @cached_property
    def owners(self) -> Integers:
        """For each row of coefficients, the weight that is the coefficient itself, or -1."""
        alone = (np.bincount(self.weight)[self.weight] == 1) & (np.abs(self.factor) > 0)
        alone &= np.bincount(self.place)[self.place] == 1
        owners = np.full(len(self.fixed), -1)
        owners[self.place[alone]] = self.weight[alone]
        return owners[: self.linear * self.width].reshape(self.linear, self.width)

    @cached_property
    def layout(self) -> Layout | None:
        if self.bare or not self.one_to_one or (self.factor != 1).any() or self.fixed.any():
            return None
        slopes, biases = self.owners[:, :-1].ravel(), self.owners[:, -1]
        if not len(slopes) or any(
            (p < 0).any() or (np.diff(p) != 1).any() for p in (slopes, biases)
        ):
            return None
        return Layout(
            slice(slopes[0], slopes[-1] + 1), slice(biases[0], biases[-1] + 1), self.linear
        )

    @cached_property
    def _copied(self) -> Layout | None:
        """With many weights, a copy is much faster than a sparse product."""
        return self.layout if self.size > _MANY_WEIGHTS else None

    @cached_property
    def factors(self) -> Floats:
        """What each of the `owners` is multiplied by."""
        return self(np.ones(self.size), change=True)[0]

    def only(self, weights: Integers) -> tuple[Integers, "Coefficients"]:
        """The columns of X that these weights multiply, and the map between just those."""
        numbers = np.full(self.size, -1)
        numbers[weights] = np.arange(len(weights))
        kept, cut = numbers[self.weight] >= 0, self.linear * self.width
        place = self.place[kept]
        used = np.union1d(place[place < cut] % self.width, [self.width - 1])
        inside = place // self.width * len(used) + np.searchsorted(used, place % self.width)
        return used[:-1], replace(
            self,
            width=len(used),
            size=len(weights),
            place=np.where(place < cut, inside, place - cut + self.linear * len(used)),
            weight=numbers[self.weight[kept]],
            factor=self.factor[kept],
            fixed=np.zeros(self.linear * len(used) + self.bare),
        )


@lru_cache(16)  # it costs as much as a small fit
def _coefficients(shapes: Shapes, constants: Constants) -> Coefficients:
    structure, found, start, linear = structure_of(shapes.spec), [], 0, 0
    in_place = structure.score.terms is not None
    width = 1 + (shapes.sizes[FEATURES] if in_place else shapes.of_one_class.count)
    for predictor in structure.predictors:
        count = math.prod(shapes.shape(predictor.formula))
        step = width if predictor is structure.score or predictor.reads_features else 1
        if predictor.terms is None:  # Y is the score's gradient, with a column for each weight
            weights = np.hstack([part.reshape(count, -1) for part in shapes.places.values()])
            elements, columns = np.indices(weights.shape).reshape(2, -1)
            terms = [Entries(elements, weights.ravel(), columns, np.ones(weights.size))]
        else:
            given = shapes, constants, predictor.formula
            terms = [entries_of(term, *given) for term in predictor.terms]
        found += [(start + e.element * step + e.column % step, e.weight, e.factor) for e in terms]
        start, linear = start + count * step, linear + (count if step > 1 else 0)
    place, weight, factor = map(np.concatenate, zip(*found, strict=True))
    fixed = np.bincount(place, np.where(weight < 0, factor, 0.0), start).astype(np.float64)
    kept = np.flatnonzero((weight >= 0) & (factor != 0))
    kept = kept[np.argsort(weight[kept], kind="stable")]
    sizes = linear, start - linear * width, width, shapes.count
    return Coefficients(*sizes, place[kept], weight[kept], factor[kept], fixed)
