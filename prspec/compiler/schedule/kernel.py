"""One function of the module for a spec with weights: its inputs, and its walk over the samples."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

import sympy as sp

from prspec.compiler.derive.stable import SATURATING
from prspec.compiler.derive.weighted import Derivation
from prspec.compiler.ir import tree
from prspec.compiler.ir.functions import Abs, Primitive, Sign
from prspec.compiler.ir.program import SAMPLE_INPUTS, Program, Statement, dependents
from prspec.compiler.ir.rule import K
from prspec.compiler.ir.symbols import (
    LABEL,
    RIVAL,
    SHARE,
    WEIGHT,
    Index,
    Read,
    Z,
    arrays,
    size_named,
    target_cases,
)
from prspec.compiler.ir.tree import Choice, Expression, NewArray, Variable, call, operation, size
from prspec.compiler.schedule import nests
from prspec.compiler.schedule import variables as v
from prspec.compiler.schedule.expressions import SingleLowering
from prspec.compiler.schedule.loops import Loops
from prspec.compiler.schedule.nests import SAMPLE
from prspec.kernels.interface import constant_names
from prspec.language.sizes import CLASSES, TERMS

_LANES = Variable("x_lanes", rank=2)
_CLASS = Index("c", CLASSES)
_LATER, _PAIR = Variable("later", "integer"), Variable("pair", "integer")
_COLUMN, _WEIGHTED = Variable("column", "integer"), Variable("weighted", "boolean")
#: How many rows ahead are fetched: about as many as are done while one comes from memory.
_DENSE_AHEAD, _SPARSE_AHEAD = 16, 8
_CACHE_LINE = 8


def watched(derivation: Derivation, program: Program) -> list[Statement]:
    """The values whose size decides whether a kernel is within its validated range."""
    spec = derivation.spec
    calls = (c for s in program for c in s.body.atoms(*SATURATING, Primitive))
    arguments = arrays(*(call for call in calls if not isinstance(call, Abs | Sign)))
    discriminant = {formula.name for formula in spec.discriminant} & spec.learned
    varying = dependents(program, SAMPLE_INPUTS | spec.row_inputs)
    return [
        s
        for s in program
        if s.name == "g"
        or (
            s.name in arguments & varying
            and (s.name.partition("#")[0] in discriminant or "#net" in s.name)
        )
    ]


class Kernel(Loops):
    given = ("n",)

    def __init__(
        self,
        derivation: Derivation,
        *,
        sparse: bool = False,
        blocked: bool = False,
        single: bool = True,
    ):
        """A `blocked` kernel takes each statement for a block of samples before the next.

        One that is not `single` computes in float64 whatever the spec's precision.
        """
        self.derivation, self.spec, self.weights = derivation, derivation.spec, derivation.weights
        authors = [*self.weights, *self.spec.formulas, "z", "t", "label"]
        authors += [f.name for f in self.spec.fixed] + [column.name for column in self.spec.columns]
        super().__init__(self.spec, authors, augmented=self.spec.features.augmented, sparse=sparse)
        self.ranges |= dict.fromkeys((LABEL.array, RIVAL.array), CLASSES)
        self.blocked = blocked
        self.precision = self.spec.precision if single else "float64"
        if self.precision == "float32":
            self.lower = SingleLowering(self._leaf, self._is_constant)
        #: Whether a sample is a row paired with a rival class, as in Kesler's construction.
        self.pairs = self.spec.variant.startswith("kesler")
        self.X = v.sparse_X if sparse else v.X
        #: The array of each of the spec's columns.
        self.columns = {
            column.name: Variable(
                self.names(f"{column.name}#column"), rank=1 + column.per_class, stated=True
            )
            for column in self.spec.columns
        }
        #: For the target or a column: a copy that is read in its place, in the order of `rows`.
        self.gathered: dict[Variable, Expression] = {}
        self.bindings[v.X] = call("borrowed", v.X)
        self._bind_fixed()
        self._varying = {*SAMPLE_INPUTS, *self.columns}
        self._row_loops = 0
        self._watched: list[str] = []

    def _is_constant(self, read: Read) -> bool:
        """Whether it is held in float64 or as an integer, and no array of weights or samples is."""
        given = {*constant_names(self.spec), *(formula.name for formula in self.spec.fixed)}
        whole = read.array in self.ranges or size_named(read)
        return bool(whole) or read.array in {*given, K.array, SHARE.array, "@seen"}

    def in_precision(self, read: Read) -> bool:
        return self.precision == "float64" or not self._is_constant(read)

    def _bind_fixed(self) -> None:
        """Array constants and statistics lie in `constants`, one after another."""
        start = sp.Integer(len(constant_names(self.spec)))
        for formula in self.spec.fixed:
            stop = start + sp.Mul(*(self.read(self.size(size)) for size in formula.shape))
            first, last = map(self.lower.integer, (start, stop))
            value: Expression = v.constants[tree.Span(first, last) if formula.axes else first]
            if formula.axes[1:]:
                value = call("reshape", value, *map(self.size, formula.shape))
            self.bindings[self.variable(formula.name, len(formula.axes))] = value
            start = stop

    def known_targets(self, expression: sp.Basic) -> sp.Basic:
        """State `t` and `z` through the one number that is stored for a sample."""
        expression = expression.xreplace(target_cases(expression, self.spec.task))
        return expression.xreplace({Z: sp.S.One}) if self.pairs else expression

    def parts(self, flat: Expression, prefix: str = "") -> tuple[Expression, Expression]:
        """The arrays within a vector that is laid out like the weights, and their values."""
        self.boxed.update(prefix + name for name in self.weights)
        parts = [self.variable(prefix + name, len(axes)) for name, axes in self.weights.items()]
        if [len(axes) for axes in self.weights.values()] == [1]:
            return parts[0], flat
        return tree.group(*parts), call("unpack", flat, v.sizes)

    def view(self, flat: Expression, prefix: str = "") -> None:
        self.bindings.update([self.parts(flat, prefix)])

    def prepare(self, program: Program) -> list[Statement]:
        """The program as this kernel runs it."""
        self.originals |= {statement.name: statement for statement in program}
        self._varying = dependents(program, self._varying)
        known = [s.with_body(self.known_targets(s.body)) for s in program]
        return nests.over_block(known, self._varying) if self.blocked else known

    def mark_varying(self, names: Iterable[str]) -> None:
        self._varying.update(names)

    def varies(self, statement: Statement) -> bool:
        return statement.name in self._varying

    def per_sample(self, read: Read) -> Read:
        return nests.with_sample(read, self._varying) if self.blocked else read

    @property
    def sample_axis(self) -> tuple[sp.Expr, ...]:
        return (SAMPLE,) if self.blocked else ()

    @property
    def position(self) -> sp.Expr:
        """The current sample's place in `rows`."""
        return self.read(v.first) + SAMPLE if self.blocked else self.read(v.position)

    def enter(self, index: sp.Expr, content: sp.Basic) -> None:
        if index != SAMPLE:
            return
        used, s = arrays(content), self.index(SAMPLE)
        if "x" in used or ("y" in used and self.augmented):
            self._prefetch_in_block(s)
            self.code.assign(v.x, v.X[self._row(v.first + s)])
        if "y" in used and not self.augmented:
            self.code.assign(v.y, self._block_of("y")[s])

    def _prefetch_in_block(self, s: Variable) -> None:
        """The block's first loop over X waits for memory, so the second fetches for it."""

        def prefetch(position: Expression) -> tree.Call:
            return call("prefetch_row", v.X, self._row(call("min", position, size(v.rows) - 1)))

        self._row_loops += 1
        if v.blocks["x"] in self.bindings:
            return
        if self._row_loops == 1:
            self.code.add(prefetch(v.first + s + _DENSE_AHEAD))
        elif self._row_loops == 2:
            with self.code.when(operation(operation(s, "%", 2), "==", 0)):
                self.code.add(prefetch(v.first + v.count + _DENSE_AHEAD + operation(s, "//", 2)))

    def _row(self, position: Expression) -> Expression:
        row = v.rows[position]
        return operation(row, "//", self.size(CLASSES) - 1) if self.pairs else row

    def _block_of(self, name: str) -> Variable:
        self.bindings[v.blocks[name]] = NewArray(
            (v.block, v.d if name == "x" else self.size(TERMS))
        )
        return v.blocks[name]

    def rows_of_samples(self, read: Read) -> Variable:
        if read.array != "x":
            return super().rows_of_samples(read)
        self.bindings[_LANES] = NewArray((v.d, v.block), lined_up=True)
        return _LANES

    def operand(self, read: Read) -> tuple[Variable, Sequence[sp.Expr]]:
        if read.array in v.blocks:
            self._block_of(read.array)
        return super().operand(read)

    @contextmanager
    def samples(self, *, prefetch: bool = False) -> Iterator[None]:
        """The loop over `rows`. With `prefetch`, the kernel has the parameter `ahead`."""
        code, end = self.code, size(v.rows)
        with code.loop(v.first, end, step=v.block) if self.blocked else code.loop(v.position, end):
            if self.blocked:
                self._load_block()
            else:
                self._load_sample(prefetch)
            code.paragraph()
            yield

    def _load_sample(self, prefetch: bool) -> None:
        code = self.code
        if self.sparse and not prefetch:
            self.bindings[v.ahead] = _SPARSE_AHEAD
        if prefetch or self.sparse:
            self._prefetch()
        self._load_target(v.position)
        if self.sparse:
            code.let(
                tree.group(v.start, v.stop), tree.group(v.offsets[v.row], v.offsets[v.row + 1])
            )
            return
        code.let(v.x, v.X[v.row])
        self.bindings[v.y] = NewArray((self.size(TERMS),))
        with code.if_used(v.y):
            code.add(call("features", v.x, v.constants, v.sizes, v.y))

    def _prefetch(self) -> None:
        code, further = self.code, v.position + operation(2, "*", v.ahead)
        with code.when(operation(v.ahead, "and", operation(further, "<", size(v.rows)))):
            code.paragraph("Waiting for memory costs more than the arithmetic does.")
            code.assign(_LATER, self._row(v.position + v.ahead))
            if not self.spec.several_targets:
                code.add(call("prefetch", v.target, _LATER))
            if not self.sparse:
                code.add(call("prefetch_row", v.X, _LATER))
                return
            code.add(call("prefetch", v.offsets, self._row(further)))
            with code.loop(v.stored, v.offsets[_LATER + 1], v.offsets[_LATER], _CACHE_LINE):
                code.add(
                    call("prefetch", v.values, v.stored), call("prefetch", v.columns, v.stored)
                )

    def _load_target(self, position: Expression) -> None:
        code, names = self.code, (LABEL.array, RIVAL.array, WEIGHT.array)
        label, rival, weight = (self.element(Read(n, *self.sample_axis)) for n in names)
        for name in names:
            self.allocate(name, self.sample_axis)
        self.bindings[_WEIGHTED] = operation(size(v.sample_weight), ">", 0)
        code.let(v.row, self._row(position))
        if self.spec.task == "multiclass" or self.pairs:
            code.let(label, call("integer", self._of_row(v.target)))
        else:
            for name in ("z", "t"):
                self._load(name, v.target, self.spec.several_targets)
        for column in self.spec.columns:
            self._load(column.name, self.columns[column.name], column.per_class)
        code.let(_PAIR, operation(v.rows[position], "%", self.size(CLASSES) - 1))
        code.let(rival, Choice(operation(_PAIR, "<", label), _PAIR, _PAIR + 1))
        code.let(
            weight, self._rounded(Choice(_WEIGHTED, v.scale * v.sample_weight[v.row], v.scale))
        )

    def _rounded(self, value: Expression) -> Expression:
        return call("single", value) if self.precision == "float32" else value

    def _of_row(self, array: Variable) -> Expression:
        return self.gathered.get(array, array[v.row])

    def _load(self, name: str, array: Variable, per_class: bool) -> None:
        axes = (_CLASS,) if per_class else ()
        self.allocate(name, (*axes, *self.sample_axis))
        with self.nest(axes, sp.Tuple()):
            value = array[v.row, self.index(_CLASS)] if per_class else self._of_row(array)
            self.code.let(self.element(Read(name, *axes, *self.sample_axis)), self._rounded(value))

    def _load_block(self) -> None:
        code, s, (x, y) = self.code, self.index(SAMPLE), v.blocks.values()
        code.assign(v.count, call("min", v.block, size(v.rows) - v.first))
        with code.loop(s, v.count):
            self._load_target(v.first + s)
            with code.if_used(x), code.loop(_COLUMN, v.d):
                code.assign(x[s, _COLUMN], v.X[v.row, _COLUMN])
            with code.if_used(_LANES), code.loop(_COLUMN, v.d):
                code.assign(_LANES[_COLUMN, s], v.X[v.row, _COLUMN])
            with code.if_used(y):
                if self.augmented:
                    code.assign(y[s, 0], 1.0)
                    with code.loop(_COLUMN, v.d):
                        code.assign(y[s, _COLUMN + 1], v.X[v.row, _COLUMN])
                else:
                    code.add(call("features", v.X[v.row], v.constants, v.sizes, y[s]))

    def element(self, read: Read) -> Expression:
        if self.sparse and read.array == "y" and not self.augmented:
            raise nests.NotSparse
        return super().element(read)

    def watch(self, program: Program) -> None:
        """Raise `largest` to the size of each of the watched values."""
        for statement in watched(self.derivation, program):
            self._watched.append(statement.name)
            read = self.per_sample(statement.target)
            with self.nest(read.subscripts, read):
                self.code.assign(
                    v.largest, call("max", v.largest, call("magnitude", self.lower(read)))
                )

    def output(self, array: Variable, statement: Statement, offset: sp.Expr | int = 0) -> None:
        """Copy a sample's scalar, or its value for each class, to a column of `array`."""
        target = self.read(array, sp.Add(*statement.indices, offset), self.position)
        read = self.per_sample(statement.target)
        self.store((*statement.indices, *self.sample_axis), [(target, read)])

    def _with_columns(self, parameter: Expression) -> Expression:
        """The spec's columns come in one tuple with the target."""
        if isinstance(parameter, tree.Group):
            return replace(parameter, items=tuple(map(self._with_columns, parameter.items)))
        if parameter == v.target and self.columns:
            return tree.Group((v.target, *self.columns.values()), "row_values")
        return parameter

    def finish(self, name: str, parameters: Iterable[Expression], doc: str) -> tree.Function:
        parameters = map(self._with_columns, parameters)
        function = self.function(name, parameters, doc, self.spec.size_names)
        function = replace(function, watched=tuple(self._watched), precision=self.precision)
        if self.sparse:
            return replace(function, name=f"{name}_sparse", arithmetic="ordered")
        return function
