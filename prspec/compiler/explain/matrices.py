"""Rewrite an equation between indexed elements as one between vectors and matrices."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import reduce
from typing import NamedTuple

from prspec.compiler.explain import tree
from prspec.compiler.explain.document import Block, Equation, Sentence
from prspec.language.parser import parse
from prspec.language.syntax import Call, Expr, Name, Reduction, call, children, walk

#: Functions that act on each element alike, so that they can take a whole vector.
_ELEMENTWISE = ("neg", "mean", "pooled mean", "pooled variance")


class _NoMatrixFormError(Exception):
    pass


class _Whole(NamedTuple):
    shown: Expr
    #: The letters that count its rows and columns. A number has none.
    indices: tuple[str, ...] = ()
    symmetric: bool = False


@dataclass(frozen=True)
class MatrixForm:
    #: The matrices that are known to be symmetric.
    symmetric: Collection[str]
    #: Names whose subscripts count something else, such as the classes.
    numbers: Collection[str]

    def of_block(self, block: Block) -> Block:
        if isinstance(block, Equation):
            return replace(block, shown=self(block.shown))
        if isinstance(block, Sentence):
            return Sentence(tuple(p if isinstance(p, str) else self(p) for p in block.parts))
        return block

    def __call__(self, equation: Expr) -> Expr:
        """The equation in matrix form, or as it was if it has none."""
        letters = {s for part in walk(equation) if isinstance(part, Name) for s in part.subscripts}
        try:
            return self._whole(equation, {*map(str, letters)}).shown
        except _NoMatrixFormError:
            return equation

    def _whole(self, node: Expr, letters: set[str]) -> _Whole:
        if isinstance(node, Name):
            return self._name(node, letters)
        if isinstance(node, Reduction):
            return self._sum(node, letters)
        if not isinstance(node, Call):
            return _Whole(node)
        match node.function, node.arguments:
            case "element", (Call("^", (Name(name), power)), Name(_, subscripts)):
                matrix = self._name(Name(name, subscripts), letters)
                return matrix._replace(shown=call("^", matrix.shown, power))
            case "vector" | "given" | "P", _:
                return _Whole(node)
            case "where", (Call("==", (Name(i), Name(j))), value, zero) if zero == parse("0"):
                diagonal = self._whole(value, letters)
                if i != j and diagonal.indices in ((i,), (j,)):
                    return _Whole(call("diag", diagonal.shown), (i, j), symmetric=True)
            case "*", _:
                return _product([self._whole(factor, letters) for factor in _factors(node)], ())
        return _applied(node, [self._whole(argument, letters) for argument in node.arguments])

    def _name(self, node: Name, letters: set[str]) -> _Whole:
        indices = tuple(s for s in node.subscripts if isinstance(s, str))
        if node.name in self.numbers or not (node.subscripts or node.name in letters):
            return _Whole(tree.vector(node.name) if node.name in self.symmetric else node)
        if not 1 <= len(set(indices)) == len(node.subscripts) <= 2:
            raise _NoMatrixFormError
        return _Whole(tree.vector(node.name), indices, node.name in self.symmetric)

    def _sum(self, node: Reduction, letters: set[str]) -> _Whole:
        summed: list[str] = []
        body: Expr = node
        while isinstance(body, Reduction) and body.reducer == "sum" and body.condition is None:
            summed, body = [*summed, body.index], body.body
        try:
            if not summed:
                raise _NoMatrixFormError
            factors = [self._whole(factor, letters) for factor in _factors(body)]
            if not any(set(summed) & set(factor.indices) for factor in factors):
                inner = self._whole(node.body, letters)
                return inner._replace(shown=replace(node, body=inner.shown))
            return _product(factors, summed)
        except _NoMatrixFormError:
            if _reads_outside(node, letters):
                raise
            return _Whole(node)  # a number, which stays a sum over its elements


def _reads_outside(node: Expr, letters: set[str]) -> bool:
    """Whether an expression reads one of these indices, other than under a sum over it."""
    if isinstance(node, Name):
        return bool(letters & {node.name, *node.subscripts})
    inner = letters - {node.index} if isinstance(node, Reduction) else letters
    return any(_reads_outside(child, inner) for child in children(node))


def _factors(node: Expr) -> list[Expr]:
    if isinstance(node, Call) and node.function == "*":
        return [factor for part in node.arguments for factor in _factors(part)]
    return [node]


def _turned(value: _Whole, indices: tuple[str, ...]) -> Expr:
    """`value` with its indices in this order."""
    if sorted(value.indices) != sorted(indices):
        raise _NoMatrixFormError
    same = value.indices == indices or value.symmetric
    return value.shown if same else call("transpose", value.shown)


def _applied(node: Call, parts: list[_Whole]) -> _Whole:
    first, function = parts[0], node.function
    plain = call(function, *(part.shown for part in parts))
    if not any(part.indices for part in parts):
        return _Whole(plain)
    if function in ("+", "-", "=", "←"):
        sides = (_turned(part, first.indices) for part in parts)
        return _Whole(call(function, *sides), first.indices, all(p.symmetric for p in parts))
    if function in _ELEMENTWISE or (function == "/" and not parts[1].indices):
        return first._replace(shown=plain)
    if function == "partial" and len(parts) == 2 and not first.indices:
        return parts[1]._replace(shown=plain)
    if function == "cov" and first.shown == parts[1].shown:
        indices = (*first.indices, *parts[1].indices)
        if len(first.indices) == 1 and len(set(indices)) == 2:
            return _Whole(call("cov", first.shown), indices, symmetric=True)
    raise _NoMatrixFormError


def _product(factors: list[_Whole], summed: Collection[str]) -> _Whole:
    """The product of the factors, summed over some indices, each of which must join two."""
    numbers = [factor.shown for factor in factors if not factor.indices]
    arrays = sorted((f for f in factors if f.indices), key=lambda factor: len(factor.indices))
    letters = [index for array in arrays for index in array.indices]
    free = tuple(index for index in letters if index not in summed)
    if len(set(free)) < len(free) or any(letters.count(index) != 2 for index in summed):
        raise _NoMatrixFormError
    if not arrays:
        return _Whole(reduce(lambda u, v: call("*", u, v), numbers))
    result = _chain(arrays, free, bool(summed))
    return result._replace(shown=reduce(lambda u, v: call("*", u, v), [*numbers, result.shown]))


def _chain(arrays: list[_Whole], free: tuple[str, ...], summed: bool) -> _Whole:
    """`arrays` has the vectors first."""
    match [len(array.indices) for array in arrays], len(free), arrays:
        case _, _, [alone] if not summed:
            return alone
        case [1, 1], 0, [u, v]:
            return _Whole(tree.transposed(u.shown, v.shown))
        case [1, 1], 2, [u, v]:
            return _Whole(
                tree.beside(u.shown, call("transpose", v.shown)), free, u.shown == v.shown
            )
        case [1, 2], 1, [v, matrix]:
            return _Whole(tree.beside(_turned(matrix, (*free, *v.indices)), v.shown), free)
        case [1, 1, 2], 0, [u, v, matrix]:
            u, v = (u, v) if u.indices[0] == matrix.indices[0] else (v, u)
            return _Whole(tree.transposed(u.shown, matrix.shown, v.shown))
        case [2, 2], 0, [left, right]:
            return _Whole(call("tr", tree.beside(left.shown, _turned(right, left.indices[::-1]))))
    raise _NoMatrixFormError
