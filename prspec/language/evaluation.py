"""Evaluate, in NumPy, the formulas that need no kernel: sizes, initial values and factors."""

import importlib
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from prspec.arrays import Floats, Integers
from prspec.language.syntax import Call, Expr, Name, Number, Reduction, Size, formula_of, letters_in

_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **dict(zip("+-*/^", (np.add, np.subtract, np.multiply, np.divide, np.power), strict=True)),
    "<": np.less,
    "<=": np.less_equal,
    ">": np.greater,
    ">=": np.greater_equal,
    "==": np.equal,
    "!=": np.not_equal,
    "neg": np.negative,
    "where": np.where,
    "and": np.logical_and,
    "or": np.logical_or,
    "not": np.logical_not,
    "max": np.maximum,
    "min": np.minimum,
    **{f"a{name}": getattr(np, f"arc{name}") for name in ("sin", "cos", "tan", "tanh")},
    "digamma": lambda u: importlib.import_module("scipy.special").digamma(u),
    # Not of the language: the size of an index that only an array constant has.
    "length": lambda array, axis: np.shape(array)[int(axis)],
    "erf": np.vectorize(math.erf),
    "lgamma": np.vectorize(lambda u: math.lgamma(u) if 0 < u < 1e300 else math.nan),
    "Phi": np.vectorize(lambda u: math.erfc(-u / math.sqrt(2)) / 2),
    "sigmoid": lambda u: np.exp(-np.logaddexp(0, -u)),
    "softplus": lambda u: np.logaddexp(0, u),
}
_REDUCERS: dict[str, tuple[Any, Any]] = {
    "sum": (np.add, 0.0),
    "max_over": (np.maximum, -math.inf),
    "min_over": (np.minimum, math.inf),
    "logsumexp": (np.logaddexp, -math.inf),
}


def grids(axes: Mapping[str, int]) -> dict[str, Integers]:
    """For each letter, its values along an axis of its own."""
    return dict(zip(axes, np.indices([*axes.values()], sparse=True), strict=True))


def evaluate(
    node: Expr,
    values: Mapping[str, Any],
    sizes: Mapping[str, int] | None = None,
    letters: Mapping[str, Integers] | None = None,
    rng: np.random.Generator | None = None,
) -> Any:
    """A formula of constants, for all the values of its free `letters` at once.

    Outside its domain it is NaN. A subscript outside its array, which a condition must rule out,
    reads the nearest element.
    """

    def value(node: Expr, bound: Mapping[str, Integers]) -> Any:
        match node:
            case Number(number):
                return float(number)
            case Size():
                return float(known[node.axis.size])
            case Name(name, ()):
                return 1.0 * bound[name] if name in bound else given[name]
            case Name(name, subscripts):
                array = np.asarray(given[name])
                places = (np.asarray(value(formula_of(s), bound), np.intp) for s in subscripts)
                return array.take(np.ravel_multi_index([*places], array.shape, mode="clip"))
            case Reduction(reducer, index, _, body) if keys := _grouping(node, bound):
                own = {index: np.arange(known[node.axis.size])}
                labels, terms, _ = np.broadcast_arrays(
                    value(keys[0], own), value(body, own), own[index]
                )
                return _by_group(reducer, labels, terms, value(keys[1], bound))
            case Reduction(reducer, index, condition, body):
                depth = max((grid.ndim for grid in bound.values()), default=0)
                inner = {**bound, index: np.arange(known[node.axis.size]).reshape(-1, *[1] * depth)}
                combine, empty = _REDUCERS[reducer]
                terms = value(body, inner)
                terms = np.where(value(condition, inner), terms, empty) if condition else terms
                return combine.reduce(np.broadcast_arrays(terms, inner[index])[0], initial=empty)
            case Call("uniform" | "normal" as kind, parameters) if rng:
                first, second = (value(parameter, bound) for parameter in parameters)
                shape = np.broadcast_shapes(*(grid.shape for grid in bound.values()))
                if kind == "normal":
                    return first + second * rng.standard_normal(shape)
                return first + (second - first) * rng.random(shape)
        assert isinstance(node, Call)
        function = _FUNCTIONS.get(node.function) or getattr(np, node.function)
        return function(*(value(argument, bound) for argument in node.arguments))

    known = sizes or {}
    given = {**{name: float(known[name]) for name in known.keys() & {"d"}}, **values, "pi": math.pi}
    with np.errstate(all="ignore"):
        return value(node, letters or {})


def _grouping(node: Reduction, bound: Mapping[str, Integers]) -> tuple[Expr, Expr] | None:
    """For `sum(i if group[i] == k, …)`, its two sides. That needs no grid of all i and all k."""
    match node.condition:
        case Call("==", (left, right)):
            own, other = (left, right) if node.index in letters_in(left) else (right, left)
            if node.index not in letters_in(other) and not letters_in(own, node.body) & {*bound}:
                return own, other
    return None


def _by_group(reducer: str, labels: Floats, terms: Floats, wanted: Floats) -> Floats:
    combine, empty = _REDUCERS[reducer]
    distinct, places = np.unique(labels, return_inverse=True)
    combine.at(results := np.full(len(distinct), empty), places, terms)
    found = np.minimum(np.searchsorted(distinct, wanted), len(distinct) - 1)
    return np.where(distinct[found] == wanted, results[found], empty)
