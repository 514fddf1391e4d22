"""Statements as operations on whole arrays, for a library that differentiates them itself."""

import keyword
import math
from collections.abc import Callable, Collection, Sequence
from itertools import count

import sympy as sp

from prspec.compiler.derive.loss import Loss
from prspec.compiler.explain.algebra import equation
from prspec.compiler.ir import functions as f
from prspec.compiler.ir import tree
from prspec.compiler.ir.definitions import DEFINED, definition
from prspec.compiler.ir.program import Statement, dependents
from prspec.compiler.ir.symbols import Clip, Index, Read, Where, indices, size_named
from prspec.compiler.ir.tree import Choice, Constant, Expression, Span, Variable, call, group
from prspec.compiler.schedule.expressions import Lowering
from prspec.compiler.schedule.names import Names
from prspec.language.sizes import CLASSES

_ROW = Index("rows", "n_rows")
_NEW_AXIS = Variable("None")
_RESERVED = [*keyword.kwlist, *sorted(DEFINED), "xp", "np", "math", "real", "whole", "valid"]
_RESERVED += ["namespace", "special", "converters", "place_of_largest", "shaped", "round"]
#: Their slopes are finite everywhere.
_TAME = f.Softplus, f.Sigmoid, f.Abs


class _Guarded(Lowering):
    """A branch that is not taken has the adjoint 0, and 0 times an infinite slope is NaN.

    So what a branch reads goes through the same choice, which stops that NaN on its way back.
    """

    def __init__(
        self, leaf: Callable[[Read | Index], Expression], moving: Collection[str], names: Names
    ) -> None:
        super().__init__(lambda symbol: self._held.get(symbol) or leaf(symbol))
        self.code = tree.Code()
        self._held: dict[sp.Symbol, Variable] = {}
        self._moving, self._names, self._count = moving, names, count(1)

    def __call__(self, node: sp.Basic) -> Expression:
        if isinstance(node, sp.Expr) and node.is_number and not node.has(f.Primitive, Where):
            return Constant(float(node))
        if isinstance(node, f.Primitive):
            return call(node.code, *map(self.array, node.args))
        if not isinstance(node, Where):
            return super().__call__(node)
        test, yes, no = node.args
        condition = self(test)
        if self._is_tame(yes) and self._is_tame(no):  # two plain numbers would give float32
            return Choice(condition, self.array(yes) if no.is_number else self(yes), self(no))
        number = next(self._count)
        self.code.assign(case := Variable(self._names(f"#case{number}")), condition)
        return Choice(
            case, self._branch(yes, case, f"if{number}"), self._branch(no, case, f"else{number}")
        )

    def _branch(self, node: sp.Expr, case: Variable, suffix: str) -> Expression:
        outer, self._held = self._held, dict(self._held)
        for read in () if self._is_tame(node) else self._movers(node):
            held = Variable(self._names(f"{read.array}#{suffix}" + "'" * self._twins(read, node)))
            sides = (self(read), Constant(1.0))[:: 1 if suffix.startswith("if") else -1]
            self.code.assign(held, Choice(case, *sides))
            self._held[read] = held
        result, self._held = self(node), outer
        return result

    def _movers(self, node: sp.Basic) -> list[Read]:
        return sorted((read for read in node.atoms(Read) if read.array in self._moving), key=str)

    def _twins(self, read: Read, node: sp.Expr) -> int:
        return [other for other in self._movers(node) if other.array == read.array].index(read)

    def _is_tame(self, node: sp.Expr) -> bool:
        if isinstance(node, Where):
            return all(map(self._is_tame, node.args[1:]))
        moving = [part for part in node.args if self._movers(part)]
        linear = node.is_Add or isinstance(node, _TAME) or (node.is_Mul and len(moving) < 2)
        fixed = (part for part in node.args if node.is_Mul and part not in moving)
        finite = all(part.is_Atom and part.is_finite for part in fixed)
        return not moving or (linear and finite and all(map(self._is_tame, moving)))

    def array(self, node: sp.Expr) -> Expression:
        """PyTorch's functions take no plain numbers."""
        value = self(node)
        return call("real", value) if isinstance(value, Constant) else value


def helper(code: str) -> tree.Function:
    parameters, formula = definition(code)
    names = [parameter.name for parameter in parameters]
    lower = _Guarded(lambda read: Variable(read.name), names, Names(()))
    lower.code.add(tree.Return(lower(formula)))
    return tree.Function(code, tuple(map(Variable, names)), "", lower.code.body, "vectors")


class LossCode:
    """The body of `loss`, after its scores and targets have been checked."""

    def __init__(self, loss: Loss) -> None:
        spec, program = loss.spec, loss.statements
        self.names = Names(
            [*(f"#{word}" for word in _RESERVED), *"gyzt", "label", CLASSES, _ROW.size]
        )
        self.parameters = [self.names(argument.name) for argument in loss.arguments]
        columns = [argument.name for argument in loss.arguments if argument.per_row]
        self._per_row = dependents(program, ["g", "z", "t", "label", *columns])
        self._whole = {"label", *(s.name for s in program if s.reducer == "argmax")}
        moving = dependents(program, ["g", *columns, *(w.name for w in spec.weights)]) - self._whole
        self._scope: Sequence[Index] = ()
        self._ranges: dict[Index, Variable] = {}
        self._lower = _Mixed(self._leaf, self._whole, moving, self.names)
        self.code = self._lower.code
        self._arguments(loss)
        for statement in program:
            self.code.paragraph(
                equation(
                    statement,
                    {n: self.names(n.strip("|")) for n in (statement.name, *statement.inputs)},
                )
            )
            self._compute(statement)
        result: Expression = self._variable("loss")
        if spec.task != "regression":
            self.code.paragraph("A label that is no class's number has no loss.")
            result = Choice(Variable("valid"), result, Constant(math.nan))
        self.code.add(tree.Return(result))

    def _variable(self, name: str) -> Variable:
        return Variable(self.names(name), "integer" if name in self._whole else "real")

    def _size(self, name: str) -> Variable:
        return Variable(self.names("#width" if name == "d" else name), "integer")

    def _arguments(self, loss: Loss) -> None:
        code = self.code
        plain = Lowering(
            lambda r: (
                self._size(s) if (s := size_named(r) or "d") != "d" else self._variable(r.array)
            )
        )
        for size, source in loss.sizes.items():
            if isinstance(source, tuple):
                value = call("size", call("real", self._variable(source[0])), source[1])
            else:
                value = call("round", plain(source))
            code.assign(self._size(size), value)
        for argument in loss.arguments:
            shape = map(self._size, (_ROW.size,) * argument.per_row + argument.sizes)
            own = self._variable(argument.name)
            code.assign(
                own, call("shaped", call("real", own), group(*shape), Variable(f'"{own.name}"'))
            )

    def _compute(self, statement: Statement) -> None:
        free = [_ROW] * (statement.name in self._per_row) + [*statement.indices]
        self._scope = scope = [*free, *statement.reduced]
        value = self._lower.array(statement.body)
        if {*statement.indices, *statement.reduced} - indices(statement.body):
            value = call("broadcast_to", value, group(*(self._size(i.size) for i in scope)))
        if statement.reducer == "argmax":
            value = call("place_of_largest", value)
        elif statement.reduced:
            axes = range(len(free), len(scope))
            value = call("sum", value, group(*axes) if axes[1:] else axes[0])
        self.code.assign(self._variable(statement.name), value)

    def _leaf(self, symbol: Read | Index) -> Expression:
        if isinstance(symbol, Index):
            if symbol not in self._ranges:
                name = self.names(
                    f"#{symbol.letter}" + "'" * sum(i.letter == symbol.letter for i in self._ranges)
                )
                self._ranges[symbol] = Variable(name, "integer")
                self.code.assign(
                    Variable(name), call("whole", call("arange", self._size(symbol.size)))
                )
            return self._aligned(self._ranges[symbol], [symbol])
        if (size := size_named(symbol)) and size != "d":
            return self._size(size)
        array = self._variable(symbol.array)
        subscripts = [_ROW] * (symbol.array in self._per_row) + [*symbol.subscripts]
        if subscripts == [index for index in self._scope if index in subscripts]:
            return self._aligned(array, subscripts)
        return array[tuple(map(self._lower.positions.integer, subscripts))]

    def _aligned(self, array: Variable, axes: Sequence[Index]) -> Expression:
        """Ready to be broadcast to the statement's axes."""
        spanned = self._scope[self._scope.index(axes[0]) :] if axes else ()
        if len(spanned) == len(axes):
            return array
        return array[tuple(Span() if index in axes else _NEW_AXIS for index in spanned)]


class _Positions(Lowering):
    def integer(self, node: sp.Expr) -> Expression:
        if isinstance(node, Clip):
            position, size = map(self.integer, node.args)
            return call("clip", call("whole", position), 0, size - 1)
        return super().integer(node)


class _Mixed(_Guarded):
    """Indices and labels are compared as integers: a short float cannot hold them all."""

    def __init__(
        self,
        leaf: Callable[[Read | Index], Expression],
        whole: Collection[str],
        moving: Collection[str],
        names: Names,
    ) -> None:
        def real(symbol: Read | Index) -> Expression:
            value = leaf(symbol)
            return call("real", value) if tree.scalar_of(value) == "integer" else value

        super().__init__(real, moving, names)
        self.positions, self._whole = _Positions(leaf), whole

    def __call__(self, node: sp.Basic) -> Expression:
        if isinstance(node, sp.Rel) and all(map(self._is_position, node.args)):
            left, right = map(self.positions.integer, node.args)
            return tree.operation(left, node.rel_op, right)
        return super().__call__(node)

    def _is_position(self, node: sp.Expr) -> bool:
        is_place = isinstance(node, Read) and node.array in self._whole
        return is_place or isinstance(node, Index | Clip | sp.Integer)
