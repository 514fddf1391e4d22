"""Write statements as loops: the one printer that every schedule and every family uses."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager

import sympy as sp

from prspec.compiler.ir.functions import Abs, Sign
from prspec.compiler.ir.program import Program, Statement
from prspec.compiler.ir.symbols import Index, Read, indices, reads
from prspec.compiler.schedule import nests
from prspec.compiler.schedule.contractions import MatrixProduct, as_matrix_product, is_stored
from prspec.compiler.schedule.names import Names
from prspec.compiler.schedule.nests import SAMPLE, Nest, NotSparse
from prspec.compiler.schedule.printer import Printer
from prspec.compiler.schedule.text import Code

#: The identifiers that the loops themselves use.
IDENTIFIERS = (
    "x",
    "y",
    "x_block",
    "y_block",
    "total",
    "sums",
    "best",
    "candidate",
    "stored",
    "count",
)


class Loops:
    """The body of one function, and a record of what it uses.

    Subclasses say where a sample's features come from, by extending `enter`.
    """

    def __init__(
        self,
        names: Names,
        describe: Callable[[Statement], str],
        *,
        augmented: bool = False,
        sparse: bool = False,
    ) -> None:
        """`describe` gives a statement's comment. `augmented` says that y is [1, x]."""
        self.names = names
        self.code = Code()
        self.augmented = augmented
        self.sparse = sparse
        #: Scalars that live in an array of one element.
        self.boxed: set[str] = set()
        #: Arrays whose elements along the features are stored divided by this scalar.
        self.scales: dict[str, Read] = {}
        self.used_arrays: set[str] = set()
        self.used_sizes: set[str] = set()
        #: One line for each temporary array, to run before the loops.
        self.allocations: dict[str, str] = {}
        self.describe = describe
        self._numbers = Counter[str]()
        self.print = Printer(self._symbol, is_integer=_is_integer, is_narrow=_is_feature)

    def _symbol(self, symbol: Read | Index) -> str:
        if isinstance(symbol, Index):
            return self.names.index(symbol)
        if symbol.array in self.scales and indices(symbol) and self._along_features(symbol):
            return f"({self.print(self.scales[symbol.array])} * {self.element(symbol)})"
        return self.element(symbol)

    def _along_features(self, read: Read) -> bool:
        return any(index.size == "d" for index in indices(read))

    def element(self, read: Read) -> str:
        """The text of a read or of an assignment's target."""
        self.used_arrays.add(read.array)
        if read.array == "d":
            return self.size("d")
        if _is_feature(read):
            position = self.print.integer(read.subscripts[0])
            if self.sparse:
                return "values[stored]"
            if read.array == "y" and self.augmented:
                self.used_arrays.add("x")
                return f"(x[{position} - 1] if {position} > 0 else 1.0)"
            return f"{read.array}[{position}]"
        subscripts = ", ".join(map(self.print.integer, read.subscripts))
        if read.array in self.boxed and not subscripts:
            subscripts = "0"
        return self.names(read.array) + (f"[{subscripts}]" if subscripts else "")

    def size(self, name: str) -> str:
        self.used_sizes.add(name)
        return name

    def enter(self, index: Index, content: sp.Basic) -> None:
        """Called at the top of each loop's body."""

    @contextmanager
    def nest(
        self, loops: Sequence[Index], content: sp.Basic, stored: Index | None = None
    ) -> Iterator[None]:
        """Open `loops`. The one over `stored` visits only a sparse row's stored features."""
        with ExitStack() as stack:
            for index in loops:
                letter = self.names.index(index)
                if index == stored:
                    stack.enter_context(self.code.block("for stored in range(start, stop)"))
                    others = content.xreplace(dict.fromkeys(nests.feature_reads(content), sp.pi))
                    if index in indices(others):
                        self.code.add(f"{letter} = columns[stored]")
                else:
                    letter = letter if index in indices(content) else f"_{letter}"
                    stack.enter_context(
                        self.code.block(f"for {letter} in range({self.size(index.size)})")
                    )
                self.enter(index, content)
            yield

    def pieces(self, nest: Nest) -> list[Nest]:
        return nests.peel_bias(nest) if self.augmented else [nest]

    def allocate(self, name: str, axes: Iterable[Index], *, integer: bool = False) -> None:
        shape = [self.size("block" if index == SAMPLE else index.size) for index in axes]
        if shape:
            text = shape[0] if len(shape) == 1 else f"({', '.join(shape)})"
            kind = ", np.int64" * integer
            self.allocations[name] = f"{self.names(name)} = np.empty({text}{kind})"

    def compute(self, program: Program) -> None:
        """Assign each statement to a variable of its own."""
        for statement in program:
            self.allocate(statement.name, statement.indices, integer=statement.reducer == "argmax")
        self.assign(program)

    def assign(self, program: Program) -> None:
        """Assign each statement to an array that exists already."""
        for group in _fusable_groups(program):
            self.code.comment(*map(self.describe, group))
            first = group[0]
            if first.reducer == "argmax":
                self._argmax(first)
            elif first.reduced:
                self.add_up(first.target, first.indices, first.reduced, first.body, fresh=True)
            else:
                self.store(first.indices, [(s.target, s.body) for s in group])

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
            and not (part.is_number or isinstance(part, Abs | Sign))
        )
        named: dict[sp.Expr, Read] = {}
        for target, body in assignments:
            for part in sp.postorder_traversal(body):
                if calls[part] > 1 and part not in named and part != body:
                    call = self.print(part.xreplace(named))
                    named[part] = self._numbered(getattr(part, "code", type(part).__name__))
                    self.code.add(f"{self.print(named[part])} = {call}")
            self.code.add(f"{self.element(target)} = {self.print(body.xreplace(named))}")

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
        products, pieces, plain = [], [], []
        loops = (*free, *reduced)
        for term in sp.Add.make_args(body):
            nest = Nest(loops, sp.Tuple(target, term))
            if product := as_matrix_product(free, reduced, term):
                products.append(product)
            elif nests.pin(nest) != nest:
                pieces += self.pieces(nests.pin(nest))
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
        operator = "=" if overwrite else "+="
        with self.nest(outer, piece.content, stored):
            if stored in inner:
                self._sum_stored(inner, piece, stored, operator)
                return
            # A sum that is kept in an array would not be vectorised.
            in_register = inner and (target.subscripts or target.array in self.boxed)
            if in_register:
                self.code.add("total = 0.0")
            with self.nest(inner, piece.content, stored):
                left = "total +=" if in_register else f"{self.element(target)} {operator}"
                self.code.add(f"{left} {self.print(term)}")
            if in_register:
                self.code.add(f"{self.element(target)} {operator} total")

    def _sum_stored(
        self, loops: Sequence[Index], piece: Nest, stored: Index, operator: str
    ) -> None:
        """Four sums that take turns, so that each addition need not wait for the one before."""
        target, term = piece.content
        scaled = [
            read for read in reads(term) if read.array in self.scales and self._along_features(read)
        ]
        is_factor = len(scaled) == 1 and not (term / scaled[0]).has(scaled[0])
        scales, factor = self.scales, ""
        if is_factor:  # the weights' common scale multiplies the sum, not each term
            self.scales, factor = {}, f"{self.print(scales[scaled[0].array])} * "
        self.code.add("sums = 0.0, 0.0, 0.0, 0.0")
        with self.nest(loops, piece.content, stored):
            self.code.add(f"sums = sums[1], sums[2], sums[3], sums[0] + {self.print.term(term)}")
        self.scales = scales
        total = "(sums[0] + sums[1]) + (sums[2] + sums[3])"
        self.code.add(
            f"{self.element(target)} {operator} {f'{factor}({total})' if factor else total}"
        )

    def operand(self, read: Read) -> tuple[str, Sequence[sp.Expr]]:
        """A matrix's variable, and its indices in the order of its axes."""
        if _is_feature(read):
            self.used_arrays.add(f"{read.array}_block")
            return f"{read.array}_block", read.subscripts[::-1]
        self.used_arrays.add(read.array)
        return self.names(read.array), read.subscripts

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
            self.operand(side if is_stored(side) else self._stored_side(side, axes))
            for side, axes in ((product.left, (down, depth)), (product.right, (depth, across)))
        )
        direct = target.subscripts == (down, across) and not indices(product.rest)
        out = target if direct else self._numbered("product", down, across)
        keep, factor = float(direct and not fresh), self.print(product.rest if direct else sp.S.One)
        flipped = left_axes[0] != down, right_axes[1] != across
        shape = ", ".join(self.size(index.size) for index in (down, across, depth))
        operands = f"{self.operand(out)[0]}, {keep}, {factor}, {left}, {right}"
        self.code.add(f"matrix_product({operands}, {flipped}, ({shape}))")
        if not direct:
            remaining = [index for index in reduced if index != depth]
            self.add_up(target, free, remaining, product.rest * out, fresh=fresh)

    def _stored_side(self, side: sp.Expr, axes: tuple[Index, Index]) -> Read:
        loops = nests.ordered(Nest(axes, sp.Tuple(side))).loops
        read = self._numbered("factor", *loops)
        self.store(loops, [(read, side)])
        return read

    def _argmax(self, statement: Statement) -> None:
        content = sp.Tuple(statement.target, statement.body)
        if self.sparse and nests.feature_reads(content):
            raise NotSparse
        (index,), target = statement.reduced, self.element(statement.target)
        with self.nest(statement.indices, content):
            self.code.add(f"best, {target} = -math.inf, -1")
            with self.nest([index], sp.Tuple(index, content)):
                self.code.add(f"candidate = {self.print(statement.body)}")
                with self.code.block("if candidate > best"):
                    self.code.add(f"best, {target} = candidate, {self.names.index(index)}")


def _is_feature(read: Read) -> bool:
    return read.array in ("x", "y")


def _is_integer(read: Read) -> bool:
    return read.array in ("label", "#rival", "d") or "#top" in read.array


def _visits_once(piece: Nest, free: Sequence[Index]) -> bool:
    return set(piece.loops[: len(free)]) == set(free)


def _fusable_groups(program: Program) -> list[list[Statement]]:
    """Runs of element-wise statements that can share their loops."""
    groups: list[list[Statement]] = []
    for statement in program:
        group = groups[-1] if groups else []
        earlier = {member.name: member.target for member in group}
        if (
            group
            and not (statement.reduced or group[0].reduced)
            and statement.indices == group[0].indices
            and all(earlier.get(read.array, read) == read for read in reads(statement.body))
        ):
            group.append(statement)
        else:
            groups.append([statement])
    return groups
