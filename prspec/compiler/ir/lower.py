"""From the syntax tree to statements. Every reduction becomes a statement of its own."""

import operator
import sys
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import sympy as sp

from prspec.compiler.ir.functions import BY_NAME, Abs, Draw, Log1p
from prspec.compiler.ir.program import Builder, Program, Statement
from prspec.compiler.ir.symbols import Clip, Index, Read, Where, Within, equal, size_of, size_read
from prspec.language.groups import INFINITY
from prspec.language.syntax import (
    Axis,
    Call,
    Expr,
    Formula,
    Mean,
    Name,
    Number,
    OfRow,
    OverGroup,
    Position,
    Reduction,
    Size,
    Subscript,
    formula_of,
    names_in,
    number,
    walk,
)

_OPERATORS: dict[str, Callable[..., Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "^": operator.pow,
    "neg": operator.neg,
    "<": sp.Lt,
    "<=": sp.Le,
    ">": sp.Gt,
    ">=": sp.Ge,
    "==": equal,
    "!=": lambda left, right: ~equal(left, right),
    "and": sp.And,
    "or": sp.Or,
    "not": sp.Not,
    "draw": Draw,
    **BY_NAME,
}
_ACTIVATIONS = BY_NAME.keys() - {"log", "log1p", "sqrt"}
_LARGEST_EXPONENT = 1024
ROWS = Index("#row", "n")
Bound = Mapping[str, Index]


def formula_indices(formula: Formula) -> tuple[Index, ...]:
    return tuple(map(Index, formula.indices, formula.shape))


def lower(formulas: Iterable[Formula], learned: Collection[str]) -> Program:
    """The statements for `formulas`. Ties go to the branch that reads one of `learned`."""
    lowering = Lowering(learned)
    for formula in formulas:
        lowering.formula(formula)
    return lowering.builder.statements


class Lowering:
    def __init__(self, learned: Collection[str], builder: Builder | None = None) -> None:
        self.builder = builder or Builder()
        self.owner = ""
        self._learned = learned
        #: What the `where`s around the current formula say of it.
        self._guard: Any = sp.true

    def formula(self, formula: Formula) -> None:
        self.owner, free, body = formula.name, formula_indices(formula), formula.body
        bound = {index.letter: index for index in free}
        if isinstance(body, Mean | OverGroup):
            # No kernel holds this statement. To a proof, it is a reduction like any other.
            is_mean = body.reducer == "mean"
            reducer = body.reducer if isinstance(body, OverGroup) else "sum"
            # Which rows it takes matters only if the weights decide that.
            condition = (
                body.condition if body.condition and self._is_learned(body.condition) else None
            )
            # A letter of its own, or two that differ only in their rows would cancel.
            body = Reduction(reducer, f"#of {formula.name}", condition, body.body, Axis(ROWS.size))
            if condition and is_mean:  # how many they are moves too
                body = Call("/", (body, replace(body, body=number(1))), at=body.at)
        if isinstance(body, Reduction) and body.reducer == "sum":
            index, condition, term = self._term(body, bound)
            self.builder.add(Statement(formula.name, free, Where(condition, term, 0), (index,)))
        else:
            self.builder.add(Statement(formula.name, free, self.expression(body, bound)))

    def expression(self, node: Expr, bound: Bound) -> Any:
        if isinstance(node, Number):
            return sp.Rational(node.value.numerator, node.value.denominator)
        if isinstance(node, Name):
            return self.name(node, bound)
        if isinstance(node, OfRow):  # it has the shape of the row's own value, but is not that
            return self.builder.lift(
                self.owner, "other", [], self.expression(node.value, {}), (ROWS,)
            )
        if isinstance(node, Size):
            return size_read(node.axis.size)
        if isinstance(node, Reduction):
            return self._reduction(node, bound)
        assert isinstance(node, Call)
        return _checked(self.call(node, bound), node)

    def name(self, node: Name, bound: Bound) -> Any:
        if node.name in bound and not node.subscripts:
            return bound[node.name]
        if node.name in ("pi", INFINITY):
            return sp.pi if node.name == "pi" else sp.oo
        # Kesler's construction puts a class in front of the axes that the author's array has.
        axes = [None] * (len(node.subscripts) - len(node.axes)) + [*node.axes]
        return Read(node.name, *map(partial(self._subscript, bound), node.subscripts, axes))

    def _subscript(self, bound: Bound, subscript: Subscript, axis: Axis | None) -> Any:
        position = self.expression(formula_of(subscript), bound)
        if axis is None or isinstance(subscript, int):
            return position
        if isinstance(subscript, Position):
            return (Clip if subscript.guarded else Within)(position, size_read(axis.size))
        return position if size_of(position) == axis.size else Clip(position, size_read(axis.size))

    def call(self, node: Call, bound: Bound) -> Any:
        if node.function == "where":
            return self._where(node, bound)
        arguments = [self.expression(argument, bound) for argument in node.arguments]
        if node.function in ("max", "min"):
            first, second = arguments
            if self._is_learned(node.arguments[1]) and not self._is_learned(node.arguments[0]):
                first, second = second, first
            compare = sp.Ge if node.function == "max" else sp.Le
            return Where(compare(first, second), first, second)
        if node.function == "^" and arguments[1].is_Number:
            # SymPy would raise a numeric factor of the base to this power exactly.
            factor = arguments[0].as_coeff_Mul()[0]
            if abs(arguments[1]) > _LARGEST_EXPONENT and abs(factor) not in (0, 1):
                raise node.at.error("this power is beyond the range of float64")
        if node.function in _ACTIVATIONS and self._is_net_input(node.arguments[0]):
            # Named, so that the weights and the bias in it share one derivative.
            arguments = [self.builder.lift(self.owner, "net", [*bound.values()], arguments[0])]
        return _OPERATORS[node.function](*arguments)

    def _where(self, node: Call, bound: Bound) -> Any:
        test, outer, branches = self.expression(node.arguments[0], bound), self._guard, []
        for branch, holds in zip(node.arguments[1:], (test, ~test), strict=True):
            self._guard = outer & holds
            branches.append(self.expression(branch, bound))
        self._guard = outer
        return Where(test, *branches)

    def _is_learned(self, node: Expr) -> bool:
        return any(name in self._learned for name in names_in(node))

    def _is_net_input(self, node: Expr) -> bool:
        """Whether this is a plain sum over weights, plus something."""
        parts = list(walk(node))
        return (
            isinstance(node, Call)
            and node.function in "+-"
            and self._is_learned(node)
            and any(isinstance(part, Reduction) for part in parts)
            and all(part.reducer == "sum" for part in parts if isinstance(part, Reduction))
            and all(part.function in "+-*" for part in parts if isinstance(part, Call))
        )

    def _term(self, node: Reduction, bound: Bound) -> tuple[Index, Any, Any]:
        index = Index(node.index, node.axis.size)
        inner = {**bound, node.index: index}
        condition = self.expression(node.condition, inner) if node.condition else sp.true
        guard = self._guard
        self._guard = guard & condition
        term = self.expression(node.body, inner)
        self._guard = guard
        # A sum is computed before the `where` around it. Outside its domain it would be NaN, and
        # so would the zero times its slope that the gradient takes from it.
        guarded = guard != sp.true and _can_be_undefined(term)
        return index, condition, Where(guard, term, 0) if guarded else term

    def _reduction(self, node: Reduction, bound: Bound) -> Any:
        index, condition, term = self._term(node, bound)
        scope = [*bound.values()]
        if node.reducer in ("sum", "logsumexp"):
            term = term if node.reducer == "sum" else sp.exp(term)
            total = self.builder.lift(self.owner, "sum", scope, Where(condition, term, 0), (index,))
            return total if node.reducer == "sum" else sp.log(total)
        sign = 1 if node.reducer == "max_over" else -1
        return sign * largest(self.builder, self.owner, scope, index, condition, sign * term)[1]


def _can_be_undefined(term: sp.Expr) -> bool:
    roots = (power for power in term.atoms(sp.Pow) if not (power.exp.is_Integer and power.exp > 0))
    return bool(term.has(sp.log, Log1p, sp.asin, sp.acos, sp.atanh)) or any(
        not power.base.is_positive for power in roots
    )


def largest(
    builder: Builder, owner: str, scope: list[Index], index: Index, condition: Any, term: sp.Expr
) -> tuple[Read, sp.Expr]:
    """Where `term` is largest and its value there: a sum of one term, with that term's slope."""
    top = builder.lift(owner, "top", scope, Where(condition, term, -sp.oo), (index,), "argmax")
    value = builder.lift(owner, "max", scope, Where(equal(index, top), term, 0), (index,))
    never_empty = condition == sp.true or (isinstance(condition, sp.Ne) and condition.has(Read))
    return top, value if never_empty else Where(top >= 0, value, -sp.oo)


def _checked(result: Any, node: Call) -> Any:
    """Refuse what SymPy's own folding has turned into something that no kernel could compute."""
    if result.has(sp.zoo, sp.nan, sp.I) or (result.is_number and result.is_real is False):
        raise node.at.error("this has no real value")
    for ratio in result.atoms(sp.Rational):
        if abs(ratio) > sys.float_info.max or ratio.q.bit_length() > 4096:
            raise node.at.error("this holds a number beyond the range of float64")
    return result.replace(sp.Abs, Abs) if result.has(sp.Abs) else result
