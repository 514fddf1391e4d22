"""Multiply a formula out into a sum of monomials, however its author spelt it."""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial, reduce

from prspec.language.model import WeightedSpec
from prspec.language.syntax import (
    Call,
    Expr,
    Name,
    Number,
    Position,
    Reduction,
    Subscript,
    call,
    formula_of,
    map_children,
    names_in,
    number,
    summed,
)

#: A chain of formulas can double at every link, so the expansion stops at these sizes.
_MOST_NODES, _MOST_MONOMIALS = 2000, 64
_ONE = number(1)


@dataclass(frozen=True)
class Monomial:
    """`factor` times the `atoms`, summed over some indices."""

    #: A formula of the constants and the indices.
    factor: Expr = _ONE
    #: Weights, `abs` of a weight, a sample's values, and parts that cannot be multiplied out.
    atoms: tuple[Expr, ...] = ()
    #: Each index with its size.
    summed: tuple[tuple[str, str], ...] = ()

    @property
    def formula(self) -> Expr:
        return summed(reduce(partial(call, "*"), self.atoms, self.factor), self.summed)

    def only_if(self, condition: Expr) -> "Monomial":
        return replace(self, factor=call("where", condition, self.factor, number(0)))


class _TooLargeError(Exception):
    pass


def expand(spec: WeightedSpec, node: Expr, *, keep_squares: bool = False) -> list[Monomial]:
    """The monomials of `node`, with the formulas that it names written out."""
    expansion = _Expansion(spec, keep_squares)
    try:
        return expansion.of(expansion.inlined(node, {}))
    except _TooLargeError:
        return [Monomial(atoms=(node,))]


class _Expansion:
    def __init__(self, spec: WeightedSpec, keep_squares: bool) -> None:
        self._formulas, self._keep_squares = spec.formulas, keep_squares
        self._varying = {weight.name for weight in spec.weights} | spec.row_inputs
        self._nodes = itertools.count()

    def inlined(self, node: Expr, letters: Mapping[str, Subscript]) -> Expr:
        """Each reduction gets a letter of its own, so that no sum captures another's index."""
        if (count := next(self._nodes)) > _MOST_NODES:
            raise _TooLargeError
        if isinstance(node, Reduction):
            inner = {**letters, node.index: (index := f"{node.index}#{count}")}
            return map_children(replace(node, index=index), lambda part: self.inlined(part, inner))
        if not isinstance(node, Name):
            return map_children(node, lambda part: self.inlined(part, letters))
        if node.name in letters and not node.subscripts:
            return formula_of(letters[node.name])
        subscripts = tuple(self._subscript(subscript, letters) for subscript in node.subscripts)
        if formula := self._formulas.get(node.name):
            return self.inlined(formula.body, dict(zip(formula.indices, subscripts, strict=True)))
        return replace(node, subscripts=subscripts)

    def _subscript(self, subscript: Subscript, letters: Mapping[str, Subscript]) -> Subscript:
        if isinstance(subscript, Position):
            return Position(self.inlined(subscript.formula, letters), guarded=True)
        return letters.get(subscript, subscript) if isinstance(subscript, str) else subscript

    def _is_constant(self, node: Expr | None) -> bool:
        return not names_in(node) & self._varying

    def of(self, node: Expr) -> list[Monomial]:
        if self._is_constant(node):
            return [Monomial(node)]
        match node:
            case Call("+", (left, right)):
                return self.of(left) + self.of(right)
            case Call("-", (left, right)):
                return self.of(left) + self.of(call("neg", right))
            case Call("neg", (inner,)):
                return [replace(m, factor=call("neg", m.factor)) for m in self.of(inner)]
            case Call("*", (left, right)):
                return self._product(node, left, right)
            case Call("^", (base, Number(power))) if power == 2:
                return self._product(node, base, base)
            case Call("/", (above, below)) if self._is_constant(below):
                return [replace(m, factor=call("/", m.factor, below)) for m in self.of(above)]
            case Call("where", (condition, yes, no)) if self._is_constant(condition):
                cases = [(yes, condition), (no, call("not", condition))][: 2 - (no == number(0))]
                return [m.only_if(holds) for branch, holds in cases for m in self.of(branch)]
            case Call("abs", (inner,)):
                match self.of(inner):
                    case [Monomial(factor, (Name() as name,), ())]:
                        return [Monomial(call("abs", factor), (call("abs", name),))]
            case Reduction("sum", index, condition, body) if self._is_constant(condition):
                terms = [m.only_if(condition) if condition else m for m in self.of(body)]
                return [replace(m, summed=((index, node.axis.size), *m.summed)) for m in terms]
        return [Monomial(atoms=(node,))]

    def _product(self, node: Expr, left: Expr, right: Expr) -> list[Monomial]:
        if self._keep_squares and left == right:
            return [Monomial(atoms=(left, left))]
        pairs = list(itertools.product(self.of(left), self.of(right)))
        if len(pairs) > _MOST_MONOMIALS or any(u.summed and v.summed for u, v in pairs):
            return [Monomial(atoms=(node,))]
        return [
            Monomial(call("*", u.factor, v.factor), u.atoms + v.atoms, u.summed + v.summed)
            for u, v in pairs
        ]
