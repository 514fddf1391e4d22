"""The kernel that fills a block with a formula's value for each pair of rows.

In a family's `generate`:

    names = pair_names(spec, [pair], more_identifiers)
    source, form = pair_function(spec, pair, names)
    return text.module(spec, header, {"PAIRWISE": {pair.function: form}}, [source, ...])

The kernel sees only dense float64 blocks. `runtime.pairwise` reads the table, and feeds it from
matrices of any layout.
"""

from collections.abc import Iterable, Sequence
from typing import Any

import sympy as sp

from prspec.compiler.derive.pairwise import DOT, PRODUCTS, SQUARED, U_SQUARE, X_SQUARE, derive_pair
from prspec.compiler.explain import equation
from prspec.compiler.ir.functions import Primitive
from prspec.compiler.ir.program import Builder, Program, Statement, dependents
from prspec.compiler.ir.symbols import Read, arrays, indices, reads
from prspec.compiler.schedule import loops, nests, text
from prspec.compiler.schedule.loops import Loops
from prspec.compiler.schedule.names import Names
from prspec.compiler.schedule.nests import SAMPLE
from prspec.language import Spec
from prspec.language.pairwise import SAMPLES, PairFormula

_IDENTIFIERS = """
    X u d out dots x_squares u_squares squared_distance dot x_square u_square constants row column
    width block leading PAIRWISE
"""
_SHOWN = {SQUARED: "‖x − u‖²", DOT: "(x·u)", X_SQUARE: "(x·x)", U_SQUARE: "(u·u)"}


class _RaisedTo(Primitive):
    code = "raised_to"


def pair_names(spec: Spec, pairs: Sequence[PairFormula], fixed: Iterable[str] = ()) -> Names:
    """The module's identifiers. `fixed` are those that the family's other functions use."""
    authors = [*spec.constants, "n", *(f.name for pair in pairs for f in pair.formulas)]
    own = [*loops.IDENTIFIERS, *_IDENTIFIERS.split(), *(pair.function for pair in pairs)]
    return Names(authors, [*own, *fixed])


def unpacked_constants(spec: Spec, names: Names, used: set[str]) -> list[str]:
    """Lines that name the `used` elements of `constants`, which end with n and d."""
    order = [*spec.constants, "n", "d"]
    return [
        f"{'d' if name == 'd' else names(name)} = constants[{place}]"
        for place, name in enumerate(order)
        if name in used
    ]


def pair_function(spec: Spec, pair: PairFormula, names: Names) -> tuple[str, dict[str, Any]]:
    """The function's source, and its entry in the module's table `PAIRWISE`."""
    derived = derive_pair(pair)
    program = with_constants_lifted(derived.statements, {*SAMPLES, *arrays(*PRODUCTS)})
    body = _PairLoops(names, program)
    output = pair.output.name.replace("#", " ")
    doc = (
        f"out[row, column] = {text.printable(output)}, for x in that row and u in that column.\n\n"
    )
    if derived.products:
        parameters = ["out", "dots", "x_squares", "u_squares", "constants"]
        held = "‖x − u‖²" if SQUARED in derived.products else "x·u"
        doc += f"On entry `out` holds {held}, which a matrix product gives."
        body.from_products(derived.products)
    else:
        parameters = ["out", "X", "u", "constants"]
        doc += "X has a sample in each row, and u one in each column: loops along it vectorise."
        body.from_features()
    used = arrays(*(statement.body for statement in program))
    lines = [*unpacked_constants(spec, names, used), *body.preamble(), "", *body.code.lines]
    form = {
        "products": [read.array[1:] for read in derived.products],
        "skips_zeros": derived.skips_zeros,
    }
    return text.function("kernel", pair.function, parameters, doc, lines), form


def with_constants_lifted(program: Program, inputs: set[str]) -> Program:
    """Name the factors that do not depend on `inputs`, so that no loop divides by a constant."""
    varying, builder = dependents(program, inputs), Builder(s.name for s in program)

    def is_fixed(node: sp.Basic) -> bool:
        return not (arrays(node) & varying or indices(node))

    def lifted(product: sp.Expr, owner: str) -> sp.Expr:
        fixed = sp.Mul(*filter(is_fixed, product.args))
        if is_fixed(product) or not fixed.has(sp.Pow, sp.Function) or fixed.is_number:
            return product
        rest = (factor for factor in product.args if not is_fixed(factor))
        return sp.Mul(builder.lift(owner, "factor", (), fixed), *rest)

    for statement in program:
        body = statement.body.replace(
            lambda part: part.is_Mul, lambda part, owner=statement.name: lifted(part, owner)
        )
        builder.add(statement.with_body(body))
    return builder.statements


class _PairLoops(Loops):
    def __init__(self, names: Names, program: Program) -> None:
        super().__init__(names, self._comment)
        self._program = program
        self._stated = {statement.name: statement for statement in program}
        self._of_x = dependents(program, ["x", *arrays(SQUARED, DOT, X_SQUARE)])
        self._of_u = dependents(program, ["u", *arrays(SQUARED, DOT, U_SQUARE)])

    def _comment(self, statement: Statement) -> str:
        stated = self._stated[statement.name]
        shown = {n: n if n.isidentifier() else self.names(n) for n in (stated.name, *stated.inputs)}
        return equation(stated, shown | {read.array: look for read, look in _SHOWN.items()})

    def size(self, name: str) -> str:
        # Columns that are zero throughout a sparse block are left out, so this may be less than d.
        return super().size({"d": "width", "block": "count"}.get(name, name))

    def preamble(self) -> list[str]:
        sizes = {"width": "width = X.shape[1]", "count": "count = out.shape[1]"}
        known = [line for name, line in sizes.items() if name in self.used_sizes]
        return [*known, *self.allocations.values()]

    def _part(self, *, of_x: bool, of_u: bool) -> list[Statement]:
        return [
            statement.with_body(_for_kernel(statement.body))
            for statement in self._program
            if (statement.name in self._of_x, statement.name in self._of_u) == (of_x, of_u)
        ]

    def from_products(self, products: Sequence[Read]) -> None:
        sources = {
            SQUARED: "out[row, column]",
            DOT: f"{'dots' if SQUARED in products else 'out'}[row, column]",
            X_SQUARE: "x_squares[row]",
            U_SQUARE: "u_squares[column]",
        }
        self.compute(self._part(of_x=False, of_u=False))
        self.code.comment()
        with (
            self.code.block("for row in range(out.shape[0])"),
            self.code.block("for column in range(out.shape[1])"),
        ):
            self.code.add(*(f"{self.print(read)} = {sources[read]}" for read in products))
            for of_x, of_u in ((True, False), (False, True), (True, True)):
                self.compute(self._part(of_x=of_x, of_u=of_u))
            self.code.add(f"out[row, column] = {self.print(self._program[-1].target)}")

    def from_features(self) -> None:
        along_u = {*self._of_u, "@u"}
        self.compute(self._part(of_x=False, of_u=False))
        self.compute(nests.over_block(self._part(of_x=False, of_u=True), along_u))
        self.code.comment()
        with self.code.block("for row in range(out.shape[0])"):
            self.code.add("x = X[row]")
            self.compute(self._part(of_x=True, of_u=False))
            self.compute(nests.over_block(self._part(of_x=True, of_u=True), along_u))
            result = nests.with_sample(self._program[-1].target, along_u)
            self.code.comment()
            with self.nest([SAMPLE], SAMPLE):
                self.code.add(f"out[row, {self.print(SAMPLE)}] = {self.print(result)}")

    def _argmax(self, statement: Statement) -> None:
        """A running maximum for each u, so that the inner loop is again the one along u."""
        if statement.indices != (SAMPLE,):
            return super()._argmax(statement)
        top, best = self.element(statement.target), self.element(Read("@leading", SAMPLE))
        self.allocate("@leading", [SAMPLE])
        with self.nest([SAMPLE], SAMPLE):
            self.code.add(f"{best}, {top} = -math.inf, -1")
        with self.nest([*statement.reduced, SAMPLE], sp.Tuple(*statement.reduced, SAMPLE)):
            self.code.add(
                f"candidate = {self.print(statement.body)}",
                f"{top} = {self.print(statement.reduced[0])} if candidate > {best} else {top}",
                f"{best} = candidate if candidate > {best} else {best}",
            )
        return None


def _for_kernel(body: sp.Expr) -> sp.Expr:
    """Make x, u and d plain variables, and use a power that can be vectorised."""
    own = (read for read in reads(body) if read.array in ("x", "u", "d"))
    body = body.xreplace({read: Read(f"@{read.array}", *read.subscripts) for read in own})
    return body.replace(
        lambda part: (
            part.is_Pow
            and not part.is_number
            and abs(part.exp) != sp.S.Half
            and not part.exp.is_Integer
        ),
        lambda part: _RaisedTo(*part.args),
    )
