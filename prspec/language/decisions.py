"""Whether the scores alone are sure to pick the most probable class.

Where a spec states a probability, that decides the label. Mostly it rises with g and is 1/2 at 0,
and need not be computed. The proof is by the formula's form, so False means "not established".
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from prspec.language.evaluation import evaluate
from prspec.language.model import Value, WeightedSpec
from prspec.language.schema import Strategy
from prspec.language.syntax import (
    Call,
    Expr,
    Name,
    Reduction,
    Size,
    letters_in,
    map_children,
    names_in,
    walk,
)

_POSITIVE = frozenset({"exp", "sigmoid", "softplus", "Phi"})
#: Functions that fall in none of their arguments.
_RISING = _POSITIVE | {"+", "max", "min", "expm1", "log", "log1p", "sqrt", "atan", "tanh", "erf"}
#: Links with p(-g) = 1 - p(g), under which Kesler's pairwise odds keep the order of the scores.
_SYMMETRIC = [Call(link, (Name("g"),)) for link in ("sigmoid", "Phi")]


def scores_decide(
    spec: WeightedSpec, constants: Mapping[str, Value], strategy: Strategy | None = None
) -> bool:
    if not spec.predict or spec.task == "regression":
        return True
    if strategy == "one-vs-one":  # the votes ignore how sure each pair is
        return False
    stated = spec.predict[-1]
    probability = _probability(spec)
    if spec.task == "multilabel":
        return any(
            probability == Call(link.function, (Name("g", stated.indices),)) for link in _SYMMETRIC
        )
    if probability in _SYMMETRIC:
        return True
    if strategy == "kesler" or not _rises(spec, tuple(float(constants[n]) for n in spec.constants)):
        return False
    if spec.task == "multiclass" or strategy == "one-vs-rest":
        return True
    return bool(evaluate(probability, {**constants, "g": 0.0}) == 0.5)


@lru_cache(256)
def _probability(spec: WeightedSpec) -> Expr:
    return _written_out(spec, spec.predict[-1].body)


@lru_cache(256)
def _rises(spec: WeightedSpec, constants: tuple[float, ...]) -> bool:
    indices = spec.predict[-1].indices
    trends = _Trends(
        dict(zip(spec.constants, constants, strict=True)), indices[0] if indices else None
    )
    return trends.of(_probability(spec)) == 1


def _written_out(spec: WeightedSpec, node: Expr) -> Expr:
    """With helper formulas in place of their names, where they use the same index letters."""
    formula = spec.formulas.get(node.name) if isinstance(node, Name) and node.name != "g" else None
    if formula and formula.head == node:
        return _written_out(spec, formula.body)
    return map_children(node, lambda child: _written_out(spec, child))


@dataclass(frozen=True)
class _Trends:
    constants: Mapping[str, Value]
    #: With a score for each class, the class's index. All that lacks it is common to the classes.
    index: str | None

    def of(self, node: Expr) -> int | None:
        """1 if it never falls as g grows, -1 if it never rises, 0 if it is fixed, else None."""
        if node == Name("g", (self.index,) if self.index else ()):
            return 1
        if self._is_fixed(node):
            return 0
        if not isinstance(node, Call):
            return None
        trends = [self.of(argument) for argument in node.arguments]
        signs: list[int | None]
        if node.function in _RISING:
            signs = [1] * len(trends)
        elif node.function in ("neg", "-"):
            signs = [-1] if node.function == "neg" else [1, -1]
        elif node.function == "*" and trends[0] == 0:
            signs = [0, self._sign(node.arguments[0])]
        elif node.function in ("*", "/") and trends[1] == 0:
            signs = [self._sign(node.arguments[1]), 0]
        else:
            return None
        terms = zip(trends, signs, strict=True)
        moves = {None if t is None or s is None else t * s for t, s in terms} - {0}
        return moves.pop() if len(moves) == 1 else None

    def _is_constant(self, node: Expr) -> bool:
        plain = not any(isinstance(part, Reduction | Size) for part in walk(node))
        return plain and names_in(node) <= {*self.constants, "pi"}

    def _is_fixed(self, node: Expr) -> bool:
        if self.index is None:
            return self._is_constant(node)
        return self.index not in letters_in(node)

    def _sign(self, node: Expr) -> int | None:
        if self._is_constant(node):
            value = evaluate(node, self.constants)
            return int(np.sign(value)) if np.isfinite(value) else None
        if isinstance(node, Reduction) and node.reducer == "sum":
            return self._sign(node.body)
        return 1 if isinstance(node, Call) and node.function in _POSITIVE else None
