"""Evaluate, in NumPy, the formulas that need no kernel: sizes, initial values and assumptions."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from prspec.language.syntax import Call, Expr, Name, Number, Reduction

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
    "atan": np.arctan,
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


def evaluate(
    node: Expr,
    values: Mapping[str, Any],
    sizes: Mapping[str, int] | None = None,
    functions: Mapping[str, Callable[..., Any]] | None = None,
) -> Any:
    """The value of a formula without subscripts. Outside its domain it is NaN."""

    def value(node: Expr, bound: Mapping[str, Any]) -> Any:
        if isinstance(node, Number):
            return float(node.value)
        if isinstance(node, Name):
            return bound[node.name]
        if isinstance(node, Reduction):
            combine, total = _REDUCERS[node.reducer]
            for position in range((sizes or {}).get(node.axis.size, 0)):
                inner = {**bound, node.index: float(position)}
                counts = value(node.condition, inner) if node.condition else True
                total = np.where(counts, combine(total, value(node.body, inner)), total)
            return total
        assert isinstance(node, Call)
        known = _FUNCTIONS | dict(functions or {})
        function = known.get(node.function) or getattr(np, node.function)
        return function(*(value(argument, bound) for argument in node.arguments))

    with np.errstate(all="ignore"):
        return value(node, {**values, "pi": math.pi})
