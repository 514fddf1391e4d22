"""The sizes of a model for given data, and the layout of its weights in one vector."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from prspec.arrays import Floats, Integers
from prspec.errors import DataError, did_you_mean
from prspec.kernels.constants import Constants, filled
from prspec.kernels.ranges import check_ranges
from prspec.language import Spec, WeightedSpec
from prspec.language.density import DensitySpec
from prspec.language.evaluation import evaluate, grids
from prspec.language.model import Value
from prspec.language.sizes import CLASSES, FEATURES, TERMS
from prspec.language.syntax import (
    Call,
    Expr,
    Formula,
    Reduction,
    Size,
    children,
    names_in,
    unparse,
    walk,
)

#: The most values in one array. Training holds several vectors as long as the weights.
MAX_VALUES = 100_000_000
_BLOCK_ROWS, _BLOCK_VALUES, _CACHED_VALUES, _LANES = 128, 1 << 18, 1 << 13, 32


@dataclass(frozen=True, eq=False)
class Shapes:
    spec: WeightedSpec
    sizes: Mapping[str, int]

    @classmethod
    def of(
        cls, spec: WeightedSpec, constants: Mapping[str, Value], features: int, classes: int
    ) -> "Shapes":
        """`classes` is the number of targets, if there are several."""
        sizing = {
            name: constants[name] for name in (*spec.constants, *spec.arrays) if name in constants
        }
        return cls._of(spec, Constants(sizing), features, classes)

    @classmethod
    @lru_cache(64)  # with its cached properties, it costs as much as a small prediction
    def _of(cls, spec: WeightedSpec, constants: Constants, features: int, classes: int) -> "Shapes":
        values = {**constants, "d": float(features)}
        sizes = {FEATURES: features, CLASSES: classes, TERMS: _terms(spec, values, features)}
        sizes = stated_sizes(spec, spec.sizes, values, sizes)
        check_least_sizes(spec, sizes)
        check_ranges(spec, with_arrays(spec, constants, sizes, spec.sizing), sizes)
        shapes = cls(spec, sizes)
        for formula in (*spec.weights, *spec.formulas.values(), *spec.fixed):
            if (count := math.prod(shapes.shape(formula))) > MAX_VALUES:
                raise DataError(
                    f"`{unparse(formula.head)}` would hold {count:,} values "
                    f"({count / 2**27:,.1f} GB), and the limit is {MAX_VALUES:,}"
                )
        return shapes

    def shape(self, formula: Formula) -> tuple[int, ...]:
        return tuple([self.sizes[size] for size in formula.shape])

    @cached_property
    def count(self) -> int:
        """The number of weights."""
        return sum(math.prod(self.shape(weight)) for weight in self.spec.weights)

    @cached_property
    def places(self) -> dict[str, Integers]:
        """Where each element of each array of weights is in the vector."""
        return self.split(np.arange(self.count))

    @cached_property
    def of_one_class(self) -> "Shapes":
        """Where each class has a score, those of a model of one class alone."""
        return Shapes(self.spec, {**self.sizes, CLASSES: 1}) if self.spec.per_class else self

    @cached_property
    def array(self) -> Integers:
        """The kernels' `sizes`."""
        widest = max(math.prod(self.shape(f)) for f in self.spec.formulas.values())
        if not self.spec.features.augmented:
            widest = max(widest, self.sizes[TERMS])
        # Whole vectors of samples are worth more to a convolution than the cache is.
        room = (_BLOCK_VALUES * (8 if self.spec.computed else 1)) // widest
        block = (
            max(4, room)
            if room < _LANES
            else max(_LANES, _BLOCK_VALUES // widest // _LANES * _LANES)
        )
        sizes = {"block": min(_BLOCK_ROWS, block), **self.sizes}
        return np.array([sizes[name] for name in self.spec.size_names], np.int64)

    @cached_property
    def array_for_terms(self) -> Integers:
        """`loss_terms` multiplies no matrices, and is fastest if its block stays in the cache."""
        sizes, place = self.array.copy(), self.spec.size_names.index("block")
        sizes[place] = min(
            sizes[place], max(16, _CACHED_VALUES // (self.sizes[CLASSES] or 1) // 16 * 16)
        )
        return sizes

    @cached_property
    def work(self) -> float:
        """Roughly the operations that one dense sample costs."""
        return max(self.count, sum(self.work_of(f) for f in self.spec.formulas if f != "penalty"))

    def work_of(self, name: str) -> int:
        def terms(node: Expr) -> int:
            inner = max(map(terms, children(node)), default=1)
            return inner * self.sizes[node.axis.size] if isinstance(node, Reduction) else inner

        formula = self.spec.formulas.get(name)
        return math.prod(self.shape(formula)) * (4 + terms(formula.body)) if formula else 0

    def split(self, flat: Any) -> dict[str, Any]:
        """Views of each array of weights. Axes before the last are kept in front."""
        parts, start = {}, 0
        for weight in self.spec.weights:
            stop = start + math.prod(shape := self.shape(weight))
            parts[weight.name] = flat[..., start:stop].reshape(*flat.shape[:-1], *shape, 1)[..., 0]
            start = stop
        return parts

    def join(self, weights: Any, leading: tuple[int, ...] = ()) -> Floats:
        """One vector from a mapping of names to arrays, checked against the spec's shapes."""
        names = [weight.name for weight in self.spec.weights]
        if not isinstance(weights, Mapping):
            return _finite(weights, (*leading, self.count), "the vector of weights").copy()
        for name in weights.keys() - set(names):
            raise DataError(f"the spec has no weight `{name}`. {did_you_mean(str(name), names)}")
        for name in set(names) - weights.keys():
            raise DataError(f"the weight `{name}` is missing; the spec has {', '.join(names)}")
        parts = [
            _finite(weights[w.name], (*leading, *self.shape(w)), f"the weight `{w.name}`")
            for w in self.spec.weights
        ]
        return np.concatenate([part.reshape(*leading, -1) for part in parts], axis=-1)

    def initial(self, constants: Mapping[str, Value], rng: np.random.Generator) -> Floats:
        flat = np.empty(self.count)
        for weight, part in zip(self.spec.weights, self.split(flat).values(), strict=True):
            letters = grids(dict(zip(weight.indices, part.shape, strict=True)))
            part[...] = evaluate(weight.body, constants, self.sizes, letters, rng)
            if not np.isfinite(part).all():
                raise weight.body.at.error(f"the initial value of `{weight.name}` is not finite")
        return flat


def with_arrays(
    spec: Spec,
    constants: Mapping[str, Value],
    sizes: Mapping[str, int],
    only: Collection[str] | None = None,
) -> dict[str, Value]:
    """The constants, with all arrays, or `only` some, at their full shapes."""
    wanted = (a.formula for name, a in spec.arrays.items() if only is None or name in only)
    return {**constants, **{formula.name: filled(formula, constants, sizes) for formula in wanted}}


def stated_sizes(
    spec: Spec,
    formulas: Mapping[str, Expr],
    constants: Mapping[str, Value],
    known: Mapping[str, int],
) -> dict[str, int]:
    """The `known` sizes, and those that `formulas` give. Each sees the ones before it."""
    sizes = dict(known)
    for name, formula in formulas.items():
        if isinstance(formula, Call) and formula.function == "length":
            array = spec.arrays[unparse(formula.arguments[0])]
            given = constants.get(array.formula.name, 0.0)
            fits = np.ndim(given) == len(array.formula.axes)
            sizes[name] = evaluate(formula, {array.formula.name: given if fits else array.listed})
            continue
        arrays = names_in(formula) & spec.arrays.keys()
        read = {size for array in arrays for size in spec.arrays[array].formula.shape}
        read |= {part.axis.size for part in walk(formula) if isinstance(part, Size | Reduction)}
        if not read <= sizes.keys():
            raise formula.at.error("a size can read only the sizes above it", "Move it down.")
        sizes[name] = whole(formula, with_arrays(spec, constants, sizes, arrays), 1, sizes)
    return sizes


def whole(formula: Expr, values: Mapping[str, Value], least: int, sizes: Mapping[str, int]) -> int:
    """A count that the spec states as a formula of its constants."""
    value = float(evaluate(formula, values, sizes))
    if not (least <= value < math.inf and abs(value - round(value)) < 1e-9):
        raise DataError(
            f"`{unparse(formula)}` must be a whole number of at least {least}, not {value:g}"
        )
    return round(value)


def density_sizes(spec: DensitySpec, constants: Mapping[str, float], width: int) -> dict[str, int]:
    """With that of the features, which is left for the caller to check."""
    sizes = stated_sizes(spec, spec.sizes, {**constants, "d": float(width)}, {FEATURES: width})
    check_least_sizes(spec, sizes | {FEATURES: max(width, spec.least_features)})
    return sizes


def check_least_sizes(spec: Spec, sizes: Mapping[str, int]) -> None:
    for size, (least, read) in spec.least_sizes.items():
        if sizes[size] < least:
            raise DataError(
                f"the spec reads `{read}`, but that index has only {sizes[size]} values here "
                "(indices count from 0)"
            )


def _terms(spec: WeightedSpec, values: Mapping[str, Value], d: int) -> int:
    if spec.features.degree is None:
        return len(spec.features.formulas) or d + 1
    degree = whole(spec.features.degree, values, 0, {FEATURES: d})
    digits = (
        math.lgamma(d + degree + 1) - math.lgamma(d + 1) - math.lgamma(degree + 1)
    ) / math.log(10)
    count = math.comb(d + degree, d) if digits < 30 else 0
    if not 0 < count <= MAX_VALUES:
        size = (
            f"{count:,} terms ({count / 2**27:,.1f} GB a sample)"
            if count
            else f"10^{digits:.0f} terms"
        )
        raise DataError(
            f"polynomial({degree}) of {d} features has {size}, and the limit is {MAX_VALUES:,}. "
            "Lower the degree, or use a polynomial kernel (`svm-polynomial`)."
        )
    return count


def _finite(values: Any, shape: tuple[int, ...], what: str) -> Floats:
    try:
        array = np.asarray(values, np.float64)
    except (TypeError, ValueError):
        raise DataError(f"{what} must be an array of numbers") from None
    if array.shape != shape and not (array.size == math.prod(shape) == 1):
        raise DataError(f"{what} must have the shape {shape}, not {array.shape}")
    if not np.isfinite(array).all():
        raise DataError(f"{what} must be finite")
    return array.reshape(shape)
