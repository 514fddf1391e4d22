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
from prspec.compiler.schedule.kernel import Kernel
from prspec.compiler.schedule.vectors import DECAY_CHANGES, note_nonzero

_SLOT, _EARLIER = Read("@slot"), Index("#earlier", "slot")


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
        units = kernel.size(self.unit.size)
        if self.decay != 1:
            axes = kernel.weights[self.weight]
            note_nonzero(kernel, axes, Read(self.weight, *axes))
        kernel.code.add(
            f"span = min({kernel.size('block')}, 32, max(8, {units} // 4))",
            f"x_block, overlaps = np.empty((span, {kernel.size('d')})), np.empty((span, span))",
            f"products, waiting = np.empty(({units}, span)), np.empty((span, {units}))",
            "count, decay = 0, 1.0",
        )

    def multiply(self, kernel: Kernel) -> None:
        """In place of the product's own loops."""
        code, product, weight = kernel.code, self.product, self._matrix(kernel)
        code.comment(f"The steps of up to `span` samples wait, and reach {weight} all at once.")
        code.add("slot = position % span")
        buffers = "(x_block, products, overlaps, waiting)"
        with code.block("if slot == 0"):
            self.finish(kernel)
            code.add(
                "count, decay = min(span, len(rows) - position), 1.0",
                f"look_ahead({weight}, {self.transposed}, X, rows, position, count, {buffers})",
            )
        kernel.allocate(product.name, product.indices)
        code.comment(kernel.describe(product))
        (unit,) = product.indices
        kernel.store([unit], [(product.target, Read("@decay") * Read("@products", unit, _SLOT))])
        term = Read("@overlaps", _SLOT, _EARLIER) * Read("@waiting", _EARLIER, unit)
        kernel.add_up(product.target, [unit], [_EARLIER], term)

    def step(self, kernel: Kernel) -> None:
        """In place of the update's loops over the matrix."""
        if self.decay != 1:
            kernel.code.add(f"new = {kernel.print(self.decay)}", DECAY_CHANGES)
            earlier = Read("@waiting", _EARLIER, self.unit)
            kernel.code.add("decay *= new")
            kernel.store([_EARLIER, self.unit], [(earlier, Read("@new") * earlier)])
        waiting = Read("@waiting", _SLOT, self.unit)
        with kernel.nest([self.unit], waiting):
            kernel.write([(waiting, self.change)])
            kernel.code.add(f"changed |= {kernel.print(waiting)} * overlaps[slot, slot] != 0.0")

    def finish(self, kernel: Kernel) -> None:
        weight = self._matrix(kernel)
        sides = "x_block, waiting" if self.transposed else "waiting, x_block"
        kernel.code.add(f"catch_up({weight}, decay, {sides}, count)")

    def _matrix(self, kernel: Kernel) -> str:
        return kernel.operand(Read(self.weight))[0]
