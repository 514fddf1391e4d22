"""Turn statements into loops, for every schedule of every family."""

import itertools
import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace

import sympy as sp

from prspec.compiler.explain.algebra import equation
from prspec.compiler.ir import tree
from prspec.compiler.ir.functions import Abs, Sign
from prspec.compiler.ir.program import Program, Statement
from prspec.compiler.ir.symbols import Clip, Index, Read, Where, equal, indices, reads, reindex
from prspec.compiler.ir.tree import Expression, Operator, Variable, call, group, operation
from prspec.compiler.schedule import nests
from prspec.compiler.schedule import variables as v
from prspec.compiler.schedule.contractions import (
    MatrixProduct,
    as_contraction,
    as_matrix_product,
    is_stored,
    terms_of,
)
from prspec.compiler.schedule.expressions import Lowering
from prspec.compiler.schedule.names import Names
from prspec.compiler.schedule.nests import SAMPLE, Nest, NotSparse
from prspec.compiler.schedule.tables import add_contraction
from prspec.kernels.interface import constant_names
from prspec.language import Spec

_PLACE = Variable("place", "integer")
_TOTAL, _SUMS = Variable("total"), [Variable(f"sum{lane}") for lane in range(4)]
#: So many of a function's constants or sizes are named in one statement.
_AT_ONCE = 4


class Loops:
    """Builds one function. Subclasses say where a sample's features come from, in `enter`."""

    #: What derivatives are of, in comments.
    objective = "J"
    #: Which of n and d the function reads from `constants`.
    given: tuple[str, ...] = ()

    def __init__(
        self, spec: Spec, authors: Iterable[str], *, augmented: bool = False, sparse: bool = False
    ) -> None:
        """`authors` are the names to keep, besides the constants'. `augmented`: y is [1, x]."""
        self._spec = spec
        self.names = Names([*spec.constants, *authors, "n"])
        self.code = tree.Code()
        self.lower = Lowering(self._leaf)
        self.augmented = augmented
        self.sparse = sparse
        #: Scalars that live in an array of one element.
        self.boxed: set[str] = set()
        #: Arrays whose elements along the features are stored divided by this scalar.
        self.scales: dict[str, Read] = {}
        #: The arrays of integers, each with the size up to which it counts.
        self.ranges: dict[str, str] = {}
        #: Sizes, views and temporary arrays. Those that are used are set before the loops.
        self.bindings: dict[Expression, tree.Operand] = {}
        #: Statements as they were derived, which comments show.
        self.originals: dict[str, Statement] = {}
        self._variables = {"d": Variable("d") if "d" in self.given else v.d}
        self._numbers = Counter[str]()

    def describe(self, statement: Statement) -> str:
        original = self.originals.get(statement.name, statement)
        return equation(original, {n: self.shown(n) for n in (original.name, *original.inputs)})

    def shown(self, name: str) -> str:
        if name[0] == "~":
            return f"Δ({self.shown(name[1:])})" if name[1] in "∂∇" else f"Δ{self.shown(name[1:])}"
        if name[0] in "∂∇":
            return f"∂{self.objective}/∂{self.shown(name[1:])}"
        return name if name.isidentifier() else self.names(name.strip("|"))

    def variable(self, array: str, rank: int = 0) -> Variable:
        """The variable that holds one of the program's arrays. Its first mention gives its rank."""
        if array[0] == "|":
            return self.size(array.strip("|"))
        if array not in self._variables:
            scalar: tree.Scalar = "integer" if array in self.ranges else "real"
            rank = max(rank, int(array in self.boxed))
            self._variables[array] = Variable(self.names(array), scalar, rank, stated=True)
        return self._variables[array]

    def read(self, variable: Variable, *subscripts: sp.Expr | int) -> Read:
        """A variable of the schedule's own, as a leaf of a formula."""
        self._variables[f"@{variable.name}"] = variable
        return Read(f"@{variable.name}", *subscripts)

    def index(self, index: Index) -> Variable:
        return Variable(self.names.index(index), "integer", stated=True)

    def size(self, name: str) -> Variable:
        return Variable(name, "integer")

    def _leaf(self, symbol: Read | Index) -> Expression:
        if isinstance(symbol, Index):
            return self.index(symbol)
        if symbol.array in self.scales and _along_features(symbol):
            return self.lower(self.scales[symbol.array]) * self.element(symbol)
        return self.element(symbol)

    def element(self, read: Read) -> Expression:
        """What a read or an assignment's target stands for in memory."""
        subscripts = tuple(map(self.lower.subscript, read.subscripts))
        if _is_feature(read):
            position = subscripts[0]
            if self.sparse:
                return v.values[v.stored]
            if read.array == "y" and self.augmented:
                return tree.Choice(
                    operation(position, ">", 0), v.x[position - 1], tree.Constant(1.0)
                )
            return (v.x if read.array == "x" else v.y)[position]
        variable = self.variable(read.array, len(subscripts))
        if read.array in self.boxed and not subscripts:
            return variable[0]
        return variable[subscripts] if subscripts else variable

    def enter(self, index: Index, content: sp.Basic) -> None:
        """Called at the top of each loop's body."""

    @contextmanager
    def nest(
        self, loops: Sequence[Index], content: sp.Basic, stored: Index | None = None
    ) -> Iterator[None]:
        """Open `loops`. The one over `stored` visits only a sparse row's stored features."""
        with ExitStack() as stack:
            for index in loops:
                if index == stored:
                    stack.enter_context(self.code.loop(v.stored, v.stop, v.start))
                    others = content.xreplace(
                        dict.fromkeys(nests.feature_reads(content), Read("x"))
                    )
                    if index in indices(others):
                        self.code.assign(self.index(index), v.columns[v.stored])
                else:
                    stack.enter_context(self.code.loop(self.index(index), self.size(index.size)))
                self.enter(index, content)
            yield

    def pieces(self, nest: Nest) -> list[Nest]:
        return nests.peel_bias(nest) if self.augmented else [nest]

    def allocate(self, name: str, axes: Iterable[Index]) -> None:
        shape = tuple(self.size("block" if index == SAMPLE else index.size) for index in axes)
        if shape:
            variable = self.variable(name, len(shape))
            self.bindings[variable] = tree.NewArray(shape, variable.scalar, lined_up=len(shape) > 3)

    def compute(self, program: Program) -> None:
        """Assign each statement to a variable of its own."""
        for statement in program:
            if statement.reducer == "argmax":
                self.ranges[statement.name] = statement.reduced[0].size
            self.allocate(statement.name, statement.indices)
        self.assign(program)

    def assign(self, program: Program) -> None:
        """Assign each statement to an array that exists already."""
        pooled = {
            top: value for top, value in itertools.pairwise(program) if _is_pooling(top, value)
        }
        for fused in _fusable_groups([s for s in program if s not in pooled.values()]):
            self.code.paragraph(*map(self.describe, fused))
            first = fused[0]
            if first in pooled:
                self._pool(first, pooled[first].target)
            elif first.reducer == "argmax":
                self._argmax(first)
            elif first.reduced:
                self.add_up(first.target, first.indices, first.reduced, first.body, fresh=True)
            else:
                self.store(first.indices, [(s.target, s.body) for s in fused])

    def store(self, loops: Sequence[Index], assignments: Sequence[tuple[Read, sp.Expr]]) -> None:
        content = sp.Tuple(*(sp.Tuple(*assignment) for assignment in assignments))
        for piece in map(nests.ordered, self.pieces(Nest(tuple(loops), content))):
            if self.sparse and nests.feature_reads(piece.content):
                raise NotSparse
            with self.nest(piece.loops, piece.content):
                self.write(piece.content)

    def write(self, assignments: Iterable[Sequence[sp.Expr]]) -> None:
        """Assignments in order, with a function call that is repeated given a name."""
        assignments = list(assignments)
        calls = Counter(
            part
            for _, body in assignments
            for part in sp.preorder_traversal(body)
            if isinstance(part, sp.Function)
            and not (part.is_number or isinstance(part, Abs | Sign | Clip))
        )
        named: dict[sp.Expr, Read] = {}
        for target, body in assignments:
            for part in sp.postorder_traversal(body):
                if calls[part] > 1 and part not in named and part != body:
                    value = self.lower(part.xreplace(named))
                    named[part] = self._numbered(getattr(part, "code", type(part).__name__))
                    self.code.assign(self.element(named[part]), value)
            self.code.assign(self.element(target), self.lower.real(body.xreplace(named)))

    def add_up(
        self,
        target: Read,
        free: Sequence[Index],
        reduced: Sequence[Index],
        body: sp.Expr,
        *,
        fresh: bool = False,
    ) -> None:
        """Add the body's sum over `reduced` to the target, or with `fresh`, store it there."""
        products, contractions, pieces, plain = [], [], [], []
        loops = (*free, *reduced)
        # Over the many elements of a pooling layer, masks beat a scatter for each sample.
        masked = SAMPLE in loops and len(loops) > 3
        for term in terms_of(body):
            nest = Nest(loops, sp.Tuple(target, term))
            pinned = nests.pin(nest, self.ranges, masked=masked)
            if product := as_matrix_product(free, reduced, term):
                products.append(product)
            elif contraction := as_contraction(pinned):
                contractions.append((pinned.content[0], contraction))
            elif pinned != nest:
                pieces += self.pieces(pinned)
            else:
                plain.append(term)
        pieces += self.pieces(Nest(loops, sp.Tuple(target, sp.Add(*plain))))
        letters = {index.letter for index in reduced}
        pieces = [
            nests.ordered(piece, [index for index in piece.loops if index.letter in letters])
            for piece in pieces
            if piece.content[1] != 0
        ]
        for product in products:
            self._add_product(target, free, reduced, product, fresh=fresh)
            fresh = False
        for written, contraction in contractions:
            fills = written == target and (
                SAMPLE not in free or contraction.first.condition == sp.true
            )
            if fresh and not fills:
                self.store(free, [(target, sp.S.Zero)])
            add_contraction(self, written, contraction, overwrite=fresh and fills)
            fresh = False
        # The first piece can overwrite the target if it visits each element once.
        if fresh and not (pieces and _visits_once(pieces[0], free) and target.subscripts):
            if pieces and not pieces[0].loops and not target.subscripts:
                self.write([pieces.pop(0).content])
            else:
                self.store(free, [(target, sp.S.Zero)])
            fresh = False
        for piece in pieces:
            self._add_piece(piece, overwrite=fresh)
            fresh = False

    def _add_piece(self, piece: Nest, *, overwrite: bool) -> None:
        target, term = piece.content
        stored = nests.stored_feature(piece) if self.sparse else None
        if stored is not None and nests.at_zero_feature(term) != 0:
            raise NotSparse
        moving = [place for place, index in enumerate(piece.loops) if index in indices(target)]
        split = max(moving, default=-1) + 1
        outer, inner = piece.loops[:split], piece.loops[split:]
        if overwrite and stored in outer:
            raise NotSparse
        value: Expression
        operator: Operator | None = None if overwrite else "+"
        with self.nest(outer, piece.content, stored):
            if stored in inner:
                value = self._sum_stored(inner, piece, stored)
            elif inner and (target.subscripts or target.array in self.boxed):
                # A sum that is kept in an array would not be vectorised.
                value = _TOTAL
                self.code.assign(_TOTAL, self.lower(sp.S.Zero))
                with self.nest(inner, piece.content, stored):
                    self.code.assign(_TOTAL, self.lower(term), "+")
            else:
                with self.nest(inner, piece.content, stored):
                    self.code.assign(self.element(target), self.lower(term), operator)
                return
            self.code.assign(self.element(target), value, operator)

    def _sum_stored(self, loops: Sequence[Index], piece: Nest, stored: Index) -> Expression:
        """Four sums that take turns, so that each addition need not wait for the one before."""
        scales, term = self.scales, piece.content[1]
        scaled = [read for read in reads(term) if read.array in scales and _along_features(read)]
        # The weights' common scale multiplies the sum, not each term.
        is_factor = len(scaled) == 1 and not (term / scaled[0]).has(scaled[0])
        self.scales = {} if is_factor else scales
        self.code.assign(group(*_SUMS), group(0.0, 0.0, 0.0, 0.0))
        with self.nest(loops, piece.content, stored):
            self.code.assign(group(*_SUMS), group(*_SUMS[1:], _SUMS[0] + self.lower(term)))
        self.scales, total = scales, (_SUMS[0] + _SUMS[1]) + (_SUMS[2] + _SUMS[3])
        return self.lower(scales[scaled[0].array]) * total if is_factor else total

    def operand(self, read: Read) -> tuple[Variable, Sequence[sp.Expr]]:
        """A matrix's variable, and its indices in the order of its axes."""
        if _is_feature(read):
            return v.blocks[read.array], read.subscripts[::-1]
        return self.variable(read.array, 2), read.subscripts

    def in_precision(self, read: Read) -> bool:
        """Whether its array holds the kind of number that the kernel computes in."""
        return True

    def rows_of_samples(self, read: Read) -> Variable:
        """An array of a block, in memory that a contraction can read."""
        variable = self.variable(read.array, len(read.subscripts))
        if isinstance(array := self.bindings[variable], tree.NewArray):
            self.bindings[variable] = replace(array, lined_up=True)
        return variable

    def new_array(self, stem: str, shape: tuple[Expression, ...], scalar: tree.Scalar) -> Variable:
        self._numbers[stem] += 1
        variable = Variable(f"{stem}{self._numbers[stem]}", scalar, len(shape))
        self.bindings[variable] = tree.NewArray(shape, scalar)
        return variable

    def _numbered(self, stem: str, *axes: Index) -> Read:
        """A new variable."""
        self._numbers[stem] += 1
        read = Read(f"#{stem}{self._numbers[stem]}", *axes)
        self.allocate(read.array, axes)
        return read

    def _add_product(
        self,
        target: Read,
        free: Sequence[Index],
        reduced: Sequence[Index],
        product: MatrixProduct,
        *,
        fresh: bool,
    ) -> None:
        down, across, depth = product.down, product.across, product.depth
        (left, left_axes), (right, right_axes) = (
            self.operand(self._stored_side(side, axes))
            for side, axes in ((product.left, (down, depth)), (product.right, (depth, across)))
        )
        direct = target.subscripts == (down, across) and not indices(product.rest)
        out = target if direct else self._numbered("product", down, across)
        keep, factor = float(direct and not fresh), self.lower(product.rest if direct else sp.S.One)
        flipped = group(left_axes[0] != down, right_axes[1] != across)
        shape = group(*(self.size(index.size) for index in (down, across, depth)))
        result = self.operand(out)[0]
        self.code.add(call("matrix_product", result, keep, factor, left, right, flipped, shape))
        if not direct:
            remaining = [index for index in reduced if index != depth]
            self.add_up(target, free, remaining, product.rest * out, fresh=fresh)

    def _stored_side(self, side: sp.Expr, axes: tuple[Index, Index]) -> Read:
        if isinstance(side, Read) and is_stored(side) and self.in_precision(side):
            return side
        loops = nests.ordered(Nest(axes, sp.Tuple(side))).loops
        read = self._numbered("factor", *loops)
        self.store(loops, [(read, side)])
        return read

    def _pool(self, statement: Statement, value: Read) -> None:
        """The largest term and its place, for all the samples at once."""
        (index,), body = statement.reduced, statement.body
        top, best = self.element(statement.target), self.element(value)
        with self.nest(statement.indices[:-1], body):
            with self.nest([SAMPLE], body):
                self.code.assign(group(best, top), group(self.lower(reindex(body, {index: 0})), 0))
            with (
                self.code.loop(self.index(index), self.size(index.size), 1),
                self.nest([SAMPLE], body),
            ):
                self.code.assign(
                    group(v.candidate, v.best, _PLACE), group(self.lower(body), best, top)
                )
                leads = operation(v.candidate, ">", v.best)
                self.code.assign(best, tree.Choice(leads, v.candidate, v.best))
                self.code.assign(top, tree.Choice(leads, self.index(index), _PLACE))

    def _argmax(self, statement: Statement) -> None:
        content = sp.Tuple(statement.target, statement.body)
        if self.sparse and nests.feature_reads(content):
            raise NotSparse
        (index,), target = statement.reduced, self.element(statement.target)
        with self.nest(statement.indices, content):
            self.code.assign(group(v.best, target), group(-math.inf, -1))
            with self.nest([index], sp.Tuple(index, content)):
                self.code.assign(v.candidate, self.lower(statement.body))
                with self.code.when(operation(v.candidate, ">", v.best)):
                    self.code.assign(group(v.best, target), group(v.candidate, self.index(index)))

    def function(
        self, name: str, parameters: Iterable[Expression], doc: str, sizes: Sequence[str] = ()
    ) -> tree.Function:
        """The code so far, after whatever it needs of `constants`, `sizes` and the bindings."""
        code, live = tree.Code(), set[Variable]()
        for target, value in self.bindings.items():
            code.let(target, value)
        code.paragraph()
        body = tree.pruned([*code.body, *self.code.body], live)
        constants = {
            self.variable(constant): v.constants[place]
            for place, constant in enumerate(constant_names(self._spec))
            if constant in (*self._spec.constants, *self.given)
        }
        code = tree.Code()
        for inputs in (constants, {self.size(s): v.sizes[place] for place, s in enumerate(sizes)}):
            used = [variable for variable in inputs if variable in live]
            for some in (used[start : start + _AT_ONCE] for start in range(0, len(used), _AT_ONCE)):
                values = [inputs[variable] for variable in some]
                left, right = (group(*side) if side[1:] else side[0] for side in (some, values))
                code.assign(left, right)
        return tree.Function(name, tuple(parameters), doc, [*code.body, *body])


def _is_feature(read: Read) -> bool:
    return read.array in ("x", "y")


def _along_features(read: Read) -> bool:
    return any(index.size == "d" for index in indices(read))


def _is_pooling(top: Statement, value: Statement) -> bool:
    """Whether these find the largest of a few terms, for many elements of each sample."""
    if top.reducer != "argmax" or top.indices[-1:] != (SAMPLE,) or len(top.indices) < 3:
        return False
    return bool(value.body == Where(equal(top.reduced[0], top.target), top.body, 0))


def _visits_once(piece: Nest, free: Sequence[Index]) -> bool:
    return set(piece.loops[: len(free)]) == set(free)


def _fusable_groups(program: Program) -> list[list[Statement]]:
    """Runs of element-wise statements that can share their loops."""
    groups: list[list[Statement]] = []
    for statement in program:
        last = groups[-1] if groups else []
        earlier = {member.name: member.target for member in last}
        if (
            last
            and not (statement.reduced or last[0].reduced)
            and statement.indices == last[0].indices
            and all(earlier.get(read.array, read) == read for read in reads(statement.body))
        ):
            last.append(statement)
        else:
            groups.append([statement])
    return groups
