"""Write a contraction as tables of rows and one call of the tiled kernels."""

import operator
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack
from functools import reduce
from typing import Protocol

import sympy as sp

from prspec.compiler.ir import tree
from prspec.compiler.ir.symbols import Index, Read, Within, size_of, size_read
from prspec.compiler.ir.tree import Choice, Constant, Expression, Variable, call, group
from prspec.compiler.schedule import variables as v
from prspec.compiler.schedule.contractions import Contraction, Side
from prspec.compiler.schedule.expressions import Lowering
from prspec.compiler.schedule.nests import SAMPLE


class Writer(Protocol):
    """What this needs of `Loops`."""

    code: tree.Code
    lower: Lowering
    bindings: dict[Expression, tree.Operand]

    def index(self, index: Index) -> Variable: ...
    def size(self, name: str) -> Variable: ...
    def element(self, read: Read) -> Expression: ...
    def variable(self, array: str, rank: int = 0) -> Variable: ...
    def in_precision(self, read: Read) -> bool: ...
    def rows_of_samples(self, read: Read) -> Variable: ...
    def new_array(
        self, stem: str, shape: tuple[Expression, ...], scalar: tree.Scalar
    ) -> Variable: ...


def add_contraction(writer: Writer, target: Read, found: Contraction, *, overwrite: bool) -> None:
    code, first, second = writer.code, found.first, found.second
    arrays = [writer.rows_of_samples(side.read) for side in (first, second)]
    rows = [call("as_rows", array) for array in arrays]
    keep = float(not overwrite)
    if _add_as_product(writer, target, found, rows, keep):
        return
    tables = [
        _table(writer, side, array) for side, array in zip((first, second), arrays, strict=True)
    ]
    if SAMPLE in target.subscripts:
        with _Matrix(writer, "factors", second.down, first.down, "real") as (factors, element):
            code.assign(element, writer.lower.real(found.rest))
        code.add(
            call("contraction", rows[0], tables[0], keep, factors, rows[1], tables[1], v.count)
        )
        return
    dots = _Matrix(writer, "dots", first.across, second.across, "real")
    code.add(call("listed_dots", dots.array, rows[0], tables[0], rows[1], tables[1], v.count))
    with dots as (_, element):
        value = element if found.rest == 1 else writer.lower(found.rest) * element
        code.assign(writer.element(target), value, None if overwrite else "+")


def _add_as_product(
    writer: Writer, target: Read, found: Contraction, rows: list[tree.Call], keep: float
) -> bool:
    """Where the letters of each side stay together in every array, those are just matrices."""
    sides, sampled = (found.first, found.second), SAMPLE in target.subscripts
    matrix = found.rest if sampled else target
    if not (isinstance(matrix, Read) and writer.in_precision(matrix)):
        return False
    letters = [side.read.subscripts[:-1] for side in sides]
    for side, stated in zip(sides, letters, strict=True):
        own, shared = (side.down, side.across) if sampled else (side.across, side.down)
        if shared or side.condition != sp.true or Counter(stated) != Counter(own):
            return False
    flipped = matrix.subscripts != (*letters[0], *letters[1])
    if flipped and matrix.subscripts != (*letters[1], *letters[0]):
        return False
    if not (sampled or found.rest == 1):
        return False
    counts = [_count(writer, own) for own in letters]
    flat = call(
        "reshape", writer.variable(matrix.array, len(matrix.subscripts)), counts[flipped], -1
    )
    shape: tuple[Expression, ...]
    if sampled:
        out, left, right, turned = rows[0], flat, rows[1], (flipped, False)
        shape = counts[0], v.count, counts[1]
    else:
        out, left, right, turned = flat, rows[flipped], rows[not flipped], (False, True)
        shape = counts[flipped], counts[not flipped], v.count
    writer.code.add(
        call("matrix_product", out, keep, 1.0, left, right, group(*turned), group(*shape))
    )
    return True


def _table(writer: Writer, side: Side, array: Variable) -> Variable:
    subscripts = side.read.subscripts[:-1]
    if side.condition == sp.true and all(isinstance(s, Index | Within) for s in subscripts):
        return _affine_table(writer, side)
    lengths = [tree.size(array, axis) for axis in range(len(subscripts))]
    row = _flat([*map(writer.lower.integer, subscripts)], lengths)
    with _Matrix(writer, "table", side.down, side.across, "integer") as (table, element):
        whole = side.condition == sp.true
        writer.code.assign(
            element, row if whole else Choice(writer.lower(side.condition), row, Constant(-1))
        )
    return table


def _affine_table(writer: Writer, side: Side) -> Variable:
    """With no loop of its own: a kernel's time to compile grows faster than their number."""
    row = sp.S.Zero
    for subscript in side.read.subscripts[:-1]:
        position = subscript.args[0] if isinstance(subscript, Within) else subscript
        row = sp.expand(row * size_read(str(size_of(subscript))) + position)
    letters = (*side.down, *side.across)
    rows = call("first_row", writer.lower.integer(row.xreplace(dict.fromkeys(letters, sp.S.Zero))))
    for index in letters:
        rows = call("stepped", rows, writer.size(index.size), writer.lower.integer(row.diff(index)))
    height = _count(writer, side.down)
    table = writer.new_array("table", (), "integer")
    writer.bindings[table] = call("reshape", rows, height, -1)
    return table


def _count(writer: Writer, letters: Sequence[Index]) -> Expression:
    sizes: list[Expression] = [writer.size(index.size) for index in letters]
    return reduce(operator.mul, sizes) if sizes else Constant(1)


def _flat(positions: Sequence[Expression], lengths: Sequence[Expression]) -> Expression:
    place: Expression = positions[0] if positions else Constant(0)
    for position, length in zip(positions[1:], lengths[1:], strict=True):
        place = place * length + position
    return place


class _Matrix:
    """A new array with a group of letters along each axis. As a context, it loops over both."""

    def __init__(
        self,
        writer: Writer,
        stem: str,
        down: Sequence[Index],
        across: Sequence[Index],
        scalar: tree.Scalar,
    ) -> None:
        self._writer, self._groups, self._loops = writer, (down, across), ExitStack()
        self.array = writer.new_array(stem, (_count(writer, down), _count(writer, across)), scalar)

    def __enter__(self) -> tuple[Variable, Expression]:
        writer, places = self._writer, []
        for letters in self._groups:
            positions, lengths = (
                [*map(writer.index, letters)],
                [writer.size(i.size) for i in letters],
            )
            for position, length in zip(positions, lengths, strict=True):
                self._loops.enter_context(writer.code.loop(position, length))
            place = _flat(positions, lengths)
            places.append(call("unsigned", place) if letters[1:] else place)
        return self.array, self.array[tuple(places)]

    def __exit__(self, *_: object) -> None:
        self._loops.close()
