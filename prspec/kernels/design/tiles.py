"""YᵀDY for a narrow Y, in vector registers. Load this with `cache.native`, not `import`.

BLAS spends about half its time on such a product in copying, and cannot fetch the next rows
while it multiplies. Nor can it take a D with negative entries.
"""

from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba import njit, types
from numba.core import cgutils
from numba.extending import intrinsic

from prspec.arrays import aligned
from prspec.kernels.prefetch import prefetch

#: Any number is right on any processor; this one fills its registers.
LANES = 8 if binding.get_host_cpu_features().get("avx512f") else 4
_DEPTH = 48


def _tile(count: int) -> Any:
    """C[i:i+LANES, j:j+count·LANES] += the same part of B[:depth]ᵀ·A[:depth]. All are as wide."""

    @intrinsic
    def tile(typing: Any, C: Any, B: Any, A: Any, i: Any, j: Any, depth: Any) -> Any:
        def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
            out, left, right = (
                context.make_array(kind)(context, builder, value)
                for kind, value in zip(signature.args[:3], arguments, strict=False)
            )
            top, first, rows = arguments[3:]
            whole, vector = top.type, ir.VectorType(ir.DoubleType(), LANES)
            width = builder.extract_value(out.shape, 1)
            spread = ir.Constant(ir.VectorType(cgutils.int32_t, LANES), None)

            def address(array: Any, row: Any, column: Any, offset: int, kind: Any) -> Any:
                place = builder.add(builder.add(builder.mul(row, width), column), whole(offset))
                return builder.bitcast(builder.gep(array.data, [place]), kind.as_pointer())

            cells = [(r, v) for r in range(LANES) for v in range(count)]
            sums = {cell: cgutils.alloca_once_value(builder, vector(None)) for cell in cells}
            with cgutils.for_range(builder, rows) as loop:
                parts = [
                    builder.load(address(right, loop.index, first, v * LANES, vector), align=8)
                    for v in range(count)
                ]
                for r in range(LANES):
                    value = builder.load(address(left, loop.index, top, r, vector.element))
                    factor = builder.insert_element(vector(None), value, cgutils.int32_t(0))
                    factor = builder.shuffle_vector(factor, factor, spread)
                    for v, part in enumerate(parts):
                        term = builder.fmul(factor, part, flags=["contract"])
                        total = builder.fadd(builder.load(sums[r, v]), term, flags=["contract"])
                        builder.store(total, sums[r, v])
            for (r, v), total in sums.items():
                place = address(out, builder.add(top, whole(r)), first, v * LANES, vector)
                total = builder.fadd(builder.load(place, align=8), builder.load(total))
                builder.store(total, place, align=8)

        return types.void(C, B, A, types.intp, types.intp, types.intp), build

    return tile


_one, _two, _three = _tile(1), _tile(2), _tile(3)


def workspace(pairs: int, columns: int) -> tuple[Any, Any, Any]:
    """Zeroed `totals`, `A` and `B` for `add_products`, whose rows start on cache lines."""
    width = -(-columns // LANES) * LANES
    rows = aligned((pairs * width + 2 * _DEPTH) * width).reshape(-1, width)
    return rows[2 * _DEPTH :].reshape(pairs, width, width), rows[:_DEPTH], rows[_DEPTH : 2 * _DEPTH]


@njit(cache=True, nogil=True, error_model="numpy")
def add_products(X: Any, rows: Any, centre: Any, factors: Any, totals: Any, A: Any, B: Any) -> None:
    """For each row of `factors`, add Σ factor·y·yᵀ to the lower triangle of one of `totals`.

    y is a row of X less `centre`, followed by 1.
    """
    columns, width = X.shape[1], A.shape[1]
    for start in range(0, len(rows), _DEPTH):
        depth = min(_DEPTH, len(rows) - start)
        for k in range(depth):
            row = rows[start + k]
            for column in range(columns):
                A[k, column] = X[row, column] - centre[column]
            A[k, columns] = 1.0
        ahead, last = start + depth, min(start + 2 * depth, len(rows))
        for pair in range(len(factors)):
            C, idle = totals[pair], True
            for k in range(depth):
                factor = factors[pair, start + k]
                idle &= factor == 0.0
                for column in range(width):
                    B[k, column] = factor * A[k, column]
            for i in range(0, 0 if idle else width, LANES):
                j = 0
                while j <= i:
                    # A little of the next block before each tile keeps memory and arithmetic busy.
                    for _ in range(min(2, last - ahead)):
                        for column in range(0, columns + 7, 8):
                            prefetch(X, np.int64(rows[ahead]) * columns + column)
                        ahead += 1
                    left = (i - j) // LANES + 1
                    if left == 1:
                        _one(C, B, A, i, j, depth)
                        j += LANES
                    elif left == 2 or left == 4:
                        _two(C, B, A, i, j, depth)
                        j += 2 * LANES
                    else:
                        _three(C, B, A, i, j, depth)
                        j += 3 * LANES
