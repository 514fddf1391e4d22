"""Single-sample steps on a matrix of weights, without a pass over the matrix for each sample.

Where a step is W ← decay·W + u·xᵀ and W is used only in W·x, the steps of a few samples can wait:

    W·x = decay·(W₀·x) + Σ over the waiting steps of (their x · this x)·u

Both W₀·x for the next few samples, and bringing W up to date after them, are matrix products. The
result is the same, and large networks train three times as fast.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import sympy as sp

from prspec.compiler.ir.program import Program, Statement
from prspec.compiler.ir.symbols import Index, Read, arrays, indices
from prspec.compiler.ir.tree import NewArray, Variable, call, group, operation, size
from prspec.compiler.schedule import variables as v
from prspec.compiler.schedule.kernel import Kernel
from prspec.compiler.schedule.vectors import note_nonzero, shrink

_EARLIER = Index("#earlier", "slot")
_SLOT, _SPAN, _DECAY = Variable("slot", "integer"), Variable("span", "integer"), Variable("decay")
#: For each sample of the span: x, W₀·x, its products with the others' x, and u.
_X, _PRODUCTS, _OVERLAPS, _WAITING = (
    Variable(name, rank=2) for name in ("x_span", "products", "overlaps", "waiting")
)
#: A span is a quarter of the units, within these bounds: each step costs as much as those before.
_SHORTEST, _LONGEST = 8, 32


@dataclass(frozen=True)
class Deferred:
    weight: str
    #: The one statement that reads the weight.
    product: Statement
    unit: Index
    decay: sp.Expr
    #: u, for one unit.
    change: sp.Expr
    #: Whether the weight has a row for each feature.
    transposed: bool

    @classmethod
    def find(
        cls, weight: Read, new: sp.Expr, program: Program, weights: Sequence[str]
    ) -> "Deferred | None":
        """`new` is what a step assigns to the element `weight`."""
        readers = [statement for statement in program if weight.array in statement.inputs]
        over_features = [index.size == "d" for index in weight.subscripts]
        if sorted(over_features) != [False, True] or len(readers) != 1:
            return None
        transposed = over_features[0]
        order = slice(None, None, -1 if transposed else 1)
        (unit, feature), (product,) = weight.subscripts[order], readers
        if len(product.indices) != 1 or len(product.reduced) != 1 or product.reducer != "sum":
            return None
        x, axes = Read("x", feature), (*product.indices, *product.reduced)[order]
        plain = Read(weight.array, *axes) * Read("x", *product.reduced)
        decay, change = new.diff(weight), new.diff(x)
        if product.body != plain or sp.expand(new - decay * weight - change * x) != 0:
            return None
        if indices(decay) or feature in indices(change) or arrays(decay, change) & set(weights):
            return None
        return cls(weight.array, product, unit, decay, change, transposed)

    def begin(self, kernel: Kernel) -> None:
        code, units = kernel.code, kernel.size(self.unit.size)
        if self.decay != 1:
            axes = kernel.weights[self.weight]
            note_nonzero(kernel, axes, Read(self.weight, *axes))
        wanted = call("max", _SHORTEST, operation(units, "//", 4))
        code.assign(_SPAN, call("min", v.block, _LONGEST, wanted))
        shapes = (_SPAN, v.d), (units, _SPAN), (_SPAN, _SPAN), (_SPAN, units)
        for array, shape in zip((_X, _PRODUCTS, _OVERLAPS, _WAITING), shapes, strict=True):
            code.assign(array, NewArray(shape))
        code.assign(group(v.count, _DECAY), group(0, 1.0))

    def multiply(self, kernel: Kernel) -> None:
        """In place of the product's own loops."""
        code, product, matrix = kernel.code, self.product, kernel.variable(self.weight)
        code.paragraph(f"The steps of up to `span` samples wait, and reach {self.weight} at once.")
        code.assign(_SLOT, operation(v.position, "%", _SPAN))
        with code.when(operation(_SLOT, "==", 0)):
            self.finish(kernel)
            count = call("min", _SPAN, size(v.rows) - v.position)
            code.assign(group(v.count, _DECAY), group(count, 1.0))
            inputs = matrix, self.transposed, v.X, v.rows, v.position, v.count
            code.add(call("look_ahead", *inputs, group(_X, _PRODUCTS, _OVERLAPS, _WAITING)))
        kernel.allocate(product.name, product.indices)
        code.paragraph(kernel.describe(product))
        (unit,), read, slot = product.indices, kernel.read, kernel.read(_SLOT)
        kernel.store([unit], [(product.target, read(_DECAY) * read(_PRODUCTS, unit, slot))])
        term = read(_OVERLAPS, slot, _EARLIER) * read(_WAITING, _EARLIER, unit)
        kernel.add_up(product.target, [unit], [_EARLIER], term)

    def step(self, kernel: Kernel) -> None:
        """In place of the update's loops over the matrix."""
        if self.decay != 1:
            shrink(kernel, self.decay, _DECAY)
            earlier = kernel.read(_WAITING, _EARLIER, self.unit)
            kernel.store([_EARLIER, self.unit], [(earlier, kernel.read(v.new) * earlier)])
        waiting = kernel.read(_WAITING, kernel.read(_SLOT), self.unit)
        with kernel.nest([self.unit], waiting):
            kernel.write([(waiting, self.change)])
            change = kernel.element(waiting) * _OVERLAPS[_SLOT, _SLOT]
            kernel.code.assign(v.changed, operation(change, "!=", 0.0), "or")

    def finish(self, kernel: Kernel) -> None:
        sides = (_X, _WAITING) if self.transposed else (_WAITING, _X)
        kernel.code.add(call("catch_up", kernel.variable(self.weight), _DECAY, *sides, v.count))
