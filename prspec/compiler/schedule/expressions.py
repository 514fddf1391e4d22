"""SymPy expressions as those of the loop tree, in which the order of operations is fixed."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import reduce

import sympy as sp

from prspec.compiler.ir.functions import Primitive
from prspec.compiler.ir.symbols import Clip, Index, Read, Where, Within
from prspec.compiler.ir.tree import (
    Call,
    Choice,
    Constant,
    Expression,
    Operation,
    Operator,
    call,
    negation,
    operation,
    scalar_of,
)

#: Numba multiplies out a whole exponent, which loses digits from about here.
_SMALL_POWER = 32
_IN_FLOAT32 = {"exp", "expm1", "log", "log1p", "sigmoid", "softplus", "tanh", "sech2"}


def _chain(operator: Operator, operands: Iterable[Expression]) -> Expression:
    return reduce(lambda left, right: operation(left, operator, right), operands)


class Lowering:
    """Every number becomes a real, except where only integers are involved."""

    def __init__(self, leaf: Callable[[Read | Index], Expression]) -> None:
        self._leaf = leaf

    def __call__(self, node: sp.Basic) -> Expression:
        if isinstance(node, Read | Index):
            return self._leaf(node)
        if node in (sp.true, sp.false):
            return Constant(bool(node))
        if isinstance(node, sp.core.relational.Relational):
            return self._comparison(node)
        if isinstance(node, sp.Not):
            return negation(self(node.args[0]))
        if isinstance(node, sp.And | sp.Or):
            return _chain("and" if isinstance(node, sp.And) else "or", map(self, node.args))
        if isinstance(node, Where):
            return Choice(*map(self._widened, node.args))
        if node == sp.pi or (node.is_number and not node.has(Primitive, Where, sp.pi)):
            return Constant(float(node))
        if isinstance(node, sp.Add):
            return self._sum(node)
        if isinstance(node, sp.Mul) or _is_reciprocal(node):
            return self._product(node)
        if isinstance(node, sp.Pow):
            return self._power(node)
        if isinstance(node, Clip):
            return self.integer(node)
        name = "abs" if isinstance(node, sp.Abs) else getattr(node, "code", node.func.__name__)
        return call(name, *map(self._widened, node.args))

    def integer(self, node: sp.Expr) -> Expression:
        if isinstance(node, Clip):
            position, size = map(self.integer, node.args)
            if isinstance(node, Within):
                return position
            return call("min", call("max", position, 0), size - 1)
        if node.is_Integer:
            return Constant(int(node))
        if node.is_Add:
            constant, rest = node.as_coeff_Add()
            terms = [*sorted(sp.Add.make_args(rest), key=str), *filter(None, [constant])]
            first, *terms = sorted(terms, key=lambda term: term.could_extract_minus_sign())
            total = self.integer(first)
            for term in terms:
                minus = term.could_extract_minus_sign()
                total = total - self.integer(-term) if minus else total + self.integer(term)
            return total
        if node.is_Mul or node.is_Pow:
            return _chain(
                "*", map(self.integer, node.args if node.is_Mul else [node.base] * node.exp)
            )
        leaf = self._leaf(node)
        return leaf if scalar_of(leaf) == "integer" else call("integer", leaf)

    def subscript(self, node: sp.Expr) -> Expression:
        """Unless it is told, a compiler allows for a negative sum of offsets, which is slow."""
        is_sum = (
            isinstance(node, Within) or sum(term.is_Symbol for term in sp.Add.make_args(node)) > 1
        )
        return call("unsigned", self.integer(node)) if is_sum else self.integer(node)

    def real(self, node: sp.Expr) -> Expression:
        """A value that is not left an integer."""
        is_integer = self._is_whole(node) and not node.is_Number
        return call("real", self(node)) if is_integer else self(node)

    def _is_whole(self, node: sp.Expr) -> bool:
        return all(
            term.is_Integer or (term.is_Symbol and scalar_of(self._leaf(term)) == "integer")
            for term in sp.Add.make_args(node)
        )

    def _is_feature(self, node: sp.Basic) -> bool:
        return isinstance(node, Read) and scalar_of(self._leaf(node)) == "feature"

    def _widened(self, node: sp.Basic) -> Expression:
        """A feature may be float32, and must not meet another, or a function, as that."""
        return call("real", self(node)) if self._is_feature(node) else self(node)

    def _comparison(self, node: sp.Basic) -> Expression:
        if node.lhs.could_extract_minus_sign() and node.rhs.is_Number:
            node = node.func(-node.rhs, -node.lhs, evaluate=False)
        if node.rhs == 0 and node.lhs.is_Add and node.lhs.as_coeff_Add()[0] < 0:
            constant, rest = node.lhs.as_coeff_Add()
            node = node.func(rest, -constant, evaluate=False)
        if node.lhs.is_Number:
            node = node.reversed
        side = self.integer if all(map(self._is_whole, node.args)) else self
        return operation(side(node.lhs), node.rel_op, side(node.rhs))

    def _sum(self, node: sp.Add) -> Expression:
        lower = self._widened if sum(map(self._is_feature, node.args)) > 1 else self
        first, *terms = sorted(node.as_ordered_terms(), key=lambda u: _negated(u) is not None)
        total = lower(first)
        for term in terms:
            negated = _negated(term)
            total = total + lower(term) if negated is None else total - lower(negated)
        return total

    def _product(self, node: sp.Expr) -> Expression:
        coefficient, rest = node.as_coeff_Mul()
        # Scalars first: the compiler then moves their product out of a loop.
        factors = sorted(rest.as_ordered_factors(), key=_factor_order)
        above = [abs(coefficient)] if abs(coefficient) != 1 else []
        above += [factor for factor in factors if not _is_reciprocal(factor)]
        below = [sp.Pow(factor.base, -factor.exp) for factor in factors if _is_reciprocal(factor)]
        lower = self._widened if len(above) < 2 or sum(map(self._is_feature, above)) > 1 else self
        product = _chain("*", map(lower, above or [sp.S.One]))
        quotient = _chain("/", [product, *map(self._widened, below)])
        return Operation("-", (quotient,)) if coefficient < 0 else quotient

    def _power(self, node: sp.Pow) -> Expression:
        base, whole = self._widened(node.base), self._is_whole(node.base)
        if node.exp == sp.S.Half:
            return call("sqrt", base)
        if node.exp.is_Integer and node.exp < _SMALL_POWER and not whole:
            return operation(base, "**", int(node.exp))
        if whole and not node.exp.is_Number:
            base = self.real(node.base)
        return operation(base, "**", self._widened(node.exp))


class SingleLowering(Lowering):
    """In float32. A part that is made of constants alone is computed in float64, and rounded."""

    def __init__(
        self, leaf: Callable[[Read | Index], Expression], is_constant: Callable[[Read], bool]
    ) -> None:
        super().__init__(leaf)
        self._is_constant, self._double = is_constant, Lowering(leaf)

    def __call__(self, node: sp.Basic) -> Expression:
        if not isinstance(node, sp.Expr):
            return super().__call__(node)
        if all(self._is_constant(read) for read in node.atoms(Read)):
            return call("single", self._double(node))
        value = super().__call__(node)
        if isinstance(value, Call) and value.function in _IN_FLOAT32:
            return replace(value, function=f"{value.function}_f32")
        is_wide = isinstance(value, Call) and value.function not in ("abs", "sqrt")
        is_wide = is_wide or (isinstance(value, Operation) and value.operator == "**")
        return call("single", value) if is_wide or self._is_feature(node) else value

    def real(self, node: sp.Expr) -> Expression:
        return self(node)

    def _widened(self, node: sp.Basic) -> Expression:
        return self(node)


def _is_reciprocal(node: sp.Expr) -> bool:
    return bool(node.is_Pow and node.exp.is_Number and node.exp < 0)


def _negated(term: sp.Expr) -> sp.Expr | None:
    """What to subtract, if a term has a minus sign, as the t has in p − t."""
    if isinstance(term, Where) and term.args[2] == 0:
        inner = _negated(term.args[1])
        return None if inner is None else Where(term.args[0], inner, 0)
    return -term if term.as_coeff_Mul()[0] < 0 else None


def _factor_order(factor: sp.Expr) -> tuple[bool, bool, bool]:
    indexed = any(read.subscripts for read in factor.atoms(Read))
    is_feature = isinstance(factor, Read) and factor.array in ("x", "y")
    return indexed, is_feature, getattr(factor, "name", "") != "z"
